"""Seeded, stratified splits of patients."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.evaluation.subgroups import make_subgroups
from mmlesion.io.table.csv_reader import normalize_column_name
from mmlesion.io.table.findings import compute_long_axes
from mmlesion.io.table.schema import find_leaks, is_target
from mmlesion.io.table.splits import apply_fold, get_folds, get_patients

SPLIT_FRACTIONS = {"train": 70, "val": 10, "test": 20}


def assign_splits(
    table: pd.DataFrame,
    fractions: Mapping[str, float] = SPLIT_FRACTIONS,
    *,
    by: Sequence[str] = (),
    seed: int = 0,
    existing: pd.Series | None = None,
) -> pd.Series:
    """Return the split of each row's patient.

    Patients are sorted by the columns ``by``, by label, and by the size tertile of their largest
    lesion (or having none), with ties in random order. Each is assigned to the split furthest below
    its target fraction, so every stratum is divided proportionally.

    Args:
        table: A lesion table.
        fractions: The relative number of patients in each split.
        by: Additional columns to stratify by.
        seed: The random seed.
        existing: Splits to keep, by patient. The other patients are assigned so that the full table
            is as close to ``fractions`` as possible.
    """
    split_names = [name for name, fraction in fractions.items() if fraction > 0]
    patients = get_patients(table)
    rng = np.random.default_rng(seed)
    strata = _compute_strata(table, patients, by)
    if len(strata) < max(1, len(split_names)):
        raise InputError(
            f"{len(strata)} patients cannot fill {len(split_names)} splits or folds: "
            "each requires at least one patient. Give fewer --shares or --folds"
        )
    assignments = {} if existing is None else existing[existing.index.isin(strata.index)].to_dict()
    strata = strata.drop(list(assignments))
    if strata.empty:
        return patients.map(assignments)
    order = strata.index[np.lexsort([rng.random(len(strata)), *strata.to_numpy().T[::-1]])]
    target_fractions = np.array([fractions[name] for name in split_names], dtype=float)
    target_fractions /= target_fractions.sum()
    counts = (
        pd.Series(assignments).value_counts().reindex(split_names, fill_value=0).to_numpy(copy=True)
    )
    if assignments:
        missing_counts = (target_fractions * (counts.sum() + len(strata)) - counts).clip(min=0)
        target_fractions = missing_counts / missing_counts.sum()
    deficits = rng.random(len(split_names)) * 1e-6
    for remaining_count, patient_id in zip(range(len(order), 0, -1), order, strict=True):
        deficits += target_fractions
        # Every split gets a patient, however small its fraction.
        split_index = np.argmax(
            deficits + 9 * (counts == 0) * (remaining_count <= (counts == 0).sum())
        )
        deficits[split_index] -= 1
        counts[split_index] += 1
        assignments[patient_id] = split_names[split_index]
    return patients.map(assignments)


def assign_folds(
    table: pd.DataFrame,
    fold_count: int,
    *,
    by: Sequence[str] = (),
    seed: int = 0,
    existing: pd.Series | None = None,
) -> pd.DataFrame:
    """Return the columns ``fold`` (zero-based) and ``split`` (with fold 0 held out).

    ``by``, ``seed`` and ``existing`` are as in :func:`assign_splits`.
    """
    if not 2 <= fold_count <= 1000:
        raise InputError(f"--folds must be 2 to 1,000, got {fold_count}")
    fractions = dict.fromkeys(map(str, range(fold_count)), 1)
    if existing is not None and not (set(existing) <= set(fractions)):
        raise InputError(
            f"--keep requires existing folds in 0 to {fold_count - 1}, "
            f"got {format_truncated_list(sorted(set(existing)))}"
        )
    fold = assign_splits(table, fractions, by=by, seed=seed, existing=existing)
    return apply_fold(table.assign(fold=fold), 0)[["split", "fold"]]


def get_existing_assignments(table: pd.DataFrame, column: str) -> pd.Series:
    """Return ``column`` (``split`` or ``fold``) for each patient that has it on any row."""
    if column not in table:
        return pd.Series(dtype=object)
    for error in find_leaks(table, column):
        raise error
    rows = table.dropna(subset=column)
    assignments = get_folds(rows).astype(str) if column == "fold" else rows[column]
    return assignments.groupby(get_patients(rows)).first()


def _compute_strata(table: pd.DataFrame, patients: pd.Series, by: Sequence[str]) -> pd.DataFrame:
    """Return the stratum codes of each patient's largest lesion, sorted by patient id."""
    size = compute_long_axes(table)[0].where(is_target(table)).fillna(-1)
    groups = make_subgroups(table, by)
    column_names = [
        *map(normalize_column_name, by),
        *(name for name in ("label", "lesion_type") if name in groups),
    ]
    rows = pd.DataFrame({name: groups[name].cat.codes for name in column_names}, index=table.index)
    rows = rows.assign(_size=size, _patient=patients).sort_values(
        ["_patient", "_size", *dict.fromkeys(column_names)]
    )
    rows = rows.drop_duplicates("_patient", keep="last").set_index("_patient")
    rows["_size"] = np.ceil(3 * rows["_size"].where(rows["_size"] >= 0).rank(pct=True)).fillna(0)
    return rows
