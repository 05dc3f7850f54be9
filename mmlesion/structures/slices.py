"""Metadata of a scan whose slices are the channels of a sample."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Slices:
    """The slice geometry of a scan. Points are (x, y) in the original image's pixels.

    Attributes:
        numbers: ``[Z]``, each slice's index in its volume.
        depths: ``[Z]``, ascending, in millimeters.
        keys: The key slices, on which to detect lesions.
        offsets_mm: The offsets of the network's input slices from a key slice.
        lung_distances: ``[Z, h, w]`` in millimeters. None if there is no lung mask.
        mask_scale: ``[2]``, the factors from a point to a pixel of ``lung_distances``.
    """

    numbers: np.ndarray
    depths: np.ndarray
    keys: np.ndarray
    offsets_mm: np.ndarray
    lung_distances: np.ndarray | None = None
    mask_scale: np.ndarray | None = None

    def bounds(
        self, slice_indices: np.ndarray, margin_mm: float
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the two corners of the lungs' box on ``slice_indices``, or None without lung."""
        assert self.lung_distances is not None
        is_near = (self.lung_distances[slice_indices] <= margin_mm).any(0)
        if not is_near.any():
            return None
        spans = [np.flatnonzero(is_near.any(axis)) for axis in (0, 1)]
        low, high = np.array([(span[0], span[-1] + 1) for span in spans]).T / self.mask_scale
        return low.round(), high.round()

    def get_lung_distances(self, slices: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the lung distance in millimeters of ``points`` ``[N, 2]``; 0 without a mask."""
        if self.lung_distances is None:
            return np.zeros(len(points))
        max_index = np.subtract(self.lung_distances.shape[:0:-1], 1)
        x, y = (points * self.mask_scale).astype(int).clip(0, max_index).T
        return self.lung_distances[slices, y, x]
