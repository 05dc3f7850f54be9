"""CT slices in Hounsfield units (HU), with their neighboring slices.

Images are indexed ``[H, W, C]``, as in mmdet, but have a planar memory layout, which is faster.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.cache import make_file_cache
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.hounsfield import get_non_hu_reason, sample_pixels
from mmlesion.io.images.raster import HU_OFFSET, count_pages, read_pixels
from mmlesion.io.images.series import find_slice_volume, get_header, read_ct_frame
from mmlesion.io.images.volume_files import (
    is_volume_file,
    list_volume_files,
    open_volume,
    read_slice,
)
from mmlesion.structures.volume import MAX_SLICES, SliceLocation, Volume

# Wider than any export window, and than the value range of any CT scan.
_MAX_WINDOW_WIDTH = 16384
_SAMPLED_SLICE_COUNT = 5

Reader = Callable[[Path, int | None], np.ndarray]


@dataclass(frozen=True)
class CTSlice:
    """The location of a CT slice's pixels, and the metadata that converts them to HU."""

    path: Path
    page: int | None = None
    hu_range: tuple[float, float] | None = None
    interval_mm: float | None = None
    pixels: np.ndarray | None = None  # [Z, H, W], used instead of the file
    volume: Volume | None = None  # set for DICOM and volume files
    number: int = 0  # the slice index in the volume

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "CTSlice":
        """Create a slice from a study's image record or a row of ``make_table_records``."""
        path = Path(row["img_path"])
        page = row.get("slice")
        volume = row.get("volume")
        slice_index = row.get("number", page)
        if "pixels" not in row and volume is None:
            if is_volume_file(path):
                volume = open_volume(path)
                if page is None or page >= len(volume.locations):
                    last_index = len(volume.locations) - 1
                    raise InputError(
                        f"{path} is a volume: `slice` must be 0 to {last_index}, got {page}"
                    )
            elif is_dicom(path):
                volume, slice_index = find_slice_volume(path, page)
        hu_range = (row["hu_min"], row["hu_max"]) if "hu_min" in row else None
        if volume is not None:
            path, page = volume.locations[slice_index]
            return cls(path, page, hu_range, volume.interval, None, volume, slice_index)
        return cls(path, page, hu_range, row.get("slice_interval_mm"), row.get("pixels"))

    @property
    def image_number(self) -> int | None:
        """The number that viewers show: DICOM's InstanceNumber, or the 1-based frame or page."""
        if self.page is not None:
            return self.page + 1
        return get_header(self.path).instance_number if self.volume else None


def read_plane(path: Path, page: int | None = None) -> np.ndarray:
    """Read one slice ``[H, W]``: rescaled for DICOM and volume files, as stored for rasters."""
    if is_volume_file(path):
        return read_slice(path, page)
    return read_ct_frame(path, page) if is_dicom(path) else read_pixels(path, page)


def read_ct(
    source: CTSlice,
    offsets_mm: Sequence[float] = (0,),
    read: Reader = read_plane,
    blend: bool = True,
) -> tuple[np.ndarray, bool]:
    """Return the slices at ``offsets_mm`` as float32 ``[H, W, C]``, and whether they are in HU.

    An offset between two slices interpolates them, or without ``blend`` selects the nearer. A
    missing neighbor is replaced by the nearest one toward the key slice. An 8-bit image of unknown
    range is not in HU: its values stay 0 to 255.
    """

    def get_plane(path: Path, page: int | None) -> np.ndarray:
        return read(path, page) if source.pixels is None else source.pixels[page or 0]

    key_slice = get_plane(source.path, source.page)
    scale = _get_hu_rescale(source, key_slice)
    slices = {0: key_slice}

    def get_slice(step: int) -> np.ndarray:
        if step not in slices:
            location = find_neighbor(source, step)
            slices[step] = (
                get_plane(*location) if location else get_slice(step - int(math.copysign(1, step)))
            )
            if (slices[step].shape, slices[step].dtype) != (key_slice.shape, key_slice.dtype):
                raise InputError(
                    f"{source.path} has a neighboring slice of a different size or bit depth: "
                    f"expected `shape` {key_slice.shape} and `dtype` {key_slice.dtype}, "
                    f"got {slices[step].shape} and {slices[step].dtype}"
                )
        return slices[step]

    slope, intercept = scale or (1, 0)
    planes = np.empty((len(offsets_mm), *key_slice.shape), dtype=np.float32)
    for plane, offset in zip(planes, offsets_mm, strict=True):
        lower_step, fraction = divmod(round(_compute_slice_offset(source, offset), 4 * blend), 1)
        np.multiply(get_slice(int(lower_step)), slope * (1 - fraction), out=plane, dtype=np.float32)
        if fraction:
            plane += np.multiply(get_slice(int(lower_step) + 1), slope * fraction, dtype=np.float32)
        plane += intercept
    return np.moveaxis(planes, 0, -1), scale is not None


