"""Selection of the training, validation and test rows of a lesion table."""

import hashlib
import os
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.table.csv_reader import require_columns, transform_text
from mmlesion.io.table.row_errors import get_source, reject_rows
from mmlesion.io.table.schema import (
    PATH,
    compute_image_indices,
    get_image_paths,
    get_patient_ids,
    get_unusable_reasons,
    is_scan_table,
    normalize_split_name,
)

# The fold of a scan that is not on disk, in a dataset whose directories define the folds.
NO_FOLD = -1


def select_split(table: pd.DataFrame, split: str) -> pd.DataFrame:
    """Return the rows of ``table`` in ``split``, or all rows for ``"all"``.

    ``train`` and ``val`` are the same as in training. Any other split of a table without a
    ``split`` column selects all rows.
    """
    split = normalize_split_name(split)
    if split in ("train", "val"):
        table = add_val_split(table)
    if split == "all" or "split" not in table:
        return table
    rows = table[table["split"] == split]
    if rows.empty:
        available_splits = format_truncated_list(table["split"].unique(), 10)
        raise InputError(
            f"{get_source(table)} has no split '{split}', only {available_splits} "
            "in its `split` column"
        )
    return rows


def add_val_split(table: pd.DataFrame) -> pd.DataFrame:
    """Move 10% of the training patients, rounded down, to ``val`` if ``table`` has no such rows."""
    table = table if "split" in table else table.assign(split="train")
    return table if (table["split"] == "val").any() else _hold_out_patients(table, "val", one_in=10)


def apply_fold(table: pd.DataFrame, fold: int) -> pd.DataFrame:
    """Assign ``fold`` to test, the next fold to val (with 3 or more), and the rest to train."""
    row_folds = get_folds(table)
    folds = sorted(set(row_folds.tolist()) - {NO_FOLD})
    if fold not in folds or len(folds) < 2:
        raise InputError(
            f"{get_source(table)} has the folds {format_truncated_list(folds, 20)}, not {fold}: "
            "--fold must be one of at least 2 folds"
        )
    is_val = (row_folds == folds[(folds.index(fold) + 1) % len(folds)]) & (len(folds) > 2)
    return table.assign(
        split=np.select([row_folds == fold, is_val], ["test", "val"], "train").astype(object)
    )


def get_folds(table: pd.DataFrame) -> pd.Series:
    """Return the ``fold`` column of ``table`` as integers, and reject other values."""
    require_columns(table, ["fold"], ": create it with mmlesion split --folds")
    row_folds = pd.to_numeric(table["fold"], errors="coerce")
    reject_rows(table, row_folds % 1 != 0, "expected an integer", "fold")
    return row_folds.astype(int)


def assign_patient_splits(table: pd.DataFrame) -> pd.DataFrame:
    """Assign 20% of the patients to ``test``, for a dataset without an official split.

    With fewer than five patients, ``table`` is returned unchanged.
    """
    split_table = _hold_out_patients(table.assign(split="train"), "test", one_in=5)
    return split_table if (split_table["split"] == "test").any() else table


def get_missing_reasons(table: pd.DataFrame) -> pd.Series:
    """Return for each row of ``table`` why its image is missing or unusable, or else NA."""
    exists = transform_text(
        table[PATH], os.path.exists if is_scan_table(table) else os.path.isfile
    ).astype(bool)
    return get_unusable_reasons(table).where(exists, "it is not on disk")


def select_existing_images(
    table: pd.DataFrame, *, skip_missing: bool, advice: str = ""
) -> pd.DataFrame:
    """Return the rows with an existing, usable image. Raise for others unless ``skip_missing``."""
    reasons = get_missing_reasons(table)
    image_indices = pd.Series(compute_image_indices(table), table.index)
    missing_count = image_indices[reasons.notna()].nunique()
    image_count = image_indices.nunique()
    if missing_count and (missing_count == image_count or not skip_missing):
        first_index = reasons.first_valid_index()
        split_text = (
            f" of split {format_truncated_list(table['split'].unique())}"
            if "split" in table
            else ""
        )
        if missing_count < image_count:
            advice += (
                f" Add --skip-missing to continue with the other {image_count - missing_count:,}."
            )
        message = (
            f"{missing_count:,} of the {image_count:,} images{split_text} in {get_source(table)} "
            "are missing, "
            f"such as {get_image_paths(table.loc[[first_index]])[0]}: {reasons[first_index]}."
        )
        raise InputError(f"{message} {advice.strip()}".strip())
    return table[reasons.isna()]


def get_patients(table: pd.DataFrame) -> pd.Series:
    """Return the patient of each row of ``table``, with ``image`` as the fallback."""
    patient = get_patient_ids(table)
    return patient.where(patient.notna(), table["image"])


def _hold_out_patients(table: pd.DataFrame, split: str, *, one_in: int) -> pd.DataFrame:
    """Move one in ``one_in`` training patients to ``split``, by id hash, not seed or row order."""
    patient = get_patients(table)
    ids = sorted(
        set(patient[table["split"] == "train"]),
        key=lambda patient_id: hashlib.sha256(patient_id.encode()).digest(),
    )
    return table.assign(split=table["split"].mask(patient.isin(ids[: len(ids) // one_in]), split))


def iterate_splits(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name and rows of each split of ``table``, starting with train, val and test."""
    if "split" not in table:
        yield "all", table
        return
    standard_splits = [name for name in ("train", "val", "test") if (table["split"] == name).any()]
    for name in dict.fromkeys([*standard_splits, *table["split"].dropna()]):
        yield name, table[table["split"] == name]
