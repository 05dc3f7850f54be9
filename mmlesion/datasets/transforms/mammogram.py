"""Pipeline steps for mammograms."""

import math
from pathlib import Path
from typing import Literal, override

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmlesion.datasets.transforms.loading import Results
from mmlesion.datasets.transforms.resample import sample_linear_map, transform_lesions, warp_sample
from mmlesion.io.cache import make_file_cache
from mmlesion.io.images.grayscale import normalize_brightness
from mmlesion.modalities.mammography.loading import extract_breast, read_breast, validate_mammogram
from mmlesion.registry import TRANSFORMS

_MAX_AIR_LEVEL = 6  # of 255
_BLUR_DOWNSAMPLE_FACTOR = 4  # a wide blur loses nothing on a smaller image

_read_breast_memory_cached = make_file_cache(2048)(read_breast)


@TRANSFORMS.register_module()
class LoadMammogram(BaseTransform):
    """Load a mammogram with its longer side at ``size``, cropped, and its chest wall on the left.

    Lesions that are already loaded are transformed with it. Full-size images always use the disk
    cache.

    Args:
        size: The longer side, in pixels, before the crop.
        cache: With ``memory``, each process caches recent images. Defaults to None.
    """

    modality = "MG"

    def __init__(self, *, size: int, cache: Literal["memory"] | None = None) -> None:
        self.size = size
        self.cache = cache

    @override
    def transform(self, results: Results) -> Results:
        path = Path(results["img_path"])
        if "pixels" in results:
            breast = extract_breast(normalize_brightness(results["pixels"][0]), self.size)
        else:
            read = _read_breast_memory_cached if self.cache else read_breast
            breast = read(path, self.size, results.get("digitizer", ""))
        results["spacing"] = validate_mammogram(results, breast)
        if breast["was_negative"] and "notes" in results:
            results["notes"].append("a view has white air, and was inverted")
        shape = tuple(breast["shape"].tolist())
        image = breast["pixels"][..., None] * np.float32(255 / 65535)
        results.update(img=image, img_shape=image.shape[:2], ori_shape=shape, background=0.0)
        transform_lesions(results, breast["matrix"])
        results["landmark"] = np.linalg.solve(results["homography_matrix"], [*breast["nipple"], 1])
        # The axis stays in the original image's pixels, and so follows every later step.
        nipple, direction = breast["axes"][int(results.get("view") == "MLO")]
        results["axis_origin"] = np.linalg.solve(results["homography_matrix"], [*nipple, 1])
        results["axis_gradient"] = direction @ results["homography_matrix"][:2, :2]
        return results


@TRANSFORMS.register_module()
class RandomBreastAffine(BaseTransform):
    """A random affine map about the middle of the chest wall.

    With the same seed, a mass keeps the same size and, except for ``rotate``, the same
    distance from the chest wall in both views.

    Args:
        zoom: The maximum factor by which the image is scaled up or down. Defaults to 1.
        stretch: The maximum factor by which the aspect ratio changes. Defaults to 1.
        rotate: The maximum rotation in either direction, in degrees. Defaults to 0.
        shear: The maximum slope, up or down, of a line perpendicular to the chest wall. Defaults
            to 0.
        flip: The probability of a vertical flip. Defaults to 0.
        shift: The maximum translation in pixels, to the right and up or down. Defaults to 0.
    """

    def __init__(
        self,
        *,
        zoom: float = 1,
        stretch: float = 1,
        rotate: float = 0,
        shear: float = 0,
        flip: float = 0,
        shift: float = 0,
    ) -> None:
        self.zoom = zoom
        self.stretch = stretch
        self.rotate = rotate
        self.shear = shear
        self.flip = flip
        self.shift = shift

    @override
    def transform(self, results: Results) -> Results:
        shear, shift_x, shift_y = np.random.uniform([-1, 0, -1], 1) * [
            self.shear,
            self.shift,
            self.shift,
        ]
        linear = sample_linear_map(self.rotate, self.zoom, self.stretch) @ [[1, 0], [shear, 1]]
        linear[1] *= -1 if np.random.rand() < self.flip else 1
        height, width = results["img_shape"]
        # The output size does not grow with the zoom, which bounds the cost of a step.
        scale_x, scale_y = np.hypot(*linear.T).clip(max=1)
        size = math.ceil(width * scale_x + shift_x), math.ceil(height * scale_y)
        offset = [shift_x, size[1] / 2 + shift_y] - linear @ [0, height / 2]
        warp_sample(results, np.vstack([np.column_stack([linear, offset]), [0, 0, 1]]), size)
        return results


