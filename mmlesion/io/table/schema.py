"""The lesion table: one CSV format for annotations and predictions (docs/data.md)."""

import difflib
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from mmlesion.errors import InputError
from mmlesion.io.files import StrPath
from mmlesion.io.table.csv_reader import (
    Note,
    check_table_file,
    has_column,
    parse_flags,
    read_csv_table,
    require_columns,
    transform_text,
)
from mmlesion.io.table.row_errors import (
    RowError,
    RowKeys,
    get_source,
    list_bad_rows,
    make_row_error,
    reject_rows,
)
from mmlesion.io.table.shapes import (
    ATTENDED,
    BOX,
    DIAMETERS,
    ELLIPSE,
    GEOMETRY,
    complete_shapes,
    find_complete_rows,
)

SPACINGS = ["spacing_mm", "spacing_y_mm", "slice_interval_mm"]
# Image-level columns, which must be equal in all rows of an image.
IMAGE_COLUMNS = ["patient", "split", "image_file", *SPACINGS, "hu_min", "hu_max"]
IMAGE_COLUMNS += ["study", "side", "view", "fold", "body_part", "digitizer", "modality"]
# In predictions: the score below which detections were dropped, and 1 for a training patient.
SCORE_THRESHOLD = "score_threshold"
TRAINED_ON = "trained_on"
# In the predictions of test: each row is a finding in a full scan, represented by its key slice.
FULL_SCAN = "whole_scan"
# Format flags of predictions: images without findings have no row; no row has an ellipse.
OMITS_EMPTY = "omits_empty"
BOXES_ONLY = "boxes_only"
# A position in patient coordinates. With a diameter, it is a finding in a scan table.
POSITION = ["x_mm", "y_mm", "z_mm"]
SPHERE = [*POSITION, "diameter_mm"]
# A hard negative: the center, in pixels, of a non-lesion that resembles a lesion.
NEGATIVE = ["negative_x", "negative_y"]
# The path of a row's image file, added to the table of every reader.
PATH = "resolved_path"
# For a row without a patient: the id from its header, or that of its scan.
INFERRED_PATIENT = "inferred_patient"
# The maximum number of findings per scan that the LUNA16 protocol scores.
MAX_FINDINGS = "max_findings"

_TEXT_COLUMNS = ["image", "image_file", "mask", "patient", "split", "fold", "label", "lesion_id"]
_TEXT_COLUMNS += ["study", "side", "view", "ignore", "body_part", "modality"]
_NUMERIC_COLUMNS = [*DIAMETERS, *ELLIPSE, *BOX, *SPACINGS, "slice", "hu_min", "hu_max", "score"]
_NUMERIC_COLUMNS += [*POSITION, *NEGATIVE]
_NUMERIC_COLUMNS += [
    "long_mm",
    "short_mm",
    "window_min",
    "window_max",
    "image_width",
    "image_height",
]
_RECORD_COLUMNS = ["image", "slice", "view", "slice_interval_mm", "hu_min", "hu_max"]
_RECORD_COLUMNS += [
    "window_min",
    "window_max",
    "image_width",
    "image_height",
    "body_part",
    "digitizer",
]
_NUMERIC_COLUMNS += [
    *ATTENDED,
    "attention",
    "malignancy",
    "raw_angle_deg",
    SCORE_THRESHOLD,
    TRAINED_ON,
]
_NUMERIC_COLUMNS += [MAX_FINDINGS]
_NORMALIZED_MESSAGE = (
    "the coordinates range from 0 to 1 and appear to be normalized; multiply them by the image "
    "width and height, or pass the YOLO directory instead"
)
_PATHOLOGIES = {1: r"malign|(1|1\.0|m)$", 0: r"benign|(0|0\.0|b)$"}
_SIDES = {"l": "L", "left": "L", "r": "R", "right": "R"}
_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
# Ignoring a misspelling of one of these columns would silently change the results.
_SPELL_CHECKED_COLUMNS = ["outline", "mask", "ignore", "split", "patient", "spacing_mm"]
_GEOMETRY_NAME_PATTERN = re.compile(
    r"(.*_)?[xy](_?(min|max|\d|cent(er|re)))?|.*box.*|coord.*|polygon|contour|segmentation"
)


def read_table_file(
    path: StrPath, notes: list[Note] | None = None, excluded: RowKeys = ()
) -> pd.DataFrame:
    """Read the lesion table at ``path`` without validating shapes. Append repairs to ``notes``."""
    check_table_file(Path(path))
    numeric_columns = (
        [*_NUMERIC_COLUMNS, *SPHERE] if has_column(Path(path), "x_mm") else _NUMERIC_COLUMNS
    )
    table = read_csv_table(
        path, key="image", numbers=numeric_columns, notes=notes, excluded=excluded
    )
    _reject_misspelled_columns(table)
    for name in table.columns.intersection(["image", "image_file", "mask"]):
        table[name] = transform_text(
            table[name], lambda text: text.replace("\\", "/").removeprefix("./")
        )
    return cast_columns(table)


