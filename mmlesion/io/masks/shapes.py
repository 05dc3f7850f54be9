"""Fitting of an ellipse and a tight box to a pixel region or polygon.

A shape is nine numbers: ``cx cy a b theta``, with the angle in radians, and ``x1 y1 x2 y2``.
"""

from typing import Any

import numpy as np
import shapely

from mmlesion import geometry
from mmlesion.errors import InputError

_ASPECT_TOLERANCE = 0.01


def fit_pixel_shape(mask: np.ndarray, corner: tuple[float, float] = (0, 0)) -> np.ndarray:
    """Fit a shape to a nonempty boolean ``mask`` ``[H, W]`` that starts at ``corner`` (x, y)."""
    xs = np.flatnonzero(mask.any(0))
    ys = np.flatnonzero(mask.any(1))
    ellipse = geometry.mask_to_ellipse(mask)
    shape = np.array([*ellipse.tolist(), xs[0], ys[0], xs[-1] + 1, ys[-1] + 1])
    return shape + np.array([*corner, 0, 0, 0, *corner, *corner])


def fit_polygon_shape(region: Any) -> np.ndarray:
    """Fit a shape to a valid shapely polygon or multipolygon of positive area, with any holes."""
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(region)))
    start = shapely.get_coordinates(rings[0])[:1]
    # Join all rings into one path; the connecting edges cancel out.
    path = np.concatenate(
        [points for ring in rings for points in (shapely.get_coordinates(ring), start)]
    )
    return np.array([*geometry.outline_to_ellipse(path).tolist(), *region.bounds])


def make_polygon(points: np.ndarray) -> Any:
    """Return the region inside the outline ``points`` ``[N, 2]``, including all of its loops."""
    if len(points) < 3:
        return shapely.Polygon()
    return shapely.make_valid(shapely.Polygon(points), method="structure", keep_collapsed=False)


def compute_mask_scale(
    mask_shape: tuple[int, ...], image_shape: tuple[int, ...], name: object
) -> np.ndarray:
    """Return the (x, y) factors between two (height, width) shapes of equal aspect ratio."""
    y, x = np.divide(image_shape, mask_shape)
    # Rounding a small mask's sides changes its proportions by up to a pixel.
    if abs(x / y - 1) > max(_ASPECT_TOLERANCE, 1 / min(*mask_shape, *image_shape)):
        raise InputError(
            f"the mask {name} has another aspect ratio than its image "
            f"({mask_shape[1]} x {mask_shape[0]} against {image_shape[1]} x {image_shape[0]}), "
            "and cannot be placed"
        )
    return np.array([x, y])


def scale_shape(shape: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Scale the ellipse and box of ``shape`` by the (x, y) factors ``scale``."""
    if (scale == 1).all():
        return shape
    ellipse = geometry.scale_ellipses(shape[:5], scale)
    return np.concatenate([ellipse, shape[5:] * np.tile(scale, 2)])
