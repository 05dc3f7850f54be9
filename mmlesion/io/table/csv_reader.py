"""Tolerant reading of CSV and .xlsx files, with errors that name the file and the row.

A table's index holds the row numbers that a spreadsheet shows, and its ``source_table`` column
identifies it in messages. Empty cells are NaN.
"""

import csv
import io
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.cache import make_file_cache
from mmlesion.io.files import StrPath, as_text, get_relative_name, write_atomically
from mmlesion.io.table.row_errors import (
    SOURCE_COLUMNS,
    SOURCE_TABLE,
    BadRow,
    RowKeys,
    attach_source,
    drop_rows,
    get_source,
    list_bad_rows,
    reject_rows,
)
from mmlesion.io.table.workbook import is_workbook, read_worksheets

MAX_BYTES = 4 * 2**30
MAX_ROWS = 50_000_000
_HEADER_SEARCH_ROWS = 50
_NA_VALUES = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "-"]
_FLAGS = {"1": 1, "1.0": 1, "1,0": 1, "true": 1, "yes": 1, "y": 1}
_FLAGS |= {"0": 0, "0.0": 0, "0,0": 0, "false": 0, "no": 0, "n": 0}
# Spreadsheets evaluate cells with this prefix as formulas. A leading apostrophe escapes them.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class Note(NamedTuple):
    """A count of items that were repaired or excluded, as in "3 boxes were clipped".

    ``kind`` is the category, such as ``"repaired"`` or ``"excluded"``, and ``number`` is the count.
    Every command prints the counts of excluded items, and ``check`` lists the ``rows``.
    """

    kind: str
    description: str
    number: int
    rows: Sequence[BadRow] = ()

    @classmethod
    def from_rows(cls, kind: str, description: str, rows: pd.DataFrame) -> "Note":
        """Create a note that counts and lists the table ``rows``."""
        return cls(kind, description, len(rows), list_bad_rows(rows, [description] * len(rows)))

    @classmethod
    def from_files(cls, kind: str, description: str, files: Iterable[Path], root: Path) -> "Note":
        """Create a note that counts ``files`` and lists them relative to ``root``."""
        rows = [BadRow(str(file), 0, get_relative_name(file, root), description) for file in files]
        return cls(kind, description, len(rows), rows)


def normalize_column_name(text: str) -> str:
    """Return the column name for the header ``text``: ``" Long X1"`` becomes ``long_x1``."""
    return re.sub(r"[\s-]+", "_", _unescape_cell(text).lower()).strip("_")


def read_csv_table(
    path: StrPath,
    *,
    key: str,
    numbers: Collection[str] = (),
    notes: list[Note] | None = None,
    excluded: RowKeys = (),
) -> pd.DataFrame:
    """Read the table at ``path`` whose header contains the column ``key``.

    Columns in ``numbers`` become float64. All others stay text, so that ``007`` is not 7. Repairs
    are appended to ``notes``. The ``excluded`` rows are skipped.
    """
    path = Path(path)
    check_table_file(path)
    with _translate_parse_errors(path):
        table, separator = _parse_table(path, key, numbers, excluded)
        numeric_columns = [name for name in table if name in numbers]
        if any(table[name].dtype.kind not in "fiu" for name in numeric_columns):
            # Decimal commas or invalid values are present: parse the numbers from the raw text.
            table, _ = _parse_table(path, key, (), excluded)
            _parse_numbers(table, numeric_columns, separator)
    for name in numeric_columns:
        table[name] = table[name].astype(float)
        reject_rows(table, np.isinf(table[name]), "not a finite number", name)
    is_padded = {}
    for name in table.columns.difference([*numeric_columns, SOURCE_TABLE]):
        raw_cells = table[name]
        table[name] = transform_text(raw_cells, lambda text: _unescape_cell(text) or None)
        if notes is not None:
            is_padded[name] = transform_text(
                raw_cells, lambda text: text != text.strip() or None
            ).notna()
    if notes is not None:
        for name, rows in is_padded.items():
            description = f"{name} cells had leading or trailing whitespace"
            notes.append(Note.from_rows("repaired", description, table[rows]))
    return table.dropna(how="all", subset=table.columns.drop(SOURCE_TABLE))


