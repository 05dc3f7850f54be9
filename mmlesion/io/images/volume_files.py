"""Slice access to NIfTI, MetaImage and NRRD volumes in any axis order.

``slice`` indexes the axis nearest to head-to-foot. Of the other two axes, x is the first.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.cache import get_mapped_file, make_file_cache, store_mapped
from mmlesion.io.files import get_file_version
from mmlesion.io.images.metaimage import open_metaimage
from mmlesion.io.images.nifti import open_nifti
from mmlesion.io.images.nrrd_file import open_nrrd
from mmlesion.io.images.raster import check_image_size
from mmlesion.io.images.voxel_file import VoxelFile
from mmlesion.structures.volume import Volume, check_slice_count

MAX_VOXELS = 2**31
_FORMATS = {
    (".nii", ".nii.gz"): ("NIfTI", open_nifti),
    (".mha", ".mhd"): ("MetaImage", open_metaimage),
    (".nrrd", ".nhdr"): ("NRRD", open_nrrd),
}
VOLUME_SUFFIXES = tuple(suffix for suffixes in _FORMATS for suffix in suffixes)


def is_volume_file(path: Path) -> bool:
    """Return whether ``path`` has a NIfTI, MetaImage or NRRD suffix."""
    return path.name.lower().endswith(VOLUME_SUFFIXES)


def list_volume_files(path: Path) -> list[Path]:
    """Return ``path``, followed by its data file if it is a detached header."""
    is_header = path.suffix.lower() in (".mhd", ".nhdr")
    return [path, *open_voxel_file(path).data_files] if is_header else [path]


@make_file_cache(2048)
def open_voxel_file(path: Path) -> VoxelFile:
    """Read and validate the header of an image or mask, which may be 2D or have layers."""
    with _translate_errors(path):
        file = _get_format(path)[1](path)
    if math.prod(file.shape) > MAX_VOXELS:
        raise InputError(f"{path} is larger than the limit of {MAX_VOXELS:,} voxels")
    if len(file.shape) < 2 or min(file.shape) < 1:
        raise _make_shape_error(path, file)
    if file.dtype.kind not in "iuf":
        raise InputError(
            f"{path} is not grayscale: expected an integer or float `dtype`, got {file.dtype}"
        )
    if file.affine is not None and not _is_invertible(file.affine):
        raise InputError(
            f"{path} has a damaged affine: expected a finite, invertible matrix, "
            f"got {file.affine[:3, :3].tolist()}"
        )
    slice_count, height, width = ((*file.shape, 1)[axis] for axis in get_slice_axes(file))
    check_slice_count(path, slice_count)
    check_image_size(path, height, width)
    return file


def get_slice_axes(file: VoxelFile) -> list[int]:
    """Return the indices of the slice, y and x axes of ``file``."""
    slice_axis = 2
    if file.affine is not None:
        steps = file.affine[:3, :3]
        slice_axis = int(np.abs(steps[2] / np.linalg.norm(steps, axis=0)).argmax())
    return [slice_axis, *(axis for axis in (2, 1, 0) if axis != slice_axis)]


def load_layers(path: Path) -> np.ndarray:
    """Load the stored values as ``[layers, Z, H, W]``."""
    file = open_voxel_file(path)
    with _translate_errors(path):
        layers = file.load().reshape(*(*file.shape, 1)[:3], -1)
    return layers.transpose(3, *get_slice_axes(file))


@make_file_cache(2048)
def open_volume(path: Path) -> Volume:
    """Return the geometry of the 3D volume file at ``path``."""
    file = open_voxel_file(path)
    if len(file.shape) < 3 or math.prod(file.shape[3:]) != 1:
        raise _make_shape_error(path, file)
    if file.affine is None:
        missing_fields = (
            "sform or qform" if _get_format(path)[0] == "NIfTI" else "space and space directions"
        )
        raise InputError(f"{path} does not specify its orientation (no {missing_fields})")
    slice_axis, y_axis, x_axis = get_slice_axes(file)
    indices = np.arange(file.shape[slice_axis])
    origins = file.affine[:3, 3] + indices[:, None] * file.affine[:3, slice_axis]
    steps = file.affine[:3, [x_axis, y_axis]].T
    locations = [(path, index) for index in indices.tolist()]
    return Volume(locations, origins, steps, (file.shape[y_axis], file.shape[x_axis]))


def read_slice(path: Path, page: int | None) -> np.ndarray:
    """Read slice ``page`` as float32 ``[H, W]``, with the file's slope and intercept applied."""
    file = open_voxel_file(path)
    stored = _load_stored_voxels(path)
    if (page is None and len(stored) > 1) or (page or 0) >= len(stored):
        raise InputError(
            f"{path} has {len(stored)} slices: `slice` must be 0 to {len(stored) - 1}, got {page}"
        )
    values = np.array(stored[page or 0], np.float32, order="C")
    if (file.slope, file.intercept) != (1, 0):
        values = values * np.float32(file.slope) + np.float32(file.intercept)
    if not np.isfinite(values).all():
        raise InputError(f"{path} has values that are not finite on slice {page}")
    return values


@make_file_cache(2048)
def unpack_volume(path: Path) -> None:
    """Prepare the volume at ``path`` for random access to its slices.

    A compressed file can only be read sequentially, so its voxels are copied to the cache.
    """
    file = open_voxel_file(path)
    if not _is_in_slice_order(file):
        byte_count = math.prod(file.shape) * file.dtype.itemsize
        store_mapped(_get_cache_path(path), byte_count, lambda: _load_voxels(path))


def _load_stored_voxels(path: Path) -> np.ndarray:
    if _is_in_slice_order(open_voxel_file(path)):
        return _map_voxels(path, *map(get_file_version, list_volume_files(path)[1:]))
    if (cache_path := _get_cache_path(path)).exists():
        return np.load(cache_path, mmap_mode="r")
    return _load_voxels(path)


def _is_in_slice_order(file: VoxelFile) -> bool:
    return file.is_mapped and get_slice_axes(file)[0] == 2


def _get_cache_path(path: Path) -> Path:
    return get_mapped_file("voxels", list_volume_files(path))


@make_file_cache(1)
def _map_voxels(path: Path, *_: object) -> np.ndarray:
    return load_layers(path)[0]


@make_file_cache(1)
def _load_voxels(path: Path) -> np.ndarray:
    return load_layers(path)[0]


def _is_invertible(affine: np.ndarray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def _get_format(path: Path) -> tuple:
    name = path.name.lower()
    return next(format for suffixes, format in _FORMATS.items() if name.endswith(suffixes))


def _make_shape_error(path: Path, file: VoxelFile) -> InputError:
    return InputError(f"{path} is not one 3D volume: its shape is {file.shape}")


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # corrupt files raise many exception types
        cause = f"it lacks {error}" if isinstance(error, KeyError) else type(error).__name__
        raise InputError(
            f"{path} is not a complete {_get_format(path)[0]} volume ({cause})"
        ) from None
