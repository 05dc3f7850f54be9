"""labelme: one JSON file per image. A shape's 1-based index is its row number in messages."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image

from mmlesion.errors import InputError
from mmlesion.io.files import get_relative_name, iterate_files, track_progress
from mmlesion.io.images.raster import RASTER_SUFFIXES, check_image_size, is_raster_file
from mmlesion.io.masks.shapes import fit_pixel_shape
from mmlesion.io.readers.base import READERS, Annotations, Note
from mmlesion.io.readers.reconciliation import list_dataset_files
from mmlesion.io.readers.shape_cells import (
    ROW,
    Cells,
    make_box_cells,
    make_corner_cells,
    make_polygon_cells,
    make_rotated_box_cells,
    make_shape_table,
    read_json,
    translate_format_errors,
)
from mmlesion.io.table.row_errors import SOURCE_FILE
from mmlesion.io.table.shapes import to_shape_columns

_START_BYTES = 4096


@READERS.register_module()
class LabelmeReader:
    """Reader for labelme JSON files."""

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is a labelme file or a directory that contains one."""
        return any(map(_is_labelme, iterate_files(path))) if path.is_dir() else _is_labelme(path)

    def read(self, path: Path) -> Annotations:
        """Read the shapes of all labelme files at ``path``."""
        root = path if path.is_dir() else path.parent
        files = list(iterate_files(path)) if path.is_dir() else [path]
        # A truncated file may lack labelme's keys, but still has the stem of its image.
        image_stems = {file.with_suffix("") for file in files if is_raster_file(file)}
        annotated = [
            file
            for file in files
            if _is_labelme(file) or (_is_json(file) and file.with_suffix("") in image_stems)
        ]
        rows: list[Cells] = []
        for file in track_progress(annotated, "Reading labels", len(annotated)):
            with translate_format_errors(file, "a labelme file"):
                rows += _read_rows(file, root)
        names = {row["image"] for row in rows}
        image_names = (get_relative_name(file, root) for file in files if is_raster_file(file))
        unannotated = [name for name in image_names if name not in names]
        description = "images have no JSON; for an image without lesions, save one without shapes"
        notes = [
            Note.from_files("excluded", description, (root / name for name in unannotated), root)
        ]
        labels = sorted({row["label"] for row in rows if "label" in row})
        table = make_shape_table(rows, {name: name for name in labels})
        inventory = list_dataset_files(path, ".json") if path.is_dir() else []
        return Annotations(table, path, root, notes, unannotated=unannotated, inventory=inventory)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def _is_labelme(path: Path) -> bool:
    if not _is_json(path):
        return False
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    return any(key in start for key in (b'"shapes"', b'"imagePath"', b'"imageData"'))


def _read_rows(file: Path, root: Path) -> Iterator[Cells]:
    entries = read_json(file)
    image = {"image": get_relative_name(_find_image(file, entries.get("imagePath") or ""), root)}
    image |= {"image_width": entries.get("imageWidth"), "image_height": entries.get("imageHeight")}
    lesions: dict[Any, list[tuple[int, dict]]] = {}
    for row_number, shape in enumerate(entries["shapes"], 1):
        # Polygons with the same group_id are components of one lesion.
        is_component = shape.get("group_id") is not None and _get_shape_type(shape) == "polygon"
        key = (shape["label"], shape["group_id"]) if is_component else row_number
        lesions.setdefault(key, []).append((row_number, shape))
    for components in lesions.values():
        row_number, first_shape = components[0]
        try:
            cells = _make_lesion_cells([shape for _, shape in components], file)
        except InputError as error:
            raise InputError(f"{file}, row {row_number}: {error}") from None
        yield (
            image
            | {SOURCE_FILE: file, ROW: row_number, "label": str(first_shape["label"]).strip()}
            | cells
        )
    if not lesions:
        yield image | {SOURCE_FILE: file, ROW: 0}


def _find_image(file: Path, stored_path: str) -> Path:
    """Return the image of ``file``. Prefer the same stem: renaming leaves ``imagePath`` stale."""
    explicit_path = file.parent / stored_path.replace("\\", "/")
    same_stem_paths = [
        file.with_suffix(variant)
        for suffix in RASTER_SUFFIXES
        for variant in (suffix, suffix.upper())
    ]
    preferred = [explicit_path] if explicit_path.stem == file.stem else []
    candidates = [
        *preferred,
        *same_stem_paths,
        explicit_path,
        file.parent / PureWindowsPath(stored_path).name,
    ]
    return next(
        filter(Path.is_file, candidates), explicit_path if stored_path else same_stem_paths[0]
    )


def _get_shape_type(shape: dict[str, Any]) -> str:
    return shape.get("shape_type") or "polygon"


def _make_lesion_cells(components: list[dict[str, Any]], file: Path) -> Cells:
    outlines = [np.array(shape["points"], float).reshape(-1, 2) for shape in components]
    if not all(len(points) and np.isfinite(points).all() for points in outlines):
        raise InputError("a shape's `points` must be a non-empty list of finite numbers")
    if not str(components[0]["label"] or "").strip():
        raise InputError("a shape's `label` must not be empty")
    points = outlines[0]
    match shape_type := _get_shape_type(components[0]):
        case "polygon":
            return make_polygon_cells(outlines)
        case "rectangle" if len(points) == 2:
            return make_box_cells(points)
        case "rectangle" | "oriented_rectangle" | "rotation" if len(points) == 4:
            return make_corner_cells(points)
        case "circle" if len(points) == 2:
            diameter = 2 * np.hypot(*(points[1] - points[0]))
            return make_rotated_box_cells(points[0].tolist(), [diameter, diameter], 0)
        case "mask":
            return _make_mask_cells(components[0]["mask"], points.min(0), file)
    return {
        "unusable": f"it has a {shape_type}, which is not a region; exclude its label with --labels"
    }


def _make_mask_cells(encoded: str, corner: np.ndarray, file: Path) -> Cells:
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as image:
            check_image_size(file, image.height, image.width)
            mask = np.asarray(image.convert("L")) > 0
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise InputError("the shape's `mask` is not a valid PNG") from None
    if not mask.any():
        raise InputError("the shape's `mask` is empty")
    return to_shape_columns(fit_pixel_shape(mask, tuple(np.floor(corner))))
