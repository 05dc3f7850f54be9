"""2D images of any format as brightness from 0 to 1."""

import math
from pathlib import Path

import numpy as np

from mmlesion.io.images.dicom import is_dicom, read_dicom_shape
from mmlesion.io.images.dicom_display import read_dicom
from mmlesion.io.images.film import calibrate_film
from mmlesion.io.images.raster import read_pixels, read_raster_shape

GRAYSCALE_SUFFIXES = (".dcm", ".dicom", ".png", ".jpg", ".jpeg", ".tif", ".tiff")


Spacing = tuple[float, float]


def read_image_shape(path: Path) -> tuple[int, int]:
    """Read the image's (height, width) from the header."""
    return read_dicom_shape(path) if is_dicom(path) else read_raster_shape(path)


def read_brightness(path: Path, digitizer: str = "") -> tuple[np.ndarray, Spacing]:
    """Return display brightness ``[H, W]`` from 0 to 1, and the spacing in millimeters or NaN."""
    if is_dicom(path):
        return read_dicom(path)
    pixels = read_pixels(path)
    image = calibrate_film(pixels, digitizer)
    return (normalize_brightness(pixels) if image is None else image), (math.nan, math.nan)


def normalize_brightness(pixels: np.ndarray) -> np.ndarray:
    """Scale 8-bit ``pixels`` by 255, and others by their range, as few use all 16 bits."""
    black, white = (
        (0, 255) if pixels.dtype == np.uint8 else (float(pixels.min()), float(pixels.max()))
    )
    return (pixels.astype(np.float32) - black) / (white - black or 1)
