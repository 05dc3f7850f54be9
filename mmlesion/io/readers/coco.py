"""COCO annotations: one file, or a dataset directory with one file per split."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.files import get_relative_name
from mmlesion.io.images.raster import check_image_size, is_raster_file
from mmlesion.io.masks.shapes import compute_mask_scale, fit_pixel_shape, scale_shape
from mmlesion.io.readers.base import READERS, Annotations, Note
from mmlesion.io.readers.coco_entries import (
    as_text,
    is_coco,
    make_entry_table,
    open_json_entries,
    parse_coco_shapes,
)
from mmlesion.io.readers.coco_layout import (
    find_annotation_files,
    infer_splits,
    list_annotation_files,
    locate_images,
)
from mmlesion.io.readers.reconciliation import list_dataset_files
from mmlesion.io.readers.shape_cells import Cells, make_polygon_cells, make_rotated_box_cells
from mmlesion.io.table.csv_reader import parse_flags
from mmlesion.io.table.label_selection import attach_categories, get_categories
from mmlesion.io.table.row_errors import (
    SOURCE_FILE,
    RowKeys,
    drop_rows,
    raise_row_error,
    reject_rows,
)
from mmlesion.io.table.schema import SPACINGS
from mmlesion.io.table.shapes import BOX, ELLIPSE, to_shape_columns

_NUMERIC_COLUMNS = [*SPACINGS, "hu_min", "hu_max", "image_width", "image_height"]
_COLUMN_RENAMES = {
    "file_name": "image",
    "id": "image_id",
    "width": "image_width",
    "height": "image_height",
}
_PARSED_FIELDS = ["id", "area", "iscrowd", "bbox", "segmentation", "ellipse", "rbox", "attributes"]


@READERS.register_module()
class CocoReader:
    """Reader for COCO annotations."""

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is a JSON file or a directory with COCO annotation files."""
        return bool(find_annotation_files(path)) if path.is_dir() else is_coco(path)

    def read(self, path: Path, excluded: RowKeys = ()) -> Annotations:
        """Read the annotation files at ``path``, without the ``excluded`` rows."""
        if path.is_file():
            is_nested = path.parent.name == "annotations"
            return _read_and_locate_images(
                path, path.parent, path.parent.parent if is_nested else path.parent, excluded
            )
        files = find_annotation_files(path)
        subsets = [_read_and_locate_images(file, path, path, excluded) for file in files]
        for subset, split in zip(subsets, infer_splits(files, path), strict=True):
            if split and "split" not in subset.table:
                subset.table["split"] = split
        merged = (
            subsets[0]
            if len(subsets) == 1
            else replace(subsets[0], table=_concatenate_tables(subsets), source=path)
        )
        used_paths = {
            os.path.realpath(path / name)
            for name in merged.table.get("image_file", merged.table["image"])
        }
        inventory = list_dataset_files(path)
        unlisted_images = [
            file
            for file in inventory
            if is_raster_file(file) and os.path.realpath(file) not in used_paths
        ]
        note = Note.from_files(
            "excluded", "images that no annotation file lists", unlisted_images, path
        )
        return replace(
            merged,
            notes=[note],
            unannotated=[row.image for row in note.rows],
            inventory=inventory + list_annotation_files(path),
        )


def _read_and_locate_images(
    file: Path, root: Path, search_root: Path, excluded: RowKeys
) -> Annotations:
    """Read ``file`` and locate its images. ``image`` stays the ``file_name`` that results use."""
    table = _read_coco_file(file, excluded)
    if "image_file" not in table:
        paths = locate_images(file, table["image"].unique().tolist(), search_root)
        names = {name: _make_relative_name(root, path) for name, path in paths.items()}
        if any(name != path for name, path in names.items()):
            table["image_file"] = table["image"].map(names)
    return Annotations(table, file, root)


def _make_relative_name(root: Path, path: Path) -> str:
    """Return ``path`` relative to ``root``, also if ``root`` is a symlink."""
    name = get_relative_name(path, root)
    return (
        get_relative_name(path.parent.resolve() / path.name, root.resolve())
        if name.startswith("..")
        else name
    )


def _concatenate_tables(subsets: list[Annotations]) -> pd.DataFrame:
    """Concatenate the tables. Ids are per file, so each row keeps its file and its categories."""
    tables = []
    for subset in subsets:
        table = subset.table.assign(**{SOURCE_FILE: str(subset.source)})
        table["label"] = table["category_id"].map(get_categories(subset.table))
        table["image_file"] = table.get("image_file", table["image"])
        tables.append(table)
    table = pd.concat(tables)
    if (table.groupby("image")["image_file"].nunique() > 1).any():  # names repeat across splits
        table["image"] = table["image_file"]
    names = set(get_categories(table).values())
    return table if len(names) > 1 else table.drop(columns="label")


