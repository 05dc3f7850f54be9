"""The masses of CBIS-DDSM, in any of its three download layouts.

Each layout stores a series in a directory named by its UID, or under one named by its case.
"""

import os
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, format_truncated_list, notify
from mmlesion.io.cache import Arrays, load_cached_arrays
from mmlesion.io.files import get_relative_name, track_progress
from mmlesion.io.images.grayscale import GRAYSCALE_SUFFIXES, read_brightness, read_image_shape
from mmlesion.io.masks.shapes import compute_mask_scale, fit_pixel_shape, scale_shape
from mmlesion.io.readers.base import READERS, Annotations, has_key_column
from mmlesion.io.table.csv_reader import Note, read_csv_table, require_columns
from mmlesion.io.table.row_errors import SOURCE_FILE, RowKeys, attach_source, reject_rows
from mmlesion.io.table.schema import finish_annotations
from mmlesion.io.table.shapes import BOX, ELLIPSE, to_shape_columns

TABLES = "mass_case_description_*_set.csv"
KEY = "roi_mask_file_path"

_COLUMN_RENAMES = {"patient_id": "patient", "left_or_right_breast": "side", "image_view": "view"}
_METADATA_COLUMNS = [
    "abnormality_id",
    "breast_density",
    "mass_shape",
    "mass_margins",
    "assessment",
    "pathology",
    "subtlety",
]
_PATH_COLUMNS = ["image_file_path", "cropped_image_file_path", KEY]


@READERS.register_module()
class CBISReader:
    """Reader for CBIS-DDSM."""

    lists_cases = False

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is a CBIS-DDSM table or a directory with mass tables."""
        return bool(_find_tables(path)) if path.is_dir() else has_key_column(path, KEY)

    def read(self, path: Path, excluded: RowKeys = ()) -> Annotations:
        """Read the masses at ``path``, without the ``excluded`` rows."""
        return _read_tables(_find_tables(path) if path.is_dir() else [path], excluded)


def _find_tables(root: Path) -> list[Path]:
    """Return the mass tables in ``root``, with the training table first."""
    return sorted([*root.glob(TABLES)] or [*root.glob(f"csv/{TABLES}")], reverse=True)


def _read_tables(tables: list[Path], excluded: RowKeys) -> Annotations:
    """Return one row per mass. The mask defines its shape, so a row without one is unusable.

    ``abnormality_id`` is not a ``lesion_id``: it differs between the views of some breasts.
    """
    directory = tables[0].parent
    files = _group_files_by_directory(directory.parent if directory.name == "csv" else directory)
    notes: list[Note] = []
    table = pd.concat([_read_table(path, files, notes, excluded) for path in tables])
    notes.append(
        Note.from_files(
            "excluded", "calcification tables", directory.glob("calc_case_*.csv"), directory
        )
    )
    if len(rescaled := table[table["mask_scale"].fillna(1) != 1]):
        notes.append(Note.from_rows("repaired", "masks were rescaled to their image", rescaled))
        notify(f"{len(rescaled):,} masks differ in size from their image, and were rescaled")
    aspect_errors = [reason for reason in table["unusable"].dropna() if "aspect" in reason]
    if aspect_errors:
        notify(f"These masses are unusable: {format_truncated_list(aspect_errors, 3)}")
    return Annotations(
        table, tables[0] if len(tables) == 1 else directory / TABLES, directory, notes
    )


def _read_table(
    path: Path, files: dict[str, list[Path]], notes: list[Note], excluded: RowKeys
) -> pd.DataFrame:
    raw_table = read_csv_table(path, key=KEY, notes=notes, excluded=excluded)
    require_columns(
        raw_table, [*_COLUMN_RENAMES, *_PATH_COLUMNS], ", so it is not a table of CBIS-DDSM"
    )
    for column in _PATH_COLUMNS:
        raw_table[column] = raw_table[column].fillna("").str.replace("\\", "/")
        is_valid = raw_table[column].str.fullmatch(
            r"Mass-(?:Training|Test)_[^/]+/[^/]+/[^/]+/[^/]+"
        )
        reject_rows(raw_table, ~is_valid, "expected Mass-<case>/<study>/<series>/<file>", column)
    rows = track_progress(raw_table.to_dict("records"), "Reading masks", len(raw_table))
    table = pd.DataFrame(
        [_resolve_row(row, files, path.parent) for row in rows], index=raw_table.index
    )
    table = table.reindex(columns=["image", *ELLIPSE, *BOX, "mask_scale", "unusable"])
    table["split"] = np.where(raw_table[KEY].str.startswith("Mass-Test"), "test", "train")
    table = table.join(
        raw_table[[*_COLUMN_RENAMES, *raw_table.columns.intersection(_METADATA_COLUMNS)]].rename(
            columns=_COLUMN_RENAMES
        )
    )
    table[SOURCE_FILE] = str(path)
    return finish_annotations(attach_source(table, path))


def _group_files_by_directory(root: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = defaultdict(list)
    for directory, _, names in os.walk(root, followlinks=True):
        images = [
            Path(directory, name)
            for name in sorted(names)
            if name.lower().endswith(GRAYSCALE_SUFFIXES) and name[0] != "."
        ]
        for segment in Path(directory).relative_to(root).parts:
            files[segment] += images
    return files


def _resolve_row(
    row: dict[str, Any], files: dict[str, list[Path]], directory: Path
) -> dict[str, Any]:
    def get_series_files(column: str) -> list[Path]:
        case, _, uid, _ = row[column].split("/")
        return files.get(uid) or files.get(case) or []

    image = min(get_series_files("image_file_path"), default=None)
    if image is None:
        return {"image": row["image_file_path"], "unusable": "its image is not on disk"}
    image_cells = {"image": get_relative_name(image, directory)}
    # The mask and the crop may have swapped file names, and sometimes swapped series.
    candidates = sorted({*get_series_files(KEY), *get_series_files("cropped_image_file_path")})
    try:
        mask = load_cached_arrays(
            "CBIS mask", [image, *candidates], partial(_trace_mask, image, candidates)
        )
    except InputError as error:
        return image_cells | {"unusable": str(error)}
    return image_cells | dict(
        zip([*ELLIPSE, *BOX, "mask_scale"], mask["row"].tolist(), strict=True)
    )


def _trace_mask(image: Path, candidates: list[Path]) -> Arrays:
    for path in sorted(candidates, key=lambda path: -np.prod(read_image_shape(path))):
        pixels = read_brightness(path)[0]
        mask = pixels > 0.5  # JPEG blurs a mask's edge
        is_binary = np.mean(np.abs(pixels[::2, ::2] - 0.5) > 0.3) > 0.95
        if not is_binary or not 0 < mask.mean() < 0.5:
            continue
        scale = compute_mask_scale(mask.shape, read_image_shape(image), path)
        cells = to_shape_columns(scale_shape(fit_pixel_shape(mask), scale))
        return {"row": np.array([*cells.values(), scale[0]])}
    raise InputError("its mask (roi_mask_file_path) is not on disk")
