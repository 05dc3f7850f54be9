"""Extraction of label values from masks in any encoding."""

from pathlib import Path

import numpy as np
from PIL import Image

from mmlesion.errors import InputError
from mmlesion.io.images.dicom import is_dicom, open_dicom_image
from mmlesion.io.images.raster import apply_exif_orientation, is_grayscale, open_raster
from mmlesion.io.images.volume_files import MAX_VOXELS
from mmlesion.structures.volume import check_slice_count

_ROUNDING_TOLERANCE = 0.01  # integers stored with a slope are read as 0.99998
_MIN_GRAY_LEVELS = 4
_MIN_PLATEAU_FRACTION = 0.1


def read_planes(path: Path) -> np.ndarray:
    """Read the values ``[Z, H, W]`` of a raster, a stack or a DICOM image. Background is 0."""
    if is_dicom(path):
        with open_dicom_image(path) as dataset:
            return dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    with open_raster(path) as image:
        check_slice_count(path, page_count := getattr(image, "n_frames", 1))
        if page_count * image.height * image.width > MAX_VOXELS:
            raise InputError(f"{path} is larger than the limit of {MAX_VOXELS:,} voxels")
        planes = []
        for page in range(page_count):
            image.seek(page)
            planes.append(apply_exif_orientation(_get_label_values(image), image))
    return np.stack(planes)


def as_labels(values: np.ndarray, path: Path) -> np.ndarray:
    """Return integer labels from 0. Soft or probability masks are cut at half their maximum."""
    is_set = values != 0
    foreground = values[is_set]  # a scan's mask is sparse, and may be float64
    if not np.isfinite(foreground).all() or foreground.min(initial=0) < -_ROUNDING_TOLERANCE:
        raise InputError(f"the mask {path} has values that are negative or not finite")
    max_value = foreground.max(initial=0)
    is_integer = (
        foreground.dtype.kind != "f"
        or (np.abs(foreground - np.rint(foreground)) <= _ROUNDING_TOLERANCE).all()
    )
    is_probability = not is_integer and max_value <= 1 + _ROUNDING_TOLERANCE
    if is_probability or _has_soft_edges(values, foreground[foreground < max_value]):
        return (values > max_value / 2).view(np.uint8)
    if not is_integer:
        raise InputError(
            f"the mask {path} has labels that are not integers: resample it with nearest-neighbor "
            "interpolation"
        )
    labels = np.zeros(values.shape, np.uint8 if max_value < 255 else np.int64)
    labels[is_set] = np.rint(foreground) if foreground.dtype.kind == "f" else foreground
    return labels


def _get_label_values(image: Image.Image) -> np.ndarray:
    if image.format in ("JPEG", "MPO"):  # threshold the compression artifacts
        gray = np.asarray(image.convert("L"))
        return (gray > gray.max() / 2).view(np.uint8)
    if is_grayscale(image) and (image.mode != "L" or not image.has_transparency_data):
        return np.asarray(image)
    red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA"), np.int32), -1, 0)
    values = red if (red == green).all() and (red == blue).all() else red << 16 | green << 8 | blue
    if image.mode == "P":  # the labels are the indices, and black is background
        values = np.where(values > 0, (np.asarray(image, np.int32) - 1) % 256 + 1, 0)
    if alpha.min() == 255:
        return values
    is_opaque = alpha > alpha.max() / 2
    values = values * is_opaque
    return values if values.any() else is_opaque.view(np.uint8)  # the foreground is black


def _has_soft_edges(values: np.ndarray, gray_values: np.ndarray) -> bool:
    """Return whether the non-maximal ``gray_values`` lie along edges, while labels fill areas."""
    if len(np.unique(gray_values[:: 1 + len(gray_values) // 100_000])) < _MIN_GRAY_LEVELS:
        return False
    pixels = values[:, :-1, :-1]
    is_plateau = (pixels == values[:, 1:, :-1]) & (pixels == values[:, :-1, 1:]) & (pixels != 0)
    return bool(
        (pixels[is_plateau] <= gray_values.max()).sum() < _MIN_PLATEAU_FRACTION * len(gray_values)
    )
