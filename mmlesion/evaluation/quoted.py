"""Published sensitivities, for comparison with measured ones."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from mmlesion.io.files import StrPath
from mmlesion.io.table.csv_reader import read_csv_table, require_columns
from mmlesion.io.table.row_errors import reject_rows

_NUMERIC_COLUMNS = ["fp", "sensitivity"]


def read_quoted_metrics(path: StrPath) -> pd.DataFrame:
    """Read a CSV file with the columns ``name`` (the detector), ``fp`` and ``sensitivity``."""
    table = read_csv_table(path, key="name", numbers=_NUMERIC_COLUMNS)
    require_columns(table, _NUMERIC_COLUMNS, ": expected the columns name,fp,sensitivity")
    reject_rows(table, table["name"].isna(), "name is empty")
    reject_rows(table, ~(table["fp"] > 0), "must be positive", "fp")
    reject_rows(
        table, ~table["sensitivity"].between(0, 1), "must be a fraction from 0 to 1", "sensitivity"
    )
    reject_rows(table, table.duplicated(["name", "fp"]), "an earlier row has this name and fp")
    return table


def make_quoted_rows(
    quoted: pd.DataFrame, rates: Sequence[float], mean_rates: Sequence[float]
) -> list[dict[str, Any]]:
    """Return one comparison row for each detector in ``quoted``, without interpolation.

    A row has a mean sensitivity only if it has all ``mean_rates``.
    """
    rows = []
    for name, points in quoted.groupby("name", sort=False):
        sensitivity_by_rate = dict(zip(points["fp"], points["sensitivity"], strict=True))
        has_mean = sensitivity_by_rate.keys() >= set(mean_rates)
        mean = (
            sum(sensitivity_by_rate[rate] for rate in mean_rates) / len(mean_rates)
            if has_mean
            else None
        )
        rows.append(
            {
                "name": name,
                "sensitivity": list(map(sensitivity_by_rate.get, rates)),
                "mean_sensitivity": mean,
            }
        )
    return rows
