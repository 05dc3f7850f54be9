"""The inputs and outputs of config planning, and the rules that modalities share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

STRIDE = 8
_MIN_LESION_PX = 5
_DEFAULT_PIXEL_MM = 0.7
# The sizes that the shipped models were tuned for.
_NODULE_PX = 12
SETTING_TOLERANCE = 1.2  # a factor within which a tuned setting is kept
_MAX_SINGLE_ANCHOR_RATIO = 4  # from the 10th to the 90th percentile of the sizes


@dataclass(frozen=True)
class Survey:
    """Lesion measurements. Each array has one entry per sampled lesion, NaN if unknown.

    Attributes:
        lesions: The table's lesion count.
        diameter_px: The geometric mean of its two diameters, in its image's own pixels.
        image_px: That image's longer side.
        pixel_mm: Its pixel size.
        inside_hu: The lesion's median.
        around_hu: The median of a ring around it.
        stored_hu: ``[N, 2]``, the HU range in which its image was exported.
        interval_mm: The distance to the neighboring slices, if there are any.
        has_whole_scans: Whether all images are slices of fully annotated scans.
    """

    lesions: int
    diameter_px: np.ndarray
    image_px: np.ndarray
    pixel_mm: np.ndarray
    inside_hu: np.ndarray
    around_hu: np.ndarray
    stored_hu: np.ndarray
    interval_mm: np.ndarray
    has_whole_scans: bool


class PlanEntry(NamedTuple):
    """One config statement (``code``) with its ``reason``, or a warning."""

    reason: str
    code: str = ""
    is_warning: bool = False


def format_base(name: str) -> str:
    """Return the ``_base_`` statement for the shipped Ellipse R-CNN config ``name``."""
    return f'_base_ = "mmlesion::ellipse_rcnn/ellipse_rcnn_{name}.py"'


def choose_pixel_size(survey: Survey) -> tuple[float, np.ndarray, str]:
    """Return the pixel size in mm, each lesion's diameter in those pixels, and the reason."""
    if np.isnan(survey.pixel_mm).all():
        reason = (
            "No pixel size is known, so the images are not resampled. Set spacing_mm if possible."
        )
        return _DEFAULT_PIXEL_MM, survey.diameter_px, reason
    native_mm = float(np.nanmedian(survey.pixel_mm))
    sizes_mm = survey.diameter_px * np.nan_to_num(survey.pixel_mm, nan=native_mm)
    median = np.median(sizes_mm)
    # The geometric mean of the native pixel size and the one that makes the median _NODULE_PX.
    pixel_mm = max(native_mm, np.sqrt(native_mm * median / _NODULE_PX))
    is_near_default = 1 / SETTING_TOLERANCE < pixel_mm / _DEFAULT_PIXEL_MM < SETTING_TOLERANCE
    pixel_mm = _DEFAULT_PIXEL_MM if is_near_default else float(f"{pixel_mm:.2g}")
    reason = (
        f"The scanner's pixels are about {native_mm:.2g} mm, and the median lesion is "
        f"{median:.1f} mm across. At this pixel size it is {median / pixel_mm:.0f} px."
    )
    return pixel_mm, sizes_mm / pixel_mm, reason


def warn_of_small_lesions(sizes: np.ndarray) -> Iterator[PlanEntry]:
    """Yield a warning if at least 15% of the ``sizes``, in pixels, are too small to detect."""
    if (fraction := (sizes < _MIN_LESION_PX).mean()) >= 0.15:
        reason = (
            f"{fraction:.0%} of the lesions shrink to under {_MIN_LESION_PX} px, and many of those "
            "will be missed. Finer pixels would keep them, at the cost of time."
        )
        yield PlanEntry(reason, is_warning=True)


def choose_crop_and_anchors(sizes: np.ndarray, *, has_one_anchor: bool) -> Iterator[PlanEntry]:
    """Yield the crop size and anchors for lesion diameters ``sizes``, in pixels.

    ``has_one_anchor`` is whether the base config has one anchor, or three assigned by size.
    """
    low, median, high = np.quantile(sizes, [0.1, 0.5, 0.9])
    crop = int(np.clip(32 * round((72 + 1.5 * high) / 32), 128, 256))
    yield PlanEntry(
        f"90% of the lesions are under {high:.0f} px, so this crop size includes their context.",
        f"preprocessing.update(crop={crop})",
    )
    range_text = f"80% of the lesions are {low:.0f} to {high:.0f} px across"
    if high / low > _MAX_SINGLE_ANCHOR_RATIO:
        sides = np.geomspace(low, high, 3)
        reason = f"{range_text}, so they are assigned to three anchors by size."
        assigner = "size_sigma=0.6, max_positives=48" if has_one_anchor else ""
    else:
        sides = np.array([_NODULE_PX if median < _NODULE_PX * SETTING_TOLERANCE else median])
        reason = f"{range_text}, which one anchor covers."
        assigner = "" if has_one_anchor else "size_sigma=None"
    scales = (sides / STRIDE).round(1).tolist()
    code = f"model = dict(bbox_head=dict(anchor_generator=dict(scales={scales})))"
    if assigner:
        code += f'\nmodel["train_cfg"] = dict(assigner=dict({assigner}))'
    yield PlanEntry(reason, code)


def plan_grayscale_images(survey: Survey, modality: str) -> Iterator[PlanEntry]:
    """Yield the config statements for single 2D images that ``LoadImage`` reads."""
    load_step = f'dict(type="LoadImage", modality={modality!r})'
    yield PlanEntry(
        f"The images are {modality}, and are processed individually.", format_base("slim_ct")
    )
    yield PlanEntry(
        "They have no HU window, and are rotated only slightly.",
        f"""train_pipeline = [
    {load_step},
    dict(type="LoadLesions"),
    dict(type="RandomResample", spacing_mm=1, rotate=15, mirror=0.5, zoom=1.25),
    dict(type="PackLesionInputs"),
]
test_pipeline = [
    {load_step},
    dict(type="Resample", spacing_mm=1),
    dict(type="LoadLesions"),
    dict(type="PackLesionInputs"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))""",
    )
    pixel_mm, sizes, reason = choose_pixel_size(survey)
    yield PlanEntry(reason, f"preprocessing = dict(spacing_mm={pixel_mm:g})")
    yield from warn_of_small_lesions(sizes)
    yield from choose_crop_and_anchors(sizes, has_one_anchor=True)
    yield PlanEntry(
        "Testing flips them, as training does.", 'model["test_cfg"] = dict(flips=["horizontal"])'
    )
