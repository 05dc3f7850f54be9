"""Assembly of DICOM CT slices into volumes, and their conversion to HU."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.cache import make_file_cache
from mmlesion.io.files import get_file_version, iterate_files
from mmlesion.io.images.acquisitions import (
    POSITION_TOLERANCE_MM,
    compute_slice_positions,
    group_series,
)
from mmlesion.io.images.dicom import find_padding_pixels, is_dicom, read_stored_frame
from mmlesion.io.images.dicom_header import Header, read_header
from mmlesion.io.workers import create_worker_pool
from mmlesion.structures.volume import SliceLocation, Volume, check_slice_count

AIR_HU = -1024.0
_MAX_AIR_HU = -1000

_MAX_PREFETCHED = 1000  # about what one core reads while another imports torch
_prefetched: dict[tuple, Header] = {}
# Compressed slices are slow to decode, and the report reads them again after inference.
_read_cached_frame = make_file_cache(512)(read_stored_frame)


@make_file_cache(16_384)
def get_header(path: Path) -> Header:
    """Return the cached header of the DICOM file at ``path``."""
    return _prefetched.pop((path, get_file_version(path)), None) or read_header(path)


@contextmanager
def prefetch_headers(paths: Sequence[Path]) -> Iterator[None]:
    """Read the first headers under ``paths`` in another process while the block runs."""
    with create_worker_pool(1) as pool:
        headers = pool.submit(_read_first_headers, paths)
        yield
        _prefetched.update(headers.result())


def _read_first_headers(paths: Sequence[Path]) -> dict[tuple, Header]:
    headers = {}
    with suppress(OSError):  # errors are reported later, when the file is loaded
        files = (
            file for path in paths for file in (iterate_files(path) if path.is_dir() else [path])
        )
        for file in islice(filter(Path.is_file, files), _MAX_PREFETCHED):
            with suppress(InputError):
                if is_dicom(file):
                    key = file, get_file_version(file)
                    headers[key] = read_header(file)
    return headers


def build_volume(series: Sequence[Header]) -> tuple[Volume, list[SliceLocation]]:
    """Return the volume, sorted along the slice normal, and the slices of duplicate position."""
    if fault := next((header.fault for header in series if header.fault), None):
        raise InputError(fault)
    frames = [frame for header in series for frame in header.frames]
    check_slice_count(f"the series of {series[0].path}", len(frames))
    locations: list[SliceLocation] = [
        (header.path, index if len(header.frames) > 1 else None)
        for header in series
        for index in range(len(header.frames))
    ]
    origins = np.array([frame.origin for frame in frames])
    positions = compute_slice_positions(series)
    order = np.argsort(positions, kind="stable")
    starts = np.flatnonzero(np.diff(positions[order], prepend=-np.inf) > POSITION_TOLERANCE_MM)
    unique_indices = np.minimum.reduceat(order, starts)
    duplicates = [locations[index] for index in np.setdiff1d(order, unique_indices)]
    locations = [locations[index] for index in unique_indices]
    return Volume(locations, origins[unique_indices], frames[0].steps, series[0].shape), duplicates


def find_slice_volume(path: Path, page: int | None) -> tuple[Volume, int]:
    """Return a slice's volume, built from the files of its directory, and its index there.

    A slice that duplicates another's position forms a single-slice volume.
    """
    header = get_header(path)
    if header.fault or not header.frames:
        reason = header.skip or f"its modality is {header.modality_code[:16]}"
        raise InputError(header.fault or f"{path} cannot be used as a CT slice: {reason}")
    if len(header.frames) > 1:
        if page is None or page >= len(header.frames):
            raise InputError(
                f"{path} has several frames: `slice` must be 0 to {len(header.frames) - 1}, got "
                f"{page}"
            )
        match = _index_frames(path).get(page)
    else:
        match = _index_directory(path.parent).get(path)
        page = None
    frame = header.frames[page or 0]
    return match or (Volume([(path, page)], frame.origin[None], frame.steps, header.shape), 0)


def read_headers(files: Iterable[Path]) -> list[Header]:
    """Return the headers of the DICOM files in ``files``, skipping corrupt ones."""
    headers = []
    for path in sorted(files):
        with suppress(InputError, OSError):
            if path.is_file() and is_dicom(path):
                headers.append(get_header(path))
    return headers


def find_volumes(files: Iterable[Path]) -> list[Volume]:
    """Return the CT volumes that the DICOM slices in ``files`` form."""
    slices = (header for header in read_headers(files) if header.frames)
    return [build_volume(series)[0] for series in group_series(slices)]


def open_series(directory: Path) -> Volume:
    """Return the volume under ``directory``, which must contain exactly one CT series."""
    volumes = find_volumes(iterate_files(directory))
    if len(volumes) != 1:
        raise InputError(
            f"{directory} contains {len(volumes)} CT series, expected 1: "
            "move each SeriesInstanceUID to its own directory"
        )
    return volumes[0]


def read_ct_frame(path: Path, page: int | None) -> np.ndarray:
    """Read float32 HU ``[H, W]`` with the frame's slope and intercept. Padding becomes air."""
    header = get_header(path)
    frame = header.frames[page or 0]
    raw_layout = header.plain_pixels
    stored = (
        read_stored_frame(path, page, raw_layout) if raw_layout else _read_cached_frame(path, page)
    )
    hu = np.multiply(stored, frame.slope, dtype=np.float32)
    hu += np.float32(frame.intercept)
    padding = header.padding
    if padding and max(bound * frame.slope + frame.intercept for bound in padding) > _MAX_AIR_HU:
        hu[find_padding_pixels(stored, padding)] = AIR_HU
    return hu


@make_file_cache(64)
def _index_frames(path: Path) -> dict[int | None, tuple[Volume, int]]:
    volume, _ = build_volume([get_header(path)])
    return {page: (volume, index) for index, (_, page) in enumerate(volume.locations)}


@make_file_cache(4096)
def _index_directory(directory: Path) -> dict[Path, tuple[Volume, int]]:
    return {
        path: (volume, index)
        for volume in find_volumes(directory.iterdir())
        for index, (path, _) in enumerate(volume.locations)
    }
