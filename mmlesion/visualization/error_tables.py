"""The report's tables of misses and false positives, which do not require the image files."""

from collections.abc import Iterator

import pandas as pd

from mmlesion.evaluation import Scores
from mmlesion.evaluation.error_list import FALSE_POSITIVE, MISS
from mmlesion.visualization.table import Table

_MAX_ROWS = {MISS: 2000, FALSE_POSITIVE: 60}
_POSITION_NAMES = {"slice": "Slice", "cx": "x in px", "cy": "y in px"}
_POSITION_NAMES |= {"x_mm": "x in mm", "y_mm": "y in mm", "z_mm": "z in mm"}


def make_error_tables(errors: pd.DataFrame, scores: Scores) -> Iterator[Table]:
    """Yield one table for each error type in ``errors``, the result of ``list_errors``."""
    for error_type, rows in errors.groupby("error", sort=False):
        displayed_rows = rows[: _MAX_ROWS[error_type]]
        title = f"The {len(displayed_rows):,} false positives with the highest scores"
        if error_type == MISS:
            title = f"{len(rows):,} misses"
            if (threshold := rows["threshold"].iloc[0]) < float("inf"):
                title += f" at a score of {scores.as_text(threshold)}"
            title += (
                f"; the worst {len(displayed_rows):,}"
                if len(displayed_rows) < len(rows)
                else ", worst first"
            )
        columns = {scores.unit.capitalize(): displayed_rows["image"].tolist()}
        for name in displayed_rows.columns.intersection(list(_POSITION_NAMES)):
            format_spec = ".0f" if name == "slice" else ".1f"
            columns[_POSITION_NAMES[name]] = _format_values(displayed_rows[name], format_spec)
        columns[f"Size in {rows['unit'].iloc[0]}"] = _format_values(displayed_rows["size"], ".1f")
        columns["Score"] = _format_values(displayed_rows["score"], ".3f", "never found")
        yield Table(title, [list(columns), *map(list, zip(*columns.values(), strict=True))])


def _format_values(values: pd.Series, format_spec: str, default: str = "") -> list[str]:
    return [default if pd.isna(value) else format(value, format_spec) for value in values]
