"""The planning rules for CT."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.io.images.ct import CTSlice, find_nearby_slices, read_ct
from mmlesion.io.table.schema import make_table_records
from mmlesion.modalities.ct.validation import validate_ct_slice
from mmlesion.modalities.planning import (
    PlanEntry,
    Survey,
    choose_crop_and_anchors,
    choose_pixel_size,
    format_base,
    warn_of_small_lesions,
)

_LUNG_HU = -400
LUNG_WINDOW = (-1000, 400)
_SOFT_TISSUE_WINDOW = (-160, 240)
_BONE_WINDOW = (-200, 1300)
_MIN_WINDOW_WIDTH_HU = 100  # a narrower window shows mostly noise
_CONTEXT_MM = 10


def plan_ct(survey: Survey) -> Iterator[PlanEntry]:
    """Yield the config statements for the CT lesions in ``survey``."""
    in_hu = np.isfinite(survey.around_hu)
    in_lung = bool(in_hu.any() and (survey.around_hu[in_hu] < _LUNG_HU).mean() > 0.6)
    is_scan_model = in_lung and survey.has_whole_scans
    if is_scan_model:
        yield PlanEntry(
            "The lesions lie in the lungs, and the scans are complete.", format_base("slim_scan")
        )
    elif in_lung:
        reason = "The lesions lie in the lungs, so rotation and position do not affect them."
        yield PlanEntry(reason, format_base("slim_ct"))
    else:
        reason = (
            "Outside the lungs, location distinguishes a lesion from an organ. This model has a "
            "larger receptive field, rotates crops only slightly, and downloads ImageNet weights."
        )
        yield PlanEntry(reason, format_base("r18_ct"))
    pixel_mm, sizes, reason = choose_pixel_size(survey)
    yield PlanEntry(reason, f"preprocessing = dict(spacing_mm={pixel_mm:g})")
    yield from warn_of_small_lesions(sizes)
    if is_scan_model:
        return
    yield _choose_windows(survey, in_lung)
    yield _choose_context(survey, sizes * pixel_mm)
    yield from choose_crop_and_anchors(sizes, has_one_anchor=in_lung)


def _choose_windows(survey: Survey, in_lung: bool) -> PlanEntry:
    in_hu = np.isfinite(survey.inside_hu)
    if not in_hu.any():
        return PlanEntry("The pixel values are not known in HU, so they are used unchanged.")
    windows: list[tuple[float, float]] = [LUNG_WINDOW]
    reason = "The lesions lie in lung, which needs a wide window."
    if not in_lung:
        windows = [_SOFT_TISSUE_WINDOW]
        reason = "The lesions lie in soft tissue, which needs a narrow window."
        if (survey.around_hu[in_hu] < _LUNG_HU).mean() >= 0.05:
            windows.append(LUNG_WINDOW)
            reason += " Some lie in lung."
        if (
            np.fmax(survey.inside_hu, survey.around_hu)[in_hu] > _SOFT_TISSUE_WINDOW[1]
        ).mean() >= 0.05:
            windows.append(_BONE_WINDOW)
            reason += " Some are as dense as bone."
    low, high = survey.stored_hu[:, 0].min(), survey.stored_hu[:, 1].max()
    if high - low <= np.ptp(LUNG_WINDOW):  # False for NaN
        windows = [(low, high)]
        reason = f"The images store only {low:g} to {high:g} HU, so that is the window."
    if not in_lung and (narrow_window := _find_narrow_window(survey.inside_hu[in_hu], windows[0])):
        windows.append(narrow_window)
        reason += (
            f" Most lesions have {narrow_window[0]:g} to {narrow_window[1]:g} HU, "
            "which gets a separate channel."
        )
    windows_text = ", ".join(f"({low:g}, {high:g})" for low, high in windows)
    return PlanEntry(reason, f"preprocessing.update(windows=[{windows_text}])")


def _find_narrow_window(
    hu: np.ndarray, wide_window: tuple[float, float]
) -> tuple[float, float] | None:
    """Return a window around 90% of ``hu``, if it is at most half as wide as ``wide_window``."""
    low, high = np.quantile(hu, [0.05, 0.95])
    margin = max(0, _MIN_WINDOW_WIDTH_HU - (high - low)) / 2
    low, high = np.round([low - margin, high + margin], -1).astype(int).tolist()
    return (low, high) if high - low <= np.ptp(wide_window) / 2 else None


def _choose_context(survey: Survey, sizes_mm: np.ndarray) -> PlanEntry:
    if np.isfinite(survey.interval_mm).mean() < 0.5:
        return PlanEntry("Most slices have no neighbors on disk, so the input is a single slice.")
    interval = np.nanmedian(survey.interval_mm)
    step = round(float(max(interval, min(np.median(sizes_mm) / 4, 5))), 1)
    return PlanEntry(
        f"Slices are about {interval:.2g} mm apart. Neighbors distinguish lesions from vessels.",
        f"preprocessing.update(offsets_mm=[{-step:g}, 0, {step:g}])",
    )


def measure_ct_lesion(lesion: pd.DataFrame) -> dict[str, Any]:
    """Return the ``Survey`` entries for the one-row table ``lesion``."""
    (record,) = make_table_records(lesion)
    source = CTSlice.from_row(record)
    image, in_hu = read_ct(source)
    measurements = {
        "image_px": max(image.shape),
        "pixel_mm": min(validate_ct_slice(record, source, image.shape)),
    }
    if len(find_nearby_slices(source, _CONTEXT_MM)[0]) > 1:
        measurements["interval_mm"] = source.interval_mm
    cx, cy, a, b = lesion[["cx", "cy", "a", "b"]].iloc[0]
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    distance = np.hypot(x + 0.5 - cx, y + 0.5 - cy)
    lesion_values = image[distance <= max(0.7 * b, 1)]
    ring_values = image[(distance > a + 1) & (distance < 1.5 * a + 4)]
    if in_hu and lesion_values.size and ring_values.size:
        measurements |= {"inside_hu": np.median(lesion_values), "around_hu": np.median(ring_values)}
    if source.hu_range:
        measurements["hu_min"], measurements["hu_max"] = source.hu_range
    return measurements
