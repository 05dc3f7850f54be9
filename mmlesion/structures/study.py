"""A study: the unit of loading and prediction, which succeeds or fails atomically."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mmlesion.structures.volume import Volume

# The input of a pipeline: ``image``, ``img_path``, ``spacing``, and a lesion table's image columns.
ImageRecord = dict[str, Any]
UNKNOWN_SPACING = (math.nan, math.nan)


@dataclass
class Study:
    """One image, several views of one organ, or a volume.

    Attributes:
        modality: The name of its ``Modality``.
        images: The views, or the slices in order.
        is_volume: Whether ``images`` are slices.
        volume: The patient-space geometry of the slices, if their files specify it.
        patient: Equal for the studies of one patient, and None if that is not known.
        image_indices: For a study from a lesion table, the indices of its images there.
        notes: Messages for the user about how the study was read.
        data_files: The voxel data files of a detached header.
    """

    modality: str
    images: list[ImageRecord]
    is_volume: bool = False
    volume: Volume | None = None
    patient: str | None = None
    image_indices: tuple[int, ...] = ()
    notes: list[str] = field(default_factory=list)
    data_files: list[Path] = field(default_factory=list)

    @cached_property
    def files(self) -> list[Path]:
        """The distinct files of the images. Arrays have none."""
        names = dict.fromkeys(image["img_path"] for image in self.images if "pixels" not in image)
        return list(map(Path, names))

    @property
    def batches(self) -> list[list[ImageRecord]]:
        """The input batches of a 2D model: one per slice, or one with all views."""
        return [[image] for image in self.images] if self.is_volume else [self.images]

    @property
    def source(self) -> str:
        """A short description for messages: a series' directory, or the files."""
        files = self.files
        if self.is_volume and len(files) > 1:
            return f"{files[0].parent} (from {files[0].name})"
        return " and ".join(map(str, files))

    def get_image_indices(self, findings: pd.DataFrame) -> list[int]:
        """Return the index in ``images`` of each row of a lesion table."""
        indices = {
            (image["image"], image.get("slice")): index for index, image in enumerate(self.images)
        }
        return [indices[row["image"], row.get("slice")] for row in findings.to_dict("records")]
