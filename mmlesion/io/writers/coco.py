"""Export of annotations and predictions in COCO format."""

import json
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.geometry import ellipse_to_outline
from mmlesion.io.files import StrPath, write_text
from mmlesion.io.images.grayscale import read_image_shape
from mmlesion.io.outputs import validate_output_file
from mmlesion.io.readers.coco_results import resolve_categories
from mmlesion.io.table.row_errors import get_source
from mmlesion.io.table.schema import (
    IMAGE_COLUMNS,
    get_image_paths,
    get_key_columns,
    get_unique_images,
)
from mmlesion.io.table.shapes import BOX, ELLIPSE, get_ellipses

_IMAGE_FIELDS = [name for name in IMAGE_COLUMNS if name != "image_file"]


def write_coco(
    annotations: pd.DataFrame,
    predictions: pd.DataFrame,
    full_table: pd.DataFrame,
    directory: StrPath,
) -> None:
    """Write ``annotations.json`` and ``results.json`` for a subset of ``full_table``.

    Each entry includes its ``ellipse``, so that mmlesion can read the export back.
    """
    output_paths = validate_coco_output(directory, full_table, predictions)
    key_columns = get_key_columns(annotations)
    category_ids = {
        name: category_id for category_id, name in resolve_categories(full_table).items()
    }
    images = get_unique_images(annotations).assign(id=lambda rows: np.arange(len(rows)) + 1)
    image_entries = images[
        ["id", *key_columns, *images.columns.intersection(_IMAGE_FIELDS)]
    ].rename(columns={"image": "file_name"})
    image_entries[["height", "width"]] = _get_image_sizes(images)

    def make_entries(table: pd.DataFrame) -> pd.DataFrame:
        rows = table.dropna(subset="cx").merge(images[[*key_columns, "id"]], on=key_columns)
        boxes = rows[BOX].to_numpy(float)
        category = (
            rows["label"].map(category_ids).fillna("1")
            if "label" in rows and len(category_ids) > 1
            else next(iter(category_ids.values()))
        )
        return rows[rows.columns.intersection(["score", "lesion_id", "ignore", *ELLIPSE])].assign(
            image_id=rows["id"],
            **(
                {"file_name": rows["image"]} if "score" in rows and key_columns == ["image"] else {}
            ),
            category_id=pd.Series(category, rows.index).astype(int),
            bbox=np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist(),
            ellipse=rows[ELLIPSE].to_numpy(float).tolist(),
        )

    ground_truth = (
        make_entries(annotations)
        .rename(columns={"ignore": "iscrowd"})
        .drop(columns="score", errors="ignore")
    )
    outlines = ellipse_to_outline(get_ellipses(ground_truth), 32).reshape(-1, 1, 64).round(2)
    ground_truth = ground_truth.assign(
        id=ground_truth.index + 1,
        area=math.pi * ground_truth["a"] * ground_truth["b"],
        segmentation=outlines.tolist(),
    )
    sections = {"images": image_entries, "annotations": ground_truth.drop(columns=ELLIPSE)}
    coco = {name: json.loads(_as_json(rows)) for name, rows in sections.items()}
    coco |= {
        "info": {},
        "categories": [
            {"id": int(category_id), "name": name} for name, category_id in category_ids.items()
        ],
    }
    write_text(output_paths[0], json.dumps(coco))
    write_text(
        output_paths[1],
        _as_json(make_entries(predictions).drop(columns=[*ELLIPSE, "ignore"], errors="ignore")),
    )


def validate_coco_output(
    directory: StrPath, annotations: pd.DataFrame, predictions: pd.DataFrame
) -> tuple[Path, Path]:
    """Return the two files of :func:`write_coco`, or raise ``InputError`` if they are in use."""
    output_paths = Path(directory, "annotations.json"), Path(directory, "results.json")
    inputs = get_source(annotations), get_source(predictions)
    for output_path in output_paths:
        validate_output_file(output_path, *inputs, is_replaceable=_is_export)
    return output_paths


def _is_export(path: Path) -> bool:
    """Return whether mmlesion wrote ``path``: other tools' entries have no ``ellipse``."""
    content = path.read_bytes()
    return content.startswith((b"[", b"{")) and (
        content.count(b'"category_id"') == content.count(b'"ellipse"')
    )


def _get_image_sizes(images: pd.DataFrame) -> pd.DataFrame:
    """Return each image's height and width from the table, or else from its file."""
    sizes = images.reindex(columns=["image_height", "image_width"]).to_numpy(float, copy=True)
    for size, path in zip(sizes, get_image_paths(images), strict=True):
        if np.isnan(size).any():
            with suppress(InputError):
                size[:] = read_image_shape(path)
    return pd.DataFrame(sizes).astype("Int64")


def _as_json(rows: pd.DataFrame) -> str:
    return rows.to_json(orient="records", double_precision=15)
