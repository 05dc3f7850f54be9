"""Detection and diagnosis of values that are not Hounsfield units (HU)."""

import numpy as np

_SAMPLE_SIZE = 96
_AIR_TO_FAT_HU = (-1100, -60)
_BELOW_AIR_HU = -1250
_MIN_AIR_OR_FAT_FRACTION = 0.002
_MIN_CONTRAST_HU = 50  # between any two tissues that a scan would show
_MAX_ORGAN_WIDTH_MM = 150


def sample_pixels(slices: np.ndarray) -> np.ndarray:
    """Return a flat, strided subsample of ``slices`` ``[..., H, W]``."""
    step = max(1, min(slices.shape[-2:]) // _SAMPLE_SIZE)
    return slices[..., ::step, ::step].ravel()


def get_non_hu_reason(values: np.ndarray, field_mm: float) -> str | None:
    """Return why ``values`` cannot be HU, or None. ``field_mm`` is the image width, or NaN.

    A scan in HU contains air or fat, which are negative, unless it is a small crop within an organ.
    """
    low, high = float(values.min()), float(values.max())
    if low == high:
        return None
    range_text = f"they range from {low:.4g} to {high:.4g}"
    if max(-low, high) < _MIN_CONTRAST_HU:
        return f"{range_text}, as if {'scaled' if low >= 0 else 'z-scored'}"
    unpadded_values = values[values > low]  # the lowest may be padding
    # Streaks from metal fall below the padding, which is then only the most frequent low value.
    _, counts = np.unique(values[values < _BELOW_AIR_HU], return_counts=True)
    padding_count = counts.max(initial=0)
    if len(counts) > 20 and counts.sum() - padding_count > 0.2 * (len(values) - padding_count):
        return f"{range_text}, as if the intercept or the slope were applied twice"
    if (
        (values > _AIR_TO_FAT_HU[0]) & (values < _AIR_TO_FAT_HU[1])
    ).mean() > _MIN_AIR_OR_FAT_FRACTION:
        return None
    low_percentile, median, high_percentile = np.percentile(unpadded_values, [1, 50, 99])
    is_soft_tissue = -20 < median < 200 and high_percentile - low_percentile < 150
    # Either air is clipped to the minimum, or the image is a crop within an organ.
    if is_soft_tissue and (low < _AIR_TO_FAT_HU[1] or field_mm < _MAX_ORGAN_WIDTH_MM):
        return None
    if low >= 0 and high <= 255:
        return f"{range_text}, as if windowed to 8 bits"
    return f"{range_text} with no air at -1000, as if shifted by 1024 or from an MR scanner"
