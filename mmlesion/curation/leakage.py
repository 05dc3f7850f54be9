"""Prevention of patient leakage across the lesion tables of a training run.

A patient id is unique only within its table. Between tables, patients are matched by content.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from mmlesion.curation.preflight import has_table_loader, inspect_dataset
from mmlesion.datasets import LesionDataset, iterate_datasets
from mmlesion.errors import InputError, format_truncated_list, notify
from mmlesion.io.fingerprints import compute_file_fingerprint
from mmlesion.io.images.patient_names import NameMask
from mmlesion.io.table.headers import read_dicom_header
from mmlesion.io.table.row_errors import get_row_files, get_source
from mmlesion.io.table.schema import (
    PATH,
    get_patient_ids,
    normalize_patient_id,
    normalize_split_name,
)
from mmlesion.io.table.splits import get_patients

_Patient = tuple[str, str]  # a table's path, and an id in it


def separate_patients(datasets: Mapping[str, Any]) -> dict[tuple[str, str], set[str]]:
    """Return each stage's patients, for the tables whose splits must change to avoid leakage.

    A table with no explicit split for a patient follows the table that has one. Conflicting
    explicit splits for one patient raise ``InputError``.

    Args:
        datasets: The built dataset of ``train``, and that of ``val`` if there is one.

    Returns:
        Patient ids by stage and by ``LesionDataset.data``.
    """
    subsets_by_table: dict[str, list[tuple[str, LesionDataset]]] = {}
    for stage, dataset in datasets.items():
        for subset in iterate_datasets(dataset):
            if isinstance(subset, LesionDataset):
                subsets_by_table.setdefault(subset.data, []).append((stage, subset))
    if len(subsets_by_table) < 2:
        return {}
    rows = pd.concat(map(_list_rows, subsets_by_table.values()), ignore_index=True)
    rows["person"] = _match_patients(rows)
    patients = rows.dropna(subset="split").drop_duplicates(["data", "patient", "split"])
    _validate_explicit_splits(patients)

    # An explicit split takes precedence over one derived from the id. Ties go to a held-out split.
    ranked = patients.assign(is_train=patients["split"] == "train")
    ranked = ranked.sort_values(["is_movable", "is_free", "is_train"], kind="stable")
    target_split = patients["person"].map(ranked.groupby("person")["split"].first())
    is_moved = patients["is_movable"] & (target_split != patients["split"])
    # Exclude a patient that another table holds out: this table's annotations may be partial.
    split = patients["split"].mask(is_moved, target_split.where(target_split == "train"))
    selections = {}
    for data, moved in patients[is_moved].groupby("data", sort=False):
        if excluded_count := int(split[moved.index].isna().sum()):
            notify(
                f"{data}: {excluded_count:,} patients are left out because they are in "
                "the val or test split of another dataset"
            )
        for stage in datasets:
            is_selected = (patients["data"] == data) & (split == stage)
            selections[stage, str(data)] = set(patients["patient"][is_selected])
    return selections


def _list_rows(subsets: Sequence[tuple[str, LesionDataset]]) -> pd.DataFrame:
    """Return a table's rows with the split that each has in this run, or NaN if it has none."""
    first_subset = subsets[0][1]
    table = first_subset.annotations
    explicit = table.reindex(columns=["split"])["split"].astype(object)
    has_val = explicit.eq("val").any()
    split = explicit.where(explicit != "train")
    is_movable = explicit.isna() | (explicit.eq("train") & (not has_val))
    for stage, subset in reversed(subsets):
        is_used = table.index.isin(subset.table.index)
        split = split.mask(is_used, stage)
        if normalize_split_name(subset.split) != stage:  # the config assigns these rows explicitly
            explicit = explicit.mask(is_used, stage)
            is_movable &= ~is_used
    digests = (
        inspect_dataset(first_subset)["digest"].to_numpy()
        if has_table_loader(first_subset)
        else None
    )
    return pd.DataFrame(
        {
            "data": first_subset.data,
            "source": get_source(table),
            "file": get_row_files(table),
            "row": first_subset.source.table.index.to_numpy(),
            "image": table["image"],
            "path": table[PATH],
            "digest": digests,
            "patient": get_patients(table),
            "has_id": get_patient_ids(table).notna(),
            "split": split,
            "stated": explicit,
            "is_free": explicit.isna(),
            "is_movable": is_movable,
        }
    )


