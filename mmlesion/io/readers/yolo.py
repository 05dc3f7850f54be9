"""YOLO directories, as written by Ultralytics, Roboflow, CVAT and labelImg."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.files import get_relative_name, iterate_files, track_progress
from mmlesion.io.images.raster import is_raster_file, read_raster_shape
from mmlesion.io.readers.base import READERS, Annotations, Note
from mmlesion.io.readers.reconciliation import list_dataset_files
from mmlesion.io.readers.shape_cells import (
    ROW,
    Cells,
    is_rectangle,
    make_box_cells,
    make_corner_cells,
    make_polygon_cells,
    make_shape_table,
    read_bytes,
    translate_format_errors,
)
from mmlesion.io.table.row_errors import SOURCE_FILE, RowKeys, drop_rows, raise_row_error
from mmlesion.io.table.schema import normalize_split_name

_SPLITS = ("train", "val", "test")
_NON_SPLIT_KEYS = {
    "path",
    "names",
    "nc",
    "download",
    "roboflow",
    "kpt_shape",
    "flip_idx",
    "channels",
}
_CLASS_LISTS = "classes.txt", "labels/classes.txt", "obj.names"
_NON_LABEL_STEMS = {"classes", "train", "val", "valid", "validation", "test", "readme"}
_CLASS_KEY = re.compile(rb"(?<!\S)(names|nc)\s*:")
_LABEL_LINE = re.compile(rb"\W*\d+([ \t]+[-+.,\de]+){4}")
_COORDINATE_TOLERANCE = 0.25  # fraction of the image size; rotated box corners can be outside
_ERROR_COLUMN = "fault"


@READERS.register_module()
class YoloReader:
    """Reader for YOLO box, rotated box and polygon labels."""

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is a YAML file, or a directory with a data.yaml or labels."""
        if path.is_file():
            return path.suffix.lower() in (".yaml", ".yml")
        if _find_data_yaml(path):
            return True
        label_files = (
            _find_label_file(file) for file in iterate_files(path) if is_raster_file(file)
        )
        return any(map(_has_labels, filter(None, label_files)))

    def read(self, path: Path, excluded: RowKeys = ()) -> Annotations:
        """Read the label files of the dataset at ``path``, without the ``excluded`` rows."""
        root = path if path.is_dir() else path.parent
        data_yaml = path if path.is_file() else _find_data_yaml(path)
        entries = _read_data_yaml(data_yaml) if data_yaml else {}
        with translate_format_errors(data_yaml or root, "YOLO's data.yaml"):
            classes = _read_classes(root, entries)
            splits, notes = _find_splits(root, entries, data_yaml or root)
        rows = []
        unannotated = []
        for split, image_paths in splits.items():
            label_files = {image_path: _find_label_file(image_path) for image_path in image_paths}
            if not any(label_files.values()):
                if split in ("train", "val", ""):
                    raise InputError(
                        f"no image such as {image_paths[0]} has a label file under labels/ or in "
                        "the same directory"
                    )
                unannotated += [get_relative_name(image_path, root) for image_path in image_paths]
                continue
            progress = track_progress(label_files.items(), "Reading labels", len(image_paths))
            split_rows = [
                row
                for image_path, file in progress
                for row in _read_label_rows(image_path, file, root, classes, entries)
            ]
            split_rows += _iterate_orphan_labels(label_files, splits, root)
            rows += [row | ({"split": split} if split else {}) for row in split_rows]
        if not rows:
            raise InputError(f"{path} contains no image with a .txt label file")
        used_labels = sorted({row["label"] for row in rows if "label" in row})
        table = drop_rows(
            make_shape_table(rows, classes or {name: name for name in used_labels}), excluded
        )
        if _ERROR_COLUMN in table:
            invalid_rows = table[table[_ERROR_COLUMN].notna()]
            raise_row_error(invalid_rows, invalid_rows[_ERROR_COLUMN].tolist())
        table = table.drop(columns=_ERROR_COLUMN, errors="ignore")
        if "label" in table and classes:  # results use class indices, also after convert
            table["category_id"] = table["label"].map({name: key for key, name in classes.items()})
        files = (root / name for name in unannotated)
        notes.append(
            Note.from_files("excluded", "images of a test split without labels", files, root)
        )
        inventory = list_dataset_files(root, ".txt")
        inventory = [file for file in inventory if file.suffix != ".txt" or _has_labels(file)]
        return Annotations(
            table, data_yaml or root, root, notes, unannotated=unannotated, inventory=inventory
        )


