"""Spacing normalization and geometric augmentation, as one affine map and one interpolation."""

import math
from collections.abc import Sequence
from typing import Any, override

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmlesion.datasets.transforms.loading import Results
from mmlesion.geometry.orientation import apply_orientation, make_orientation_matrix
from mmlesion.modalities.ct.body import find_body_bounds
from mmlesion.modalities.input_spec import InputSpec
from mmlesion.registry import TRANSFORMS

Size = tuple[int, int]  # width, height

_POINT_CANDIDATE_COUNT = 48
_LUNG_HU = (-930, -500)
_WALL_HU = -200


@TRANSFORMS.register_module()
class Resample(BaseTransform):
    """Resample a CT slice to a fixed pixel spacing.

    A DICOM or volume slice is first oriented to show the patient supine, from the feet.

    Args:
        spacing_mm: The size of a pixel. An image of unknown spacing is assumed to have it already,
            and so is every image for a model that was trained without any spacing.
        max_size: Pixels are coarser where a side would be longer than this. Defaults to 2048.
        skip_air: Crop out the air and the couch around the body. Defaults to False.
    """

    def __init__(self, *, spacing_mm: float, max_size: int = 2048, skip_air: bool = False) -> None:
        self.spacing_mm = spacing_mm
        self.max_size = max_size
        self.skip_air = skip_air
        self.uses_spacing = True  # see adapt_resampling

    @override
    def transform(self, results: Results) -> Results:
        spacing = np.array(results["spacing"] if self.uses_spacing else (np.nan, np.nan))
        if "turn" in results:
            spacing = np.abs(results["turn"]) @ spacing
            _orient_sample(results, results.pop("turn"))
        low = np.zeros(2)
        high = np.array(results["img_shape"][::-1])
        if self.skip_air and results["in_hu"]:
            low, high = find_body_bounds(results["img"])
        elif self.skip_air and "bounds" in results:  # from LoadScan, in the original's pixels
            corners = _transform_points(results, np.array(results["bounds"]))
            low = corners.min(0)
            high = corners.max(0)
        extent = high - low
        scale = np.nan_to_num(spacing / self.spacing_mm, nan=1.0)
        scale *= min(1, self.max_size / (extent * scale).max())
        width, height = np.ceil(extent * scale - 1e-6).clip(min=1).astype(int).tolist()
        matrix = np.diag([*scale, 1.0])
        matrix[:2, 2] = -low * scale
        warp_sample(results, *self.compute_output_transform(results, matrix, (width, height)))
        return results

    def compute_output_transform(
        self, results: Results, matrix: np.ndarray, size: Size
    ) -> tuple[np.ndarray, Size]:
        """Return the final matrix and size, given the spacing-only ``matrix`` and ``size``."""
        return matrix, size


@TRANSFORMS.register_module()
class RandomResample(Resample):
    """``Resample`` with a random rotation, flip, zoom and crop, all in one interpolation.

    Args:
        spacing_mm: As in ``Resample``.
        max_size: As in ``Resample``. Defaults to 2048.
        skip_air: As in ``Resample``. Defaults to False.
        crop: The side of a square crop. Defaults to None, which keeps the whole image.
        near_lesion: The fraction of crops that contain the center of a lesion or a hard negative;
            the rest are positioned at random. Defaults to 0.7.
        in_lung: The fraction of the rest that are centered on lung, if any. Defaults to 0.
        rotate: The maximum rotation in either direction, in degrees. Defaults to 0.
        mirror: The probability of a horizontal flip. Defaults to 0.
        zoom: The maximum factor by which the image is scaled up or down. Defaults to 1.
        stretch: The maximum factor by which the aspect ratio changes. Defaults to 1.
    """

    def __init__(
        self,
        *,
        spacing_mm: float,
        max_size: int = 2048,
        skip_air: bool = False,
        crop: int | None = None,
        near_lesion: float = 0.7,
        in_lung: float = 0,
        rotate: float = 0,
        mirror: float = 0,
        zoom: float = 1,
        stretch: float = 1,
    ) -> None:
        super().__init__(spacing_mm=spacing_mm, max_size=max_size, skip_air=skip_air)
        self.crop = crop
        self.near_lesion = near_lesion
        self.in_lung = in_lung
        self.rotate = rotate
        self.mirror = mirror
        self.zoom = zoom
        self.stretch = stretch

    @override
    def compute_output_transform(
        self, results: Results, matrix: np.ndarray, size: Size
    ) -> tuple[np.ndarray, Size]:
        linear = sample_linear_map(self.rotate, self.zoom, self.stretch) @ matrix[:2, :2]
        linear[0] *= -1 if np.random.rand() < self.mirror else 1

        # The translation maps the image point source to the output point target.
        scale = matrix.diagonal()[:2]
        low = -matrix[:2, 2] / scale
        extent = size / scale
        source = low + extent / 2
        target = np.array(size) / 2
        if self.crop:
            size = self.crop, self.crop
            centers = results["gt_bboxes"].centers.numpy()[~results["gt_ignore_flags"]]
            if "negatives" in results:
                centers = np.concatenate(
                    [centers, _transform_points(results, results["negatives"])]
                )
            if len(centers) and np.random.rand() < self.near_lesion:
                source = centers[np.random.randint(len(centers))]
                target = np.random.uniform(0.125, 0.875, 2) * self.crop
            else:
                margin = np.minimum(self.crop / 2 / scale, extent / 2)
                source = low + np.random.uniform(margin, extent - margin)
                target = np.full(2, self.crop / 2)
                if self.in_lung and results["in_hu"] and np.random.rand() < self.in_lung:
                    source = next(iter(_sample_lung_points(results["img"], low, extent)), source)
        return np.vstack([np.column_stack([linear, target - linear @ source]), [0, 0, 1]]), size


