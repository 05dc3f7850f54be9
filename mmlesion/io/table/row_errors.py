"""Errors that reference rows. A table's index holds each row's number in its source file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mmlesion.errors import InputError

# For formats with one file per image: the file that a row number refers to.
SOURCE_FILE = "source_file"
# The name of the table in messages, and the format's class list as JSON.
SOURCE_TABLE = "source_table"
SOURCE_CATEGORIES = "source_categories"
# These describe how a table was read, and are never written.
SOURCE_COLUMNS = [SOURCE_TABLE, SOURCE_CATEGORIES]

RowKeys = Collection[tuple[str, int]]  # each row's file and number


class BadRow(NamedTuple):
    """The location of a reported row, and the reason for reporting it."""

    file: str
    row: int
    image: str
    reason: str
    slice: int | None = None

    @property
    def place(self) -> str:
        """The location as text: the file and row, or only the file if ``row`` is 0."""
        return f"{self.file}, row {self.row}" if self.row else self.file


class RowError(InputError):
    """An error in the given ``rows``. The message describes the first one."""

    def __init__(self, message: str, rows: Sequence[BadRow] = ()) -> None:
        super().__init__(message)
        self.rows = rows


def attach_source(table: pd.DataFrame, source: object) -> pd.DataFrame:
    """Attach ``source`` to ``table`` for messages, as a category that survives empty selections."""
    names = pd.Categorical.from_codes(np.zeros(len(table), int), [str(source)])
    return table.assign(**{SOURCE_TABLE: names})


def get_source(table: pd.DataFrame) -> str:
    """Return the name of ``table`` for messages."""
    names = table[SOURCE_TABLE].astype("category").cat.categories if SOURCE_TABLE in table else ()
    return next(iter(names), "the table")


def get_row_files(table: pd.DataFrame) -> list[str]:
    """Return the file that each row number of ``table`` refers to."""
    files = table.reindex(columns=[SOURCE_FILE])[SOURCE_FILE]
    return files.astype(object).fillna(get_source(table)).tolist()


def reject_rows(
    table: pd.DataFrame, is_invalid: Any, reason: str, column: str | None = None
) -> None:
    """Raise with ``reason`` if ``is_invalid`` is true for any row, quoting its ``column`` cell."""
    if not (is_invalid := np.asarray(is_invalid, dtype=bool)).any():
        return
    rows = table[is_invalid]
    if column is None:
        raise_row_error(rows, [reason] * len(rows))
    raise_row_error(rows, [f"{column} is '{str(cell)[:60]}': {reason}" for cell in rows[column]])


def list_bad_rows(rows: pd.DataFrame, reasons: Sequence[str]) -> list[BadRow]:
    """Return a :class:`BadRow` for each of ``rows``, with its entry of ``reasons``."""
    images = rows.reindex(columns=["image"])["image"].astype(object).fillna("")
    slices = [
        None if pd.isna(index) else index
        for index in rows.reindex(columns=["slice"])["slice"].tolist()
    ]
    return list(map(BadRow, get_row_files(rows), rows.index, images, reasons, slices))


def raise_row_error(rows: pd.DataFrame, reasons: Sequence[str]) -> None:
    """Raise a :class:`RowError` with one of ``reasons`` per row, unless ``rows`` is empty."""
    if not rows.empty:
        raise make_row_error(rows, reasons)


def make_row_error(rows: pd.DataFrame, reasons: Sequence[str]) -> RowError:
    """Return a :class:`RowError` for the non-empty ``rows``, with one of ``reasons`` per row."""
    bad_rows = list_bad_rows(rows, reasons)
    other_count = len({(row.file, row.row) for row in bad_rows}) - 1
    suffix = f" (and {other_count:,} more rows)" if other_count else ""
    return RowError(f"{bad_rows[0].place}: {bad_rows[0].reason}{suffix}", bad_rows)


@dataclass(frozen=True)
class Problem:
    """One line of the ``check`` summary and the affected rows, which are empty if all are."""

    kind: str
    summary: str
    rows: Sequence[BadRow] = ()


def drop_rows(table: pd.DataFrame, excluded: RowKeys) -> pd.DataFrame:
    """Return ``table`` without the ``excluded`` rows, so that ``check`` can validate the rest."""
    if not excluded:
        return table
    keys = zip(get_row_files(table), table.index, strict=True)
    return table[np.array([key not in excluded for key in keys], dtype=bool)].copy()
