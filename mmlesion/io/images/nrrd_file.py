"""NRRD files: ``.nrrd``, 3D Slicer's ``.seg.nrrd``, or ``.nhdr`` with a separate data file."""

from pathlib import Path
from typing import Any

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.images.voxel_file import RAS_TO_LPS, VoxelFile, make_affine

_TO_LPS = {"LPS": np.eye(4), "RAS": RAS_TO_LPS, "LAS": np.diag([1.0, -1, 1, 1])}
_MM_PER_UNIT = {"m": 1000, "cm": 10, "um": 0.001, "microns": 0.001}


def open_nrrd(path: Path) -> VoxelFile:
    """Read the NRRD header at ``path``."""
    import nrrd

    with path.open(encoding="utf-8", errors="replace") as lines:  # from bytes, pynrrd keeps ASCII
        header = nrrd.read_header(lines)
    sizes = header["sizes"].tolist()
    directions = np.asarray(header.get("space directions", np.eye(len(sizes))), float)
    # An axis of layers has no direction, and may come first.
    is_spatial = np.isfinite(directions).all(1)
    order = np.argsort(~is_spatial, kind="stable")
    data_file_name = header.get("data file", header.get("datafile"))
    if data_file_name and not (path.parent / data_file_name).is_file():
        raise InputError(
            f"{path} has its voxels in {data_file_name} (`data file`), which is not on disk"
        )
    return VoxelFile(
        tuple(sizes[axis] for axis in order),
        nrrd.reader._determine_datatype(header),
        _compute_affine(header, directions[is_spatial]),
        lambda: nrrd.read(str(path))[0].transpose(order),
        data_files=(path.parent / data_file_name,) if data_file_name else (),
        fields=header,
    )


def _compute_affine(header: dict[str, Any], directions: np.ndarray) -> np.ndarray | None:
    space = header.get("space", "").upper().removesuffix("-TIME")
    if "-" in space:
        space = "".join(word[0] for word in space.split("-"))
    if space not in _TO_LPS or "space directions" not in header or directions.shape != (3, 3):
        return None
    mm_per_unit = _MM_PER_UNIT.get(header.get("space units", ["mm"])[0], 1)
    origin = np.asarray(header.get("space origin", np.zeros(3)), float)
    return _TO_LPS[space] @ make_affine(directions * mm_per_unit, origin * mm_per_unit)
