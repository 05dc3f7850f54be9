"""Expansion of the table rows that reference a mask into one row per lesion and slice."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.files import get_relative_name, track_progress
from mmlesion.io.images.volume_files import is_volume_file
from mmlesion.io.masks.labels import LabelError
from mmlesion.io.masks.tracing import MaskOptions, TracedMask, trace_mask
from mmlesion.io.table.row_errors import BadRow, list_bad_rows, raise_row_error
from mmlesion.io.table.schema import PATH, compute_image_indices
from mmlesion.io.table.shapes import BOX, DIAMETERS, ELLIPSE, to_shape_columns

_LESION_COLUMNS = "mask", "label", "lesion_id", "ignore", "score"

Cells = dict[str, Any]


@dataclass
class MaskRows:
    """The result of :func:`expand_mask_rows`.

    Attributes:
        table: The expanded table. Each row keeps the index of its source row.
        is_expanded: Whether any row became something other than one row with one lesion.
        notes: The rows whose mask was scaled, resampled or split.
        labels: The name and the numeric ids of each label in the masks.
    """

    table: pd.DataFrame
    is_expanded: bool = False
    notes: list[BadRow] = field(default_factory=list)
    labels: set[tuple[str, tuple[int, ...]]] = field(default_factory=set)


def expand_mask_rows(
    table: pd.DataFrame,
    root: Path,
    default_options: MaskOptions,
    options_by_mask: Mapping[Any, MaskOptions] | None = None,
) -> MaskRows:
    """Trace the masks of ``table``, and return one row per lesion and slice.

    ``table`` must have ``resolved_path``, and its mask paths are relative to ``root``. A mask uses
    its entry in ``options_by_mask``, or else ``default_options``.
    """
    result = MaskRows(table)
    if "mask" not in table or table.empty:
        return result
    rows = [
        {column: cell for column, cell in row.items() if pd.notna(cell)}
        for row in table.to_dict("records")
    ]
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        if _needs_tracing(row):
            groups[row.get("mask"), None if "mask" in row else index].append(index)

    changes: dict[int, list[Cells]] = {}
    failures: dict[int, str] = {}
    lesion_count = 0
    for (name, _), indices in track_progress(groups.items(), "Reading masks", len(groups)):
        options = (options_by_mask or {}).get(name, default_options)
        images = [
            (Path(rows[row_index][PATH]), _get_slice_index(rows[row_index]))
            for row_index in indices
        ]
        try:
            traced = trace_mask(None if name is None else root / name, images, options)
            _reject_blank_2d_mask(traced, name, options)
        except LabelError:
            raise
        except InputError as error:
            failures |= dict.fromkeys(indices, str(error))
            continue
        for index, slices in zip(indices, traced.slices, strict=True):
            changes[index] = _make_expanded_cells(rows[index], slices, traced, lesion_count)
        lesion_count += len(traced.lesions)
        first_row = table.iloc[indices[:1]]
        result.notes += [row for note in traced.notes for row in list_bad_rows(first_row, [note])]
        result.labels |= {(label, tuple(ids)) for label, ids in traced.labels}
    raise_row_error(
        table.iloc[sorted(failures)], [failures[row_index] for row_index in sorted(failures)]
    )
    result.table = _apply_changes(table, changes)
    result.is_expanded = any(
        len(row_changes) > 1 or "mask" in row_changes[0] for row_changes in changes.values()
    )
    return result


def _needs_tracing(row: Cells) -> bool:
    if "mask" in row:
        return "outline" not in row and not (_has_ellipse(row) and "x1" in row)
    # In a table with masks, a volume without a mask is a full scan with no lesion.
    path = Path(row[PATH])
    is_volume = path.is_dir() or (is_volume_file(path) and path.exists())
    return is_volume and not row.keys() & {"slice", "outline", "cx", "x1", DIAMETERS[0], "unusable"}


def _has_ellipse(row: Cells) -> bool:
    return "cx" in row or DIAMETERS[0] in row


def _get_slice_index(row: Cells) -> int | None:
    return int(row["slice"]) if "slice" in row else None


def _reject_blank_2d_mask(traced: TracedMask, name: str | None, options: MaskOptions) -> None:
    """Reject an empty 2D mask, which may be a failed export. An empty volume is a negative scan."""
    if name and traced.is_flat and not traced.labels and not options.names:
        raise InputError(
            f"the mask {name} is blank; for an image without lesions, leave the `mask` column empty"
        )


def _make_expanded_cells(
    row: Cells, slices: list[Cells], traced: TracedMask, first_id: int
) -> list[Cells]:
    """Return the changed cells of each row that ``row`` expands to."""
    rows = []
    indices_by_size = _sort_lesions_by_size(slices)
    explicit_columns = ELLIPSE * _has_ellipse(row) + BOX * ("x1" in row)
    for traced_slice in slices:
        slice_cells = (
            _make_slice_cells(row, traced_slice)
            if len(slices) > 1 or Path(row[PATH]).is_dir()
            else {}
        )
        if traced.unusable:
            slice_cells["unusable"] = traced.unusable
        shapes = traced_slice["shapes"]
        if shapes and explicit_columns:  # the row's shape selects the nearest lesion
            shapes = [
                min(shapes, key=lambda shape: np.hypot(*(shape[1][:2] - _compute_center(row))))
            ]
        for lesion_index, shape in shapes:
            lesion = traced.lesions[lesion_index]
            cells: Cells = to_shape_columns(np.array(shape))
            cells = {name: cell for name, cell in cells.items() if name not in explicit_columns}
            if lesion["segment"]:
                cells["segment"] = lesion["segment"]
            if lesion["ignore"]:
                cells["ignore"] = "1"
            if "lesion_id" in row and not explicit_columns and lesion_index != indices_by_size[0]:
                cells["lesion_id"] = f"{row['lesion_id']}#{indices_by_size.index(lesion_index) + 1}"
            elif "lesion_id" not in row and lesion["is_3d"]:
                cells["lesion_id"] = f"L{first_id + lesion_index + 1}"
            rows.append(slice_cells | cells)
        if not shapes:
            rows.append(slice_cells | ({} if explicit_columns else dict.fromkeys(_LESION_COLUMNS)))
    return rows


def _sort_lesions_by_size(slices: list[Cells]) -> list[int]:
    """Return the indices of the lesions on ``slices``, by descending size."""
    sizes: dict[int, float] = defaultdict(float)
    for traced_slice in slices:
        for lesion_index, (_, _, a, b, *_) in traced_slice["shapes"]:
            sizes[lesion_index] += a * b
    return sorted(sizes, key=lambda lesion_index: -sizes[lesion_index])


def _compute_center(row: Cells) -> np.ndarray:
    if "cx" in row:
        return np.array([row["cx"], row.get("cy", 0)])
    endpoint_columns = BOX if "x1" in row else DIAMETERS[:4]
    return np.array([row.get(name, 0) for name in endpoint_columns]).reshape(2, 2).mean(0)


def _make_slice_cells(row: Cells, traced_slice: Cells) -> Cells:
    """Return the cells that identify one slice of the row's volume or DICOM directory."""
    if traced_slice["file"] == str(Path(row[PATH])):
        return {"slice": traced_slice["page"]}
    relative_name = get_relative_name(Path(traced_slice["file"]), Path(row[PATH]))
    cells = {PATH: traced_slice["file"], "slice": traced_slice["page"]}
    if "image_file" not in row:
        return cells | {"image": f"{row['image'].rstrip('/')}/{relative_name}"}
    slice_index = traced_slice["number"] if traced_slice["page"] is None else traced_slice["page"]
    return cells | {
        "image_file": f"{row['image_file'].rstrip('/')}/{relative_name}",
        "slice": slice_index,
    }


def _apply_changes(source_table: pd.DataFrame, changes: dict[int, list[Cells]]) -> pd.DataFrame:
    by_row = [changes.get(index, [{}]) for index in range(len(source_table))]
    cells = [change for row in by_row for change in row]
    counts = [len(row) for row in by_row]
    table = source_table.iloc[np.repeat(np.arange(len(source_table)), counts)].copy()
    for name in dict.fromkeys(name for change in cells for name in change):
        old_values = table[name].tolist() if name in table else [None] * len(table)
        new_values = [
            change.get(name, cell) for change, cell in zip(cells, old_values, strict=True)
        ]
        if name in table or any(cell is not None for cell in new_values):
            dtype = float if name in (*ELLIPSE, *BOX, "score") else object
            table[name] = (
                pd.array(new_values, "Int64") if name == "slice" else np.array(new_values, dtype)
            )
    # With several masks on one scan, drop the blank row of a slice that has another row.
    is_blank = np.array(
        [change.get("mask", "") is None and "unusable" not in change for change in cells]
    )
    image_indices = pd.Series(compute_image_indices(table))
    return table[
        ~(
            is_blank
            & (image_indices.isin(image_indices[~is_blank]) | image_indices.duplicated()).to_numpy()
        )
    ]
