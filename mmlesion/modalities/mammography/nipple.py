"""The nipple's axis, along which a lesion has the same depth in both views.

It runs from the nipple to the chest wall, at right angles to that. In a CC view the chest wall is
the image's edge, and in an MLO view it is the pectoral muscle. Images have it on their left.
"""

from typing import NamedTuple

import numpy as np

_PRIOR_ANGLE_DEG = 20  # of the pectoral muscle, from the vertical
_MEASURED_ANGLE_WEIGHT = 0.5  # below 1, since a skin fold or dense tissue can bias the fit
_CANDIDATE_ANGLES_DEG = np.arange(6, 48, 2)
_TOP_INTERCEPTS = np.linspace(0.08, 0.75, 40)  # as fractions of the image's width
_SAMPLE_POSITIONS = np.linspace(0.1, 0.9, 32)
_MIN_LENGTH_FRACTION = 0.2  # of the image's height


class NippleAxis(NamedTuple):
    """The nipple's position and the direction of its axis."""

    nipple: np.ndarray  # (x, y)
    direction: np.ndarray  # (x, y) of unit length, from the chest wall toward the nipple


def find_axes(pixels: np.ndarray, tissue: np.ndarray) -> tuple[NippleAxis, NippleAxis]:
    """Return the axes for a CC and for an MLO view, given ``pixels`` and a ``tissue`` mask."""
    strength, degrees = find_pectoral_line(pixels)
    flipped_strength, flipped_degrees = find_pectoral_line(pixels[::-1])
    is_flipped = flipped_strength > 2 * strength
    mlo_degrees = _PRIOR_ANGLE_DEG + _MEASURED_ANGLE_WEIGHT * (
        (flipped_degrees if is_flipped else degrees) - _PRIOR_ANGLE_DEG
    )
    skin = _find_skin_line(tissue)
    return _compute_axis(skin, 0, len(pixels)), _compute_axis(
        skin, -mlo_degrees if is_flipped else mlo_degrees, len(pixels)
    )


def find_pectoral_line(pixels: np.ndarray) -> tuple[float, float]:
    """Return the strength and angle in degrees of the strongest edge across the top left corner."""
    from scipy import ndimage

    step = max(1, len(pixels) // 128)
    downsampled = ndimage.uniform_filter(pixels, step)[::step, ::step]
    height, width = downsampled.shape
    gradient_y, gradient_x = (
        ndimage.gaussian_filter(downsampled, 1.2, order) for order in ((1, 0), (0, 1))
    )
    angles = np.radians(_CANDIDATE_ANGLES_DEG)[:, None, None]
    starts = _TOP_INTERCEPTS[:, None] * width
    lengths = np.minimum(starts / np.tan(angles), 0.8 * height)
    ys = (lengths * _SAMPLE_POSITIONS).astype(int)
    xs = (starts - lengths * _SAMPLE_POSITIONS * np.tan(angles)).astype(int)
    edge_response = -(gradient_x[ys, xs] * np.cos(angles) + gradient_y[ys, xs] * np.sin(angles))
    # The skin is a stronger edge than the muscle, but has air beyond it.
    edge_response *= downsampled[ys, (xs + 3).clip(max=width - 1)] > 0.15 * np.percentile(
        downsampled, 95
    )
    signed_roots = np.sign(edge_response) * np.sqrt(np.abs(edge_response))
    strengths = (
        signed_roots.mean(2)
        * np.sqrt(lengths[..., 0])
        * (lengths[..., 0] > _MIN_LENGTH_FRACTION * height)
    )
    best_index = np.unravel_index(strengths.argmax(), strengths.shape)
    return float(strengths[best_index]), float(_CANDIDATE_ANGLES_DEG[best_index[0]])


def _compute_axis(skin: np.ndarray, degrees: float, height: int) -> NippleAxis:
    """Return the axis at ``degrees``. The nipple is the skin point farthest from the chest wall."""
    direction = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    depths = skin @ direction
    return NippleAxis(skin[depths > depths.max() - height / 200].mean(0), direction)


def _find_skin_line(tissue: np.ndarray) -> np.ndarray:
    """Return the (x, y) where each row first exits the breast, excluding film rim and labels."""
    from scipy import ndimage

    regions, count = ndimage.label(tissue)
    areas = np.bincount(regions.ravel(), minlength=2)[1:]
    breast = regions == areas.argmax() + 1 if count else np.ones_like(tissue)
    has_entered = np.maximum.accumulate(breast, axis=1)
    inside = np.minimum.accumulate(breast | ~has_entered, axis=1)
    rows = np.flatnonzero(breast.any(1))
    margin = len(tissue) // 12
    is_inner = (rows >= margin) & (rows < len(tissue) - margin)
    rows = rows[is_inner] if is_inner.any() else rows
    return np.column_stack([inside[rows].sum(1), rows + 0.5])
