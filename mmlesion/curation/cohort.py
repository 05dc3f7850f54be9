"""The cohort table: a dataset's patients, images and lesions by split."""

from collections.abc import Iterator

import pandas as pd

from mmlesion.io.table.findings import compute_long_axes
from mmlesion.io.table.schema import (
    compute_image_indices,
    get_unique_images,
    has_finding,
    is_target,
)
from mmlesion.io.table.splits import get_patients, iterate_splits
from mmlesion.modalities import count_lesions
from mmlesion.visualization.table import Table

_CAPTION = (
    "The data by split. Ranges are the median (interquartile range). A lesion counts once, "
    "however many slices or views show it; its sizes and labels count once per slice or view."
)


def make_cohort_table(table: pd.DataFrame) -> Table:
    """Return the statistics of the lesion table ``table``, with one column per split."""
    splits = dict(iterate_splits(table))
    if len(splits) > 1:
        splits["all together"] = table
    unit = compute_long_axes(table)[1]
    columns = pd.DataFrame(
        {name: dict(_iterate_statistics(rows, unit)) for name, rows in splits.items()}
    )
    columns = columns.reindex(list(dict(_iterate_statistics(table, unit)))).fillna("")
    return Table(_CAPTION, [["", *splits], *([name, *row] for name, row in columns.iterrows())])


def _iterate_statistics(rows: pd.DataFrame, unit: str) -> Iterator[tuple[str, str]]:
    images = get_unique_images(rows)
    targets = rows[is_target(rows)]
    yield "Patients", f"{get_patients(rows).nunique():,}"
    yield "Images", f"{len(images):,}"
    yield (
        "Images with no lesion",
        f"{len(images) - len(set(compute_image_indices(rows)[has_finding(rows)])):,}",
    )
    yield "Lesions", f"{count_lesions(rows):,}"
    yield "Ignored marks", f"{(rows['ignore'] == 1).sum():,}"
    if len(targets) and (lengths := compute_long_axes(targets))[1] == unit:
        yield f"Long axis, {unit}", _format_quartiles(lengths[0])
    for column, name in ("spacing_mm", "Pixel size"), ("slice_interval_mm", "Slice interval"):
        if column in images and images[column].notna().any():
            yield f"{name}, mm", _format_quartiles(images[column])
    for column in targets.columns.intersection(["label", "lesion_type", "pathology"]):
        for value, count in targets[column].value_counts().head(20).sort_index().items():
            yield f"{column.replace('_', ' ').capitalize()}: {value}", f"{count:,}"


def _format_quartiles(values: pd.Series) -> str:
    return "{1:.3g} ({0:.3g} to {2:.3g})".format(*values.quantile([0.25, 0.5, 0.75]))
