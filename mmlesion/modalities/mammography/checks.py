"""The ``mmlesion check`` results for view pairs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mmlesion.errors import format_truncated_list
from mmlesion.io.table.row_errors import BadRow, Problem, list_bad_rows
from mmlesion.io.table.schema import compute_image_indices, get_unique_images, is_target
from mmlesion.io.table.splits import iterate_splits
from mmlesion.modalities.mammography.pairing import VIEWS, group_breast_views


def describe_pairs(table: pd.DataFrame) -> Iterator[Problem]:
    """Yield the pair counts of ``table`` by split, and problems with its views and pairs."""
    if table["view"].isin(VIEWS).any() and not {"patient", "side"} <= set(table):
        yield Problem("error", "pairing the views requires the columns patient and side")
        return
    id_column = next(iter(table.columns.intersection(["lesion_id", "abnormality_id"])), None)
    one_sided: list[pd.DataFrame] = []
    differing: list[pd.DataFrame] = []
    for name, rows in iterate_splits(table):
        breasts = group_breast_views(get_unique_images(rows))
        pairs = [views for views in breasts if len(views) == 2]
        unpaired_count = len(breasts) - len(pairs)
        yield Problem(
            "found", f"{name}: {len(pairs):,} CC/MLO pairs, {unpaired_count:,} unpaired views"
        )
        image_indices = compute_image_indices(rows)
        has_lesion = (
            (is_target(rows) | rows.reindex(columns=["unusable"])["unusable"].notna())
            .groupby(image_indices)
            .any()
        )
        one_sided += _select_unequal_pairs(rows, image_indices, pairs, has_lesion)
        if id_column:
            ids = (
                rows[id_column].groupby(image_indices).agg(lambda names: frozenset(names.dropna()))
            )
            differing += _select_unequal_pairs(rows, image_indices, pairs, ids)
    for pair_tables, predicate, reason in [
        (one_sided, "have a lesion marked in one view only", "only one view has a lesion"),
        (differing, f"differ in {id_column} between their views", f"the views' {id_column} differ"),
    ]:
        if pair_tables:
            bad_rows = _list_rows(pd.concat(pair_tables), f"in this image's pair, {reason}")
            yield Problem("note", f"{len(pair_tables):,} pairs {predicate}", bad_rows)
    if len(nonstandard_rows := table[~table["view"].isin(VIEWS)]):
        views = format_truncated_list(nonstandard_rows["view"].fillna("none").unique())
        summary = (
            f"{len(get_unique_images(nonstandard_rows)):,} images are neither CC nor MLO: {views}"
        )
        yield Problem(
            "note", summary, _list_rows(nonstandard_rows, "the view is neither CC nor MLO")
        )


def _select_unequal_pairs(
    rows: pd.DataFrame, image_indices: np.ndarray, pairs: list[tuple[int, int]], values: pd.Series
) -> list[pd.DataFrame]:
    """Return the rows of each pair whose two images differ in ``values``."""
    return [
        rows[np.isin(image_indices, (cc, mlo))] for cc, mlo in pairs if values[cc] != values[mlo]
    ]


def _list_rows(rows: pd.DataFrame, reason: str) -> list[BadRow]:
    return list_bad_rows(rows, [reason] * len(rows))
