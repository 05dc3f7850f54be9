"""Affine maps. A matrix is ``[..., 2, 3]`` or ``[..., 3, 3]`` and acts on columns (x, y, 1)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mmlesion.geometry.arrays import Array, cast, get_array_library, to_float32_or_wider, to_float64
from mmlesion.geometry.convert import (
    canonicalize_ellipses,
    ellipse_to_gaussian,
    gaussian_to_ellipse,
)


def transform_points(points: Array, matrix: Array | ArrayLike) -> Array:
    """Apply the affine ``matrix`` to ``points`` ``[..., 2]``."""
    linear, translation = _split_matrix(matrix, points)
    return cast(
        (linear * points[..., None, :]).sum(-1) + translation, to_float32_or_wider(points).dtype
    )


def transform_ellipses(ellipses: Array, matrix: Array | ArrayLike) -> Array:
    """Apply the affine ``matrix`` to ``ellipses`` ``[..., 5]``.

    The result is exact for flips, rotations, shears and anisotropic scaling.
    """
    linear, _ = _split_matrix(matrix, ellipses)
    mean, covariance = ellipse_to_gaussian(to_float64(ellipses))
    transformed = gaussian_to_ellipse(
        transform_points(mean, matrix), linear @ covariance @ linear.mT
    )
    if ellipses.dtype == transformed.dtype:
        return transformed
    # Rounding to float32 can produce the non-canonical angle pi/2.
    return canonicalize_ellipses(cast(transformed, get_array_library(transformed).float32))


def transform_boxes(boxes: Array, matrix: Array | ArrayLike) -> Array:
    """Return the bounding boxes of the transformed corners of ``boxes`` ``[..., 4]``."""
    xp = get_array_library(boxes)
    corners = boxes[..., [0, 1, 2, 1, 2, 3, 0, 3]].reshape(*boxes.shape[:-1], 4, 2)
    transformed = transform_points(corners, matrix)
    return xp.concat([xp.amin(transformed, -2), xp.amax(transformed, -2)], -1)


def scale_ellipses(ellipses: Array, factors: Array) -> Array:
    """Scale x and y by ``factors`` ``[..., 2]``, for example from pixels to millimeters."""
    identity = get_array_library(factors).eye(2, 3, dtype=factors.dtype, device=factors.device)
    return transform_ellipses(ellipses, factors[..., None] * identity)


def _split_matrix(matrix: Any, reference: Array) -> tuple[Array, Array]:
    xp = get_array_library(reference)
    convert: Any = np.asarray if xp is np else xp.as_tensor
    # float64 also exempts the matrix products from autocast.
    matrix_float64: Any = convert(matrix, dtype=xp.float64, device=reference.device)
    return matrix_float64[..., :2, :2], matrix_float64[..., :2, 2]