def adapt_resampling(steps: Sequence[Any], input_spec: InputSpec) -> None:
    """Keep each image's own scale for a model whose training images had no pixel size.

    Such a model never saw ``spacing_mm``, so a known pixel size only converts its results to mm.
    """
    for step in steps:
        if isinstance(step, Resample):
            step.uses_spacing = input_spec.has_spacing


def _transform_points(results: Results, points: np.ndarray) -> np.ndarray:
    """Map ``points`` ``[N, 2]`` from original to current image pixels."""
    matrix = results.get("homography_matrix", np.eye(3))
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def _sample_lung_points(hu: np.ndarray, low: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """Sample random points in a box, and return those with lung density on the key slice."""
    points = low + np.random.rand(_POINT_CANDIDATE_COUNT, 2) * extent
    x, y = points.astype(int).clip(max=np.subtract(hu.shape[1::-1], 1)).T
    values = hu[y, x, hu.shape[2] // 2]
    # A couch's foam is as dense, but has no chest wall behind it.
    is_behind = np.arange(len(hu))[:, None] > y
    wall_thickness = (is_behind & (hu[:, x, hu.shape[2] // 2] > _WALL_HU)).sum(0)
    return points[(values > _LUNG_HU[0]) & (values < _LUNG_HU[1]) & (wall_thickness > len(hu) / 25)]


def _orient_sample(results: Results, orientation: np.ndarray) -> None:
    """Flip and swap axes. Unlike a warp, this yields identical pixels for any storage order."""
    if orientation[0, 0] == orientation[1, 1] == 1:
        return
    image = apply_orientation(results["img"], orientation)
    results.update(img=image, img_shape=image.shape[:2])
    transform_lesions(results, make_orientation_matrix(orientation, image.shape[1::-1]))


def sample_linear_map(rotate: float, zoom: float, stretch: float) -> np.ndarray:
    """Sample a 2 x 2 matrix: a rotation of up to ``rotate`` degrees, then a zoom and a stretch.

    ``zoom`` and ``stretch`` are the maximum factors.
    """
    rotation_draw, zoom_exponent, stretch_exponent = np.random.uniform(-1, 1, 3)
    cos, sin = (function(math.radians(rotation_draw * rotate)) for function in (math.cos, math.sin))
    scales = zoom**zoom_exponent * stretch ** (stretch_exponent * np.array([[0.5], [-0.5]]))
    return scales * np.array([[cos, -sin], [sin, cos]])


def warp_sample(results: Results, matrix: np.ndarray, size: Size) -> None:
    """Warp the image and lesions in ``results`` by ``matrix`` ``[3, 3]`` to ``size``."""
    # OpenCV puts the first pixel's center at 0, where mmlesion has it at 0.5.
    opencv_matrix = matrix[:2].copy()
    opencv_matrix[:, 2] += (matrix[:2, :2].sum(1) - 1) / 2
    sources = np.moveaxis(np.atleast_3d(results["img"]), -1, 0)
    planes = np.empty((len(sources), *size[::-1]), dtype=sources.dtype)
    for source, plane in zip(sources, planes, strict=True):
        cv2.warpAffine(
            np.ascontiguousarray(source),
            opencv_matrix,
            size,
            plane,
            borderValue=results["background"],
        )
    results.update(img=np.moveaxis(planes, 0, -1), img_shape=size[::-1])
    transform_lesions(results, matrix)


def transform_lesions(results: Results, matrix: np.ndarray) -> None:
    """Apply ``matrix`` to the lesions and homography. Ignore lesions centered off the image."""
    results["homography_matrix"] = matrix @ results.get("homography_matrix", np.eye(3))
    if "gt_bboxes" in results:
        results["gt_bboxes"].project_(matrix)
        centers = results["gt_bboxes"].centers.numpy()
        outside = ((centers < 0) | (centers >= results["img_shape"][::-1])).any(1)
        results["gt_ignore_flags"] = results["gt_ignore_flags"] | outside
