"""The raw directories of nnU-Net, nnDetection and the Decathlon: a label map for each image."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmlesion.errors import InputError
from mmlesion.io.images.raster import RASTER_SUFFIXES
from mmlesion.io.images.volume_files import VOLUME_SUFFIXES
from mmlesion.io.readers.base import READERS, Annotations, Note
from mmlesion.io.readers.reconciliation import list_dataset_files
from mmlesion.io.readers.shape_cells import (
    ROW,
    make_shape_table,
    read_json,
    translate_format_errors,
)
from mmlesion.io.table.label_selection import attach_categories
from mmlesion.io.table.row_errors import SOURCE_FILE

DATASET_JSON = "dataset.json"
_NNDETECTION_DIRECTORY = "raw_splitted"
_SUFFIX = re.compile(f"({'|'.join(map(re.escape, VOLUME_SUFFIXES + RASTER_SUFFIXES))})$", re.I)
_CHANNEL = re.compile(r"(.+)_(\d{4})")


@READERS.register_module()
class NNUNetReader:
    """Reader for nnU-Net, nnDetection and Medical Segmentation Decathlon datasets."""

    def matches(self, path: Path) -> bool:
        """Return whether the dataset root for ``path`` contains imagesTr/."""
        return (_find_root(path) / "imagesTr").is_dir()

    def read(self, path: Path) -> Annotations:
        """Read the cases and the label definitions of the dataset at ``path``."""
        root = _find_root(path)
        dataset_json = root / DATASET_JSON
        if not dataset_json.is_file() and root.resolve().name == _NNDETECTION_DIRECTORY:
            dataset_json = root.resolve().parent / DATASET_JSON
        if not dataset_json.is_file():
            raise InputError(f"{root} has no {DATASET_JSON}, which must define `labels`")
        with translate_format_errors(dataset_json, "nnU-Net's or the Decathlon's dataset.json"):
            entries = read_json(dataset_json)
            channels = (entries.get(key) for key in ("channel_names", "modality", "modalities"))
            annotations = _list_cases(
                root, dataset_json, _find_ct_channel(next(filter(None, channels), {}))
            )
            # The reorienting reader converts both files to one axis order before pairing voxels.
            is_reoriented = "Reorient" in str(entries.get("overwrite_image_reader_writer"))
            annotations = replace(annotations, pairs_by_index=not is_reoriented)
            if "modalities" in entries or _has_instance_files(root):
                return _add_instance_labels(annotations, entries["labels"])
            return replace(annotations, mask_labels=_parse_label_values(entries["labels"]))


def _find_root(path: Path) -> Path:
    root = path.parent if path.name == DATASET_JSON else path
    nested_root = root / _NNDETECTION_DIRECTORY
    return nested_root if nested_root.is_dir() and not (root / "imagesTr").is_dir() else root


def _list_cases(root: Path, dataset_json: Path, channel: int) -> Annotations:
    rows = list(_iterate_cases(root, "Tr", channel))
    if not rows:
        raise InputError(f"{root / 'imagesTr'} contains no volume or 2D image")
    test_rows = list(_iterate_cases(root, "Ts", channel))
    listed = {row["image"] for row in [*rows, *test_rows]}
    images = (
        name
        for subset in ("Tr", "Ts")
        for name in _list_files_by_stem(root, f"images{subset}").values()
    )
    other_channels = [root / name for name in images if name not in listed]
    unannotated = []
    if (root / "labelsTs").is_dir() and test_rows:
        rows = [row | {"split": "train"} for row in rows]
        rows += [row | {"split": "test"} for row in test_rows]
    else:
        unannotated = [row["image"] for row in test_rows]
    unused = {
        "images in imagesTs, without labelsTs": [root / name for name in unannotated],
        f"images belong to a channel other than {channel:04d}": other_channels,
    }
    notes = [
        Note.from_files("excluded", description, files, root)
        for description, files in unused.items()
    ]
    table = make_shape_table(
        [row | {SOURCE_FILE: root / row.get("mask", row["image"]), ROW: 0} for row in rows], {}
    )
    inventory = list_dataset_files(root)
    return Annotations(
        table, dataset_json, root, notes, unannotated=unannotated, inventory=inventory
    )


def _has_instance_files(root: Path) -> bool:
    return any(b'"instances"' in file.read_bytes() for file in root.glob("labelsTr/[!.]*.json"))


def _add_instance_labels(annotations: Annotations, classes: dict[str, str]) -> Annotations:
    """Add the classes of nnDetection's instance masks, from the JSON file of each mask."""
    instance_labels = {}
    for mask in annotations.table.reindex(columns=["mask"])["mask"].dropna():
        file = annotations.root / _SUFFIX.sub(".json", mask)
        if not file.is_file():
            raise InputError(
                f"{file} does not exist, but must define the instance classes of {mask}"
            )
        with translate_format_errors(
            file, "nnDetection's list of instances, with classes of dataset.json"
        ):
            instances = read_json(file)["instances"].items()
            instance_labels[mask] = {
                int(value): str(classes[str(index)]) for value, index in instances
            }
    names = {str(key): str(name) for key, name in classes.items()}
    table = attach_categories(annotations.table, names)
    return replace(annotations, table=table, instance_labels=instance_labels)


def _parse_label_values(labels: dict[str, Any]) -> dict[str, list[int]]:
    """Return the mask values by name. nnU-Net maps names to values; the Decathlon the reverse."""
    if all(key.isdecimal() for key in labels):
        pairs = [(str(name), value) for value, name in labels.items()]
    else:
        pairs = list(labels.items())
    names: dict[str, list[int]] = {}
    for name, values in pairs:
        if foreground_values := [
            int(value) for value in (values if isinstance(values, list) else [values]) if int(value)
        ]:
            names.setdefault(name, []).extend(foreground_values)
    if not names:
        raise ValueError("`labels` defines only the background")
    return dict(sorted(names.items(), key=lambda pair: pair[1]))


def _find_ct_channel(channels: dict[str, str]) -> int:
    return min(
        (int(key) for key, name in channels.items() if str(name).upper()[:2] == "CT"), default=0
    )


def _iterate_cases(root: Path, subset: str, channel: int) -> Iterator[dict[str, str]]:
    images = _list_files_by_stem(root, f"images{subset}")
    masks = _list_files_by_stem(root, f"labels{subset}")
    cases = {}
    for stem, image in images.items():
        # Decathlon names have no channel suffix, but may still end in four digits.
        channel_match = None if stem in masks else _CHANNEL.fullmatch(stem)
        if (
            channel_match is None
            or int(channel_match[2]) == channel
            or channel_match[1] not in masks
        ):
            cases[
                channel_match[1] if channel_match and int(channel_match[2]) == channel else stem
            ] = image
    for case in sorted(cases.keys() | masks.keys()):
        missing_image = f"images{subset}/{Path(masks.get(case, '')).name}"
        row = {"image": cases.get(case, missing_image), "patient": case}
        if case in masks:
            yield row | {"mask": masks[case]}
        elif not _is_other_channel(case, cases):
            yield row | {"unusable": f"it has no label map in labels{subset}"}


def _is_other_channel(stem: str, cases: dict[str, str]) -> bool:
    channel_match = _CHANNEL.fullmatch(stem)
    return channel_match is not None and channel_match[1] in cases


def _list_files_by_stem(root: Path, directory: str) -> dict[str, str]:
    names = sorted(path.name for path in (root / directory).glob("[!.]*"))
    return {_SUFFIX.sub("", name): f"{directory}/{name}" for name in names if _SUFFIX.search(name)}
