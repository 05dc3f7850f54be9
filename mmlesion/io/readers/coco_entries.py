"""Parsing that is common to COCO annotations and COCO results.

An entry's 1-based index in its list is its row number in messages.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.files import StrPath
from mmlesion.io.readers.shape_cells import translate_format_errors
from mmlesion.io.table.csv_reader import check_table_file
from mmlesion.io.table.row_errors import attach_source, reject_rows
from mmlesion.io.table.shapes import BOX, ELLIPSE


def is_coco(path: StrPath) -> bool:
    """Return whether ``path`` has the ``.json`` suffix."""
    return Path(path).suffix.lower() == ".json"


@contextmanager
def open_json_entries(path: Path, expected_type: type, expected: str) -> Iterator[Any]:
    """Yield the JSON value in ``path``, which must be an instance of ``expected_type``.

    Parsing errors in the block become an ``InputError`` that names the ``expected`` format.
    """
    check_table_file(path)
    with translate_format_errors(path, expected):
        entries = json.loads(path.read_bytes())
        if not isinstance(entries, expected_type):
            raise InputError(f"{path} is not {expected}")
        yield entries


def make_entry_table(entries: list[dict], path: Path, *columns: str) -> pd.DataFrame:
    """Return the ``entries`` of ``path`` as a table with a 1-based index and all ``columns``."""
    rows = pd.DataFrame.from_records(entries).set_axis(range(1, len(entries) + 1))
    rows = rows.reindex(columns=[*dict.fromkeys([*rows, *columns])])
    return attach_source(rows, path)


def as_text(value: Any) -> str | None:
    """Return ``value`` as a string, with 1.0 as ``"1"``. Return None for NaN and None."""
    if isinstance(value, float):
        return None if math.isnan(value) else f"{value:.15g}"
    return None if value is None else str(value)


def parse_coco_shapes(objects: pd.DataFrame, min_side: float = 0) -> dict[str, np.ndarray]:
    """Return box and ellipse columns from ``bbox``, ``ellipse`` and ``rbox`` of ``objects``.

    Box sides are clipped to at least ``min_side`` pixels.
    """

    def parse_vectors(name: str, count: int) -> np.ndarray:
        values = np.full((len(objects), count), np.nan)
        if name in objects and (is_present := objects[name].notna().to_numpy()).any():
            lengths = objects[name].map(lambda cell: len(cell) if isinstance(cell, list) else 0)
            reject_rows(objects, is_present & (lengths != count), f"expected {count} numbers", name)
            values[is_present] = objects[name][is_present].tolist()
            reject_rows(objects, is_present & ~np.isfinite(values).all(1), "not finite", name)
        return values

    box = parse_vectors("bbox", 4)
    ellipse = parse_vectors("ellipse", 5)
    # Ultralytics stores a rotated box as center, side lengths and angle in radians.
    ellipse = np.where(
        np.isnan(ellipse), parse_vectors("rbox", 5) * [1, 1, 0.5, 0.5, 180 / np.pi], ellipse
    )
    reject_rows(
        objects,
        (box[:, 2:] < 0).any(1),
        "a width or height is negative",
        "bbox" if "bbox" in objects else None,
    )
    box[:, 2:] = box[:, :2] + box[:, 2:].clip(min=min_side)
    return dict(zip(BOX + ELLIPSE, np.hstack([box, ellipse]).T, strict=True))
