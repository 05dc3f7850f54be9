"""COCO results, as written by MMDetection and Ultralytics.

An id is valid only within the file that defines it, and each split may have a separate file.
"""

from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.readers.coco_entries import (
    as_text,
    make_entry_table,
    open_json_entries,
    parse_coco_shapes,
)
from mmlesion.io.table.label_selection import get_categories
from mmlesion.io.table.row_errors import SOURCE_FILE, attach_source, get_source, reject_rows
from mmlesion.io.table.schema import (
    BOXES_ONLY,
    finish_predictions,
    get_key_columns,
    get_unique_images,
    normalize_split_name,
)

# Detectors can output zero-area boxes after clipping to the image. These match no lesion.
_MIN_SIDE_PX = 1e-3


def read_coco_results(path: Path, annotations: pd.DataFrame, split: str) -> pd.DataFrame:
    """Read the results in ``path``, resolving image and category ids through ``annotations``.

    If ids differ between splits, those of ``split`` are used.
    """
    with open_json_entries(path, list, "COCO results: a list of detections") as entries:
        objects = make_entry_table(entries, path, "image_id", "category_id", "score")
        images = get_unique_images(annotations)
        is_in_split = (
            images.reindex(columns=["split"])["split"].eq(normalize_split_name(split)).to_numpy()
        )
        matched_images = images.iloc[_match_images(objects, images, is_in_split)].set_index(
            objects.index
        )
        table = matched_images[get_key_columns(images)].assign(
            **parse_coco_shapes(objects, _MIN_SIDE_PX), score=objects["score"].astype(float)
        )
        if len(resolve_categories(annotations)) > 1:
            table["label"] = _resolve_labels(objects, matched_images, annotations)
        if "lesion_id" in objects:
            table["lesion_id"] = objects["lesion_id"].map(as_text)
    if table["cx"].isna().all():
        table[BOXES_ONLY] = 1
    return finish_predictions(attach_source(table, path))


def resolve_categories(annotations: pd.DataFrame) -> dict[str, str]:
    """Return category names by id: the ids of ``annotations``, or sorted labels from 1."""
    categories = get_categories(annotations) or _list_explicit_categories(annotations)
    if categories and all(key.isdecimal() for key in categories):
        return categories
    labels = {*categories.values(), *annotations.reindex(columns=["label"])["label"].dropna()}
    return {
        str(category_id): name for category_id, name in enumerate(sorted(labels) or ["lesion"], 1)
    }


def _list_explicit_categories(rows: pd.DataFrame) -> dict[str, str]:
    """Return the category names by id of a converted table, or nothing if an id is ambiguous."""
    pairs = rows.reindex(columns=["category_id", "label"]).dropna().drop_duplicates()
    return {} if pairs["category_id"].duplicated().any() else dict(pairs.to_numpy().tolist())


def _resolve_labels(
    objects: pd.DataFrame, images: pd.DataFrame, annotations: pd.DataFrame
) -> pd.Series:
    """Return each detection's label. ``images`` holds the annotation row of each one's image."""
    if "category_name" in objects:
        return objects["category_name"].map(as_text)
    ids = objects["category_id"].map(as_text)
    labels = pd.Series(None, objects.index, object)
    scopes = images.reindex(columns=[SOURCE_FILE, "split"]).astype(object).fillna("")
    is_exported = "ellipse" in objects  # by eval --coco, with the ids of resolve_categories
    is_by_file = not is_exported and SOURCE_FILE in annotations and "image_id" in annotations
    default_categories = resolve_categories(annotations)
    if (
        not is_exported
        and "0" in default_categories
        and _has_one_based_ids(objects, annotations, default_categories)
    ):
        default_categories = {str(int(key) + 1): name for key, name in default_categories.items()}
        is_by_file = False
    is_converted = not is_exported and "image_id" in annotations and not get_categories(annotations)
    for (file, split), rows in scopes.assign(
        file=scopes[SOURCE_FILE] if is_by_file else ""
    ).groupby(["file", "split"]):
        categories = (
            file and get_categories(annotations[annotations[SOURCE_FILE] == file])
        ) or default_categories
        if is_converted and split and not _list_explicit_categories(annotations):
            categories = _list_explicit_categories(annotations[annotations["split"] == split])
        labels[rows.index] = ids[rows.index].map(categories)
        reason = f"expected one of {format_truncated_list(categories)}"
        reject_rows(objects.loc[rows.index], labels[rows.index].isna(), reason, "category_id")
    return labels


def _has_one_based_ids(
    objects: pd.DataFrame, annotations: pd.DataFrame, categories: dict[str, str]
) -> bool:
    """Return whether result ids are 1-based, as in Ultralytics, and annotation ids 0-based."""
    is_coco = "image_id" in annotations
    if is_coco and ("file_name" not in objects or not annotations["category_id"].eq("0").any()):
        return False  # MMDetection keeps COCO's ids, and Roboflow's 0 is a supercategory
    ids = set(objects["category_id"].map(as_text))
    if "0" in ids or objects.empty:
        return False
    # Ultralytics writes file_name only in versions with 1-based category ids.
    if not ids <= categories.keys() or ("file_name" in objects and not is_coco):
        return True
    raise InputError(
        f"{get_source(objects)}: category_id has the values {format_truncated_list(sorted(ids))}, "
        "which could "
        f"count the classes {format_truncated_list(categories.values())} from 0 or from 1. "
        "Add category_name to each detection"
    )


def _match_images(
    objects: pd.DataFrame, images: pd.DataFrame, is_in_split: np.ndarray
) -> np.ndarray:
    """Return each detection's image index. MMDetection uses ids, and Ultralytics file stems."""
    paths = [PurePosixPath(name) for name in images["image"]]
    if "file_name" in objects:
        column = "file_name"
        key_schemes = [list(images["image"]), [path.name for path in paths]]
    else:
        stems = [str(int(path.stem)) if path.stem.isdecimal() else path.stem for path in paths]
        column = "image_id"
        key_schemes = [stems, [path.stem for path in paths]]
        key_schemes += [list(images["image_id"])] if "image_id" in images else []
    codes, names = pd.factorize(objects[column], use_na_sentinel=False)
    mappings = set()
    for keys in key_schemes:
        index_by_key = pd.Series(range(len(keys)), keys)
        if index_by_key.index.has_duplicates and not index_by_key.index[is_in_split].has_duplicates:
            index_by_key = index_by_key[is_in_split | ~index_by_key.index.duplicated(keep=False)]
        index_by_key = index_by_key[~index_by_key.index.duplicated(keep=False)]
        mappings.add(tuple(index_by_key.reindex(list(map(as_text, names))).fillna(-1).astype(int)))
    complete_mappings = [mapping for mapping in mappings if -1 not in mapping]
    if len(complete_mappings) > 1:
        raise InputError(
            f"{get_source(objects)}: image_id could be the images' ids or their file names, "
            "which differ. Add file_name to each detection"
        )
    image_indices = np.array(min(mappings, key=lambda mapping: mapping.count(-1)), dtype=int)[codes]
    reject_rows(
        objects, image_indices < 0, "expected the id or the file name of exactly one image", column
    )
    return image_indices
