"""The ``Mammography`` modality."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.images.dicom_header import VIEWS, Header
from mmlesion.io.images.raster import compute_pixel_digest
from mmlesion.io.table.row_errors import Problem, get_source
from mmlesion.io.table.schema import compute_group_indices, get_unique_images
from mmlesion.modalities.base import Modality
from mmlesion.modalities.input_spec import InputSpec
from mmlesion.modalities.mammography.checks import describe_pairs
from mmlesion.modalities.mammography.loading import (
    TITLE,
    read_breast,
    read_mammogram,
    validate_mammogram,
)
from mmlesion.modalities.mammography.pairing import BREAST, group_breast_views, group_header_views
from mmlesion.modalities.mammography.planning import plan_mammography
from mmlesion.modalities.planning import PlanEntry, Survey
from mmlesion.modalities.selection import MODALITIES
from mmlesion.modalities.study_list import StudyList
from mmlesion.modalities.validation import describe_wrong_modality
from mmlesion.structures.study import ImageRecord, Study

_UNKNOWN_VIEW = "UNKNOWN"
# The standard views, perhaps with a side or a modifier, and what readers write for any other.
_VIEW_PATTERN = rf"[LR]?[-_ ]?(?:X?CC[LM]?|MLO?|LMO?|SIO|ISO|FB|OTHER|{_UNKNOWN_VIEW})\b"
_RADIOGRAPH_VIEWS = ("PA", "AP")
_VOLUME_COLUMNS = "hu_min", "slice", "slice_interval_mm"
_INSPECTION_SIZE = 64


@MODALITIES.register_module()
class Mammography(Modality):
    """The CC and MLO views of one breast."""

    name = "MG"
    title = TITLE
    aliases = ("mammogram", "mammo")
    views = VIEWS
    outline_shape = "box"
    gpu_batch_size = 8

    @override
    def read_for_display(self, record: ImageRecord) -> tuple[np.ndarray, np.ndarray | None]:
        return 255 * read_mammogram(Path(record["img_path"]), record.get("digitizer", ""))[0], None

    @override
    def inspect_image(self, record: ImageRecord, size: int | None, unpack: bool) -> dict[str, Any]:
        breast = _read_breast(record, size or _INSPECTION_SIZE)
        digest = compute_pixel_digest(breast["pixels"])
        return {
            "shape": breast["shape"].tolist(),
            "spacing": validate_mammogram(record, breast),
            "digest": digest and digest + repr(breast["matrix"].tolist()),
            "was_negative": bool(breast["was_negative"]),
        }

    def make_input_spec(self, images: pd.DataFrame) -> InputSpec:
        """Return an empty spec: mammograms are scaled to one size regardless of spacing."""
        return InputSpec()

    @override
    def has_matching_views(self, table: pd.DataFrame) -> bool:
        views = table["view"].dropna().unique() if "view" in table else ()
        return bool(pd.Series(views, dtype=str).str.match(_VIEW_PATTERN, case=False).any())

    @override
    def complete_table(self, table: pd.DataFrame, *, is_stated: bool) -> pd.DataFrame:
        views = table.reindex(columns=["view"])["view"]
        if not is_stated and views.isin(_RADIOGRAPH_VIEWS).any():
            problem = describe_wrong_modality("a radiograph", self.title)
            raise InputError(
                f"{get_source(table)}: its `view` column has PA or AP views, so {problem}"
            )
        if views.notna().any():
            return table
        for name in () if is_stated else table.columns.intersection(_VOLUME_COLUMNS):
            if table[name].notna().any():
                problem = describe_wrong_modality("CT", self.title)
                raise InputError(
                    f"{get_source(table)}: it has {name} and no `view` values, so {problem}"
                )
        return table.assign(view=_UNKNOWN_VIEW)

    @override
    def make_records(self, table: pd.DataFrame) -> list[ImageRecord]:
        sides = get_unique_images(table).reindex(columns=["side"])["side"].astype(object).fillna("")
        records = zip(super().make_records(table), sides, strict=True)
        return [{"view": ""} | record | {"side": side} for record, side in records]

    @override
    def group_images(self, images: pd.DataFrame) -> list[tuple[int, ...]]:
        return group_breast_views(self.complete_table(images, is_stated=True))

    def assign_view_groups(self, images: pd.DataFrame) -> np.ndarray | None:
        """Return a breast index per image. An image without patient or side gets a unique one."""
        if not {"patient", "side"} <= set(images):
            return None
        return compute_group_indices(images, BREAST, needed=["patient", "side"])

    @override
    def find_problems(self, table: pd.DataFrame, is_readable: np.ndarray) -> Iterator[Problem]:
        return describe_pairs(self.complete_table(table, is_stated=True))

    @override
    def open_study(self, study: Study) -> Study:
        return _add_unpaired_note(study, "it has no other view")

    @override
    def group_headers(self, headers: Sequence[Header], studies: StudyList) -> None:
        for indices in group_header_views(headers):
            views = [headers[index] for index in indices]
            first_header = views[0]
            records = [
                self.make_record(header.path, view=header.view or "", side=header.side or "")
                for header in views
            ]
            study = Study(
                self.name, records, patient=first_header.person if first_header.patient else None
            )
            has_identifiers = first_header.patient and first_header.study
            reason = (
                "it has no other view"
                if has_identifiers
                else "PatientID or StudyInstanceUID is blank"
            )
            studies.studies.append(_add_unpaired_note(study, reason))
            if first_header.variant:
                study.notes.append(f"its views are {first_header.variant}")

    @override
    def make_record(self, path: Path, **metadata: Any) -> ImageRecord:
        return super().make_record(path, **{"view": ""} | metadata)

    @override
    def make_raster_study(self, path: Path) -> Study:
        note = "ran alone: a lesion table can pair raster images"
        return Study(self.name, [self.make_record(path)], notes=[note])

    @override
    def measure_lesion(self, lesion: pd.DataFrame) -> dict[str, Any]:
        breast = _read_breast(self.make_records(lesion)[0], _INSPECTION_SIZE)
        return {"image_px": breast["shape"].max()}

    @override
    def plan_config(self, survey: Survey) -> Iterator[PlanEntry]:
        return plan_mammography(survey)


def _read_breast(record: ImageRecord, size: int) -> dict[str, np.ndarray]:
    return read_breast(Path(record["img_path"]), size, record.get("digitizer", ""))


def _add_unpaired_note(study: Study, reason: str) -> Study:
    if len(study.images) == 1:
        view = study.images[0]["view"]
        reason = reason if view in VIEWS else f"its view is {view or 'unknown'}"
        study.notes.append(f"ran alone: {reason}")
    return study
