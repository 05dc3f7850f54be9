"""DICOM file access and frame decoding."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.cache import make_file_cache
from mmlesion.io.images import jpeg_plugin
from mmlesion.io.images.dicom_tags import Tags
from mmlesion.io.images.raster import check_image_size

_PATIENT_NAME = 0x00100010
# Without a preamble a file starts with its first tag: a file meta information tag, or the dataset's
# group length, character set, image type, creation date or SOP class.
_FIRST_TAGS = (
    b"\2\0\0\0",
    b"\2\0\1\0",
    *(bytes([8, 0, n, 0]) for n in (0, 5, 8, 0x12, 0x16, 0x18)),
)
_MAX_FIRST_VALUE_LENGTH = 256
_SETUP_LOCK = threading.Lock()


def is_dicom(path: Path) -> bool:
    """Detect DICOM by content, since clinical files may have no extension or no preamble."""
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    if start[128:] == b"DICM":
        return True
    has_vr = start[4:6] in (b"UL", b"OB", b"CS", b"DA", b"UI")
    has_length = 0 < int.from_bytes(start[4:8], "little") <= _MAX_FIRST_VALUE_LENGTH
    return start.startswith(_FIRST_TAGS) and (has_vr or has_length)


def read_patient_name(path: Path) -> str:
    """Read PatientName for masking. Parsing stops there, so truncated files work too."""
    with _translate_errors(path), path.open("rb") as file:
        read = _get_pydicom().filereader.read_partial
        header = read(file, lambda tag, *_: tag > _PATIENT_NAME, force=True)
        return str(header.get("PatientName") or "")


def read_dicom_shape(path: Path) -> tuple[int, int]:
    """Read the image's (height, width) from the header."""
    with open_dicom_image(path) as dataset:
        return dataset.Rows, dataset.Columns


class RawPixelLayout(NamedTuple):
    """The byte offset, transfer syntax and decoder options of uncompressed pixel data."""

    offset: int
    syntax: str
    options: dict[str, Any]


def get_raw_pixel_layout(dataset: Any) -> RawPixelLayout | None:
    """Return the pixel layout of an :func:`open_dicom` dataset, or None if it is not raw.

    With the layout, pixels can be read without parsing the header again.
    """
    syntax = dataset.file_meta.TransferSyntaxUID
    uids = _get_pydicom().uid
    element = dataset.get_item("PixelData", keep_deferred=True)
    if syntax not in (uids.ImplicitVRLittleEndian, uids.ExplicitVRLittleEndian):
        return None
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # the full parse reports it
        options = _get_pydicom().pixels.as_pixel_options(dataset, pixel_keyword="PixelData")
        size = options["rows"] * options["columns"] * options["bits_allocated"] // 8
        if element.length == size * options["number_of_frames"]:
            return RawPixelLayout(element.value_tell, syntax, options)
    return None


def read_frame(path: Path, frame: int | None) -> np.ndarray:
    """Read the stored values of one ``frame`` as float32, without reading the others."""
    return read_stored_frame(path, frame).astype(np.float32)


def read_stored_frame(
    path: Path, frame: int | None, raw_layout: RawPixelLayout | None = None
) -> np.ndarray:
    """Read one ``frame`` in its stored dtype. ``raw_layout`` skips header parsing."""
    pixels = _get_pydicom().pixels
    with _translate_errors(path):
        if raw_layout is None:
            source = _read_dataset(path) if frame is None else _get_frame_source(path)
            return pixels.pixel_array(source, index=frame or 0)
        with path.open("rb") as file:
            file.seek(raw_layout.offset)
            decoder = pixels.get_decoder(raw_layout.syntax)
            return decoder.as_array(file, index=frame or 0, **raw_layout.options)[0]


def find_padding_pixels(stored: np.ndarray, padding: tuple[int, int]) -> np.ndarray:
    """Return a mask of the pixels in the ``padding`` range that are connected to the image edge.

    Tissue with the same stored value is not connected to the edge.
    """
    from scipy import ndimage

    regions, region_count = ndimage.label((stored >= padding[0]) & (stored <= padding[1]))
    at_edge = np.zeros(region_count + 1, bool)
    at_edge[regions[[0, -1]]] = True
    at_edge[regions[:, [0, -1]]] = True
    at_edge[0] = False
    return at_edge[regions]


@contextmanager
def open_dicom(path: Path) -> Iterator[Any]:
    """Yield the dataset of ``path``, with its pixel data loaded lazily."""
    with _translate_errors(path):
        yield _read_dataset(path, defer_size="64 KB")


@contextmanager
def open_dicom_image(path: Path) -> Iterator[Any]:
    """Yield the dataset, as :func:`open_dicom` does, after validating the image size."""
    with open_dicom(path) as dataset:
        check_image_size(path, dataset.Rows, dataset.Columns)
        yield dataset


@make_file_cache(1)
def _get_frame_source(path: Path) -> Any:
    """Return ``path`` if pydicom can seek frames (preamble, not deflated), else its dataset."""
    header = _read_dataset(path, stop_before_pixels=True)
    is_seekable = header.preamble and not header.file_meta.TransferSyntaxUID.is_deflated
    return path if is_seekable else _read_dataset(path)


def _read_dataset(path: Path, **options: Any) -> Any:
    pydicom = _get_pydicom()
    dataset = pydicom.dcmread(path, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, _ = dataset.original_encoding
        uids = pydicom.uid
        syntax = uids.ImplicitVRLittleEndian if is_implicit else uids.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    if "NumberOfFrames" in dataset and not Tags(dataset).get_number("NumberOfFrames"):
        del dataset.NumberOfFrames  # the decoders reject an empty value
    return dataset


def _get_pydicom() -> Any:
    with _SETUP_LOCK:  # threads must not each add the plug-in
        return _set_up_pydicom()


@cache
def _set_up_pydicom() -> Any:
    import pydicom  # lazy: the import takes 0.3 s, and rasters and scoring do not need it

    for uid in jpeg_plugin.SYNTAXES:
        pydicom.pixels.get_decoder(uid).add_plugin("mmlesion", (jpeg_plugin.__name__, "decode"))
    logging.getLogger("pydicom").disabled = True  # it quotes header values, which may be names
    logging.getLogger("pydicom.pixels.decoders.base").disabled = True
    return pydicom


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # warnings may quote header values, such as names
            yield
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # corrupt files raise many types, including Rust panics
        cause = type(error).__name__
        if isinstance(error, RuntimeError):
            cause = str(error).partition("\n")[0]
        elif isinstance(error, AttributeError) and error.name:
            cause = f"it lacks {error.name}"
        raise InputError(f"{path} is not a complete, decodable DICOM image ({cause})") from None
