"""Augmentation of the neighboring slices, to match the variation among real scans."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal, override

import cv2
import numpy as np

from mmlesion.datasets.transforms.loading import READERS, LoadCT, Results
from mmlesion.geometry import compute_squared_mahalanobis
from mmlesion.geometry.slabs import COARSE_SCALE, compute_slice_weights, compute_thick_slice_weights
from mmlesion.io.images.ct import find_nearby_slices, read_ct, read_plane
from mmlesion.io.images.volume_files import is_volume_file
from mmlesion.registry import TRANSFORMS

_THICKNESS_MM = (2.5, 6)
_REFLECTION_PROB = 0.6  # of padding past the ends by reflection instead of with blank slices
_JITTER_PX = 1.0
_PATCH_CANDIDATE_COUNT = 8
_EMPTY_HU = -980


@TRANSFORMS.register_module()
class LoadRandomContext(LoadCT):
    """``LoadCT`` for a ``ScanEllipseRCNN``, with neighbors of random depth and thickness.

    A volume cropped around a nodule ends where the nodule does, and a model could learn that
    shortcut. Whole scans are therefore truncated at random too. Past either end, slices are blank
    or reflected, with their lesions replaced by lung.

    Args:
        offsets_mm: Each channel's distance from the key slice.
        cache: As in ``LoadCT``. Defaults to None.
        zoom: The maximum factor by which the offsets are scaled up or down. Their order is reversed
            with probability 0.5. Defaults to 1.
        thick: The probability of averaging slices to a thickness of 2.5 to 6 mm. Defaults to 0.
        cut: The probability of truncating the volume within the offsets. Defaults to 0.
        alone: The probability of dropping all neighbors, as in a single image. Defaults to 0.
        coarse: The probability of halving the scale along all three axes. Defaults to 0.
    """

    def __init__(
        self,
        *,
        offsets_mm: Sequence[float],
        cache: Literal["memory", "disk"] | None = None,
        zoom: float = 1,
        thick: float = 0,
        cut: float = 0,
        alone: float = 0,
        coarse: float = 0,
    ) -> None:
        super().__init__(offsets_mm=offsets_mm, cache=cache)
        self.zoom = zoom
        self.probabilities = np.array([thick, cut, alone, coarse])

    @override
    def transform(self, results: Results) -> Results:
        source = self.load_slices(results, [0])
        is_thick, is_truncated, is_single_slice, is_coarse = np.random.rand(4) < self.probabilities
        offsets = np.array(self.offsets_mm) * self.zoom ** np.random.uniform(-1, 1)
        offsets *= np.random.choice([-1, 1])
        if is_coarse:
            offsets *= COARSE_SCALE
            results["spacing"] = tuple(mm / COARSE_SCALE for mm in results["spacing"])
        max_offset_mm = np.abs(offsets).max() + _THICKNESS_MM[1]
        steps, depths = find_nearby_slices(source, 0 if is_single_slice else max_offset_mm)
        if is_truncated:
            before, after = np.random.uniform(0, np.abs(offsets).max(), 2)
            is_in_range = (depths >= -before) & (depths <= after)
            steps = steps[is_in_range]
            depths = depths[is_in_range]

        sources = np.arange(len(depths))
        extended_depths = depths
        if len(depths) > 1 and np.random.rand() < _REFLECTION_PROB:
            sources, extended_depths = _reflect_depths(depths)
        weights = compute_slice_weights(extended_depths, offsets)
        if is_thick and len(depths) > 1:
            weights = compute_thick_slice_weights(
                extended_depths, offsets, np.random.uniform(*_THICKNESS_MM)
            )

        read = cache(read_plane if is_volume_file(source.path) else READERS[self.cache])
        lesions = results.get("lesions_by_slice", {})

        @cache
        def get_plane(slice_index: int, *, erased: bool) -> np.ndarray:
            plane = read_ct(source, [depths[slice_index]], read, blend=False)[0][..., 0]
            for ellipse in (
                lesions.get(results.get("slice", 0) + steps[slice_index], ()) if erased else ()
            ):
                _erase_lesion(plane, ellipse)
            return plane

        planes = np.empty((len(offsets), *results["img_shape"]), np.float32)
        planes[:] = results["background"] * (1 - weights.sum(1)[:, None, None])
        for index in np.flatnonzero(weights.any(0)):
            is_reflected = extended_depths[index] != depths[sources[index]]
            plane = get_plane(sources[index], erased=is_reflected)
            if is_reflected:  # jitter it, so that it is not an exact copy
                plane = np.roll(
                    plane, np.random.normal(0, _JITTER_PX, 2).round().astype(int), (0, 1)
                )
            for channel in np.flatnonzero(weights[:, index]):
                cv2.scaleAdd(plane, weights[channel, index], planes[channel], planes[channel])
        results["img"] = np.moveaxis(planes, 0, -1)
        return results


def _reflect_depths(depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Extend ``depths`` past both ends by reflection, and return source indices and new depths."""
    last = len(depths) - 1
    indices = np.arange(-4 * last, 5 * last + 1)
    sources = last - np.abs(indices % (2 * last) - last)
    overshoot = indices - indices.clip(0, last)
    return sources, depths[indices.clip(0, last)] + overshoot * (depths[-1] - depths[0]) / last


def _erase_lesion(plane: np.ndarray, ellipse: np.ndarray) -> None:
    """Fill ``ellipse`` in place with the darkest of several nearby lung patches."""
    cx, cy, a, b, theta = ellipse
    radius = math.ceil(1.15 * a + 4)
    low = np.maximum([int(cy) - radius, int(cx) - radius], 0)
    high = np.minimum([int(cy) + radius + 1, int(cx) + radius + 1], plane.shape)
    if (high <= low).any():
        return
    y, x = np.mgrid[low[0] : high[0], low[1] : high[1]]
    centers = np.stack([x, y], -1) + 0.5
    padded_ellipse = np.array([cx, cy, 1.15 * a + 2, 1.15 * b + 2, theta])
    distance = np.sqrt(compute_squared_mahalanobis(centers, padded_ellipse))
    blend_weight = ((1 - distance) * (b + 2) / 2 + 0.75).clip(0, 1)

    height, width = high - low
    shifts = np.random.randint(-3 * radius, 3 * radius + 1, (_PATCH_CANDIDATE_COUNT, 2))
    corners = (low + shifts).clip(0, np.subtract(plane.shape, (height, width)))
    patches = [plane[top : top + height, left : left + width] for top, left in corners]
    darkest_patch = min(patches, key=lambda patch: (patch.mean() < _EMPTY_HU, patch.mean()))
    region = plane[low[0] : high[0], low[1] : high[1]]
    region += blend_weight * (np.minimum(region, darkest_patch) - region)