def _find_data_yaml(directory: Path) -> Path | None:
    files = sorted([*directory.glob("[!.]*.yaml"), *directory.glob("[!.]*.yml")])
    candidates = [
        file for file in files if file.stem == "data" or _CLASS_KEY.search(read_bytes(file))
    ]
    return min(candidates, key=lambda file: not file.stem.startswith("data"), default=None)


def _read_data_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        entries = yaml.safe_load(read_bytes(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML ({' '.join(str(error).split())[:200]})") from None
    if not isinstance(entries, dict):
        raise InputError(f"{path} is not YOLO's data.yaml: expected a mapping with the key 'names'")
    return entries


def _read_classes(root: Path, entries: dict[str, Any]) -> dict[str, str]:
    names = entries.get("names")
    if names is None and (
        class_files := [root / name for name in _CLASS_LISTS if (root / name).is_file()]
    ):
        names = read_bytes(class_files[0]).decode("utf-8-sig").strip().splitlines()
    indexed_names = list(names.items() if isinstance(names, dict) else enumerate(names or ()))
    if not all(isinstance(name, str | int) for _, name in indexed_names):
        raise ValueError("each entry of `names` must be a string or an integer")
    return {str(index): str(name).strip() for index, name in indexed_names}


def _find_splits(
    root: Path, entries: dict[str, Any], data_yaml: Path
) -> tuple[dict[str, list[Path]], list[Note]]:
    """Return the images of each split, and notes on the excluded splits.

    Without splits, all images are under the key ``""``.
    """
    splits: dict[str, list[Path]] = {}
    notes = []
    locations = _list_split_locations(root, entries)
    for split in dict.fromkeys([*filter(locations.__contains__, _SPLITS), *locations]):
        image_paths = sorted(
            {file for location in locations[split] for file in _list_images(location, root)}
        )
        if image_paths and image_paths not in splits.values():
            splits[split] = image_paths
        elif split in _SPLITS:  # small datasets often use the train images for val
            reason = "duplicates another" if image_paths else "has no images on disk"
            notes.append(
                Note.from_files("excluded", f"split, {split}, {reason}", [data_yaml], root)
            )
    directory = root / "images" if (root / "images").is_dir() else root
    if not splits and (image_paths := _list_images(directory, root)):
        splits[""] = image_paths
    return splits, notes


def _list_split_locations(root: Path, entries: dict[str, Any]) -> dict[str, list[Path]]:
    """Return the directories or file lists of each split, by ``data.yaml`` or else by name."""
    locations: dict[str, list[Path]] = {}
    if any(normalize_split_name(str(key)) in _SPLITS for key in entries):
        for key, value in entries.items():
            split = normalize_split_name(str(key))
            for name in value if isinstance(value, list) else [value]:
                if (
                    name
                    and key not in _NON_SPLIT_KEYS
                    and (split in _SPLITS or isinstance(name, str))
                ):
                    location = _resolve_location(root, entries.get("path") or "", name, split)
                    # Any other key that refers to a directory inside the dataset is also a split.
                    if split in _SPLITS or (
                        location.is_dir() and root.resolve() in location.resolve().parents
                    ):
                        locations.setdefault(split, []).append(location)
    else:
        for directory in sorted([*root.glob("images/*/"), *root.glob("*/")]):
            if (split := normalize_split_name(directory.name)) in _SPLITS:
                locations.setdefault(split, []).append(directory)
    return locations


def _resolve_location(root: Path, base: str, name: str, split: str) -> Path:
    """Resolve a path from data.yaml or a file list.

    ``base`` is often a path on another machine, and Roboflow's paths have a spurious ``../``
    prefix.
    """
    name = name.replace("\\", "/")
    segments = Path(name).parts
    stripped_paths = (root.joinpath(*segments[start:]) for start in range(1, len(segments)))
    explicit_paths = [root / base / name, root / name]
    candidates = (
        [*stripped_paths, *explicit_paths]
        if segments[:1] == ("..",)
        else [*explicit_paths, *stripped_paths]
    )
    location = next((location for location in candidates if location.exists()), None)
    if location is None and split == "train":
        raise InputError(f"{root}: the {split} path {name} in data.yaml does not exist")
    return location or root / name


def _list_images(location: Path, root: Path) -> list[Path]:
    if location.is_dir():
        return list(filter(is_raster_file, iterate_files(location)))
    if not location.is_file():
        return []
    lines = read_bytes(location).decode("utf-8-sig").splitlines()
    return [
        _resolve_location(location.parent, str(root), line.strip(), "")
        for line in lines
        if line.strip()
    ]


def _find_label_file(image_path: Path) -> Path | None:
    """Return the label file: with the last ``images`` replaced by ``labels``, or as a sibling."""
    segments = image_path.with_suffix(".txt").parts
    candidates = [
        Path(*segments[:index], "labels", *segments[index + 1 :])
        for index in reversed(range(len(segments) - 1))
        if segments[index].lower() == "images"
    ]
    return next(filter(Path.is_file, [*candidates[:1], image_path.with_suffix(".txt")]), None)


def _iterate_orphan_labels(
    label_files: dict[Path, Path | None], splits: dict[str, list[Path]], root: Path
) -> Iterator[Cells]:
    """Yield a row per label file without an image: a renamed image would count as negative."""
    stems = {image_path.stem for image_paths in splits.values() for image_path in image_paths}
    image_directories = {image_path.parent for image_path in label_files}
    for directory in sorted({file.parent for file in label_files.values() if file}):
        image_directory = next(
            image_path.parent
            for image_path, file in label_files.items()
            if file and file.parent == directory
        )
        stems |= {file.stem for file in image_directory.iterdir() if is_raster_file(file)}
        for file in sorted(directory.glob("[!.]*.txt")):
            is_other_text = file.stem.lower().partition(".")[0] in _NON_LABEL_STEMS
            if (
                file.stem not in stems
                and not is_other_text
                and (directory not in image_directories or _has_labels(file))
            ):
                image = get_relative_name(image_directory / f"{file.stem}.png", root)
                yield {"image": image, SOURCE_FILE: file, ROW: 0}


def _has_labels(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_LABEL_LINE.match(file.read(256)))


def _read_label_rows(
    image_path: Path, label_file: Path | None, root: Path, classes: dict[str, str], entries: dict
) -> Iterator[Cells]:
    image = {
        "image": get_relative_name(image_path, root),
        SOURCE_FILE: label_file or image_path,
        ROW: 0,
    }
    text = read_bytes(label_file).decode("utf-8-sig", "replace") if label_file else ""
    lines = [
        (line_number, line.split())
        for line_number, line in enumerate(text.splitlines(), 1)
        if line.strip()
    ]
    try:
        size = np.array(read_raster_shape(image_path)[::-1]) if lines else None
    except InputError as error:
        yield image | {"unusable": str(error)}
        return
    if size is None:
        yield image
        return
    for line_number, tokens in lines:
        try:
            cells = _parse_label_line(
                tokens[:5] if "kpt_shape" in entries else tokens, size, classes
            )
        except InputError as error:
            cells = {_ERROR_COLUMN: str(error)}
        yield image | {ROW: line_number} | cells


def _parse_label_line(tokens: list[str], size: np.ndarray, classes: dict[str, str]) -> Cells:
    try:
        values = np.array([token.replace(",", ".") for token in tokens], float)
    except ValueError:
        values = np.empty(0)
    if len(values) < 5 or len(values) % 2 == 0 or not np.isfinite(values).all():
        raise InputError(
            "expected a class index followed by cx cy w h, or by a polygon x y x y ..., "
            f"got {len(tokens)} fields"
        )
    class_id = f"{values[0]:g}"
    if not class_id.isdecimal() or (classes and class_id not in classes):
        raise InputError(
            f"the class is {class_id}, expected one of "
            f"{format_truncated_list(classes or ['0, 1, 2 ...'])} (the indices of `names`)"
        )
    if np.abs(values[1:] - 0.5).max() > 0.5 + _COORDINATE_TOLERANCE:
        raise InputError(
            "YOLO coordinates must be normalized to [0, 1], but these look like pixels "
            f"(up to {values[1:].max():g})"
        )
    points = values[1:].reshape(-1, 2) * size
    if len(points) == 2:
        if (points[1] <= 0).any():
            raise InputError(
                f"a box needs `w` and `h` above 0, got {values[3]:g} and {values[4]:g}"
            )
        shape = make_box_cells(points[0] + np.outer([-0.5, 0.5], points[1]))
    else:
        shape = make_corner_cells(points) if is_rectangle(points) else make_polygon_cells([points])
    return shape | {"label": classes.get(class_id, class_id)}
