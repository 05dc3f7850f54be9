"""NIfTI files."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.images.voxel_file import RAS_TO_LPS, VoxelFile

_CHUNK_BYTES = 2**20
_SIZE_TOLERANCE = 0.01
_MM_PER_UNIT = {"meter": 1000, "micron": 0.001}


def open_nifti(path: Path) -> VoxelFile:
    """Read the NIfTI header at ``path``."""
    import nibabel

    with nibabel.imageglobals.LoggingOutputSuppressor():
        image: Any = nibabel.load(path, mmap="r")
    affine = None
    if image.header["sform_code"] or image.header["qform_code"]:
        mm_per_unit = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1)
        affine = (
            np.diag([mm_per_unit, mm_per_unit, mm_per_unit, 1])
            @ RAS_TO_LPS
            @ _select_affine(image.header, path)
        )
    voxels = image.dataobj
    is_compressed = path.suffix.lower() == ".gz"
    return VoxelFile(
        image.shape,
        image.get_data_dtype(),
        affine,
        partial(_decompress_voxels, path, voxels) if is_compressed else voxels.get_unscaled,
        is_mapped=not is_compressed,
        slope=voxels.slope,
        intercept=voxels.inter,
    )


def _select_affine(header: Any, path: Path) -> np.ndarray:
    """Return the sform, or else the qform. Raise if the header is inconsistent, as tools differ."""
    sform, qform = header.get_sform(coded=True)[0], header.get_qform(coded=True)[0]
    if sform is None:
        return qform
    sizes, pixdim = np.linalg.norm(sform[:3, :3], axis=0), header["pixdim"][1:4].astype(float)
    axis_count = min(3, int(header["dim"][0]))
    # A tilted gantry shears the sform, which lengthens one axis and keeps a voxel's volume.
    sheared_sizes = np.abs(np.linalg.qr(np.nan_to_num(sform[:3, :3]), mode="r").diagonal())
    is_same_size = any(
        np.allclose(candidate[:axis_count], pixdim[:axis_count], rtol=_SIZE_TOLERANCE)
        for candidate in (sizes, sheared_sizes)
    )
    if not np.isfinite(sform).all() or not sheared_sizes.all():
        return sform  # reported as a damaged affine
    if not is_same_size and qform is not None and np.allclose(sizes, 1):
        return qform  # the sform is a placeholder, which ITK also ignores
    if not is_same_size:
        raise InputError(
            f"{path} has the voxel size {sizes.round(3).tolist()} in its `sform`, but "
            f"{pixdim.round(3).tolist()} in its `pixdim`: correct the wrong one"
        )
    if qform is not None and np.linalg.det(sform) * np.linalg.det(qform) < 0:
        import nibabel

        codes = ["".join(nibabel.aff2axcodes(form)) for form in (sform, qform)]
        raise InputError(
            f"{path} has the axes {codes[0]} in its `sform`, but the mirrored axes {codes[1]} in "
            "its `qform`: correct the wrong one"
        )
    return sform


def _decompress_voxels(path: Path, voxels: Any) -> np.ndarray:
    """Decompress with ISA-L, which is two to three times as fast as nibabel's zlib."""
    from isal import igzip

    values = np.empty(voxels.shape[::-1], voxels.dtype)
    content = values.reshape(-1).view(np.uint8)
    with igzip.open(path) as file:
        file.read(voxels.offset)
        # Read in chunks, since a single read would allocate a second copy of the volume.
        for chunk in np.split(content, range(_CHUNK_BYTES, len(content), _CHUNK_BYTES)):
            if file.readinto(chunk.data) < len(chunk):
                raise EOFError
        file.read(1)  # the checksum is at the end
    return values.T