@TRANSFORMS.register_module()
class RandomGamma(BaseTransform):
    """Raise brightness to a random power, and scale it.

    Args:
        gamma: The maximum factor by which the exponent is above or below 1. Defaults to 1.
        gain: The maximum factor by which the scale is above or below 1. Defaults to 1.
    """

    def __init__(self, *, gamma: float = 1, gain: float = 1) -> None:
        self.factors = np.array([gamma, gain])

    @override
    def transform(self, results: Results) -> Results:
        gamma, gain = (self.factors ** np.random.uniform(-1, 1, 2)).tolist()
        results["img"] = ((results["img"].clip(min=0) / 255) ** gamma * (255 * gain)).clip(max=255)
        return results


@TRANSFORMS.register_module()
class RandomProcessing(BaseTransform):
    """Simulate digital post-processing on film: brightness equalization and sharpening.

    Args:
        chance: The probability of processing a breast.
        equalise: The maximum shift of a region's brightness toward the breast's mean, as a fraction
            of the difference.
        sharpen: The maximum weight of an unsharp mask.
    """

    def __init__(self, *, chance: float, equalise: float, sharpen: float) -> None:
        self.probability = chance
        self.limits = np.array([equalise, sharpen])

    @override
    def transform(self, results: Results) -> Results:
        equalise, sharpen = (self.limits * np.random.rand(2)).tolist()
        if np.random.rand() >= self.probability:
            return results
        image = results["img"][..., 0]
        breast = (image > _MAX_AIR_LEVEL).astype(np.float32)
        local_mean = _compute_local_mean(image, breast, max(image.shape) / 25)
        mean = (image * breast).sum() / (breast.sum() + 1)
        detail = image - cv2.GaussianBlur(image, (0, 0), 1.5)
        change = equalise * (mean - local_mean) + sharpen * detail
        results["img"] = (image + change * breast).clip(0, 255)[..., None]
        return results


@TRANSFORMS.register_module()
class AddLocalContrast(BaseTransform):
    """Add a channel of local contrast, which enhances faint masses.

    It is each pixel's excess over the tissue within about ``sigma`` pixels, in units of this
    breast's mean absolute excess, compressed to about 0 to 255. Air stays 0.

    Args:
        sigma: The radius of the surrounding tissue, in pixels.
    """

    def __init__(self, *, sigma: float) -> None:
        self.sigma = sigma

    @override
    def transform(self, results: Results) -> Results:
        image = results["img"][..., 0]
        breast = (image > _MAX_AIR_LEVEL).astype(np.float32)
        excess = (image - _compute_local_mean(image, breast, self.sigma)) * breast
        typical_excess = 1.3 * np.abs(excess).sum() / (breast.sum() + 1) + 1
        contrast = (114 + 50 * np.arcsinh(excess / typical_excess)) * breast
        results["img"] = np.moveaxis(np.stack([image, contrast]), 0, -1)
        return results


def _compute_local_mean(image: np.ndarray, breast: np.ndarray, sigma: float) -> np.ndarray:
    """Return the Gaussian-weighted mean brightness around each pixel, excluding air."""
    return _blur_plane(image * breast, sigma) / (_blur_plane(breast, sigma) + 1e-3)


def _blur_plane(plane: np.ndarray, sigma: float) -> np.ndarray:
    height, width = plane.shape
    size = math.ceil(width / _BLUR_DOWNSAMPLE_FACTOR), math.ceil(height / _BLUR_DOWNSAMPLE_FACTOR)
    coarse = cv2.resize(plane, size, interpolation=cv2.INTER_AREA)
    return cv2.resize(
        cv2.GaussianBlur(coarse, (0, 0), sigma / _BLUR_DOWNSAMPLE_FACTOR), (width, height)
    )
