"""Digests of a lesion table's files and rows, which identify the data of a run."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from mmlesion.io.fingerprints import FileFingerprint, compute_digest, compute_file_fingerprint
from mmlesion.io.table.schema import get_image_paths
from mmlesion.io.table.shapes import BOX, ELLIPSE

# The columns that affect the model's inputs or targets.
_TRAINING_COLUMNS = ["slice", *ELLIPSE, *BOX, "ignore", "label", "lesion_id"]
_TRAINING_COLUMNS += ["spacing_mm", "spacing_y_mm", "slice_interval_mm", "hu_min", "hu_max"]
_TRAINING_COLUMNS += ["study", "side", "view"]


def make_file_fingerprints(table: pd.DataFrame) -> list[FileFingerprint]:
    """Return one fingerprint per file of ``table``. All files must exist."""
    files = table.drop_duplicates("image")
    paths = get_image_paths(files)
    with ThreadPoolExecutor(8) as pool:
        fingerprints = list(pool.map(compute_file_fingerprint, paths))
    shape_digests = compute_shape_digests(table)
    dataset_digest = compute_digest(sorted(fingerprints))
    return [
        FileFingerprint(
            patient,
            os.path.realpath(path),
            path.stat().st_size,
            fingerprint,
            shape_digests.get(name),
            dataset_digest,
        )
        for name, patient, path, fingerprint in zip(
            files["image"], get_named_patients(files), paths, fingerprints, strict=True
        )
    ]


def get_named_patients(table: pd.DataFrame) -> list[str | None]:
    """Return the explicit ``patient`` of each row of ``table``, or None where it is empty."""
    patients = table.reindex(columns=["patient"])["patient"]
    return [patient if isinstance(patient, str) else None for patient in patients]


def compute_shape_digests(table: pd.DataFrame) -> dict[str, str]:
    """Return a digest of the boxes of each ``image`` of ``table`` that has lesions."""
    return _compute_row_digests(table.dropna(subset="x1"), ["slice", *BOX])


def summarize_split(
    tables: Sequence[pd.DataFrame], files: Sequence[FileFingerprint]
) -> dict[str, Any]:
    """Return counts and digests that detect changes to a split without identifying patients.

    They are independent of file locations and row order. ``files`` is the concatenated result of
    :func:`make_file_fingerprints` for the ``tables``.
    """
    rows = [
        row for table in tables for row in _compute_row_digests(table, _TRAINING_COLUMNS).values()
    ]
    fingerprints = [file.fingerprint for file in files]
    annotations = [file.fingerprint + row for row, file in zip(rows, files, strict=True)]
    patients = [f"{file.fingerprint}{file.patient}" for file in files]
    return {
        "files": len(files),
        "images": compute_digest(sorted(fingerprints)),
        "patients": compute_digest(sorted(patients)),
        "annotations": compute_digest(sorted(annotations)),
    }


def _compute_row_digests(table: pd.DataFrame, columns: list[str]) -> dict[str, str]:
    cells = table.reindex(columns=columns).round(3).astype(object)
    cells = cells.where(cells.notna(), None)
    rows: dict[str, list[str]] = {}
    for image, row in zip(table["image"], cells.to_numpy().tolist(), strict=True):
        rows.setdefault(image, []).append(str(row))
    return {image: compute_digest(sorted(texts)) for image, texts in rows.items()}
