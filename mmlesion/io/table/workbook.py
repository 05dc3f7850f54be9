"""Conversion of the worksheets of an .xlsx workbook to CSV text."""

import csv
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from mmlesion.errors import InputError
from mmlesion.io.cache import make_file_cache

MAX_UNCOMPRESSED_BYTES = 2**30
_MAX_COLUMNS = 1000


def is_workbook(path: Path) -> bool:
    """Return whether ``path`` has the suffix .xlsx or .xlsm."""
    return path.suffix.lower() in (".xlsx", ".xlsm")


@make_file_cache(1)
def read_worksheets(path: Path) -> list[str]:
    """Return each worksheet of the workbook at ``path`` as CSV text."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise InputError(f"{path} exceeds the limit of 1 GiB for an uncompressed workbook")
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")  # about unsupported styles and extensions
            values, formulas = (
                openpyxl.load_workbook(file, True, data_only=data_only)
                for data_only in (True, False)
            )
            pairs = zip(values.worksheets, formulas.worksheets, strict=True)
            return [_as_csv(path, *pair) for pair in pairs]
    except InputError:
        raise
    except Exception as error:  # a corrupt file raises many exception types
        raise InputError(f"{path} is not a valid .xlsx workbook ({type(error).__name__})") from None


def _as_csv(path: Path, values: Any, formulas: Any) -> str:
    writer = csv.writer(text := io.StringIO())
    values.reset_dimensions()  # some programs store incorrect dimensions
    formulas.reset_dimensions()
    for row_number, (row, formula_row) in enumerate(zip(values, formulas, strict=True), 1):
        if row_number > 2**20:
            raise InputError(f"{path} exceeds the limit of 1,048,576 rows per worksheet")
        for cell, formula in zip(row, formula_row, strict=True):
            if cell.value is None and formula.data_type == "f" and cell.data_type != "str":
                raise InputError(
                    f"{path}, row {row_number}: a formula has no saved value; open and save the "
                    "file"
                )
        writer.writerow(map(_format_cell, row[:_MAX_COLUMNS]))
    return text.getvalue()


def _format_cell(cell: Any) -> Any:
    """Return the value of ``cell``. The id 007 may be stored as 7 with a zero-padding format."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format or ""):
        return f"{cell.value:0{len(cell.number_format)}d}"
    return cell.value
