"""The ``Modality`` interface."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.files import as_text
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.dicom_header import Header
from mmlesion.io.images.grayscale import Spacing, normalize_brightness, read_brightness
from mmlesion.io.images.raster import check_image_size, compute_pixel_digest
from mmlesion.io.images.series import get_header
from mmlesion.io.table.row_errors import Problem
from mmlesion.io.table.schema import (
    compute_group_indices,
    get_patient_ids,
    get_unique_images,
    is_target,
    make_table_records,
)
from mmlesion.io.table.splits import get_patients
from mmlesion.modalities.input_spec import InputSpec
from mmlesion.modalities.planning import PlanEntry, Survey, plan_grayscale_images
from mmlesion.modalities.study_list import StudyList
from mmlesion.modalities.validation import describe_wrong_modality, select_spacing, validate_size
from mmlesion.structures.study import UNKNOWN_SPACING, ImageRecord, Study
from mmlesion.structures.volume import Volume, check_slice_count

_MAX_COLOR_CHANNELS = 4


class Modality:
    """Single grayscale images. A subclass sets ``name``, and overrides the methods that differ.

    Attributes:
        name: The value of the ``modality`` column. Use DICOM's code, so that the tag selects it.
        title: The display name in messages. Defaults to ``name``.
        aliases: Other values of the column or the tag.
        views: The views that form one study, in order. Empty if each image is a study.
        supports_volumes: Whether a study can be a volume.
        outline_shape: Whether annotations are drawn as ``ellipse`` or ``box``.
        gpu_batch_size: The batch size that ``plan`` chooses on a GPU.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    aliases: ClassVar[Sequence[str]] = ()
    views: ClassVar[Sequence[str]] = ()
    supports_volumes: ClassVar[bool] = False
    outline_shape: ClassVar[str] = "ellipse"
    gpu_batch_size: ClassVar[int] = 64

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and "title" not in vars(cls):
            cls.title = cls.name

    # Pixels

    def read_image(self, record: ImageRecord) -> tuple[np.ndarray, Spacing]:
        """Return brightness ``[H, W]`` from 0 to 1, and a pixel's (width, height) in mm or NaN."""
        if "pixels" in record:
            image, spacing = normalize_brightness(record["pixels"][0]), UNKNOWN_SPACING
        else:
            image, spacing = read_brightness(Path(record["img_path"]))
        validate_size(record, image.shape)
        return image, select_spacing(record, image.shape, spacing)

    def read_for_display(self, record: ImageRecord) -> tuple[np.ndarray, np.ndarray | None]:
        """Return gray levels ``[H, W]`` from 0 to 255, and any flips ``[2, 2]`` to apply."""
        return 255 * self.read_image(record)[0], None

    def inspect_image(self, record: ImageRecord, size: int | None, unpack: bool) -> dict[str, Any]:
        """Validate an image, and return its ``shape``, ``spacing`` and ``digest``.

        Args:
            record: The image.
            size: The longer side at which the pipeline loads images, if it has one.
            unpack: Whether to prepare a compressed file for training while it is open.
        """
        image, spacing = self.read_image(record)
        return {"shape": image.shape, "spacing": spacing, "digest": compute_pixel_digest(image)}

    def make_input_spec(self, images: pd.DataFrame) -> InputSpec:
        """Return the input requirements from ``inspect_rows`` of the training ``images``."""
        return InputSpec.from_images(images)

    def get_file_metadata(self, record: ImageRecord) -> dict[str, Any]:
        """Return the metadata stored in ``record``'s file, with None for inapplicable keys."""
        metadata: dict[str, Any] = dict.fromkeys(
            ["slice_interval_mm", "hu_min", "hu_max", "body_part"]
        )
        path = Path(record["img_path"])
        if "pixels" not in record and is_dicom(path) and get_header(path).spacing[0] > 0:
            metadata["spacing"] = get_header(path).spacing
        return metadata

    def get_image_number(self, record: ImageRecord) -> int | None:
        """Return the number that a viewer displays for ``record``'s slice."""
        return None

    # Tables

    def has_matching_views(self, table: pd.DataFrame) -> bool:
        """Return whether the ``view`` column identifies a table as of this modality."""
        return False

    def complete_table(self, table: pd.DataFrame, *, is_stated: bool) -> pd.DataFrame:
        """Add the columns that a model needs. ``is_stated`` is False if the modality is assumed."""
        return table

    def make_records(self, table: pd.DataFrame) -> list[ImageRecord]:
        """Return a record for each image of a lesion table."""
        return [record | {"modality": self.name} for record in make_table_records(table)]

    def group_images(self, images: pd.DataFrame) -> list[tuple[int, ...]]:
        """Return the indices of each study's rows among a table's distinct ``images``."""
        return [(index,) for index in range(len(images))]

    def assign_view_groups(self, images: pd.DataFrame) -> np.ndarray | None:
        """Return a group index per image, shared by an organ's views, or None if ungrouped."""
        return None

    def assign_lesion_indices(self, rows: pd.DataFrame) -> np.ndarray:
        """Return an index for each of ``rows``, shared by the rows of one lesion."""
        keys = rows.assign(patient=get_patients(rows))
        return compute_group_indices(keys, ["patient", "lesion_id"], needed=["lesion_id"])

    def find_problems(self, table: pd.DataFrame, is_readable: np.ndarray) -> Iterator[Problem]:
        """Yield the problems for ``mmlesion check``. The index of ``table`` has the row numbers."""
        return iter(())

    # Studies

    def group_studies(self, table: pd.DataFrame) -> list[Study]:
        """Group a lesion table's images into studies, without opening any file."""
        images = get_unique_images(table)
        records = self.make_records(images)
        patients = get_patient_ids(images).fillna("").tolist()
        return [
            Study(
                self.name,
                [records[index] for index in indices],
                patient=patients[indices[0]] or None,
                image_indices=indices,
            )
            for indices in self.group_images(images)
        ]

    def open_study(self, study: Study) -> Study:
        """Prepare one of :meth:`group_studies` for inference, e.g. list a volume's slices."""
        return study

    def group_headers(self, headers: Sequence[Header], studies: StudyList) -> None:
        """Add the studies that DICOM files of this modality form to ``studies``."""
        studies.studies += [self.make_raster_study(header.path) for header in headers]

    def make_record(self, path: Path, **metadata: Any) -> ImageRecord:
        """Return the record of a file that no table describes."""
        record = {"image": as_text(path.as_posix()), "img_path": str(path)}
        return record | {"spacing": UNKNOWN_SPACING, "modality": self.name} | metadata

    def make_raster_study(self, path: Path) -> Study:
        """Return the study of one image file."""
        return Study(self.name, [self.make_record(path)])

    def make_volume_study(self, volume: Volume) -> Study:
        """Return the study of a volume, for a modality that ``supports_volumes``."""
        raise NotImplementedError

    def make_array_study(self, source: np.ndarray | Mapping[str, Any]) -> Study:
        """Return the study of an array ``[H, W]`` or ``[Z, H, W]``, or of each view's image."""
        if isinstance(source, Mapping):
            if not self.views:
                raise InputError(describe_wrong_modality("a pair of views", self.title))
            if not source or not set(source) <= set(self.views):
                raise InputError(
                    f"the keys of `source` must be {' and/or '.join(self.views)}, "
                    f"got {list(source)}"
                )
            views = [
                self._make_array_record(x, view) | {"view": view} for view, x in source.items()
            ]
            return Study(self.name, views)
        record = self._make_array_record(source, "array")
        if source.ndim == 2:
            return Study(self.name, [record])
        if not self.supports_volumes:
            problem = describe_wrong_modality("a volume", self.title)
            raise InputError(f"the `source` array cannot be used: {problem}")
        slices = [record | {"slice": index} for index in range(len(source))]
        return Study(self.name, slices, is_volume=True)

    def _make_array_record(self, image: Any, name: str) -> ImageRecord:
        if not isinstance(image, np.ndarray):
            return self.make_record(Path(image))
        if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "iuf":
            raise InputError(
                "`source` must be a non-empty numeric array [H, W] or [Z, H, W], "
                f"got shape {image.shape} and dtype {image.dtype}"
            )
        if image.ndim == 3 and image.shape[2] <= _MAX_COLOR_CHANNELS:
            raise InputError(
                f"the `source` array of shape {image.shape} has color channels: "
                "pass one grayscale channel"
            )
        check_image_size(Path(name), *image.shape[-2:])
        check_slice_count(name, len(pixels := image.reshape(-1, *image.shape[-2:])))
        if not all(np.isfinite(plane).all() for plane in pixels):
            raise InputError("the `source` array has values that are not finite")
        return self.make_record(Path(name), pixels=pixels)

    # Planning

    def select_key_sections(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows whose sizes represent the table's lesions."""
        return table[is_target(table)]

    def measure_lesion(self, lesion: pd.DataFrame) -> dict[str, Any]:
        """Return one row's entries of a ``Survey``."""
        image, spacing = self.read_image(self.make_records(lesion)[0])
        return {"image_px": max(image.shape), "pixel_mm": min(spacing)}

    def plan_config(self, survey: Survey) -> Iterator[PlanEntry]:
        """Yield the statements of a config, starting with its ``_base_``."""
        return plan_grayscale_images(survey, self.name)
