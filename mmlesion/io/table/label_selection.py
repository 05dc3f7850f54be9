"""``--labels``: selection of the labels that are lesions. Other labels become background."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.io.masks.labels import is_selected_label
from mmlesion.io.table.row_errors import SOURCE_CATEGORIES
from mmlesion.io.table.schema import SPHERE, compute_image_indices
from mmlesion.io.table.shapes import GEOMETRY

_LESION_COLUMNS = ["label", "category_id", "lesion_id", "ignore", "unusable"]

Label = tuple[str, Sequence[object]]  # a name and its numeric ids


def attach_categories(table: pd.DataFrame, names: Mapping[Any, str]) -> pd.DataFrame:
    """Return ``table`` with the format's classes, ``names`` by id, attached to each row."""
    return table.assign(**{SOURCE_CATEGORIES: json.dumps(names)})


def get_categories(table: pd.DataFrame) -> dict[str, str]:
    """Return the class names of ``table`` by id, or by name if its files' ids conflict."""
    class_lists = (
        list(table[SOURCE_CATEGORIES].dropna().unique()) if SOURCE_CATEGORIES in table else []
    )
    if len(class_lists) == 1:
        return json.loads(class_lists[0])
    pairs = list(dict.fromkeys(pair for text in class_lists for pair in json.loads(text).items()))
    by_name = {name: name for _, name in pairs}
    return dict(pairs) if len(dict(pairs)) == len(pairs) == len(by_name) else by_name


def list_labels(table: pd.DataFrame) -> list[Label]:
    """Return the labels from the format's class list and from the ``label`` column of ``table``."""
    classes = [(name, [class_id]) for class_id, name in get_categories(table).items()]
    column_labels = table["label"].dropna().unique() if "label" in table else ()
    return [*classes, *((name, []) for name in column_labels)]


def find_unknown_labels(labels: Sequence[Label], requested_labels: Sequence[str]) -> list[str]:
    """Return the ``requested_labels`` that match none of ``labels``."""
    return [
        requested
        for requested in requested_labels
        if not any(is_selected_label(*label, requested) for label in labels)
    ]


def select_labels(labels: Sequence[Label], requested_labels: Sequence[str]) -> list[str]:
    """Return the names of the ``labels`` that match any of ``requested_labels``."""
    return [
        name
        for name, ids in labels
        if any(is_selected_label(name, ids, requested) for requested in requested_labels)
    ]


def keep_labels(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Drop the lesions whose label is not in ``names``. An emptied image keeps one empty row."""
    if "label" not in table:
        return table
    is_other = (table["label"].notna() & ~table["label"].isin(names)).to_numpy()
    table = table.copy()
    for name in table.columns.intersection([*GEOMETRY, *SPHERE, *_LESION_COLUMNS]):
        table[name] = table[name].mask(is_other)
    image_indices = pd.Series(compute_image_indices(table))
    is_redundant = image_indices.isin(image_indices[~is_other]) | image_indices.duplicated()
    return table[~np.logical_and(is_other, is_redundant.to_numpy())]
