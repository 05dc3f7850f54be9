"""Comparison of a reader's output with the files on disk, so that nothing is dropped silently."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mmlesion.io.files import iterate_files
from mmlesion.io.images.raster import RASTER_SUFFIXES
from mmlesion.io.images.volume_files import VOLUME_SUFFIXES
from mmlesion.io.readers.base import Annotations
from mmlesion.io.table.csv_reader import Note, transform_text
from mmlesion.io.table.row_errors import SOURCE_FILE
from mmlesion.io.table.schema import PATH
from mmlesion.io.table.shapes import GEOMETRY

# The last suffixes are unsupported formats, which must still be reported as unused.
_IMAGE_SUFFIXES = (*RASTER_SUFFIXES, *VOLUME_SUFFIXES, ".dcm", ".dicom", ".webp", ".gif", ".npy")


def list_dataset_files(directory: Path, *annotation_suffixes: str) -> list[Path]:
    """Return the images under ``directory``, and files with lowercase ``annotation_suffixes``."""
    suffixes = (*_IMAGE_SUFFIXES, *annotation_suffixes)
    return [path for path in iterate_files(directory) if path.name.lower().endswith(suffixes)]


def reconcile_annotations(annotations: Annotations) -> Annotations:
    """Drop the images that are symlinks to other images, and add a note on unused files.

    The table of ``annotations`` must have the ``resolved_path`` column.
    """
    if not annotations.inventory:
        return annotations
    table = annotations.table
    masks = table.reindex(columns=["mask"])["mask"].dropna().unique()
    used_paths = {
        *table[PATH],
        *table.reindex(columns=[SOURCE_FILE])[SOURCE_FILE].dropna(),
        *(annotations.root / name for name in masks),
        *(row.file for note in annotations.notes for row in note.rows),
        *annotations.used_files,
        annotations.source,
    }
    unused_files = _subtract_paths(annotations.inventory, used_paths)
    is_alias = _find_aliases(table)
    aliases = table[is_alias].drop_duplicates("image")
    notes = [
        Note.from_files("excluded", "files on disk are not used", unused_files, annotations.root),
        Note.from_rows("excluded", "images are symlinks to an image of the same split", aliases),
    ]
    return replace(annotations, table=table[~is_alias], notes=[*annotations.notes, *notes])


def _subtract_paths(paths: Iterable[Path], used_paths: set[Path | str]) -> list[Path]:
    """Return ``paths`` minus ``used_paths``. Resolving symlinks is slow, so compare text first."""
    remaining = list(paths)
    for normalize in os.path.abspath, os.path.realpath:
        if remaining:
            normalized_paths = {normalize(path) for path in used_paths}
            remaining = [path for path in remaining if normalize(path) not in normalized_paths]
    return remaining


def _find_aliases(table: pd.DataFrame) -> pd.Series:
    """Return which rows duplicate another image through a symlink and add no shape to it.

    A symlink in another split is leakage, which the duplicate image check reports.
    """
    is_link = transform_text(table[PATH], os.path.islink).to_numpy(bool)
    if not is_link.any():
        return pd.Series(False, table.index)
    columns = table.columns.intersection([*GEOMETRY, "label"])
    rows = table.reindex(columns=["image", "split", "slice"]).assign(
        file=transform_text(table[PATH], os.path.realpath).to_numpy(),
        is_link=is_link,
        shape=[
            repr(row) if pd.notna(row).any() else "" for row in table[columns].to_numpy().tolist()
        ],
    )
    aliases = set()
    for _, group in rows.groupby(["file", "split", "slice"], dropna=False):
        shapes = {name: set(values) - {""} for name, values in group.groupby("image")["shape"]}
        names = group.sort_values("is_link", kind="stable")["image"]
        primary_name = max(names, key=lambda name: len(shapes[name]))
        aliases |= {
            name for name in shapes if name != primary_name and shapes[name] <= shapes[primary_name]
        }
    return table["image"].isin(aliases)
