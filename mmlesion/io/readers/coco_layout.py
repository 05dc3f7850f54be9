"""The directory layouts of COCO datasets from MMDetection, CVAT and Roboflow."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.files import get_relative_name, iterate_files

_PATTERNS = "annotations/[!.]*.json", "[!.]*.json", "*/[!.]*.json"
_KEYS = b'"images"', b'"annotations"', b'"categories"', b'"file_name"', b'"category_id"'
_END_BYTES = 65_536
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
_IMAGE_SAMPLE_SIZE = 20


def find_annotation_files(directory: Path) -> list[Path]:
    """Return the annotation files in ``directory`` for the first standard pattern that matches."""
    for pattern in _PATTERNS:
        if files := sorted(filter(_has_annotations, directory.glob(pattern))):
            return [file for file in files if file.name.startswith("instances_")] or files
    return []


def infer_splits(files: Sequence[Path], root: Path) -> list[str | None]:
    """Return each file's split from its path, as in ``instances_val2017.json`` or ``valid/``."""
    matches = [_SPLIT.findall(get_relative_name(file, root).lower()) for file in files]
    splits = [words[-1] if words else None for words in matches]
    if any(splits) and not all(splits):
        raise InputError(
            f"{root} has {format_truncated_list(file.name for file in files)}, and only some name "
            "a split: "
            "pass one file as DATA, or move the others out of the directory"
        )
    return splits


def find_image_directory(file: Path, names: Sequence[str]) -> Path:
    """Return the directory in which most ``names``, the ``file_name`` values of ``file``, exist."""
    parent = file.parent
    subset = file.stem.removeprefix("instances_")
    subsets = dict.fromkeys([subset, *_SPLIT.findall(file.stem.lower()), parent.name])
    subdirectories = [
        template.format(name) for name in subsets for template in ("images/{}", "{}", "{}/images")
    ]
    bases = [parent, file.parent / ".."]  # not resolved, to preserve symlinks
    candidates = [
        parent,
        *(base / name for base in bases for name in [*subdirectories, "images", "data", ""]),
    ]
    sample = names[:: 1 + len(names) // _IMAGE_SAMPLE_SIZE]
    return max(
        candidates, key=lambda directory: sum((directory / name).is_file() for name in sample)
    )


def locate_images(file: Path, names: Sequence[str], root: Path) -> dict[str, Path]:
    """Return the path of each ``file_name`` of an annotation ``file`` in the dataset at ``root``.

    Exporters such as Label Studio prefix ``names`` with internal directories. An image that is not
    found is matched by its base name, if that is unique in the file and on disk.
    """
    directory = find_image_directory(file, names)
    paths = {name: directory / name for name in names}
    if missing := [name for name in names if "/" in name and not paths[name].is_file()]:
        name_counts = Counter(posixpath.basename(name) for name in names)
        paths_by_name = defaultdict(list)
        for path in iterate_files(root):
            paths_by_name[path.name].append(path)
        for name in missing:
            base_name = posixpath.basename(name)
            local_paths = [path for path in paths_by_name[base_name] if file.parent in path.parents]
            if (
                name_counts[base_name] == 1
                and len(matches := local_paths or paths_by_name[base_name]) == 1
            ):
                paths[name] = matches[0]
    return paths


def list_annotation_files(directory: Path) -> list[Path]:
    """Return all COCO annotation files under ``directory``, including those that are not read."""
    return [
        path
        for path in iterate_files(directory)
        if path.suffix == ".json" and _has_annotations(path)
    ]


def _has_annotations(path: Path) -> bool:
    """Return whether ``path`` has COCO keys. Read only both ends, since the file may be large."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head_and_tail = file.read(_END_BYTES)
        file.seek(max(0, path.stat().st_size - _END_BYTES))
        head_and_tail += file.read()
    # A corrupt file with a standard name must raise an error, not silently drop a split.
    has_standard_name = path.name.startswith("instances_") or path.name.endswith(".coco.json")
    return has_standard_name or sum(key in head_and_tail for key in _KEYS) >= 3
