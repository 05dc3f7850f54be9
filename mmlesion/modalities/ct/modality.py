"""The ``CT`` modality."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.files import get_relative_name
from mmlesion.io.images import volume_files
from mmlesion.io.images.acquisitions import group_series
from mmlesion.io.images.ct import CTSlice, apply_windows, check_hu_values, find_neighbor, read_ct
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.dicom_header import Header
from mmlesion.io.images.raster import compute_pixel_digest, count_pages
from mmlesion.io.images.series import build_volume, get_header
from mmlesion.io.table.row_errors import Problem, list_bad_rows
from mmlesion.io.table.scans import get_scan_names, open_scan
from mmlesion.io.table.schema import (
    compute_group_indices,
    compute_image_indices,
    is_scan_table,
    is_target,
    make_table_records,
)
from mmlesion.io.table.splits import get_patients
from mmlesion.modalities.base import Modality
from mmlesion.modalities.ct.planning import LUNG_WINDOW, measure_ct_lesion, plan_ct
from mmlesion.modalities.ct.validation import get_body_part, validate_ct_slice
from mmlesion.modalities.planning import PlanEntry, Survey
from mmlesion.modalities.selection import MODALITIES
from mmlesion.modalities.study_list import StudyList
from mmlesion.structures.study import ImageRecord, Study
from mmlesion.structures.volume import Volume, check_slice_count

_AIR_HU = -900
_MAX_DISPLAY_WINDOW_HU = 4000


@MODALITIES.register_module()
class CT(Modality):
    """Axial slices and scans, in Hounsfield units."""

    name = "CT"
    supports_volumes = True

    def read_for_display(self, record: ImageRecord) -> tuple[np.ndarray, np.ndarray | None]:
        """Apply the table's window, else the export window, else a lung window."""
        source = CTSlice.from_row(record)
        pixels, in_hu = read_ct(source)
        window: tuple[float, float] = LUNG_WINDOW if in_hu else (0, 255)
        if in_hu and record.get("window_min", np.inf) < record.get("window_max", -np.inf):
            window = record["window_min"], record["window_max"]
        elif (
            source.hu_range
            and not source.volume
            and np.ptp(source.hu_range) < _MAX_DISPLAY_WINDOW_HU
        ):
            window = source.hu_range
        return apply_windows(pixels, [window])[
            ..., 0
        ], source.volume.orientation if source.volume else None

    @override
    def inspect_image(self, record: ImageRecord, size: int | None, unpack: bool) -> dict[str, Any]:
        source = CTSlice.from_row(record)
        if unpack and volume_files.is_volume_file(source.path):
            volume_files.unpack_volume(source.path)
        image, in_hu = read_ct(source)
        pixels = image[..., 0]
        # Air-only padding slices of different scans may be identical, so they get no digest.
        is_padding = source.volume is not None and pixels.max() <= _AIR_HU
        return {
            "shape": pixels.shape,
            "spacing": validate_ct_slice(record, source, pixels.shape),
            "digest": "" if is_padding else compute_pixel_digest(pixels),
            "in_hu": in_hu,
            "body_part": get_body_part(record, source),
        }

    @override
    def get_file_metadata(self, record: ImageRecord) -> dict[str, Any]:
        source = CTSlice.from_row(record)
        if source.volume is None:
            return {}
        metadata = {"spacing": source.volume.spacing, "slice_interval_mm": source.volume.interval}
        is_hu = check_hu_values(source)[0] is None
        return metadata | ({"hu_min": None, "hu_max": None} if is_hu else {})

    @override
    def get_image_number(self, record: ImageRecord) -> int | None:
        return CTSlice.from_row(record).image_number

    def assign_lesion_indices(self, rows: pd.DataFrame) -> np.ndarray:
        """Return a lesion index for each of ``rows``. A ``lesion_id`` is local to its scan."""
        keys = rows.assign(patient=get_patients(rows), scan=get_scan_names(rows))
        return compute_group_indices(keys, ["patient", "scan", "lesion_id"], needed=["lesion_id"])

    @override
    def find_problems(self, table: pd.DataFrame, is_readable: np.ndarray) -> Iterator[Problem]:
        if table["spacing_mm"].isna().all() and not is_scan_table(table):
            summary = "there is no spacing_mm: errors are in px, and images are not resampled"
            yield Problem("note", summary)
        if (table := table[is_readable]).empty:
            return
        is_missing_neighbor = np.array(
            [_is_missing_neighbor(record) for record in make_table_records(table)]
        )
        if len(rows := table[is_missing_neighbor[compute_image_indices(table)]]):
            counts = (
                f"{is_missing_neighbor.sum():,} of the {len(is_missing_neighbor):,} slices on disk"
            )
            reasons = ["a neighboring context slice is missing"] * len(rows)
            summary = f"{counts} are missing a neighboring context slice"
            yield Problem("missing", summary, list_bad_rows(rows, reasons))

    def open_study(self, study: Study) -> Study:
        """Expand a row that names a volume and no ``slice`` to all slices of that volume."""
        (row,) = study.images
        path = Path(row["img_path"])
        if "slice" in row or not (path.is_dir() or volume_files.is_volume_file(path)):
            return study
        scan = self.make_volume_study(volume := open_scan(path))
        scan.patient = scan.patient or study.patient
        spacing = volume.spacing if math.isnan(row["spacing"][0]) else row["spacing"]
        for record in scan.images:
            file = record["img_path"]
            image = row["image"]
            if path.is_dir():
                image = f"{image.rstrip('/')}/{get_relative_name(Path(file), path)}"
            record.update(row, image=image, img_path=file, spacing=spacing)
        return scan

    @override
    def group_headers(self, headers: Sequence[Header], studies: StudyList) -> None:
        groups = group_series(headers)
        group_counts = Counter((series[0].person, series[0].series) for series in groups)
        for series in groups:
            try:
                volume, duplicates = build_volume(series)
            except InputError as error:
                studies.fail([header.path for header in series], error)
                continue
            studies.studies.append(study := self.make_volume_study(volume))
            for path in {path for path, _ in duplicates}.difference(study.files):
                studies.skip(path, "it duplicates the position of another slice of its series")
            if duplicates:
                study.notes.append(
                    f"{len(duplicates):,} slices with duplicate positions were skipped"
                )
            if series[0].series and group_counts[series[0].person, series[0].series] > 1:
                study.notes.append("its series has other acquisitions, which are separate cases")

    @override
    def make_raster_study(self, path: Path) -> Study:
        check_slice_count(path, page_count := count_pages(path))
        if page_count <= 1:
            return super().make_raster_study(path)
        slices = [self.make_record(path, slice=index) for index in range(page_count)]
        return Study(self.name, slices, is_volume=True)

    def make_volume_study(self, volume: Volume) -> Study:
        """Return the study of ``volume``.

        ``slice`` is the frame index in a multi-frame file, and otherwise the index in the series.
        """
        geometry = {"volume": volume, "spacing": volume.spacing}
        slices = [
            self.make_record(path, slice=index if page is None else page, number=index) | geometry
            for index, (path, page) in enumerate(volume.locations)
        ]
        first_file = volume.locations[0][0]
        header = get_header(first_file) if is_dicom(first_file) else None
        return Study(
            self.name,
            slices,
            is_volume=True,
            volume=volume,
            patient=header.person if header and header.patient else None,
            notes=volume.gaps,
            data_files=volume_files.list_volume_files(first_file)[1:],
        )

    def select_key_sections(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return each lesion's largest section."""
        order = ["a", "b", "image", "cx"]
        targets = table[is_target(table)].sort_values(order, ascending=False, kind="stable")
        return targets[~pd.Index(self.assign_lesion_indices(targets)).duplicated()]

    @override
    def measure_lesion(self, lesion: pd.DataFrame) -> dict[str, Any]:
        return measure_ct_lesion(lesion)

    @override
    def plan_config(self, survey: Survey) -> Iterator[PlanEntry]:
        return plan_ct(survey)


def _is_missing_neighbor(record: ImageRecord) -> bool:
    """Return whether a raster slice is missing an adjacent file. Volumes never are."""
    source = CTSlice.from_row(record)
    is_raster_stack = bool(source.interval_mm and not source.volume)
    return is_raster_stack and not all(find_neighbor(source, offset) for offset in (-1, 1))