def list_slice_files(source: CTSlice, offsets_mm: Sequence[float]) -> list[Path]:
    """List every file that :func:`read_ct` may open for ``source`` and ``offsets_mm``."""
    steps = [_compute_slice_offset(source, offset) for offset in (0, *offsets_mm)]
    neighbor_steps = filter(None, range(math.floor(min(steps)), math.ceil(max(steps)) + 1))
    neighbors = (
        location[0] for step in neighbor_steps if (location := find_neighbor(source, step))
    )
    return [*list_volume_files(source.path), *neighbors]


def find_nearby_slices(source: CTSlice, radius_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the index offsets and ascending depths of the slices within ``radius_mm``.

    The result includes ``source`` itself.
    """
    if source.volume:
        depths = source.volume.depths - source.volume.depths[source.number]
        order = np.argsort(depths)
        nearby_indices = order[np.abs(depths[order]) <= radius_mm]
        return nearby_indices - source.number, depths[nearby_indices]
    max_steps = int(min(radius_mm / source.interval_mm, MAX_SLICES)) if source.interval_mm else 0
    steps = np.array(
        [
            step
            for step in range(-max_steps, max_steps + 1)
            if step == 0 or find_neighbor(source, step)
        ]
    )
    return steps, steps * (source.interval_mm or 0.0)


def _compute_slice_offset(source: CTSlice, offset_mm: float) -> float:
    if source.volume and offset_mm:
        return round(source.volume.interpolate_index(source.number, offset_mm) - source.number, 4)
    return round(offset_mm / (source.interval_mm or math.inf), 4)


def apply_windows(hu: np.ndarray, windows: Sequence[Sequence[float]]) -> np.ndarray:
    """Convert ``[H, W, C]`` HU to ``[H, W, C * len(windows)]`` floats of 0 to 255, slice-major."""
    low, high = np.asarray(windows, dtype=np.float32).T[..., None, None]
    windowed = np.moveaxis(hu, -1, 0)[:, None] - low
    windowed *= 255 / (high - low)
    return np.moveaxis(windowed.clip(0, 255, out=windowed).reshape(-1, *hu.shape[:2]), 0, -1)


def _get_hu_rescale(source: CTSlice, pixels: np.ndarray) -> tuple[float, float] | None:
    """Return the slope and intercept from stored values to HU, or None if unknown."""
    if pixels.dtype not in (np.uint8, np.uint16):
        return _get_signed_hu_rescale(source, pixels)
    if source.hu_range is not None:
        low, high = source.hu_range
        if pixels.dtype == np.uint8 and high - low > _MAX_WINDOW_WIDTH:
            raise InputError(
                f"{source.path} has 8 bits, but hu_min and hu_max require 16. DeepLesion's "
                "Key_slices are previews: use the Images_png archives"
            )
        return (high - low) / np.iinfo(pixels.dtype).max, low
    if pixels.dtype == np.uint8:
        return None
    if not abs(np.median(pixels[::8, ::8]) - HU_OFFSET) < _MAX_WINDOW_WIDTH / 4:
        raise InputError(
            f"{source.path} does not contain HU + {HU_OFFSET}. Set hu_min and hu_max, or detect's "
            "--hu-range, to the HU of the values 0 and 65535. For other images, add a `modality` "
            "column to the table, or a `view` column for mammograms"
        )
    return 1, -HU_OFFSET


def _get_signed_hu_rescale(source: CTSlice, pixels: np.ndarray) -> tuple[float, float]:
    """Treat signed and float values as HU, unless scaled to 1 or 255 from a known range."""
    reason, scale_max = check_hu_values(source, pixels)
    if reason is None:
        return 1, 0
    if scale_max and source.hu_range:
        low, high = source.hu_range
        return (high - low) / scale_max, low
    advice = "Save it in HU, with air at -1000"
    if scale_max:
        advice = f"Set hu_min and hu_max, or --hu-range, to the HU of the values 0 and {scale_max}"
    elif source.volume and not is_volume_file(source.path):
        prefix = "Correct" if get_header(source.path).has_rescale else "It lacks"
        advice = f"{prefix} RescaleSlope and RescaleIntercept"
    raise InputError(f"the values of {source.path} are not HU: {reason}. {advice}")


def check_hu_values(
    source: CTSlice, pixels: np.ndarray | None = None
) -> tuple[str | None, int | None]:
    """Return why a scan is not in HU, and the maximum (1 or 255) that it appears scaled to.

    Each is None if it does not apply. A volume is checked on several slices, since one may contain
    too little anatomy. Other sources are checked on their ``pixels``.
    """
    if source.volume is not None:
        locations = source.volume.locations
        indices = (
            np.linspace(0, len(locations) - 1, _SAMPLED_SLICE_COUNT + 2)[1:-1].round().astype(int)
        )
        sampled_locations = tuple(dict.fromkeys(locations[index] for index in indices))
        field_mm = source.volume.shape[1] * source.volume.spacing[0]
        return _check_slice_values(sampled_locations[0][0], sampled_locations, field_mm)
    if source.pixels is not None:
        pixels = source.pixels[:: max(1, len(source.pixels) // _SAMPLED_SLICE_COUNT)]
    assert pixels is not None
    return _check_values(sample_pixels(pixels), math.nan)


@make_file_cache(65_536)
def _check_slice_values(
    _: Path, locations: Sequence[SliceLocation], field_mm: float
) -> tuple[str | None, int | None]:
    samples = []
    for location in locations:
        with suppress(InputError):  # a corrupt slice raises later, when it is loaded
            samples.append(sample_pixels(read_plane(*location)))
    samples = [sample for sample in samples if np.ptp(sample)]  # skip constant slices
    return _check_values(np.concatenate(samples), field_mm) if samples else (None, None)


def _check_values(values: np.ndarray, field_mm: float) -> tuple[str | None, int | None]:
    reason = get_non_hu_reason(values, field_mm)
    if reason is None or values.min() < 0:
        return reason, None
    return reason, next((scale_max for scale_max in (1, 255) if values.max() <= scale_max), None)


def find_neighbor(source: CTSlice, step: int) -> tuple[Path, int | None] | None:
    """Return the location of the slice ``step`` slices from ``source``, or None.

    It is a slice of the same volume or stack, or a numbered sibling file: 037.png, 038.png.
    """
    path = source.path
    if source.volume:
        locations = source.volume.locations
        index = source.number + step
        return locations[index] if 0 <= index < len(locations) else None
    if source.pixels is not None or (source.page is not None and count_pages(path) > 1):
        page = (source.page or 0) + step
        page_count = count_pages(path) if source.pixels is None else len(source.pixels)
        return (path, page) if 0 <= page < page_count else None
    if not path.stem.isdecimal():
        return None
    index = int(path.stem) + step
    # 1000.png follows 999.png, so a neighbor's name may have a different digit count.
    for width in (len(path.stem), len(path.stem) - 1):
        if (sibling := path.with_stem(f"{index:0{width}d}")).is_file():
            return sibling, None
    return None
