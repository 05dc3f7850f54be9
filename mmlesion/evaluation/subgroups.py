"""Grouping of table rows by a column, by lesion size, or by slice interval."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.table.csv_reader import normalize_column_name
from mmlesion.io.table.findings import compute_long_axes
from mmlesion.io.table.row_errors import SOURCE_COLUMNS
from mmlesion.io.table.schema import has_finding

MAX_GROUPS = 200
NO_VALUE = "(none)"
_DEFAULT_COLUMNS = ["size", "label", "lesion_type", "slice_interval_mm", "view", "breast_density"]
_SIZE_EDGES = {"mm": [10, 30], "px": [32, 96]}  # DeepLesion's classes, and COCO's
_INTERVAL_EDGES = [2.5]
_MAX_UNBINNED_VALUES = 10


def make_subgroups(table: pd.DataFrame, by: Sequence[str] = ()) -> dict[str, pd.Series]:
    """Return each row's group for the columns ``by``, and for non-constant default columns."""
    requested = [normalize_column_name(name) for name in by]
    if unknown := [name for name in requested if name != "size" and name not in table]:
        raise InputError(
            f"--by: there is no column {format_truncated_list(unknown)} to group by; "
            "the columns are size, "
            f"{format_truncated_list(table.columns.difference(SOURCE_COLUMNS, sort=False), 40)}"
        )
    names = dict.fromkeys(
        [*(name for name in _DEFAULT_COLUMNS if name == "size" or name in table), *requested]
    )
    groups = {name: assign_groups(table, name) for name in names}
    for name in requested:
        if (count := groups[name].nunique()) > MAX_GROUPS:
            raise InputError(f"--by: {name} has {count:,} values; the limit is {MAX_GROUPS} groups")
    is_finding = has_finding(table)
    return {
        name: group
        for name, group in groups.items()
        if name in requested or 1 < group[is_finding].nunique() <= MAX_GROUPS
    }


def assign_groups(table: pd.DataFrame, name: str) -> pd.Series:
    """Return ordered categories for column ``name``; many-valued numbers use quartile bins."""
    if name == "size" and name not in table:
        lengths, unit = compute_long_axes(table)
        groups = _bin_values(lengths, _SIZE_EDGES[unit], f" {unit}")
    elif name == "slice_interval_mm":
        groups = _bin_values(table[name], _INTERVAL_EDGES, " mm")
    else:
        numbers = pd.to_numeric(table[name], errors="coerce")
        if (
            numbers.count() == table[name].count()
            and numbers.nunique() > _MAX_UNBINNED_VALUES
            and name != "patient"
        ):
            groups = _bin_values(
                numbers, np.unique(numbers.quantile([0.25, 0.5, 0.75])).tolist(), ""
            )
        else:
            texts = (
                table[name]
                .astype(object)
                .map(lambda x: x if isinstance(x, str) else f"{x:g}", "ignore")
            )
            groups = texts.astype("category")
    if NO_VALUE not in groups.cat.categories:
        groups = groups.cat.add_categories(NO_VALUE)
    return groups.fillna(NO_VALUE)


def _bin_values(values: pd.Series, edges: Sequence[float], unit: str) -> pd.Series:
    edge_texts = [f"{edge:g}" for edge in edges]
    inner_names = [f"{low} to {high}{unit}" for low, high in pairwise(edge_texts)]
    names = [f"under {edge_texts[0]}{unit}", *inner_names, f"{edge_texts[-1]}{unit} or more"]
    return pd.cut(values.round(6), [-np.inf, *edges, np.inf], right=False, labels=names)
