"""The lesion enlargement of the GPN author's code, for both training and evaluation."""

import numpy as np

from mmlesion.geometry.convert import ellipse_to_diameters

_GPN_PIXEL_MM = 0.8


def grow_axes(
    ellipses: np.ndarray, spacing: np.ndarray, diameters: np.ndarray | None = None
) -> np.ndarray:
    """Add one 0.8 mm pixel to each diameter's width and height, rotating it toward 45 degrees.

    Args:
        ellipses: ``[N, 5]``.
        spacing: ``[N, 2]`` or ``[2]``, the pixel spacing in mm. Where it is NaN, one image pixel is
            added.
        diameters: ``[N, 8]``, NaN where not annotated. Defaults to the axes of ``ellipses``.
    """
    endpoints = ellipse_to_diameters(ellipses)
    if diameters is not None:
        endpoints = np.where(np.isnan(diameters), endpoints, diameters)
    padding = np.nan_to_num(_GPN_PIXEL_MM / spacing, nan=1)
    axis_vectors = np.diff(endpoints.reshape(-1, 2, 2, 2), axis=2)[
        :, :, 0
    ]  # [N, long and short, x and y]
    extents = np.abs(axis_vectors) + padding[..., None, :]
    lengths = np.linalg.norm(extents, axis=-1)
    major_index = np.arange(len(ellipses)), lengths.argmax(1)
    dx, dy = axis_vectors[major_index].T
    width, height = extents[major_index].T
    # Horizontal and vertical axes keep their angle. The author's code incorrectly makes a vertical
    # axis horizontal.
    is_slanted = np.minimum(np.abs(dx), np.abs(dy)) > 1e-6
    theta = np.where(is_slanted, np.sign(dx * dy) * np.atan2(height, width), np.atan2(dy, dx))
    return np.column_stack([ellipses[:, :2], lengths.max(1) / 2, lengths.min(1) / 2, theta])
