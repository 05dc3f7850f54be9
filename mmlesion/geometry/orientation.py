"""Flips and transpositions of an image's axes, which need no interpolation.

An orientation is a ``[2, 2]`` matrix of 0, 1 and -1 that acts on (x, y).
"""

from collections.abc import Sequence

import numpy as np


def apply_orientation(image: np.ndarray, orientation: np.ndarray) -> np.ndarray:
    """Flip and transpose ``image`` ``[H, W, ...]`` according to ``orientation``."""
    step_x, step_y = orientation.sum(1).astype(int)
    transposed = image if orientation[0, 0] else image.swapaxes(0, 1)
    return transposed[::step_y, ::step_x]


def make_orientation_matrix(orientation: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return the affine matrix ``[3, 3]`` of :func:`apply_orientation`.

    ``size`` is the (width, height) of the output image.
    """
    translation = np.array(size) * (orientation.sum(1) < 0)
    return np.vstack([np.column_stack([orientation, translation]), [0, 0, 1]])
