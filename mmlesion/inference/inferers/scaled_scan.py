"""Extraction of slabs (key slices with their neighbors as channels) from a scan."""

from typing import Any

import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from mmlesion.geometry.slabs import compute_slice_weights
from mmlesion.structures import Slices

_LUNG_MARGIN_MM = 10
_CONTACT_TOLERANCE_MM = 5  # the mask's pixels are coarse
# Convolutions have a setup cost for each new input size, so sizes are rounded up to this step.
_SIZE_STEP = 64


def _downsample_planes(planes: np.ndarray, scale: int) -> np.ndarray:
    if min(planes.shape[1:]) < scale:
        return planes[:, ::scale, ::scale]
    resize_options: dict[str, Any] = {
        "fx": 1 / scale,
        "fy": 1 / scale,
        "interpolation": cv2.INTER_AREA,
    }
    return np.stack([cv2.resize(plane, None, **resize_options) for plane in planes])


def _reflect_indices(start: int, count: int, length: int) -> slice | np.ndarray:
    """Return ``count`` indices from ``start``, reflected at the ends of an axis of ``length``."""
    if 0 <= start <= length - count:
        return slice(start, start + count)
    indices = np.arange(start, start + count) % (2 * length)
    return np.minimum(indices, 2 * length - 1 - indices)


class ScaledScan:
    """One sample at one scale. Corners and sizes are (x, y), in pixels of that scale."""

    def __init__(self, planes: np.ndarray, sample: DetDataSample, scale: int) -> None:
        self.size = np.array(planes.shape[:0:-1])
        self.planes = planes if scale == 1 else _downsample_planes(planes, scale)
        self.slices: Slices = sample.slices
        self.scale = scale
        self.to_input = sample.homography_matrix
        self.pixel_mm = np.sqrt(np.prod(sample.spacing) / abs(np.linalg.det(self.to_input)))
        self._sources: dict[int, list[tuple[int, int, np.float32]]] = {}

    def extract_slabs(self, keys: np.ndarray, corners: np.ndarray, size: np.ndarray) -> Tensor:
        """Return slabs ``[N, C, H, W]`` in 0 to 255 for ``keys``, at ``corners`` with ``size``.

        Padding is by reflection. In training on cropped volumes a blank edge is never near a
        nodule, so blank padding would lower a nodule's score.
        """
        width, height = size.tolist()
        slabs = np.zeros((len(keys), len(self.slices.offsets_mm), height, width), np.float32)
        for slab, key, (left, top) in zip(slabs, keys.tolist(), corners.tolist(), strict=True):
            rows = _reflect_indices(top, height, self.planes.shape[1])
            columns = _reflect_indices(left, width, self.planes.shape[2])
            if key not in self._sources:
                self._sources[key] = self._compute_slab_sources(key)
            for channel, slice_index, weight in self._sources[key]:
                region = self.planes[slice_index][rows][:, columns]
                slab[channel] += region if weight == 1 else region * weight
        return torch.from_numpy(slabs)

    def _compute_slab_sources(self, key: int) -> list[tuple[int, int, np.float32]]:
        """Return (channel, slice index, weight) for each slice that contributes to a slab."""
        depths = self.slices.depths
        weights = compute_slice_weights(
            depths, depths[key] + self.slices.offsets_mm * self.scale
        ).round(3)
        return [
            (channel, index, weights[channel, index])
            for channel, index in np.argwhere(weights).tolist()
        ]

    def compute_search_window(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the corner and size of the region to search on the slices ``keys``."""
        low = np.zeros(2)
        high = self.size
        if self.slices.lung_distances is not None:
            bounds = self.slices.bounds(keys, _LUNG_MARGIN_MM * self.scale)
            assert bounds is not None
            corners = np.column_stack([bounds, [1, 1]]) @ self.to_input[:2].T
            low = corners.min(0).clip(min=0)
            high = corners.max(0).clip(max=high)
        size = np.ceil((high - low) / self.scale / _SIZE_STEP) * _SIZE_STEP
        corner = ((low + high) / self.scale / 2 - size / 2).astype(int)
        return self.clip_corners(corner, size.astype(int)), size.astype(int)

    def clip_corners(self, corners: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Clip ``corners`` so that slabs of ``size`` extend minimally beyond the image."""
        max_corner = np.subtract(self.planes.shape[:0:-1], size)
        return corners.clip(0, np.maximum(max_corner, 0))

    def select_keys(self, step_mm: float) -> np.ndarray:
        """Return the indices of slices that contain lung, at most about ``step_mm`` apart."""
        keys = self.slices.keys
        if self.slices.lung_distances is not None:
            keys = keys[self.slices.lung_distances[keys].min((1, 2)) == 0]
        interval = np.median(np.diff(self.slices.depths))
        stride = max(1, int(step_mm * self.scale / interval + 0.05))
        return keys[stride // 2 :: stride] if len(keys) > 4 * stride else keys

    def is_near_lung(self, slices: np.ndarray, ellipses: np.ndarray) -> np.ndarray:
        """Return which ``ellipses`` ``[N, 5]``, in input pixels, touch the lung on ``slices``."""
        to_original = np.linalg.inv(self.to_input)[:2]
        centers = ellipses[:, :2] @ to_original[:, :2].T + to_original[:, 2]
        max_distance_mm = np.nan_to_num(ellipses[:, 2] * self.pixel_mm) + _CONTACT_TOLERANCE_MM
        is_on_image = ((ellipses[:, :2] >= 0) & (ellipses[:, :2] <= self.size)).all(1)
        return is_on_image & (self.slices.get_lung_distances(slices, centers) <= max_distance_mm)
