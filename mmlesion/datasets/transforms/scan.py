"""Loading of an entire scan as one sample, for a model that iterates over the slices."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import override
from warnings import catch_warnings

import cv2
import numpy as np

from mmlesion.datasets.transforms.loading import LoadCT, Results
from mmlesion.errors import InputError
from mmlesion.geometry.slabs import COARSE_SCALE
from mmlesion.io.images.ct import CTSlice, find_nearby_slices, read_ct
from mmlesion.modalities.ct.body import find_body_bounds
from mmlesion.modalities.ct.lungs import MASK_PIXEL_MM, compute_lung_mask, compute_mask_distances
from mmlesion.registry import TRANSFORMS
from mmlesion.structures import Slices

_MARGIN_MM = 15


@TRANSFORMS.register_module()
class LoadScan(LoadCT):
    """Load a CT scan for a ``ScanEllipseRCNN``: its slices as channels of 0 to 255, and its lungs.

    A raster image, or one slice of a volume, is loaded with its available neighbors.

    Args:
        offsets_mm: Each input channel's distance from the key slice.
        windows: One (lowest, highest) HU, in a list.
        lungs_only: In a whole scan, search only the lungs and what touches them. A scan without
            lungs fails in ``detect``, and is searched in full in val and test. Defaults to True.
    """

    def __init__(
        self,
        *,
        offsets_mm: Sequence[float],
        windows: Sequence[Sequence[float]],
        lungs_only: bool = True,
    ) -> None:
        super().__init__(offsets_mm=offsets_mm)
        if np.shape(windows) != (1, 2) or windows[0][0] >= windows[0][1]:
            raise InputError(
                f"`windows` must be a list of one (min, max) HU pair with min < max, got {windows}"
            )
        self.windows = windows
        self.lungs_only = lungs_only

    @override
    def transform(self, results: Results) -> Results:
        source = self.load_slices(results, [0])
        is_whole_scan = results.get("is_whole_scan", False)
        max_offset_mm = max(map(abs, self.offsets_mm)) + (source.interval_mm or 0)
        steps, depths = find_nearby_slices(source, np.inf if is_whole_scan else max_offset_mm)
        keys = np.arange(len(steps)) if is_whole_scan else np.flatnonzero(steps == 0)
        if results["in_hu"] and not is_whole_scan:
            results["bounds"] = find_body_bounds(results["img"])

        shape = results["img_shape"]
        spacing = np.array(results["spacing"])
        has_lungs = (
            is_whole_scan and self.lungs_only and results["in_hu"] and np.isfinite(spacing).all()
        )
        mask_size = (shape[::-1] * np.nan_to_num(spacing) / MASK_PIXEL_MM).round().clip(min=1)
        planes = np.empty((len(steps), *shape), np.uint8)
        coarse = np.empty((len(steps), *mask_size[::-1].astype(int)), np.float32)
        low, high = self.windows[0] if results["in_hu"] else (0, 255)
        gain = 255 / (high - low)

        def read_slice(index: int) -> None:
            hu = _read_slice_at_offset(source, steps[index], depths[index])
            if hu.shape[:2] != shape:
                raise InputError(
                    f"{source.path} has a neighboring slice of shape {hu.shape[:2]}, "
                    f"expected img_shape {shape}"
                )
            if has_lungs:
                coarse[index] = cv2.resize(hu, coarse.shape[:0:-1], interpolation=cv2.INTER_AREA)
            cv2.addWeighted(hu, gain, hu, 0, -low * gain, planes[index], cv2.CV_8U)  # saturates

        read_slice(0)  # first, since it may decompress a file that the others share
        # Each read changes the warning filters, and threads would restore them out of order.
        with (
            catch_warnings(action="ignore"),
            ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        ):
            list(pool.map(read_slice, range(1, len(steps))))

        slices = Slices(source.number + steps, depths, keys, np.array(self.offsets_mm, float))
        if has_lungs and (mask := compute_lung_mask(coarse)).any():
            scale = mask_size / shape[::-1]
            slices = replace(slices, lung_distances=compute_mask_distances(mask), mask_scale=scale)
            results["bounds"] = slices.bounds(keys, _MARGIN_MM * COARSE_SCALE)
        elif has_lungs and "scan" not in results:  # a scan of a dataset is searched in full
            raise InputError(
                f"no lung was found in {source.path}, so nothing was searched: "
                "this model searches only the lungs (lungs_only=True)"
            )
        results.update(img=np.moveaxis(planes, 0, -1), slices=slices, in_hu=False, background=0.0)
        return results


def _read_slice_at_offset(source: CTSlice, step: int, depth: float) -> np.ndarray:
    if source.volume is None:
        return read_ct(source, [depth], blend=False)[0]
    path, page = source.volume.locations[source.number + step]
    return read_ct(replace(source, path=path, page=page, number=source.number + step))[0]


def has_scan_loader(steps: Sequence[object]) -> bool:
    """Return whether a pipeline makes one sample of a whole scan."""
    return any(isinstance(step, LoadScan) for step in steps)
