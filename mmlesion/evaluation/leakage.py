"""Detection of patient leakage between a model's training data and the evaluated data."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.files import iterate_files
from mmlesion.io.fingerprints import FileFingerprint, compute_file_fingerprint
from mmlesion.io.table.csv_reader import transform_text
from mmlesion.io.table.digests import compute_shape_digests, get_named_patients
from mmlesion.io.table.row_errors import get_source
from mmlesion.io.table.schema import get_image_paths, normalize_patient_id, normalize_split_name
from mmlesion.io.table.splits import get_patients

_SPLITS_WITH_TRAINING = ("train", "all")


@dataclass(frozen=True)
class SeenImages:
    """The ``image`` names of the patients that a model trained on, and that it validated on.

    Attributes:
        is_complete: Whether the run lists all its patients, so that all leakage is detected.
    """

    trained: frozenset[str] = frozenset()
    validated: frozenset[str] = frozenset()
    is_complete: bool = False

    @classmethod
    def find(
        cls,
        trained_on: Sequence[FileFingerprint],
        validated_on: Sequence[FileFingerprint],
        table: pd.DataFrame,
        rows: pd.DataFrame,
        *,
        is_complete: bool,
    ) -> "SeenImages":
        """Return the images among ``rows`` of ``table`` whose patients a run used.

        ``trained_on`` and ``validated_on`` are the fingerprints of the run's files.
        """
        trained = _find_used_images(trained_on, table, rows)
        return cls(trained, _find_used_images(validated_on, table, rows) - trained, is_complete)

    def __or__(self, other: "SeenImages") -> "SeenImages":
        is_complete = self.is_complete and other.is_complete
        return SeenImages(
            self.trained | other.trained, self.validated | other.validated, is_complete
        )

    def add_directories(self) -> "SeenImages":
        """Return a copy with the parent directories, by which scan tables name DICOM series."""
        trained, validated = (
            names | {posixpath.dirname(name) or "." for name in names}
            for names in (self.trained, self.validated)
        )
        return SeenImages(trained, validated, self.is_complete)

    def count_seen_patients(self, images: pd.DataFrame, split: str) -> tuple[int, int]:
        """Count the patients of ``images`` that the model trained on, and that it validated on.

        A training patient is an error in any ``split`` but ``train`` and ``all``. The second count
        is 0 for ``val``, where the overlap is expected.
        """
        patients = get_patients(images)
        trained = patients[images["image"].isin(self.trained)].unique()
        if len(trained) and normalize_split_name(split) not in _SPLITS_WITH_TRAINING:
            raise InputError(_format_leakage_error(images, split, trained))
        validated = patients[images["image"].isin(self.validated)].nunique()
        return len(trained), 0 if normalize_split_name(split) == "val" else validated


def _find_used_images(
    fingerprints: Sequence[FileFingerprint], table: pd.DataFrame, rows: pd.DataFrame
) -> frozenset:
    by_dataset: dict[str, list[FileFingerprint]] = {}
    for file in fingerprints:
        by_dataset.setdefault(file.data_set, []).append(file)
    return frozenset().union(
        *(_find_used_images_in_dataset(files, table, rows) for files in by_dataset.values())
    )


def _find_used_images_in_dataset(
    fingerprints: Sequence[FileFingerprint], table: pd.DataFrame, rows: pd.DataFrame
) -> frozenset:
    """Return the ``image`` names among ``rows`` whose patient occurs in ``fingerprints``.

    A patient ID is not sufficient, because another dataset may use the same ID. A patient matches
    if one of their files does. IDs are compared only if the table is the same dataset, that is, if
    it has a fingerprinted file under the same patient ID.

    Args:
        fingerprints: The files of one dataset that a run trained on, or validated on.
        table: The complete lesion table.
        rows: The rows of ``table`` to evaluate.
    """
    if rows.empty:
        return frozenset()
    index = _FingerprintIndex(fingerprints, table)
    files = rows.drop_duplicates("image")
    patients = get_patients(files)
    has_file_match = pd.Series([bool(match) for match in index.match_files(files)], files.index)
    is_used = patients.isin(patients[has_file_match])
    patient_ids = {normalize_patient_id(file.patient) for file in fingerprints if file.patient}
    has_id_match = transform_text(
        files.reindex(columns=["patient"])["patient"], normalize_patient_id
    ).isin(patient_ids)
    if (has_id_match & ~is_used).any() and index.is_same_dataset():
        is_used |= has_id_match
    return frozenset(files["image"][is_used])


def _format_leakage_error(images: pd.DataFrame, split: str, trained: Collection[str]) -> str:
    if "split" in images:
        scored = f"split '{split}'"
        advice = "To add patients without reassigning the others, use mmlesion split --keep"
    else:
        scored = "this table, which has no split column"
        advice = "To hold patients out, train on the result of mmlesion split"
    patients = get_patients(images).nunique()
    return (
        f"{get_source(images)}: the model trained on {len(trained):,} of the {patients:,} "
        f"patients of {scored} ({format_truncated_list(trained)}), so they are not held out. "
        f"{advice}. "
        "To score them anyway, pass --split train or --split all"
    )


class _FingerprintIndex:
    """Looks up a table's files by fingerprint, reading only files with a matching size."""

    def __init__(self, fingerprints: Sequence[FileFingerprint], table: pd.DataFrame) -> None:
        self.table = table
        self.sizes = {file.size for file in fingerprints}
        self.by_content = {file.fingerprint: file for file in fingerprints}
        self.by_path = {file.path: file for file in fingerprints}
        self.by_shapes = {(file.patient, file.shapes): file for file in fingerprints if file.shapes}

    @cached_property
    def shapes(self) -> dict[str, str]:
        return compute_shape_digests(self.table)

    def match_files(self, files: pd.DataFrame) -> Iterator[FileFingerprint | None]:
        return map(
            self._match_file, files["image"], get_named_patients(files), get_image_paths(files)
        )

    def is_same_dataset(self) -> bool:
        files = self.table.drop_duplicates("image")
        return any(
            match
            and match.patient
            and patient
            and normalize_patient_id(match.patient) == normalize_patient_id(patient)
            for match, patient in zip(
                self.match_files(files), get_named_patients(files), strict=True
            )
        )

    def _match_file(self, image: str, patient: str | None, path: Path) -> FileFingerprint | None:
        if path.is_dir():  # a run records a series by one of its files
            matches = (self._match_file(image, patient, file) for file in iterate_files(path))
            return next(filter(None, matches), None)
        if not path.is_file():  # eval does not require the image files
            by_shapes = self.by_shapes.get((patient, self.shapes.get(image, "")))
            return self.by_path.get(str(path.resolve()), by_shapes)
        if path.stat().st_size not in self.sizes:
            return None
        return self.by_content.get(compute_file_fingerprint(path))
