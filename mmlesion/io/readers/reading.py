"""Reading of a command's DATA argument into a validated lesion table."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from mmlesion.errors import InputError, notify
from mmlesion.io.files import StrPath
from mmlesion.io.images.volume_files import is_volume_file
from mmlesion.io.masks.labels import (
    IGNORE,
    drop_nested_labels,
    has_organ_labels,
    make_labels_required_error,
    make_unknown_labels_error,
)
from mmlesion.io.masks.tracing import EXCLUSIONS, MaskOptions
from mmlesion.io.readers import READERS, Annotations, Note, Reader
from mmlesion.io.readers.coco_entries import is_coco
from mmlesion.io.readers.coco_results import read_coco_results
from mmlesion.io.readers.lesion_table import LesionTableReader
from mmlesion.io.readers.luna16 import is_submission, read_submission
from mmlesion.io.readers.reconciliation import reconcile_annotations
from mmlesion.io.table.headers import infer_patients
from mmlesion.io.table.label_selection import (
    find_unknown_labels,
    get_categories,
    keep_labels,
    list_labels,
    select_labels,
)
from mmlesion.io.table.mask_rows import MaskRows, expand_mask_rows
from mmlesion.io.table.predictions import migrate_predictions
from mmlesion.io.table.row_errors import (
    SOURCE_COLUMNS,
    SOURCE_TABLE,
    BadRow,
    RowKeys,
    attach_source,
    drop_rows,
)
from mmlesion.io.table.scans import as_slice_table
from mmlesion.io.table.schema import (
    PATH,
    POSITION,
    SPHERE,
    cast_columns,
    check_splits,
    finish_annotations,
    finish_predictions,
    is_scan_table,
    read_table_file,
    resolve_paths,
)
from mmlesion.io.table.shapes import BOX, ELLIPSE, GEOMETRY
from mmlesion.io.table.splits import apply_fold
from mmlesion.io.table.validation import apply_reserved_labels, find_repeated_lesions

Labels = Sequence[str | int] | None


@dataclass(frozen=True)
class DataSource:
    """A reader's annotations after validation and shape completion.

    Attributes:
        annotations: Annotations whose table has each row's ellipse, box and ``resolved_path``. The
            index still holds the file's row numbers, and splits are not yet validated.
        input_columns: The columns that the reader returned, without derived ones.
        input_shapes: The ellipses and boxes of the rows, without derived ones.
        has_own_rows: Whether the rows are the reader's original rows, each with at most one lesion.
        name: The path as the user specified it.
    """

    annotations: Annotations
    input_columns: list[str]
    input_shapes: pd.DataFrame
    has_own_rows: bool = True
    name: str = ""

    @property
    def table(self) -> pd.DataFrame:
        """The lesion table of ``annotations``."""
        return self.annotations.table

    @cached_property
    def by_slice(self) -> "DataSource":
        """This source with one row per slice if it is a scan table, and otherwise unchanged."""
        if not is_scan_table(self.table):
            return self
        annotations = replace(self.annotations, table=as_slice_table(self.table))
        return replace(self, annotations=annotations, has_own_rows=False)

    def get_split_table(self, fold: int | None = None) -> pd.DataFrame:
        """Return the table with validated splits, from ``split`` or a cross-validation ``fold``."""
        check_splits(self.table, "split" if fold is None else "fold")
        table = self.table if fold is None else apply_fold(self.table, fold)
        return table.reset_index(drop=True)


def read_lesions(data: StrPath, fold: int | None = None, *, labels: Labels = None) -> pd.DataFrame:
    """Read all annotated rows of a lesion table or dataset, including those of missing images.

    Args:
        data: A file or directory that a registered reader supports.
        fold: The cross-validation fold whose splits to use. Defaults to the table's splits.
        labels: The names or ids of the labels that are lesions. Defaults to all.

    Returns:
        A table in which each row has its image file as ``resolved_path``. A row with a shape has a
        canonical ellipse (``cx cy a b angle_deg``) and a box; other rows have NaN in these columns.
    """
    return read_source(data, labels).get_split_table(fold).drop(columns=SOURCE_TABLE)


def read_predictions(
    path: StrPath, annotations: pd.DataFrame | None = None, split: str = "test"
) -> pd.DataFrame:
    """Read a lesion table with scores, a LUNA16 submission, or COCO results from ``path``.

    COCO results require ``annotations`` to resolve their ids. If ids are defined per split, those
    of ``split`` are used.
    """
    if is_submission(path):
        return finish_predictions(read_submission(path))
    if not is_coco(path):
        table = finish_predictions(
            _expand_prediction_masks(read_table_file(path), Path(path).parent)
        )
        return migrate_predictions(table)
    if annotations is None:
        raise InputError(
            f"{path} is COCO results, and requires annotations to resolve its image_id values"
        )
    return read_coco_results(Path(path), annotations, split)


def read_source(
    data: StrPath | DataSource, labels: Labels = None, *, excluded: RowKeys | None = None
) -> DataSource:
    """Read DATA without validating its splits, for the commands that correct or assign them.

    Args:
        data: A file or directory that a registered reader supports, or a previous result.
        labels: The names or ids of the labels that are lesions. Defaults to all.
        excluded: Rows to omit. A caller that passes this reports the notes itself; otherwise the
            count of each category of excluded input is logged.
    """
    if isinstance(data, DataSource):
        return data
    path = Path(data).expanduser()
    names = tuple(map(str, [labels] if isinstance(labels, str | int) else labels or ()))
    source = replace(_build_source(path, names, excluded or ()), name=str(data))
    for note in source.annotations.notes if excluded is None else ():
        if note.number and note.kind != "repaired":
            example = f", such as {note.rows[0].image or note.rows[0].place}" if note.rows else ""
            notify(f"{path}: {note.kind}: {note.number:,} {note.description}{example}")
    return source


def read_images(data: StrPath) -> pd.DataFrame:
    """Read the table of ``data`` for inference. Masks are not read, so a volume stays one row."""
    annotations = _read_raw_annotations(Path(data).expanduser())
    table = annotations.table.drop(columns="mask", errors="ignore")
    if annotations.unannotated:
        unannotated_rows = pd.DataFrame({"image": annotations.unannotated})
        unannotated_rows[PATH] = resolve_paths(unannotated_rows, annotations.root)
        table = pd.concat([table, unannotated_rows], ignore_index=True)
    return finish_annotations(table)


def find_reader(path: Path) -> Reader | None:
    """Return the first registered reader that matches ``path``, or None."""
    return next((reader for reader in READERS if reader.matches(path)), None)


def _build_source(path: Path, requested_labels: Sequence[str], excluded: RowKeys) -> DataSource:
    annotations = _read_raw_annotations(path, excluded)
    input_columns = list(annotations.table.columns.drop([PATH, *SOURCE_COLUMNS], errors="ignore"))
    annotations = replace(annotations, table=infer_patients(annotations.table))
    notes = list(annotations.notes)
    if annotations.instance_labels:
        rows = _read_instance_masks(annotations, requested_labels, notes)
    elif annotations.mask_labels:
        rows = _read_semantic_masks(annotations, requested_labels)
    else:
        rows = _read_table_masks(annotations, requested_labels, notes)
    notes += _group_mask_notes(rows.notes)
    shapes = rows.table[rows.table.columns.intersection(ELLIPSE + BOX)].copy()
    table = finish_annotations(rows.table)
    if (is_duplicate := find_repeated_lesions(table)).any():
        notes.append(Note.from_rows("excluded", "lesions are duplicates", table[is_duplicate]))
        table, shapes = table[~is_duplicate], shapes[~is_duplicate]
    annotations = replace(annotations, table=table, notes=notes)
    return DataSource(
        annotations, input_columns, shapes, not (rows.is_expanded or requested_labels)
    )


def _group_mask_notes(rows: Sequence[BadRow]) -> Iterator[Note]:
    for reason in dict.fromkeys(row.reason for row in rows):
        matching_rows = [row for row in rows if row.reason == reason]
        category = "excluded" if reason in EXCLUSIONS else "repaired"
        yield Note(category, f"masks: {reason}", len(matching_rows), matching_rows)


def _read_raw_annotations(path: Path, excluded: RowKeys = ()) -> Annotations:
    if not path.is_file() and not path.is_dir():
        raise InputError(
            f"{path} does not exist; DATA must be a lesion table or a dataset directory"
        )
    reader = find_reader(path)
    if reader is None and path.is_dir():
        raise InputError(
            f"{path} contains none of lesions.csv, imagesTr/, DICOM SEG or RTSTRUCT, annotations "
            "of "
            "YOLO, labelme or COCO, DL_info.csv, finding_annotations.csv, "
            "LUNA16's annotations.csv, "
            "mass_case_description_*_set.csv, AllDICOMs/, *.ics. For a custom reader, "
            "add --import MODULE"
        )
    read: Any = (reader or LesionTableReader()).read
    options = {"excluded": excluded} if "excluded" in inspect.signature(read).parameters else {}
    annotations = read(path, **options)
    if isinstance(annotations, pd.DataFrame):
        annotations = Annotations(annotations, path, path if path.is_dir() else path.parent)
    table = annotations.table.drop(columns=PATH, errors="ignore")
    table = cast_columns(drop_rows(attach_source(table, annotations.source), excluded))
    table[PATH] = resolve_paths(table, annotations.root)
    if table.columns.intersection([*GEOMETRY, *POSITION, "slice"]).empty and _is_scan_list(table):
        table[SPHERE] = float("nan")  # a table of negative scans may omit these columns
    table, notes = apply_reserved_labels(table)
    return reconcile_annotations(
        replace(annotations, table=table, notes=[*annotations.notes, *notes])
    )


def _is_scan_list(table: pd.DataFrame) -> bool:
    return all(is_volume_file(path) or path.is_dir() for path in map(Path, table[PATH]))


def _expand_prediction_masks(predictions: pd.DataFrame, root: Path) -> pd.DataFrame:
    if "mask" not in predictions:
        return predictions
    predictions[PATH] = resolve_paths(predictions, root)
    return expand_mask_rows(predictions, root, MaskOptions()).table.drop(columns=PATH)


def _read_semantic_masks(annotations: Annotations, requested_labels: Sequence[str]) -> MaskRows:
    """Expand the masks of a dataset that names its mask values; the names are the classes."""
    names = annotations.mask_labels
    classes = {name: values for name, values in names.items() if name.casefold() != IGNORE}
    if unknown_labels := find_unknown_labels(list(classes.items()), requested_labels):
        raise make_unknown_labels_error(unknown_labels, list(classes), annotations.source)
    selected_labels = (
        select_labels(list(classes.items()), requested_labels)
        if requested_labels
        else list(classes)
    )
    selected_labels = drop_nested_labels({name: classes[name] for name in selected_labels})
    if not requested_labels and has_organ_labels(selected_labels):
        raise make_labels_required_error(list(classes), annotations.source)
    options = MaskOptions(selected_labels, names, annotations.pairs_by_index)
    rows = expand_mask_rows(annotations.table, annotations.root, options)
    if not requested_labels:  # only nested regions were dropped
        rows.notes = [note for note in rows.notes if note.reason not in EXCLUSIONS]
    if "segment" in rows.table:
        segments = rows.table.pop("segment")
        if len(selected_labels) > 1:
            rows.table["label"] = segments.where(segments.isin(selected_labels))
    return rows


def _read_instance_masks(
    annotations: Annotations, requested_labels: Sequence[str], notes: list[Note]
) -> MaskRows:
    """Expand instance masks, in which each value is one lesion with a separate label."""
    options = {
        mask: MaskOptions(
            ["instance *"],
            {"background": [0]} | {f"instance {value}": [value] for value in labels},
            annotations.pairs_by_index,
        )
        for mask, labels in annotations.instance_labels.items()
    }
    rows = expand_mask_rows(annotations.table, annotations.root, MaskOptions(), options)
    table = rows.table
    if "segment" in table:
        table["lesion_id"] = instances = table.pop("segment")
        table["label"] = [
            annotations.instance_labels[mask][int(name.split()[1])] if pd.notna(name) else None
            for mask, name in zip(table["mask"], instances, strict=True)
        ]
    classes = list_labels(table)
    if unknown_labels := find_unknown_labels(classes, requested_labels):
        raise make_unknown_labels_error(
            unknown_labels, sorted({name for name, _ in classes}), annotations.source
        )
    table = _select_labels(table, requested_labels, notes)
    is_labeled = len(get_categories(table)) > 1
    rows.table = table if is_labeled else table.drop(columns="label", errors="ignore")
    return rows


def _read_table_masks(
    annotations: Annotations, requested_labels: Sequence[str], notes: list[Note]
) -> MaskRows:
    """Expand masks, resolving ``requested_labels`` in the table first and then in the masks."""
    table_labels = list_labels(annotations.table)
    table = _select_labels(annotations.table, requested_labels, notes)
    mask_labels = find_unknown_labels(table_labels, requested_labels)
    rows = expand_mask_rows(table, annotations.root, MaskOptions(mask_labels))
    if unknown_labels := find_unknown_labels(list(rows.labels), mask_labels):
        available_labels = sorted(
            {name or str(ids[0]) for name, ids in [*table_labels, *rows.labels]}
        )
        raise make_unknown_labels_error(unknown_labels, available_labels, annotations.source)
    return rows


def _select_labels(
    table: pd.DataFrame, requested_labels: Sequence[str], notes: list[Note]
) -> pd.DataFrame:
    """Keep the ``requested_labels`` of ``table``, and append a note on the other shapes."""
    if "label" not in table or not (
        selected_labels := select_labels(list_labels(table), requested_labels)
    ):
        return table
    unselected_rows = table[table["label"].notna() & ~table["label"].isin(selected_labels)]
    notes.append(Note.from_rows("excluded", "shapes have none of --labels", unselected_rows))
    return keep_labels(table, selected_labels)
