"""A stack of CT slices with its patient-space geometry.

Patient coordinates are DICOM's, in millimeters: x to the left, y to the back, z to the head.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mmlesion.errors import InputError

MAX_SLICES = 10_000
_MAX_INTERVAL_RATIO = 1.5  # a larger slice distance, in intervals, is reported as a gap
_MAX_DISTANCE_RATIO = 0.75  # a point more intervals than this from every slice is outside
_DEFAULT_INTERVAL_MM = 2

SliceLocation = tuple[Path, int | None]  # a file, and its page or frame


@dataclass(frozen=True)
class Volume:
    """The file locations and the patient-space geometry of a stack of slices."""

    locations: Sequence[SliceLocation]  # in slice index order
    origins: np.ndarray  # [Z, 3] the center of each slice's first pixel
    steps: np.ndarray  # [2, 3] from one pixel to the next, along x and along y
    shape: tuple[int, int]  # a slice's height and width

    @property
    def spacing(self) -> tuple[float, float]:
        """The pixel (width, height) in millimeters."""
        x, y = np.linalg.norm(self.steps, axis=1).tolist()
        return x, y

    @cached_property
    def normal(self) -> np.ndarray:
        """The unit slice normal, pointing toward the feet."""
        normal = np.cross(*self.steps)
        return normal / np.linalg.norm(normal) * -np.sign(normal[2])

    @cached_property
    def depths(self) -> np.ndarray:
        """Each slice's position along the normal, increasing toward the feet as in DeepLesion."""
        return self.origins @ self.normal

    @cached_property
    def interval(self) -> float | None:
        """The median distance between slices, regardless of thickness; None for one slice."""
        distances = np.abs(np.diff(self.depths))
        return float(np.quantile(distances, 0.5, method="lower")) if len(distances) else None

    @property
    def gaps(self) -> list[str]:
        """A description of each slice distance that is well above the interval."""
        distances = np.abs(np.diff(self.depths))
        return [
            f"a gap of {distances[index]:.3g} mm after slice {index}"
            for index in np.flatnonzero(distances > _MAX_INTERVAL_RATIO * (self.interval or 0))
        ]

    @property
    def orientation(self) -> np.ndarray:
        """The flips and swap ``[2, 2]`` that show the patient supine, seen from the feet."""
        directions = self.steps[:, :2].T / self.spacing
        axis_order = (
            np.eye(2) if abs(directions[0, 0]) >= abs(directions[0, 1]) else np.eye(2)[::-1]
        )
        return np.sign(directions) * axis_order

    def interpolate_index(self, slice_index: int, offset_mm: float) -> float:
        """Return the fractional index ``offset_mm`` from ``slice_index``, clamped to the ends."""
        order = np.argsort(self.depths)
        return float(np.interp(self.depths[slice_index] + offset_mm, self.depths[order], order))

    def to_patient_coordinates(self, slice_indices: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Convert pixel ``points`` ``[N, 2]`` on the slices to patient coordinates ``[N, 3]``."""
        return self.origins[slice_indices] + (points - 0.5) @ self.steps

    def to_pixel_coordinates(
        self, slice_indices: np.ndarray | int, points: np.ndarray
    ) -> np.ndarray:
        """Project patient ``points`` ``[N, 3]`` to the pixel coordinates of the slices."""
        return (points - self.origins[slice_indices]) @ np.linalg.pinv(self.steps) + 0.5

    def locate_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each patient point's nearest slice index, pixel coordinates and inside flag."""
        depths = points @ self.normal
        order = np.argsort(self.depths)
        sorted_depths = self.depths[order]
        slice_indices = order[np.searchsorted((sorted_depths[1:] + sorted_depths[:-1]) / 2, depths)]
        pixels = self.to_pixel_coordinates(slice_indices, points)
        is_near = np.abs(depths - self.depths[slice_indices]) <= _MAX_DISTANCE_RATIO * (
            self.interval or _DEFAULT_INTERVAL_MM
        )
        return slice_indices, pixels, is_near & ((pixels >= 0) & (pixels < self.shape[::-1])).all(1)

    def has_grid(self, origins: np.ndarray, steps: np.ndarray) -> bool:
        """Return whether ``origins`` and ``steps`` match this grid to a tenth of a pixel."""
        drift = np.abs(steps - self.steps).max() * max(self.shape)
        return bool(np.abs(origins - self.origins).max() + drift < 0.1 * min(self.spacing))


def is_axial(steps: np.ndarray) -> bool:
    """Return whether the slice normal of ``steps`` ``[2, 3]`` is nearest to the z axis."""
    return bool(np.abs(np.cross(*steps)).argmax() == 2)


def check_slice_count(source: object, slice_count: int) -> None:
    """Raise ``InputError`` if the ``slice_count`` of ``source`` exceeds ``MAX_SLICES``."""
    if slice_count > MAX_SLICES:
        raise InputError(f"{source} has {slice_count:,} slices; the limit is {MAX_SLICES:,}")