def _match_patients(rows: pd.DataFrame) -> list[int]:
    """Return a person index for each row, equal for all rows of one person."""
    patients: list[_Patient] = list(zip(rows["data"], rows["patient"], strict=True))
    persons = DisjointSet(patients)
    for keyed_rows in _iterate_identity_keys(rows):
        patient_by_key: dict[str, _Patient] = {}
        distinct = keyed_rows[["key", "data", "patient"]].dropna().drop_duplicates()
        for key, data, patient in distinct.to_numpy():
            persons.merge(patient_by_key.setdefault(key, (data, patient)), (data, patient))

    # Tables with the same image under the same id are subsets of one dataset, so all ids match.
    patients_by_id: dict[str, list[_Patient]] = {}
    for data, patient in rows[rows["has_id"]][["data", "patient"]].drop_duplicates().to_numpy():
        patients_by_id.setdefault(normalize_patient_id(patient), []).append((data, patient))
    same_id_pairs = [
        (a, b) for group in patients_by_id.values() for a in group for b in group if a[0] < b[0]
    ]
    related_tables = {(a[0], b[0]) for a, b in same_id_pairs if persons.connected(a, b)}
    for a, b in same_id_pairs:
        if (a[0], b[0]) in related_tables:
            persons.merge(a, b)
    person_indices: dict[_Patient, int] = {}
    return [
        person_indices.setdefault(persons[patient], len(person_indices)) for patient in patients
    ]


def _iterate_identity_keys(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield rows with a ``key`` column, once per identifier: pixels, file, person and series."""
    yield rows.assign(key=rows["digest"].where(rows["digest"] != ""))
    files = rows.drop_duplicates(["data", "patient", "path"])
    files = files.loc[[Path(path).is_file() for path in files["path"]]]
    # Blank images of different persons are identical. A volume may have blank slices.
    keyed_rows = files[files["path"].isin(rows["path"][rows["digest"] != ""])]
    yield keyed_rows.assign(
        key=[compute_file_fingerprint(Path(path)) for path in keyed_rows["path"]]
    )

    files = files.assign(directory=[Path(path).parent for path in files["path"]])
    files = files.drop_duplicates(["data", "patient", "directory"])
    headers = [read_dicom_header(Path(path)) for path in files["path"]]
    for keys in (
        [header.person if header and header.patient else None for header in headers],
        [header.series if header and header.series else None for header in headers],
    ):
        keyed_rows = files.assign(key=pd.Series(keys, files.index, dtype=object)).dropna(
            subset="key"
        )
        # An anonymizer may have assigned the same value to all patients.
        counts = keyed_rows[keyed_rows["has_id"]].groupby(["data", "key"])["patient"].nunique()
        yield keyed_rows[~keyed_rows["key"].isin(counts[counts > 1].index.get_level_values("key"))]


def _validate_explicit_splits(patients: pd.DataFrame) -> None:
    explicit = patients[~patients["is_free"]]
    counts = explicit.groupby("person")[["data", "stated"]].transform("nunique")
    leaks = explicit[(counts > 1).all(axis=1)]
    if leaks.empty:
        return
    example = leaks[leaks["person"] == leaks["person"].iloc[0]].drop_duplicates(["data", "stated"])
    locations = [
        f"{row['stated']} ({row['file']}, row {row['row']})" for row in example.to_dict("records")
    ]
    paths = list(map(Path, example["path"]))
    message = (
        f"{leaks['person'].nunique():,} patients are in different splits of "
        f"{format_truncated_list(leaks['source'].unique())}. "
        f"The patient of {example['image'].iloc[0]} is in {' and '.join(locations)}: "
        "each patient must be in one split across all datasets of a run"
    )
    raise InputError(NameMask.from_files(paths).mask_text(message, paths))
