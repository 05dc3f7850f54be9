"""Conversion of a dataset to a lesion table, for ``mmlesion convert`` and ``split``."""

import io
from pathlib import Path

import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io import BOX, ELLIPSE, write_table
from mmlesion.io.files import StrPath, get_relative_name
from mmlesion.io.outputs import back_up_file, has_columns, validate_output_file
from mmlesion.io.readers.reading import DataSource, Labels, read_source
from mmlesion.io.table.csv_reader import as_csv, read_csv_table, transform_text
from mmlesion.io.table.row_errors import SOURCE_FILE, SOURCE_TABLE
from mmlesion.io.table.schema import INFERRED_PATIENT, get_patient_ids

_MASK_DERIVED_COLUMNS = [
    "slice",
    "lesion_id",
    "label",
    "segment",
    "ignore",
    "unusable",
    *ELLIPSE,
    *BOX,
]
_SPLIT_COLUMNS = ["split", "fold"]
_DECIMALS = 3  # for coordinates in pixels


def convert(data: StrPath, out: StrPath, *, labels: Labels = None) -> pd.DataFrame:
    """Write ``data`` as a lesion table, with its masks converted to shapes.

    Args:
        data: A file or directory that a registered reader supports.
        out: The CSV file to write. Paths in the table are relative to its directory.
        labels: The names or numbers of the labels that are lesions. Defaults to all.

    Returns:
        The annotations, as ``read_lesions`` returns them.
    """
    if Path(out).suffix.lower() not in (".csv", ""):
        raise InputError(f"--out must end in .csv because the table is a CSV file, got {out}")
    validate_output_file(out, data)
    source = read_source(data, labels)
    rows = _make_output_rows(source, out, keep_masks=False)
    # The user may have edited an existing output.
    validate_output_file(
        out,
        source.annotations.source,
        is_replaceable=lambda path: path.read_bytes() == as_csv(rows).encode(),
    )
    write_table(rows, out)
    return source.table


def write_split_table(source: DataSource, columns: pd.DataFrame, path: StrPath) -> None:
    """Write ``source`` to ``path`` with the split ``columns``, and with paths relative to it."""
    validate_split_output(path, source.annotations.source)
    rows = _make_output_rows(source, path, keep_masks=source.has_own_rows)
    rows = rows.drop(columns=_SPLIT_COLUMNS, errors="ignore")
    if INFERRED_PATIENT in source.table:  # so that the splits stay valid without the images
        patients = get_patient_ids(source.table).to_numpy()
        rows = rows.drop(columns="patient", errors="ignore")
        rows.insert(1, "patient", patients)
    for index, name in enumerate(columns, 1 + ("patient" in rows.columns[:2])):
        rows.insert(index, name, columns[name].to_numpy())
    if Path(path).is_file() and Path(path).stat().st_size and _has_other_rows(Path(path), rows):
        back_up_file(Path(path))
    write_table(rows, path)


def validate_split_output(path: StrPath, data: StrPath) -> None:
    """Raise ``InputError`` unless ``path`` is writable, and absent or an output of ``split``."""

    def is_split_table(file: Path) -> bool:
        return has_columns(file, "image", "split") and not has_columns(file, "score")

    validate_output_file(path, data, is_replaceable=is_split_table)


def _has_other_rows(path: Path, rows: pd.DataFrame) -> bool:
    """Return whether the table at ``path`` has a row not in ``rows``, ignoring split columns."""
    existing = read_csv_table(path, key="image").drop(
        columns=[*_SPLIT_COLUMNS, SOURCE_TABLE], errors="ignore"
    )
    current = pd.read_csv(io.StringIO(as_csv(rows)), dtype=str, keep_default_na=False)
    existing_rows, current_rows = (
        set(table.reindex(columns=existing.columns).fillna("").itertuples(index=False, name=None))
        for table in (existing, current)
    )
    return not existing_rows <= current_rows


def _make_output_rows(source: DataSource, path: StrPath, *, keep_masks: bool) -> pd.DataFrame:
    """Return the source's columns for ``path``. Unless ``keep_masks``, shapes replace masks."""
    # Omit derived shapes: they would become stale if the user edited the source shape.
    table = source.table.copy()
    shapes = source.input_shapes.dropna(axis=1, how="all")
    table = table.drop(columns=ELLIPSE + BOX).assign(
        **{name: shapes[name].to_numpy() for name in shapes}
    )
    column_names = [name for name in source.input_columns if name != SOURCE_FILE]
    if "mask" in column_names and not keep_masks:
        derived_columns = [
            name for name in _MASK_DERIVED_COLUMNS if name != "ignore" or table["ignore"].any()
        ]
        column_names = [
            name for name in dict.fromkeys([*column_names, *derived_columns]) if name != "mask"
        ]
        table = table.round(dict.fromkeys(set(shapes) - set(source.input_columns), _DECIMALS))
    rows = table[[name for name in column_names if name in table]].copy()
    root = source.annotations.root.resolve()
    output_directory = Path(path).resolve().parent

    def rebase_path(name: str) -> str:
        return (
            name if Path(name).is_absolute() else get_relative_name(root / name, output_directory)
        )

    if "image_file" in rows:  # image is then only an identifier, which predictions refer to
        rows["image_file"] = rows["image_file"].where(rows["image_file"].notna(), rows["image"])
    for name in rows.columns.intersection(
        ["image_file" if "image_file" in rows else "image", "mask"]
    ):
        rows[name] = transform_text(rows[name], rebase_path)
    return rows