def check_table_file(path: Path) -> None:
    """Raise unless ``path`` is a file within ``MAX_BYTES`` and ``MAX_ROWS``."""
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB per table")
    if path.stat().st_size > 2 * MAX_ROWS:
        with path.open("rb") as file:
            row_count = sum(block.count(b"\n") for block in iter(lambda: file.read(2**24), b""))
        if row_count > MAX_ROWS:
            raise InputError(f"{path} has {row_count:,} rows; the limit is {MAX_ROWS:,}")


def has_column(path: Path, name: str) -> bool:
    """Return whether the table at ``path`` has a header with the column ``name``."""
    with _translate_parse_errors(path):
        return _find_header(path, name) is not None


def write_table(table: pd.DataFrame, path: StrPath) -> None:
    """Write ``table`` to the CSV file ``path`` atomically, escaping spreadsheet formulas."""
    with write_atomically(path) as temporary_path:
        as_csv(table, temporary_path)


def as_csv(table: pd.DataFrame, file: Path | None = None) -> Any:
    """Write ``table`` as CSV with formulas escaped to ``file``, or else return the text."""

    def escape_formula(text: Any) -> Any:
        if not isinstance(text, str):
            return text
        return as_text(f"'{text}" if _FORMULA.match(text) else text)

    table = table.drop(columns=SOURCE_COLUMNS, errors="ignore")
    texts = table.select_dtypes(exclude=["number", "bool"])
    table = table.assign(**{name: transform_text(texts[name], escape_formula) for name in texts})
    return table.rename(columns=escape_formula).to_csv(file, index=False)


def require_columns(
    table: pd.DataFrame, columns: Collection[str], message_suffix: str = ""
) -> None:
    """Raise if ``table`` lacks any of ``columns``. ``message_suffix`` ends the error message."""
    if missing := [name for name in columns if name not in table]:
        raise InputError(f"{get_source(table)} has no column {', '.join(missing)}{message_suffix}")


def transform_text(column: pd.Series, function: Callable[[str], Any]) -> pd.Series:
    """Apply ``function`` once to each distinct value of ``column``, skipping empty cells."""
    codes, texts = pd.factorize(column)
    mapped = np.array([*map(function, texts), None], dtype=object)
    return pd.Series(mapped[codes], index=column.index, dtype=object)


def parse_flags(table: pd.DataFrame, column: str) -> pd.Series:
    """Return the boolean ``column`` of ``table`` as 1 and 0. An empty cell is 0."""
    values = transform_text(table[column], lambda text: _FLAGS.get(text.lower()))
    reject_rows(table, values.isna() & table[column].notna(), "expected 1 or 0", column)
    return values.eq(1).astype(int)


@contextmanager
def _translate_parse_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(f"{path} is not a plain-text table: save it as 'CSV UTF-8'") from None
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).strip().rpartition("C error: ")[2]
        raise InputError(f"{path} is not a well-formed table: {cause}") from None


def _unescape_cell(text: str) -> str:
    text = text.strip()
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _find_header(path: Path, key: str) -> tuple[int, str, list[str]] | None:
    """Return the header's row index, the separator and the header's cells, or None."""
    with _open_text(path, key) as file:
        return _search_header(file, key)


def _open_text(path: Path, key: str) -> TextIO:
    """Open ``path`` as text. For a workbook, use the one worksheet with the column ``key``."""
    if not is_workbook(path):
        return path.open(encoding=_detect_encoding(path), newline="")
    worksheets = [text for text in read_worksheets(path) if _search_header(io.StringIO(text), key)]
    if len(worksheets) > 1:
        raise InputError(
            f"{path} has {len(worksheets)} worksheets with the column '{key}': keep only one"
        )
    return io.StringIO("".join(worksheets), newline="")


