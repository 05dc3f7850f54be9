"""The DICOM grayscale display pipeline for mammograms."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.images.dicom import find_padding_pixels, open_dicom_image
from mmlesion.io.images.dicom_tags import Tags

_SPACING_RANGE_MM = (0.005, 5)  # covers every detector and film scanner
_MAX_MAGNIFICATION = 4
_BRIGHTNESS_TOLERANCE = 0.02


def read_dicom(path: Path) -> tuple[np.ndarray, tuple[float, float]]:
    """Return brightness ``[H, W]`` from 0 to 1, and pixel (width, height) in millimeters or NaN.

    The modality LUT is applied first, then the first VOI LUT or window (by default, the image's
    value range), and then MONOCHROME1 is inverted. Padding is black.
    """
    with open_dicom_image(path) as dataset:
        tags = Tags(dataset)
        if tags.get_text("PresentationIntentType") == "FOR PROCESSING":
            raise InputError(
                f"{path} is FOR PROCESSING (PresentationIntentType): raw detector values, not a "
                "display image"
            )
        if tags.count_frames() > 1 or dataset.SamplesPerPixel > 1 or dataset.BitsAllocated > 16:
            raise InputError(
                f"{path} is not a single grayscale image of up to 16 bits: see NumberOfFrames, "
                "SamplesPerPixel and BitsAllocated"
            )
        stored = dataset.pixel_array
        levels = np.arange(int(stored.min()), int(stored.max()) + 1)
        # A LUT converts each stored value once, instead of about ten million pixels.
        lut = _compute_brightness_lut(levels, tags)
        padding_mask = None
        if padding := tags.get_padding():
            is_padding = (levels >= padding[0]) & (levels <= padding[1])
            if (lut[is_padding] > _BRIGHTNESS_TOLERANCE).any():
                padding_mask = find_padding_pixels(stored, padding)
        if padding_mask is not None and not padding_mask.all():
            unpadded_values = stored[~padding_mask]
            lut = _compute_brightness_lut(
                levels, tags, slice(*(_get_value_range(unpadded_values) - levels[0]))
            )
        brightness = lut.astype(np.float32)[stored.astype(np.int32) - levels[0]]
        if padding_mask is not None:
            brightness[padding_mask] = 0
        return brightness, get_projection_spacing(tags)


def get_projection_spacing(tags: Tags) -> tuple[float, float]:
    """Return the pixel (width, height) in millimeters, corrected for magnification."""
    calibrated, detector_spacing = (
        spacing if spacing is not None and _is_valid_spacing(spacing) else None
        for spacing in (tags.get_spacing(), tags.get_spacing("ImagerPixelSpacing"))
    )
    if detector_spacing is not None and (
        calibrated is None or np.allclose(calibrated, detector_spacing)
    ):
        calibrated = detector_spacing / get_magnification(tags)
    return (math.nan, math.nan) if calibrated is None else tuple(calibrated.tolist())


def get_magnification(tags: Tags) -> float:
    """Return the radiographic magnification factor, or 1 if it is missing or out of range."""
    factor = tags.get_number("EstimatedRadiographicMagnificationFactor") or 1
    return factor if 1 <= factor <= _MAX_MAGNIFICATION else 1


def _is_valid_spacing(spacing: np.ndarray) -> bool:
    return bool(_SPACING_RANGE_MM[0] <= spacing.min() and spacing.max() <= _SPACING_RANGE_MM[1])


def _get_value_range(values: np.ndarray) -> np.ndarray:
    return np.array([int(values.min()), int(values.max()) + 1])


def _compute_brightness_lut(
    levels: np.ndarray, tags: Tags, unpadded_range: slice = slice(None)
) -> np.ndarray:
    """Return the brightness of each stored value. ``unpadded_range`` excludes padding values."""
    if modality_lut := tags.get("ModalityLUTSequence"):
        values = _apply_lut(levels, modality_lut[0])[0]
    else:
        values = levels * (tags.get_number("RescaleSlope") or 1) + (
            tags.get_number("RescaleIntercept") or 0
        )
    low = values[unpadded_range].min()
    normalized = ((values - low) / (values[unpadded_range].max() - low or 1)).clip(0, 1)
    # Skip a LUT or window that maps all pixels to the same brightness.
    candidates = _apply_voi_lut(values, tags), _apply_voi_window(values, tags)
    brightness = next(
        (
            x
            for x in candidates
            if x is not None and np.ptp(x[unpadded_range]) > _BRIGHTNESS_TOLERANCE
        ),
        normalized,
    )
    return (
        1 - brightness
        if tags.get_text("PhotometricInterpretation") == "MONOCHROME1"
        else brightness
    )


def _apply_voi_lut(values: np.ndarray, tags: Tags) -> np.ndarray | None:
    items = tags.get("VOILUTSequence")
    if (
        not items
        or not items[0].get("LUTData")
        or Tags(items[0]).get_numbers("LUTDescriptor", 3) is None
    ):
        return None
    brightness, white = _apply_lut(values, items[0])
    return brightness / white


def _apply_lut(values: np.ndarray, item: Any) -> tuple[np.ndarray, float]:
    """Return the LUT's outputs for ``values``, and the output value of white.

    pydicom's functions overflow on an 8-bit LUT with more than 256 entries.
    """
    entry_count, first_input, bits = item.LUTDescriptor
    entry_count = entry_count or 2**16
    data = item.LUTData if isinstance(item.LUTData, bytes) else np.array(item.LUTData, "<u2").data
    is_packed = bits <= 8 and memoryview(data).nbytes <= entry_count + 1
    lut = np.frombuffer(data, "u1" if is_packed else "<u2")[:entry_count]
    used_bits = max(8, int(lut.max()).bit_length())
    if not bits - 1 <= used_bits <= bits:  # e.g. 16 bits declared and 12 used
        bits = used_bits
    return lut.take(np.rint(values).astype(int) - first_input, mode="clip").astype(
        float
    ), 2.0**bits - 1


def _apply_voi_window(values: np.ndarray, tags: Tags) -> np.ndarray | None:
    from pydicom import Dataset
    from pydicom.pixels import apply_windowing

    center = tags.get_number("WindowCenter")
    width = tags.get_number("WindowWidth")
    function = tags.get_text("VOILUTFunction").upper()
    if function not in ("LINEAR_EXACT", "SIGMOID"):
        function = "LINEAR"
    if center is None or width is None or width <= (1 if function == "LINEAR" else 0):
        return None
    window: Any = Dataset()
    window.update({"WindowCenter": center, "WindowWidth": width, "VOILUTFunction": function})
    window.update({"PhotometricInterpretation": "MONOCHROME2", "PixelRepresentation": 0})
    window.BitsStored = 16
    return apply_windowing(values, window) / (2**16 - 1)
