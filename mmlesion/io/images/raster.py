"""Pixels from image files, at their full bit depth."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from mmlesion.errors import InputError

MAX_PIXELS = 100_000_000
RASTER_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
# Sixteen-bit CT files store HU + 32768 unless the table says otherwise.
HU_OFFSET = 32768

# Restrict the formats, because Pillow runs external programs for some others.
_FORMATS = ["PNG", "JPEG", "TIFF", "BMP"]
# For each EXIF orientation: whether the axes are swapped, and then the steps along y and x.
_ORIENTATIONS: dict[Any, tuple[bool, int, int]] = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def is_raster_file(path: Path) -> bool:
    """Return whether ``path`` has the suffix of a raster image."""
    return path.suffix.lower() in RASTER_SUFFIXES


def read_pixels(path: Path, page: int | None = None) -> np.ndarray:
    """Read one grayscale image ``[H, W]`` in display orientation and in the file's dtype.

    ``page`` is the index in a multi-page file.
    """
    with open_raster(path) as image:
        page_count = getattr(image, "n_frames", 1)
        if page_count > 1:
            if page is None or page >= page_count:
                raise InputError(
                    f"{path} has {page_count} slices: `slice` must be 0 to {page_count - 1}, "
                    f"got {page}"
                )
            image.seek(page)
        if _has_16_bit_channels(image):
            pixels = _read_gray_channel(path, image)
        else:
            pixels = np.asarray(image if is_grayscale(image) else image.convert("L"))
        pixels = apply_exif_orientation(pixels, image)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def is_grayscale(image: Image.Image) -> bool:
    """Return whether ``image`` has a single-channel grayscale mode."""
    return image.mode in ("L", "I", "F") or image.mode.startswith("I;16")


def apply_exif_orientation(pixels: np.ndarray, image: Image.Image) -> np.ndarray:
    """Rotate and flip ``pixels`` according to the EXIF orientation of ``image``."""
    is_swapped, step_y, step_x = _get_orientation(image)
    return np.ascontiguousarray(
        (pixels.swapaxes(0, 1) if is_swapped else pixels)[::step_y, ::step_x]
    )


def _get_orientation(image: Image.Image) -> tuple[bool, int, int]:
    # Pillow orients a TIFF itself, and would decode an entire PNG to search for a missing tag.
    has_tag = image.format != "TIFF" and "exif" in image.info
    tag = image.getexif().get(ExifTags.Base.Orientation) if has_tag else 1
    return _ORIENTATIONS.get(tag, _ORIENTATIONS[1])


def _has_16_bit_channels(image: Any) -> bool:
    """Return whether ``image`` has several 16-bit channels, which Pillow would reduce to 8."""
    return image.format in ("PNG", "TIFF") and not is_grayscale(image) and ";16" in str(image.tile)


def _read_gray_channel(path: Path, image: Image.Image) -> np.ndarray:
    import cv2

    content = np.fromfile(path, np.uint8)
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    page = image.tell()
    is_decoded, pages = cv2.imdecodemulti(content, flags, range=(page, page + 1))
    if not is_decoded:
        raise ValueError("its pixels cannot be decoded")
    if np.ptp(pages[0], axis=2).any():
        raise InputError(f"{path} has 16-bit channels that differ: save each as a grayscale image")
    return pages[0][..., 0]


def count_pages(path: Path) -> int:
    """Return the number of pages in a raster file."""
    with open_raster(path) as image:
        return getattr(image, "n_frames", 1)


def read_raster_shape(path: Path) -> tuple[int, int]:
    """Read the (height, width) from the header, with the EXIF orientation applied."""
    with open_raster(path) as image:
        is_swapped, _, _ = _get_orientation(image)
        return (image.width, image.height) if is_swapped else (image.height, image.width)


def compute_pixel_digest(pixels: np.ndarray) -> str:
    """Return a hash of ``pixels``, or an empty string for a constant image."""
    if pixels.min() == pixels.max():
        return ""
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:32]


def check_image_size(path: Path, height: int, width: int) -> None:
    """Raise ``InputError`` if ``height * width`` exceeds ``MAX_PIXELS``."""
    if height * width > MAX_PIXELS:
        raise _make_size_error(path)


def _make_size_error(path: Path) -> InputError:
    return InputError(f"{path} is larger than the limit of {MAX_PIXELS:,} pixels")


@contextmanager
def open_raster(path: Path) -> Iterator[Image.Image]:
    """Yield the size-checked Pillow image at ``path``. Read errors become ``InputError``."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(path, formats=_FORMATS)
        with image:
            check_image_size(path, image.height, image.width)
            yield image
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except Image.DecompressionBombError:
        raise _make_size_error(path) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"{path} is not a complete {'/'.join(_FORMATS)} image: {error}") from None
