"""Loading of a mammogram, at full size or cropped to the breast."""

import math
from pathlib import Path

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.cache import Arrays, load_cached_arrays
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.grayscale import Spacing, read_brightness, read_image_shape
from mmlesion.io.images.series import get_header
from mmlesion.modalities.mammography.breast import has_lungs, is_negative, reduce_to_breast
from mmlesion.modalities.validation import (
    describe_wrong_modality,
    select_spacing,
    validate_size,
)
from mmlesion.structures.study import ImageRecord

_MIN_CACHED_PIXEL_COUNT = 1_000_000
TITLE = "mammography"
_SPACING_TOLERANCE = 0.15  # a table may allow for magnification
_RADIOGRAPH_CODES = ("", "MG", "CR", "DX", "OT", "SC", "RG")


def read_mammogram(path: Path, digitizer: str = "") -> tuple[np.ndarray, Spacing]:
    """Return brightness ``[H, W]`` in 0 to 1 with dark air, and spacing (x, y) in mm or NaN.

    ``digitizer`` names the scanner of a DDSM film.
    """
    image, spacing = read_brightness(path, digitizer)
    return (1 - image if is_negative(image) else image), spacing


def extract_breast(image: np.ndarray, size: int) -> Arrays:
    """Return :func:`reduce_to_breast` with dark air, plus ``was_negative`` and ``is_chest``."""
    was_negative = is_negative(image)
    breast = reduce_to_breast(1 - image if was_negative else image, size)
    is_chest = not was_negative and has_lungs(image)
    return breast | {"was_negative": np.array(was_negative), "is_chest": np.array(is_chest)}


def read_breast(path: Path, size: int, digitizer: str = "") -> Arrays:
    """Return :func:`extract_breast` of ``path``, plus ``spacing``. Large files are cached."""

    def compute_arrays() -> Arrays:
        image, spacing = read_brightness(path, digitizer)
        return extract_breast(image, size) | {"spacing": np.array(spacing)}

    is_large = math.prod(read_image_shape(path)) > _MIN_CACHED_PIXEL_COUNT
    return (
        load_cached_arrays(f"breast at {size} {digitizer}", [path], compute_arrays)
        if is_large
        else compute_arrays()
    )


def validate_mammogram(record: ImageRecord, breast: Arrays) -> tuple[float, float]:
    """Reject a ``read_breast`` result that contradicts its record, and return its pixel size."""
    path = Path(record["img_path"])
    code = get_header(path).modality_code if "pixels" not in record and is_dicom(path) else ""
    if code not in _RADIOGRAPH_CODES:
        raise InputError(
            f"{path}: by its Modality tag (0008,0060), {describe_wrong_modality(code[:16], TITLE)}"
        )
    if breast["is_chest"] and code != "MG":
        raise InputError(f"{path}: {describe_wrong_modality('a slice of a chest', TITLE)}")
    shape = tuple(breast["shape"].tolist())
    validate_size(record, shape)
    header_spacing = (
        tuple(breast["spacing"].tolist()) if "spacing" in breast else (math.nan, math.nan)
    )
    return select_spacing(
        record, shape, header_spacing, tolerance=_SPACING_TOLERANCE, prefer_header=False
    )
