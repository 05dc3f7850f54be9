"""The format-independent representation of a mask and of the image that it annotates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mmlesion.errors import InputError
from mmlesion.structures.volume import SliceLocation, Volume

MAX_LESIONS = 10_000
SCALED = "the mask was scaled to its image"

Lesion = dict[int, np.ndarray]  # the lesion's shape by slice index


@dataclass(frozen=True)
class Target:
    """An image or stack that a mask annotates.

    Attributes:
        locations: The file and page of each slice.
        shape: A slice's (height, width). None if the image does not exist.
        volume: The patient-space geometry of the slices, if known.
    """

    locations: Sequence[SliceLocation]
    shape: tuple[int, int] | None
    volume: Volume | None = None


@dataclass(frozen=True)
class Segment:
    """One label of a mask.

    Attributes:
        name: The label name, or empty if the label is only a number.
        numbers: Its values in a label map, or its segment or ROI number in a DICOM file.
        extract_lesions: Maps its connected components to the target. It is not called for organs.
        volume_ml: Its volume in milliliters, or 0 if unknown.
        unusable: The reason that its lesions are incomplete, such as a point annotation.
    """

    name: str
    numbers: tuple[int, ...]
    extract_lesions: Callable[[], list[Lesion]]
    volume_ml: float = 0
    unusable: str = ""


@dataclass(frozen=True)
class Mask:
    """A mask file aligned with one target.

    Attributes:
        segments: The labels that it contains.
        notes: The adjustments that the alignment required.
        slice_count: The number of slices that its lesions index; 1 for a 2D image.
    """

    segments: list[Segment]
    notes: list[str] = field(default_factory=list)
    slice_count: int = 1


def check_lesion_count(count: int, path: object) -> None:
    """Raise ``InputError`` if ``count`` exceeds ``MAX_LESIONS``."""
    if count > MAX_LESIONS:
        raise InputError(
            f"the mask {path} has more than the limit of {MAX_LESIONS:,} labels or components"
        )


def make_outside_error(path: object) -> InputError:
    """Create the error for a mask that lies outside its image."""
    return InputError(
        f"the mask {path} cannot be placed: by its geometry, it lies outside its image"
    )
