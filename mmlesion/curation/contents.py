"""The summary lines of ``mmlesion check`` that need no pixel data."""

from collections.abc import Iterator

import pandas as pd

from mmlesion.errors import format_truncated_list
from mmlesion.io.table.findings import compute_long_axes
from mmlesion.io.table.row_errors import SOURCE_FILE, BadRow, Problem, list_bad_rows
from mmlesion.io.table.schema import (
    INFERRED_PATIENT,
    NEGATIVE,
    SPHERE,
    compute_image_indices,
    get_unique_images,
    has_finding,
    is_target,
)
from mmlesion.io.table.shapes import GEOMETRY
from mmlesion.io.table.splits import get_patients, iterate_splits
from mmlesion.modalities import count_lesions, get_modality

_ROW = "__row__"
_NULLABLE_COLUMNS = [*GEOMETRY, "unusable", "mask_scale", "image_file", "lesion_id", "spacing_y_mm"]
_NULLABLE_COLUMNS += [SOURCE_FILE, "ignore", *SPHERE, *NEGATIVE]


def describe_table(table: pd.DataFrame, source_columns: list[str]) -> Iterator[Problem]:
    """Yield summary lines for the splits, lesion sizes, images and empty cells of ``table``.

    Args:
        table: A lesion table, indexed by source row number. The index may have duplicates.
        source_columns: The columns that the reader returned, excluding derived ones.
    """
    table = table.assign(**{_ROW: table.index}).reset_index(drop=True)
    yield from _describe_splits(table)
    yield from _describe_sizes(table)
    yield from _describe_images(table)
    yield from _find_empty_cells(table, source_columns)


def _list_rows(rows: pd.DataFrame, reason: str) -> list[BadRow]:
    return list_bad_rows(rows.set_index(_ROW), [reason] * len(rows))


def _is_unusable(table: pd.DataFrame) -> pd.Series:
    return table.reindex(columns=["unusable"])["unusable"].notna()


def _describe_splits(table: pd.DataFrame) -> Iterator[Problem]:
    for name, rows in iterate_splits(table):
        image_indices = compute_image_indices(rows)
        is_unusable = _is_unusable(rows)
        counts = [
            f"{get_patients(rows).nunique():,} patients",
            f"{image_indices.max() + 1:,} images",
        ]
        counts.append(f"{(is_target(rows) | is_unusable).sum():,} lesions")
        if get_modality(rows).supports_volumes and count_lesions(rows) < is_target(rows).sum():
            counts[-1] += f" ({count_lesions(rows):,} in 3D)"
        if negative_count := len(
            set(image_indices) - set(image_indices[has_finding(rows) | is_unusable])
        ):
            counts.append(f"{negative_count:,} images with none")
        yield Problem("found", f"{name}: {', '.join(counts)}")
    if len(ignored := table[table["ignore"] == 1]):
        summary = f"{len(ignored):,} lesions are marked ignore"
        yield Problem("excluded", summary, _list_rows(ignored, "the lesion is marked ignore"))
    if "label" in table:
        labels = table["label"][is_target(table)].value_counts()
        counts = [f"{name} {count:,}" for name, count in labels.items()]
        yield Problem("found", f"labels: {format_truncated_list(counts)}")
    if not (is_target(table) | _is_unusable(table)).any():
        yield Problem("error", "there is no lesion to train on")
    if "split" not in table:
        advice = "so testing would use the training images: see mmlesion split"
        yield Problem("note", f"there are no splits, {advice}")
    elif not (table["split"] == "val").any():
        yield Problem("note", "there is no val split: training holds out 10% of its patients")
    if "patient" not in table:
        fallback = "treat each image as one patient"
        if INFERRED_PATIENT in table:
            fallback = "take the patient from each file's header, or else its scan"
        yield Problem("note", f"there is no patient column, so splits and intervals {fallback}")


def _describe_sizes(table: pd.DataFrame) -> Iterator[Problem]:
    rows = table[is_target(table)]
    if rows.empty:
        return
    lengths, unit = compute_long_axes(rows)
    yield Problem("found", f"long axis in {unit}: {_format_range(lengths)}")
    if rows["a"].notna().any():
        yield Problem("found", f"aspect ratio: {_format_range(rows['a'] / rows['b'])}")


def _describe_images(table: pd.DataFrame) -> Iterator[Problem]:
    images = get_unique_images(table)
    for column, name in ("spacing_mm", "pixel size"), ("slice_interval_mm", "slice interval"):
        if column in images and images[column].notna().any():
            yield Problem("found", f"{name} in mm: {_format_range(images[column])}")
    if "image_width" in table and table["image_width"].notna().any():
        counts = table[["image_width", "image_height"]].value_counts()
        sizes = [f"{x:g} x {y:g} ({count:,} rows)" for (x, y), count in counts.items()]
        yield Problem("found", f"image sizes: {format_truncated_list(sizes, 3)}")


def _find_empty_cells(table: pd.DataFrame, source_columns: list[str]) -> Iterator[Problem]:
    rows = table[table["cx"].notna() | _is_unusable(table)]
    columns = table.columns.intersection(source_columns).difference(_NULLABLE_COLUMNS)
    empty_rows_by_column = {
        name: rows[is_empty] for name in columns if (is_empty := rows[name].isna()).any()
    }
    if empty_rows_by_column:
        counts = format_truncated_list(
            f"{name} {len(empty_rows):,}" for name, empty_rows in empty_rows_by_column.items()
        )
        bad_rows = [
            row
            for name in empty_rows_by_column
            for row in _list_rows(empty_rows_by_column[name], f"{name} is empty")
        ]
        yield Problem("missing", f"empty cells: {counts}", bad_rows)


def _format_range(values: pd.Series) -> str:
    low, *middle, high = (f"{x:.3g}" for x in values.quantile([0, 0.05, 0.5, 0.95, 1]))
    return f"{low} to {high}; median {middle[1]}, middle 90% {middle[0]} to {middle[2]}"