def cast_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Cast ids in ``table`` to text and measurements to floats. Drop empty optional columns."""
    require_columns(table, ["image"])
    reject_rows(table, table["image"].isna(), "image is empty")
    optional = table.columns.intersection(["slice", "label", "patient", "split"])
    table = table.drop(columns=[name for name in optional if table[name].isna().all()])
    for name in table.columns.intersection(_TEXT_COLUMNS):
        if infer_dtype(table[name]) not in ("string", "empty"):
            table[name] = transform_text(table[name].convert_dtypes(), str)
    for name in table.columns.intersection(_NUMERIC_COLUMNS):
        values = pd.to_numeric(table[name], errors="coerce")
        reject_rows(table, values.isna() & table[name].notna(), "not a number", name)
        table[name] = values.astype(float)
    if "slice" in table:
        is_invalid = (table["slice"] < 0) | (table["slice"] > 1e9) | (table["slice"] % 1 > 0)
        reject_rows(table, is_invalid, "expected an integer from 0 to 1e9", "slice")
        table["slice"] = table["slice"].astype("Int64")
    return table


def is_scan_table(table: pd.DataFrame) -> bool:
    """Return whether the rows of ``table`` are scans, with findings only in patient millimeters."""
    return "x_mm" in table and table.reindex(columns=["cx", "slice"]).isna().all(axis=None)


def finish_predictions(table: pd.DataFrame) -> pd.DataFrame:
    """Validate a prediction ``table`` and complete its shapes. Each shape must have a score."""
    complete_shapes(table)
    _check_column_group(table, POSITION)
    has_shape = has_finding(table)
    # Some detections may lie in the first pixel; if all do, the coordinates are normalized.
    if (is_normalized := _is_within_first_pixel(table))[has_shape].all():
        reject_rows(table, is_normalized, _NORMALIZED_MESSAGE)
    if has_shape.any():
        require_columns(table, ["score"], ", so it does not hold predictions")
    table["score"] = table.get("score", np.nan)
    reject_rows(table, has_shape & table["score"].isna(), "a detection has no score")
    reject_rows(table, ~has_shape & table["score"].notna(), "a score has no ellipse or box")
    return table.reset_index(drop=True)


def finish_annotations(table: pd.DataFrame) -> pd.DataFrame:
    """Validate an annotation ``table`` and derive its missing columns.

    The index still holds the file's row numbers, and a patient may still be in two splits or none.
    """
    if table.empty:
        raise InputError(f"{get_source(table)} has a header but no rows")
    complete_shapes(table)
    _check_spheres(table)
    _check_column_group(table, NEGATIVE)
    reject_rows(table, _is_within_first_pixel(table), _NORMALIZED_MESSAGE)
    normalize_split_columns(table)
    table["ignore"] = parse_flags(table, "ignore") if "ignore" in table else 0
    if "view" in table and table["view"].notna().any():
        table["view"] = transform_text(table["view"], lambda text: _normalize_keyword(text).upper())
        if "side" in table:
            side = transform_text(table["side"], lambda text: _SIDES.get(_normalize_keyword(text)))
            reject_rows(table, side.isna() & table["side"].notna(), "expected L or R", "side")
            table["side"] = side
    _propagate_image_columns(table)
    for name in table.columns.intersection(SPACINGS):
        reject_rows(table, table[name] <= 0, "it must be positive", name)
    if "hu_min" in table or "hu_max" in table:
        require_columns(table, ["hu_min", "hu_max"])
        has_hu_range = table["hu_min"].notna() | table["hu_max"].notna()
        reject_rows(
            table,
            has_hu_range & ~(table["hu_min"] < table["hu_max"]),
            "hu_min must be below hu_max",
        )
    if "label" in table:
        reject_rows(
            table,
            is_target(table) & table["label"].isna(),
            "label is empty, but other lesions have one",
        )
    return table


def normalize_split_columns(table: pd.DataFrame) -> None:
    """Normalize the patient ids and split names of ``table`` in place: P01 and p01 are equal."""
    for name in table.columns.intersection(["patient", INFERRED_PATIENT]):
        spellings = table[name].groupby(transform_text(table[name], str.casefold).to_numpy())
        table[name] = spellings.transform("first")
    if "split" in table:
        table["split"] = transform_text(table["split"], normalize_split_name)


def get_patient_ids(table: pd.DataFrame) -> pd.Series:
    """Return the explicit or inferred patient of each row of ``table``, or else NaN."""
    patients = table.reindex(columns=["patient", INFERRED_PATIENT]).astype(object)
    return patients["patient"].where(patients["patient"].notna(), patients[INFERRED_PATIENT])


def normalize_split_name(text: str) -> str:
    """Return the canonical form of the split name ``text``, such as ``val`` for ``Validation``."""
    return _SPLIT_NAMES.get(_normalize_keyword(text), _normalize_keyword(text))


def normalize_patient_id(patient: str) -> str:
    """Normalize ``patient`` for comparison between tables: a spreadsheet may store 007 as 7."""
    match = re.fullmatch(r"0*(\d+)(\.0*)?", patient)
    return match[1] if match else patient.casefold()


def has_finding(table: pd.DataFrame) -> pd.Series:
    """Return which rows of ``table`` have a shape or a position in a scan."""
    return table["cx"].notna() | table["x_mm"].notna() if "x_mm" in table else table["cx"].notna()


def is_target(table: pd.DataFrame) -> pd.Series:
    """Return which rows of ``table`` are detection targets: findings that are not ignored."""
    return has_finding(table) & (table["ignore"] == 0)


def is_malignant(table: pd.DataFrame) -> np.ndarray:
    """Return 1 (malignant), 0 (benign) or -1 (unknown) from the ``pathology`` of each row."""

    def parse_pathology(text: object) -> int:
        keyword = _normalize_keyword(str(text))
        return next(
            (flag for flag, pattern in _PATHOLOGIES.items() if re.match(pattern, keyword)), -1
        )

    cells = table.reindex(columns=["pathology"])["pathology"]
    return transform_text(cells, parse_pathology).astype(float).fillna(-1).to_numpy(int)


def add_model_labels(table: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """Add a model's ``labels`` to the label categories of ``table``, even if no row uses them."""
    if not labels or "label" not in table:
        return table
    categories = list(dict.fromkeys([*labels, *table["label"].dropna()]))
    return table.assign(label=pd.Categorical(table["label"], categories))