@make_file_cache(16)
def _detect_encoding(path: Path) -> str | None:
    """Detect the encoding: UTF-8, or those of Excel's "CSV" and "Unicode Text" formats."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).original_encoding


def _search_header(file: TextIO, key: str) -> tuple[int, str, list[str]] | None:
    lines = [line.removeprefix("\ufeff") for line in islice(file, _HEADER_SEARCH_ROWS)]
    headers = [
        (header_index, separator, cells)
        for separator in ",;\t|"
        for header_index, cells in enumerate(
            csv.reader(lines, delimiter=separator, skipinitialspace=True)
        )
        if key in map(normalize_column_name, cells)
    ]
    # A title row may also contain the key; the header is the row with the most non-empty cells.
    return max(headers, key=lambda header: (sum(map(bool, header[2])), -header[0]), default=None)


def _parse_table(
    path: Path, key: str, numbers: Collection[str], excluded: RowKeys
) -> tuple[pd.DataFrame, str]:
    header = _find_header(path, key)
    if header is None:
        raise InputError(f"{path} has no header row with the column '{key}'")
    header_index, separator, cells = header
    names = [normalize_column_name(cell) for cell in cells]
    if duplicate_names := {name for name in names if name and names.count(name) > 1}:
        raise InputError(
            f"{path}, row {header_index + 1}: the column {min(duplicate_names)} appears twice"
        )
    # An extra column detects rows that are longer than the header.
    names = [name or f"unnamed:_{index}" for index, name in enumerate([*names, ""])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)
        try:
            table = pd.read_csv(
                _open_text(path, key) if is_workbook(path) else path,
                encoding=None if is_workbook(path) else _detect_encoding(path),
                sep=separator,
                skiprows=header_index + 1,
                names=names,
                index_col=False,
                dtype={name: object for name in names if name not in numbers},
                keep_default_na=False,
                na_values={name: _NA_VALUES if name in numbers else [""] for name in names},
                skip_blank_lines=False,
                skipinitialspace=True,
                compression=None,
            )
        except pd.errors.ParserWarning:
            raise pd.errors.ParserError(
                f"row {header_index + 2} has more cells than the header"
            ) from None
    table.index += header_index + 2
    table = drop_rows(attach_source(table, path), excluded)
    reject_rows(table, table[names[-1]].notna(), "more cells than the header has columns")
    # Concatenated files repeat their header.
    is_header = table[key] == cells[names.index(key)]
    named_columns = [
        name for name in names if not name.startswith("unnamed:_") and name not in SOURCE_COLUMNS
    ]
    return table.loc[~is_header, [*named_columns, SOURCE_TABLE]], separator


def _parse_numbers(table: pd.DataFrame, columns: list[str], separator: str) -> None:
    texts = {name: table[name].dropna().str.strip().str.replace("\u2212", "-") for name in columns}
    comma_cells = {
        name: cells[cells.str.fullmatch(r"[+-]?\d*,\d+(?:[eE].*)?")]
        for name, cells in texts.items()
    }
    comma_cells = {name: text for name, text in comma_cells.items() if len(text)}
    if comma_cells:
        has_points = any(text.str.contains(".", regex=False).any() for text in texts.values())
        has_thousands_format = all(
            cells.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all() for cells in comma_cells.values()
        )
        if has_points or (has_thousands_format and separator != ";"):
            name, text = next(iter(comma_cells.items()))
            reason = "commas and points could mark decimals or thousands; write numbers as 1234.5"
            reject_rows(table, table.index.isin(text.index), reason, name)
    for name, text in texts.items():
        values = pd.to_numeric(text[~text.isin(_NA_VALUES)].str.replace(",", "."), errors="coerce")
        reject_rows(table, table.index.isin(values.index[values.isna()]), "not a number", name)
        table[name] = values
