"""Validation of a lesion table's geometry columns, and derivation of each ellipse and box."""

import math
import re

import numpy as np
import pandas as pd
import shapely

from mmlesion import geometry
from mmlesion.errors import InputError
from mmlesion.geometry.gaussian import MIN_SEMI_AXIS
from mmlesion.io.masks.shapes import fit_polygon_shape, make_polygon
from mmlesion.io.table.csv_reader import require_columns
from mmlesion.io.table.row_errors import raise_row_error, reject_rows

DIAMETERS = [f"{axis}_{end}" for axis in ("long", "short") for end in ("x1", "y1", "x2", "y2")]
ELLIPSE = ["cx", "cy", "a", "b", "angle_deg"]
BOX = ["x1", "y1", "x2", "y2"]
ATTENDED = [f"attended_{corner}" for corner in BOX]  # a box in the other view
GEOMETRY = [*DIAMETERS, *ELLIPSE, *BOX, "outline", "mask"]

_TO_DEGREES = np.array([1, 1, 1, 1, 180 / np.pi])


def get_ellipses(table: pd.DataFrame) -> np.ndarray:
    """Return the ellipses of ``table`` as float64 ``[N, 5]``, with the angle in radians."""
    return _get_values(table, ELLIPSE) / _TO_DEGREES


def get_boxes(table: pd.DataFrame) -> np.ndarray:
    """Return the boxes of ``table`` as float64 ``[N, 4]``."""
    return _get_values(table, BOX)


def to_ellipse_columns(ellipses: np.ndarray) -> np.ndarray:
    """Convert ``ellipses`` ``[N, 5]`` in radians to canonical ``ELLIPSE`` values in degrees."""
    return geometry.canonicalize_ellipses(ellipses * _TO_DEGREES.astype(ellipses.dtype), 180)


def to_shape_columns(shape: np.ndarray) -> dict[str, float]:
    """Convert a ``shape`` of ``masks.shapes``, an ellipse and a box, to the cells of a row."""
    cx, cy, a, b, theta, *box = shape.tolist()
    return dict(zip(ELLIPSE + BOX, [cx, cy, a, b, math.degrees(theta), *box], strict=True))


def find_irregular_diameters(diameters: np.ndarray) -> dict[str, np.ndarray]:
    """Return a row mask per irregularity of ``diameters`` ``[N, 8]``. NaN rows are regular."""
    is_present = np.isfinite(diameters).all(1)
    long, short = shapely.linestrings(np.nan_to_num(diameters).reshape(-1, 2, 2, 2)).T
    return {
        "short axes are under 2 px": is_present & (shapely.length(short) < 2),
        "pairs of diameters do not cross": is_present & ~shapely.intersects(long, short),
    }


def complete_shapes(table: pd.DataFrame) -> None:
    """Derive both an ellipse and a box for every row of ``table`` with a geometry, in place."""
    has_diameters, has_ellipse, has_box = (
        find_complete_rows(table, group) for group in (DIAMETERS, ELLIPSE, BOX)
    )
    for name in (*ELLIPSE, *BOX):
        if name not in table:
            table[name] = np.nan
    axes = table[["a", "b"]]
    reject_rows(table, (axes < 0).any(axis=1) | (axes == 0).all(axis=1), "a and b must be positive")
    is_degenerate = (table["x2"] <= table["x1"]) | (table["y2"] <= table["y1"])
    reject_rows(
        table, is_degenerate, "a box needs x1 < x2 and y1 < y2 (corners, not width and height)"
    )

    def fill_ellipses(rows: np.ndarray, ellipses: np.ndarray) -> None:
        table.loc[rows, ELLIPSE] = to_ellipse_columns(ellipses)
        has_ellipse[rows] = True

    if (rows := has_diameters & ~has_ellipse).any():
        fill_ellipses(rows, geometry.diameters_to_ellipse(_get_values(table[rows], DIAMETERS)))
        reject_rows(table, table["a"] == 0, "both diameters have zero length")
    if (
        "outline" in table
        and (rows := _is_filled(table, "outline") & ~(has_ellipse & has_box)).any()
    ):
        ellipses, boxes = _fit_outlines(table[rows])
        fill_ellipses(rows & ~has_ellipse, ellipses[~has_ellipse[rows]])
        table.loc[rows & ~has_box, BOX] = boxes[~has_box[rows]]
        has_box |= rows
    if (rows := has_box & ~has_ellipse).any():
        fill_ellipses(rows, geometry.box_to_ellipse(get_boxes(table[rows])))

    table[ELLIPSE] = geometry.canonicalize_ellipses(_get_values(table, ELLIPSE), 180)
    table["b"] = table["b"].clip(lower=MIN_SEMI_AXIS)
    if (rows := has_ellipse & ~has_box).any():
        table.loc[rows, BOX] = geometry.ellipse_to_box(get_ellipses(table[rows]))


def _get_values(table: pd.DataFrame, columns: list[str]) -> np.ndarray:
    return table[columns].to_numpy(dtype=float, copy=True)


def _is_filled(table: pd.DataFrame, column: str) -> np.ndarray:
    return table[column].notna().to_numpy()


def find_complete_rows(table: pd.DataFrame, group: list[str]) -> np.ndarray:
    """Return which rows have all columns of ``group``. Raise for a row that has only some."""
    present = [name for name in group if name in table]
    if not present:
        return np.zeros(len(table), dtype=bool)
    require_columns(table, group, f", which must come with {', '.join(present)}")
    has_group = np.any([_is_filled(table, name) for name in group], axis=0)
    for name in group:
        reject_rows(
            table,
            has_group & ~_is_filled(table, name),
            f"{name} is empty, but other columns of its shape are set",
        )
    return has_group


def _fit_outlines(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the ellipse and the tight bounding box of each row's outline."""
    shapes = []
    failures = {}
    for index, text in enumerate(rows["outline"]):
        try:
            shapes.append(_parse_outline(text))
        except InputError as error:
            failures[index] = str(error)
    raise_row_error(rows.iloc[list(failures)], list(failures.values()))
    ellipses, boxes = np.split(np.stack(shapes), [5], -1)
    return ellipses, boxes


def _parse_outline(text: str) -> np.ndarray:
    try:
        # Commas are decimal marks only where spaces separate the numbers and none has a point.
        has_decimal_commas = "." not in text and not re.search(r",\s|^\S+$|[(\[]", text)
        if has_decimal_commas and re.fullmatch(r"(\d+,\d+\s*)+", text):
            raise InputError(
                "commas in `outline` are ambiguous: they could separate x from y or mark decimals"
            )
        tokens = re.split(r"[\s,;()\[\]]+", text.replace(",", ".") if has_decimal_commas else text)
        points = np.array([float(token) for token in tokens if token]).reshape(-1, 2)
    except InputError:
        raise
    except ValueError:
        raise InputError("`outline` must be pairs of numbers: x y x y ...") from None
    if len(points) < 3 or not np.isfinite(points).all():
        raise InputError(
            f"`outline` must have at least 3 points, all finite, got {len(points)} points"
        )
    if (region := make_polygon(points)).area == 0:
        raise InputError("`outline` encloses no area")
    return np.concatenate([fit_polygon_shape(region)[:5], points.min(0), points.max(0)])