def get_unusable_reasons(table: pd.DataFrame) -> pd.Series:
    """Return for each row of ``table`` why its image's annotations are incomplete, or else NA."""
    if "unusable" not in table:
        return pd.Series(None, table.index, dtype=object)
    return table["unusable"].astype(object).groupby(compute_image_indices(table)).transform("first")


def get_key_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns of ``table`` that identify one 2D image."""
    return ["image", "slice"] if "slice" in table else ["image"]


def compute_group_indices(
    rows: pd.DataFrame, columns: list[str], *, needed: list[str]
) -> np.ndarray:
    """Return a group index per row, equal for ``rows`` with the same values in ``columns``.

    A row with a missing value in one of the required columns, ``needed``, forms a separate group.
    """
    keys = rows.reindex(columns=columns)
    keys["alone"] = np.where(keys[needed].isna().any(axis=1), np.arange(len(keys)), -1)
    return keys.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy()


def compute_image_indices(table: pd.DataFrame) -> np.ndarray:
    """Return the image index of each row of ``table``, in order of first appearance."""
    return table.groupby(get_key_columns(table), sort=False, dropna=False).ngroup().to_numpy()


def get_unique_images(table: pd.DataFrame) -> pd.DataFrame:
    """Return one row per image of ``table``, in the order of :func:`compute_image_indices`."""
    return table.drop_duplicates(get_key_columns(table)).reset_index(drop=True)


def resolve_paths(table: pd.DataFrame, root: Path) -> pd.Series:
    """Return the image path of each row of ``table``, with relative paths joined to ``root``."""
    files = table["image"]
    if "image_file" in table:
        files = table["image_file"].where(table["image_file"].notna(), files)
    # Joining with pathlib takes about one second for DeepLesion.
    return transform_text(files, lambda name: os.path.join(root, name))  # noqa: PTH118


def get_image_paths(table: pd.DataFrame) -> list[Path]:
    """Return the image file of each row of ``table``."""
    return [Path(path) for path in table.get(PATH, table["image"])]


def get_spacings(table: pd.DataFrame) -> np.ndarray:
    """Return each row's pixel width and height in millimeters, ``[N, 2]``; NaN where unknown."""
    x, y = table.reindex(columns=["spacing_mm", "spacing_y_mm"]).to_numpy(dtype=float).T
    return np.stack([x, np.where(np.isnan(y), x, y)], -1)


