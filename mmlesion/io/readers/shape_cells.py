"""Utilities for annotation tool formats: shape conversion to table cells, and JSON reading."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from mmlesion.errors import InputError
from mmlesion.io.masks.shapes import fit_polygon_shape, make_polygon
from mmlesion.io.table.label_selection import attach_categories
from mmlesion.io.table.row_errors import SOURCE_FILE
from mmlesion.io.table.shapes import BOX, ELLIPSE, to_shape_columns
from mmlesion.io.table.validation import RESERVED_LABELS

MAX_FILE_BYTES = 2**30
ROW = "row"  # temporary column of row numbers, which becomes the index
_CORNER_TOLERANCE_PX = 0.51  # tools round corners to integer pixels

Cells = dict[str, Any]


def make_box_cells(points: np.ndarray) -> Cells:
    """Return the cells of the bounding box of ``points`` ``[N, 2]``, which may be in any order."""
    return dict(zip(BOX, [*points.min(0).tolist(), *points.max(0).tolist()], strict=True))


def make_rotated_box_cells(
    center: Sequence[float], sides: Sequence[float], degrees: float
) -> Cells:
    """Return the cells of the ellipse inscribed in a box that is rotated by ``degrees``."""
    return dict(zip(ELLIPSE, [*center, sides[0] / 2, sides[1] / 2, degrees], strict=True))


def make_corner_cells(corners: np.ndarray) -> Cells:
    """Return the cells of a possibly rotated box from its ordered ``corners`` ``[4, 2]``."""
    if is_box(corners):
        return make_box_cells(corners)
    first_side, second_side = (corners[1:3] - corners[:2] + corners[2:] - corners[[3, 0]]) / 2
    degrees = math.degrees(math.atan2(first_side[1], first_side[0]))
    return make_rotated_box_cells(
        corners.mean(0), [np.hypot(*first_side), np.hypot(*second_side)], degrees
    )


def make_polygon_cells(polygons: Sequence[np.ndarray]) -> Cells:
    """Return the cells of one lesion from its ``polygons``. A single box polygon becomes a box."""
    if len(polygons) == 1:
        if is_box(polygons[0]):
            return make_box_cells(polygons[0])
        return {"outline": " ".join(map(str, polygons[0].ravel().tolist()))}
    region = shapely.union_all([make_polygon(points) for points in polygons])
    if region.area == 0:
        raise InputError("the polygons enclose no area")
    return to_shape_columns(fit_polygon_shape(region))


def is_box(points: np.ndarray) -> bool:
    """Return whether ``points`` are the corners of an axis-aligned box, optionally closed."""
    is_at_min = np.abs(points - points.min(0)) < _CORNER_TOLERANCE_PX
    is_at_max = np.abs(points - points.max(0)) < _CORNER_TOLERANCE_PX
    return (
        len(points) in (4, 5)
        and (is_at_min ^ is_at_max).all()
        and len(np.unique(is_at_min, axis=0)) == 4
    )


def is_rectangle(corners: np.ndarray) -> bool:
    """Return whether ``corners`` form a rectangle: equal diagonals that bisect each other."""
    if len(corners) != 4:
        return False
    diagonals = np.hypot(*(corners[2:] - corners[:2]).T)
    midpoint_distance = np.hypot(*(corners[::2].mean(0) - corners[1::2].mean(0)))
    return bool(max(np.ptp(diagonals), midpoint_distance) < 0.02 * diagonals.max())


def make_shape_table(rows: list[Cells], classes: dict[str, str]) -> pd.DataFrame:
    """Build a table from ``rows`` that each have ``source_file`` and ``row``.

    ``label`` is dropped unless ``classes`` has several entries or a reserved label.
    """
    table = pd.DataFrame(rows)
    table.index = pd.Index(table.pop(ROW).to_numpy())
    table[SOURCE_FILE] = table[SOURCE_FILE].astype(str)
    table = attach_categories(table, classes)
    has_labels = len(classes) > 1 or not set(RESERVED_LABELS).isdisjoint(classes.values())
    return table if has_labels else table.drop(columns="label", errors="ignore")


def read_bytes(path: Path) -> bytes:
    """Read the file at ``path``, and reject it if it exceeds ``MAX_FILE_BYTES``."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of 1 GiB for annotation files")
    return path.read_bytes()


@contextmanager
def translate_format_errors(path: Path, expected: str) -> Iterator[None]:
    """Convert parsing errors in the block to an ``InputError`` naming the ``expected`` format."""
    try:
        yield
    except InputError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        cause = f"missing key {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not {expected} ({cause})") from None


def read_json(path: Path) -> Any:
    """Parse the JSON file at ``path``, and raise ``InputError`` if it is invalid."""
    with translate_format_errors(path, "JSON"):
        return json.loads(read_bytes(path))
