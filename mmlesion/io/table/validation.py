"""Lesion validation rules that apply to the output of every reader, in every command."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.images.grayscale import read_image_shape
from mmlesion.io.images.volume_files import is_volume_file, open_volume
from mmlesion.io.table.csv_reader import Note
from mmlesion.io.table.label_selection import get_categories, keep_labels
from mmlesion.io.table.row_errors import raise_row_error
from mmlesion.io.table.schema import PATH, SPHERE, is_target
from mmlesion.io.table.shapes import BOX, ELLIPSE

# labelme's names, which its converters also write to COCO and YOLO.
IGNORE_LABEL = "__ignore__"
BACKGROUND_LABELS = ("_background_", "__background__")
RESERVED_LABELS = (IGNORE_LABEL, *BACKGROUND_LABELS)


def apply_reserved_labels(table: pd.DataFrame) -> tuple[pd.DataFrame, list[Note]]:
    """Convert ``__ignore__`` regions to ignored lesions, and drop ``_background_`` regions."""
    labels = table.reindex(columns=["label"])["label"]
    names = {*labels.dropna(), *get_categories(table).values()}
    if "label" not in table or names.isdisjoint(RESERVED_LABELS):
        return table, []
    background = table[labels.isin(BACKGROUND_LABELS)]
    if (is_ignored := (labels == IGNORE_LABEL).to_numpy()).any():
        flags = table.reindex(columns=["ignore"])["ignore"].astype(object)
        table = table.assign(ignore=flags.mask(is_ignored, "1"), label=labels.mask(is_ignored))
    table = keep_labels(table, classes := list(names.difference(RESERVED_LABELS)))
    note = Note.from_rows("excluded", "shapes are labeled as background", background)
    return (table if len(classes) > 1 else table.drop(columns="label")), [note]


def find_repeated_lesions(table: pd.DataFrame) -> np.ndarray:
    """Return which rows duplicate an earlier lesion, which a detector could not match twice."""
    columns = ["image", "slice", "split", "fold", "label", "ignore", *ELLIPSE, *BOX, *SPHERE]
    is_duplicate = table[table.columns.intersection(columns)].round(3).duplicated()
    return is_duplicate.to_numpy() & is_target(table).to_numpy()


def find_lesions_outside(table: pd.DataFrame, sizes: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return which rows' lesions are centered outside their images, and the reason for each.

    ``sizes`` ``[N, 2]`` are each row's image width and height, or NaN.
    """
    centers = table[["cx", "cy"]].to_numpy(float)
    is_outside = is_target(table).to_numpy() & ((centers < 0) | (centers > sizes)).any(1)
    reasons = [
        f"the lesion's center ({x:.0f}, {y:.0f}) lies outside its image"
        + (f" of {width:g} x {height:g}" if np.isfinite(width) else "")
        for (x, y), (width, height) in zip(centers[is_outside], sizes[is_outside], strict=True)
    ]
    return is_outside, reasons


def validate_lesion_positions(table: pd.DataFrame) -> None:
    """Reject a lesion outside its image, by the size in the table or else in the file's header."""
    rows = table[table["cx"].notna()]
    sizes = rows.reindex(columns=["image_width", "image_height"]).to_numpy(float, copy=True)
    is_unknown = np.isnan(sizes[:, 0])
    paths = rows[PATH][is_unknown]
    by_path = {path: _read_image_size(Path(path)) for path in paths.unique()}
    sizes[is_unknown] = np.reshape([by_path[path] for path in paths], (-1, 2))
    is_outside, reasons = find_lesions_outside(rows, sizes)
    raise_row_error(rows[is_outside], reasons)


def _read_image_size(path: Path) -> tuple[float, ...]:
    with suppress(InputError, OSError):  # scoring needs no images
        return (open_volume(path).shape if is_volume_file(path) else read_image_shape(path))[::-1]
    return np.nan, np.nan