def _read_coco_file(path: Path, excluded: RowKeys) -> pd.DataFrame:
    """Read one COCO file. A polygon or mask defines the ellipse; other fields become columns."""
    with open_json_entries(
        path, dict, "COCO annotations: an object with images and annotations"
    ) as coco:
        images = make_entry_table(coco["images"], path, "file_name", "id").rename(
            columns=_COLUMN_RENAMES
        )
        reject_rows(
            images,
            images["image"].isna() | images["image_id"].duplicated(),
            "an image needs a file_name and a unique id",
        )
        images["image"] = images["image"].astype(str).str.replace("\\", "/")
        objects = make_entry_table(coco.get("annotations", []), path, "image_id", "category_id")
        objects = drop_rows(objects, excluded)
        reject_rows(
            objects,
            ~objects["image_id"].isin(images["image_id"]),
            "no image has this id",
            "image_id",
        )
        rows = objects.drop(
            columns=[*_PARSED_FIELDS, *images.columns.drop("image_id")], errors="ignore"
        )
        rows = rows.assign(
            **_parse_shape_columns(objects, images), ignore=_parse_ignore_flags(objects)
        )
        has_shape = rows.reindex(columns=["x1", "cx", "outline"]).notna().any(axis=1)
        reject_rows(objects, ~has_shape, "an annotation has no bbox")
        names = {
            as_text(category["id"]): str(category["name"])
            for category in coco.get("categories", [])
        }
        if len(names) > 1:
            rows["label"] = objects["category_id"].map(as_text).map(names)
        table = images.merge(rows.reset_index(), how="left", on="image_id").set_index("index")
        table.index = pd.Index(table.index.fillna(0).astype(int), name=None)
        for name in table.columns.difference([*BOX, *ELLIPSE]):
            table[name] = (
                table[name].astype(float)
                if name in _NUMERIC_COLUMNS
                else table[name].map(as_text).astype(object)
            )
        if "slice" in table:
            table["slice"] = pd.to_numeric(table["slice"]).astype("Int64")
    return attach_categories(table, names)


def _parse_ignore_flags(objects: pd.DataFrame) -> pd.Series:
    """Return 1 for ``ignore`` or ``iscrowd``, except CVAT's RLE shapes, which are all crowds."""
    columns = objects.reindex(columns=["ignore", "iscrowd", "segmentation", "attributes"])
    flags = columns[["ignore", "iscrowd"]].map(as_text)
    is_rle = columns["segmentation"].map(lambda cell: isinstance(cell, dict))
    is_cvat = columns["attributes"].map(lambda cell: isinstance(cell, dict))
    is_crowd = parse_flags(flags, "iscrowd").astype(bool) & ~(is_rle & is_cvat).astype(bool)
    return (parse_flags(flags, "ignore").astype(bool) | is_crowd).astype(int)


def _parse_shape_columns(objects: pd.DataFrame, images: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return ``bbox`` and ``ellipse`` columns, completed from ``segmentation`` and ``rotation``."""
    columns: dict[str, np.ndarray] = parse_coco_shapes(objects)
    if not {"segmentation", "attributes"} & set(objects):
        return columns
    columns["outline"] = np.full(len(objects), None)
    sizes = images.set_index("image_id").reindex(
        objects["image_id"], columns=["image_height", "image_width"]
    )
    shape_fields = objects.reindex(columns=["segmentation", "attributes"]).to_numpy()
    failures = {}
    for index, size in enumerate(sizes.to_numpy(float)):
        explicit_cells = {name: columns[name][index] for name in (*BOX, *ELLIPSE)}
        try:
            segmentation, attributes = shape_fields[index]
            for name, cell in _make_annotation_cells(
                segmentation, attributes, explicit_cells, size
            ).items():
                columns[name][index] = cell
        except InputError as error:
            failures[index] = str(error)
    raise_row_error(objects.iloc[list(failures)], list(failures.values()))
    return columns


def _make_annotation_cells(
    segmentation: Any, attributes: Any, explicit_cells: Cells, size: np.ndarray
) -> Cells:
    cells: Cells = {}
    if isinstance(segmentation, dict) and segmentation.get("counts"):
        cells = to_shape_columns(_fit_rle_shape(segmentation, size))
    elif isinstance(segmentation, list) and (polygons := _parse_polygons(segmentation)):
        cells = make_polygon_cells(polygons)
    degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
    if degrees % 180:  # CVAT's bbox is that of the shape before rotation
        box = np.array([explicit_cells[name] for name in BOX])
        if cells.keys() <= set(BOX):
            cells = make_rotated_box_cells((box[:2] + box[2:]) / 2, box[2:] - box[:2], degrees)
        return dict.fromkeys(BOX, np.nan) | cells
    return {
        name: cell for name, cell in cells.items() if np.isnan(explicit_cells.get(name, np.nan))
    }


def _parse_polygons(segmentation: list[Any]) -> list[np.ndarray]:
    is_flat = bool(segmentation) and not isinstance(segmentation[0], list)
    polygons = [
        np.array(polygon, float) for polygon in ([segmentation] if is_flat else segmentation)
    ]
    if any(coordinates.size % 2 or not np.isfinite(coordinates).all() for coordinates in polygons):
        raise InputError("a `segmentation` polygon must be pairs of finite numbers: x y x y ...")
    return [coordinates.reshape(-1, 2) for coordinates in polygons if coordinates.size >= 6]


def _fit_rle_shape(rle: dict[str, Any], image_size: np.ndarray) -> np.ndarray:
    from pycocotools import mask as coco_mask

    height, width = map(int, rle["size"])
    check_image_size(Path("its RLE mask"), height, width)
    counts = rle["counts"]
    size_error = InputError(f"its RLE does not add up to {width} x {height} pixels")
    rle = {"size": [height, width], "counts": counts}
    if isinstance(counts, list):
        if min(counts) < 0 or sum(counts) != height * width:
            raise size_error
        rle = coco_mask.frPyObjects(rle, height, width)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # from NumPy, in pycocotools
        decoded = coco_mask.decode(rle)
    # pycocotools leaves the pixels after the last run uninitialized.
    if isinstance(counts, str) and coco_mask.encode(decoded)["counts"].decode() != counts:
        raise size_error
    mask = decoded > 0
    if not mask.any():
        raise InputError("the RLE mask in `segmentation` is empty")
    size = mask.shape if np.isnan(image_size).any() else tuple(image_size.astype(int))
    return scale_shape(
        fit_pixel_shape(mask), compute_mask_scale(mask.shape, size, "of this annotation")
    )