def make_table_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a metadata dict per image of ``table``, with ``img_path`` and without empty cells.

    ``spacing`` is the pixel (width, height) in millimeters, or NaN.
    """
    images = get_unique_images(table)
    columns = images.columns.intersection(_RECORD_COLUMNS)
    rows = images[columns].to_dict("records")
    return [
        {name: cell for name, cell in row.items() if pd.notna(cell)}
        | {"img_path": str(path), "spacing": tuple(spacing)}
        for row, path, spacing in zip(
            rows, get_image_paths(images), get_spacings(images), strict=True
        )
    ]


def _check_column_group(table: pd.DataFrame, columns: list[str]) -> None:
    """Require all or none of ``columns`` on the rows without a shape, which only they define."""
    if table.columns.isin(columns).any() and (has_no_shape := table["cx"].isna()).any():
        find_complete_rows(table[has_no_shape], columns)


def _check_spheres(table: pd.DataFrame) -> None:
    _check_column_group(table, POSITION)
    if is_scan_table(table):
        find_complete_rows(table, SPHERE)
        reject_rows(table, table["diameter_mm"] <= 0, "it must be positive", "diameter_mm")
    else:
        reason = "a finding with only x_mm, y_mm, z_mm cannot be in a table with slices or shapes"
        reject_rows(table, has_finding(table) & table["cx"].isna(), reason)


def _is_within_first_pixel(table: pd.DataFrame) -> pd.Series:
    is_in_corner = table["cx"].between(0, 1) & table["cy"].between(0, 1)
    is_single_pixel = (table[BOX] == [0, 0, 1, 1]).all(axis=1)  # a one-pixel mask component
    return is_in_corner & (table["a"] < 1) & ~is_single_pixel


def _normalize_keyword(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().rstrip(".")


def _reject_misspelled_columns(table: pd.DataFrame) -> None:
    source = get_source(table)
    unknown_columns = list(
        table.columns.difference([*_NUMERIC_COLUMNS, *_SPELL_CHECKED_COLUMNS, "image"])
    )
    for name in _SPELL_CHECKED_COLUMNS:
        if name not in table and (
            close_matches := difflib.get_close_matches(name, unknown_columns, cutoff=0.8)
        ):
            raise InputError(f"{source} has the column '{close_matches[0]}': rename it to '{name}'")
    geometry_names = [name for name in unknown_columns if _GEOMETRY_NAME_PATTERN.fullmatch(name)]
    if geometry_names and table.columns.intersection([*GEOMETRY, *POSITION]).empty:
        raise InputError(
            f"{source}: {', '.join(geometry_names)} are not lesion table columns. A box is "
            f"{' '.join(BOX)}, an ellipse {' '.join(ELLIPSE)}, diameters {' '.join(DIAMETERS)}"
        )


def _propagate_image_columns(table: pd.DataFrame) -> None:
    """Copy image-level values to all rows of the image in place, and reject conflicts."""
    image_indices = compute_image_indices(table)
    for name in table.columns.intersection(IMAGE_COLUMNS):
        first_values = table[name].groupby(image_indices).transform("first")
        is_conflict = table[name].notna() & (table[name] != first_values)
        if name != "split":  # a split conflict is leakage, which is reported separately
            reject_rows(table, is_conflict, f"an earlier row of the same image has another {name}")
        table[name] = table[name].where(is_conflict, first_values)


def check_splits(table: pd.DataFrame, column: str = "split") -> None:
    """Raise unless every row has a ``column`` value, and no patient or image has two."""
    for error in find_split_errors(table, column):
        raise error


def find_split_errors(table: pd.DataFrame, column: str) -> Iterator[RowError]:
    """Yield each error that :func:`check_splits` can raise for ``table`` and ``column``."""
    if column in table and len(empty := table[table[column].isna()]):
        reason = f"{column} is empty; mmlesion split --keep assigns new patients"
        yield make_row_error(empty, [reason] * len(empty))
    yield from find_leaks(table, column)


def find_leaks(table: pd.DataFrame, column: str) -> Iterator[RowError]:
    """Yield one error for patients with several ``column`` values, and one for such images."""
    if column not in table:
        return
    rows = table.assign(patient=get_patient_ids(table)).dropna(subset=column)
    for unit in "patient", "image":
        is_leak = (rows.groupby(unit)[column].transform("nunique") > 1).to_numpy()
        leaks, rows = rows[is_leak], rows[~is_leak]
        if leaks.empty:
            continue
        names = sorted(leaks[unit].unique())
        examples = leaks[leaks[unit].isin(names[:5])].drop_duplicates([unit, column])
        locations = [
            f"{name} is in "
            + " and ".join(f"{split} (row {row})" for row, split in unit_rows[column].items())
            for name, unit_rows in examples.groupby(unit)
        ]
        suffix = f"; and {len(names) - 5:,} more" if len(names) > 5 else ""
        if unit == "patient" and leaks.reindex(columns=[INFERRED_PATIENT]).notna().any(axis=None):
            suffix += ". These ids are inferred from the files: if incorrect, add a patient column"
        rule = f"each {unit} must be in one {column}"
        reasons = [
            f"{rule}; this row has {name} in {split}"
            for name, split in leaks[[unit, column]].to_numpy()
        ]
        message = f"{get_source(table)}: {rule}: {'; '.join(locations)}{suffix}"
        yield RowError(message, list_bad_rows(leaks, reasons))
