"""MetaImage files: ``.mha``, or ``.mhd`` with a separate data file."""

import math
from itertools import islice
from pathlib import Path

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.images.voxel_file import VoxelFile, make_affine

_MAX_HEADER_LINES = 1000
_MAX_LINE_BYTES = 65_536


def open_metaimage(path: Path) -> VoxelFile:
    """Read and validate the MetaImage header at ``path``."""
    import metaimageio.reader

    # ITK writes NumPy's default integers as these types, which metaimageio does not define.
    metaimageio.reader.TYPES.update(MET_LONG_LONG=np.int64, MET_ULONG_LONG=np.uint64)
    header = _read_header(path)

    def get_numbers(names: str, default: np.ndarray) -> np.ndarray:
        text = next((header[name] for name in names.split() if name in header), None)
        return default if text is None else np.array(text.split(), float)

    shape = tuple(map(int, header["dimsize"].split()))
    if int(header.get("elementnumberofchannels", 1)) != 1:
        raise InputError(f"{path} is not grayscale: ElementNumberOfChannels must be 1")
    if len(shape) != 3:
        raise InputError(f"{path} is not one 3D volume: its DimSize is {shape}")
    dtype = np.dtype(metaimageio.reader.TYPES[header["elementtype"].upper()])
    spacing = get_numbers("elementspacing elementsize", np.ones(3))
    directions = get_numbers("transformmatrix rotation orientation", np.eye(3)).reshape(3, 3)
    origin = get_numbers("offset position origin", np.zeros(3))

    flags = "compresseddata", "binarydatabyteordermsb", "elementbyteordermsb"
    is_raw = not any(header.get(name, "").lower() == "true" for name in flags)
    data_files = _resolve_data_files(path, header["elementdatafile"])
    has_extra_bytes = is_raw and any(
        file.stat().st_size > math.prod(shape) * dtype.itemsize for file in data_files
    )
    if has_extra_bytes and int(header.get("headersize", 0)) <= 0:
        raise InputError(f"{data_files[0]} is larger than DimSize and ElementType in {path} allow")
    return VoxelFile(
        shape,
        dtype,
        make_affine(directions * spacing[:, None], origin),
        lambda: metaimageio.reader.read(path, memmap=is_raw)[0].T,
        is_mapped=is_raw,
        data_files=data_files,
    )


def _read_header(path: Path) -> dict[str, str]:
    """Parse only the header. metaimageio would load the voxels before the size is validated."""
    header = {}
    with path.open("rb") as file:
        for line in islice(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), _MAX_HEADER_LINES):
            name, _, value = line.decode().partition("=")
            header[name.strip().lower()] = value.strip()
            if "elementdatafile" in header:
                break
    return header


def _resolve_data_files(path: Path, name: str) -> tuple[Path, ...]:
    if name.upper() == "LOCAL":
        return ()
    if name.upper().startswith("LIST") or "%" in name:
        raise InputError(
            f"{path} stores each slice in a separate file (ElementDataFile): save it as one .mha"
        )
    if not (path.parent / name).is_file():
        raise InputError(f"{path} has its voxels in {name} (ElementDataFile), which is not on disk")
    return (path.parent / name,)
