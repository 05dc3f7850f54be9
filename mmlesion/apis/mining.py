"""``mmlesion mine``: a model's false positives on its own training scans, as hard negatives."""

import csv
import io
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.inference.detector import LesionDetector
from mmlesion.io import select_split
from mmlesion.io.files import StrPath, get_relative_name, track_progress, write_text
from mmlesion.io.images.ct import CTSlice
from mmlesion.io.outputs import validate_output_file
from mmlesion.io.readers.reading import Labels, read_source
from mmlesion.io.table.csv_reader import as_csv, transform_text
from mmlesion.io.table.row_errors import SOURCE_COLUMNS, SOURCE_FILE
from mmlesion.io.table.scans import as_scan_table, get_scan_names, has_complete_scans
from mmlesion.io.table.schema import (
    IMAGE_COLUMNS,
    INFERRED_PATIENT,
    NEGATIVE,
    PATH,
    SPHERE,
    get_unique_images,
    make_table_records,
)
from mmlesion.io.table.splits import select_existing_images
from mmlesion.modalities.validation import describe_wrong_modality

_MIN_LESION_DISTANCE_MM = 5  # from an annotated lesion's edge
# Only mined rows have a score, which distinguishes them from a reviewer's hard negatives.
_NEGATIVE_SCORE = "negative_score"


def mine_negatives(
    detector: LesionDetector,
    data: StrPath,
    out: StrPath,
    *,
    fold: int | None = None,
    skip_missing: bool = False,
    labels: Labels = None,
) -> int:
    """Write ``data`` per slice, with a hard negative for each false positive in its train split.

    Args:
        detector: The model. Its threshold is the minimum score of a hard negative.
        data: A lesion table or a dataset of completely annotated scans.
        out: The CSV file to write.
        fold: The cross-validation fold whose train split is mined. Defaults to the table's splits.
        skip_missing: Skip the scans that are not on disk, and omit them from the output.
        labels: The names or numbers of the labels that count as lesions. Defaults to all.

    Returns:
        The number of hard negatives added.
    """
    validate_output_file(out, data, detector.path)
    source = read_source(data, labels).by_slice
    table = select_existing_images(source.get_split_table(fold), skip_missing=skip_missing)
    train_rows = select_split(table, "train")
    if not detector.modality.supports_volumes:
        raise InputError(
            f"{data}: {describe_wrong_modality('a set of scans', detector.modality.title)}"
        )
    if not has_complete_scans(train_rows):
        raise InputError(
            f"{data} must list every `slice` of each scan, or specify lesions in millimeters "
            f"({', '.join(SPHERE)})"
        )
    # The ellipses and boxes replace the outlines and masks that they were derived from.
    excluded_columns = [
        PATH,
        SOURCE_FILE,
        *SOURCE_COLUMNS,
        INFERRED_PATIENT,
        "mask",
        "outline",
        *SPHERE,
    ]
    excluded_columns += ["split"] if fold is not None else []
    columns = dict.fromkeys([*table, "image_file", *NEGATIVE, _NEGATIVE_SCORE])
    to_csv = partial(
        _format_rows, [name for name in columns if name not in excluded_columns], Path(out)
    )
    annotations_csv = to_csv(table)
    validate_output_file(
        out,
        source.annotations.source,
        is_replaceable=lambda path: _is_mined_from(path, annotations_csv),
    )
    scans = train_rows.groupby(get_scan_names(train_rows), sort=False)
    negatives = pd.concat(
        _find_false_positive_sections(detector, rows)
        for _, rows in track_progress(scans, "Scans", len(scans))
    )
    write_text(out, annotations_csv + to_csv(negatives).partition("\n")[2])
    return len(negatives)


def _format_rows(columns: list[str], output: Path, rows: pd.DataFrame) -> str:
    """Return ``rows`` as CSV with a header, and with paths relative to the file ``output``."""
    directory = output.resolve().parent
    files = transform_text(rows[PATH], lambda path: get_relative_name(Path(path), directory))
    return as_csv(rows.assign(image_file=files).reindex(columns=columns)).replace("\r\n", "\n")


def _is_mined_from(path: Path, annotations_csv: str) -> bool:
    """Return whether ``path`` contains ``annotations_csv``, followed only by mined rows."""
    text = path.read_text("utf-8", errors="replace")
    if not text.startswith(annotations_csv):
        return False
    header = next(csv.reader(io.StringIO(annotations_csv)))
    added_rows = csv.DictReader(io.StringIO(text.removeprefix(annotations_csv)), header)
    return all(row[_NEGATIVE_SCORE] for row in added_rows)


def _find_false_positive_sections(detector: LesionDetector, rows: pd.DataFrame) -> pd.DataFrame:
    images = get_unique_images(rows)
    records = make_table_records(images)
    slices = list(map(CTSlice.from_row, records))
    volume = slices[0].volume
    assert volume is not None
    study = detector.modality.make_volume_study(volume)
    views = study.images
    for record, ct_slice in zip(records, slices, strict=True):
        views[ct_slice.number].update(record)
    sections = detector.predict_study(study).sections
    points = volume.to_patient_coordinates(
        sections["slice"].to_numpy(int), sections[["cx", "cy"]].to_numpy()
    )
    spheres = as_scan_table(rows)[SPHERE].dropna().to_numpy(float)
    edge_distances_mm = (
        np.linalg.norm(points[:, None] - spheres[:, :3], axis=-1) - spheres[:, 3] / 2
    )
    true_positive_ids = sections["lesion_id"][(edge_distances_mm < _MIN_LESION_DISTANCE_MM).any(1)]
    is_false_positive = ~sections["lesion_id"].isin(true_positive_ids) & (
        sections["score"] >= detector.get_threshold(study)
    )
    false_positives = sections[is_false_positive]
    image_columns = images.columns.intersection(["image", "slice", PATH, *IMAGE_COLUMNS])
    images_by_slice = images[image_columns].set_axis([ct_slice.number for ct_slice in slices])
    negatives = images_by_slice.loc[false_positives["slice"]].assign(ignore=0)
    negatives[NEGATIVE] = false_positives[["cx", "cy"]].to_numpy(float).round(1)
    negatives[_NEGATIVE_SCORE] = false_positives["score"].to_numpy(float).round(3)
    return negatives
