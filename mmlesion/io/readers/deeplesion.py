"""DeepLesion in the NIH layout: DL_info.csv and Images_png/ in one directory."""

from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.io.images.raster import HU_OFFSET
from mmlesion.io.readers.base import READERS, Annotations, is_dataset_table
from mmlesion.io.table.csv_reader import Note, parse_flags, read_csv_table, require_columns
from mmlesion.io.table.row_errors import RowKeys, reject_rows
from mmlesion.io.table.shapes import BOX, DIAMETERS, find_irregular_diameters

TABLE = "DL_info.csv"
KEY = "file_name"

_SPLITS = {1: "train", 2: "val", 3: "test"}
_LESION_TYPES = [
    "bone",
    "abdomen",
    "mediastinum",
    "liver",
    "lung",
    "kidney",
    "soft tissue",
    "pelvis",
]
_CODE_COLUMNS = ["train_val_test", "coarse_lesion_type"]
_LIST_LENGTHS = {"measurement_coordinates": 8, "bounding_boxes": 4, "spacing_mm_px": 3}


@READERS.register_module()
class DeepLesionReader:
    """Reader for DeepLesion."""

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is the DeepLesion table or its directory."""
        # INbreast's table has a column of the same name.
        return is_dataset_table(path, TABLE, KEY) and path.name != "INbreast.csv"

    def read(self, path: Path, excluded: RowKeys = ()) -> Annotations:
        """Read the lesions at ``path``, without the ``excluded`` rows."""
        return _read_lesion_info(path / TABLE if path.is_dir() else path, excluded)


def _read_lesion_info(path: Path, excluded: RowKeys) -> Annotations:
    """Convert DL_info.csv to a lesion table, without the rows that its authors mark as noisy."""
    notes: list[Note] = []
    info = read_csv_table(
        path, key=KEY, numbers=[*_CODE_COLUMNS, "patient_age"], notes=notes, excluded=excluded
    )
    require_columns(
        info,
        [*_CODE_COLUMNS, *_LIST_LENGTHS, "possibly_noisy"],
        ", so it is not DeepLesion's table",
    )
    is_noisy = parse_flags(info, "possibly_noisy") == 1
    notes.append(
        Note.from_rows(
            "excluded", "rows marked Possibly_noisy", info[is_noisy].rename(columns={KEY: "image"})
        )
    )
    irregular = find_irregular_diameters(
        _parse_list_column(info, "measurement_coordinates")[is_noisy]
    )
    anomaly_counts = {
        description: int(is_irregular.sum()) for description, is_irregular in irregular.items()
    }
    info = info[~is_noisy]
    name = info[KEY].str.extract(r"^((\d{6})_\d+_\d+)_(\d+\.png)$")
    reject_rows(info, name[0].isna(), "expected a name like 000089_01_01_037.png", KEY)
    split = info["train_val_test"].map(_SPLITS)
    reject_rows(info, split.isna(), "expected 1, 2 or 3", "train_val_test")
    diameters, boxes, spacing = (_parse_list_column(info, column) for column in _LIST_LENGTHS)

    table = pd.DataFrame({"image": info[KEY], "patient": name[1], "split": split})
    table["image_file"] = _find_image_directory(path.parent) + "/" + name[0] + "/" + name[2]
    table["spacing_mm"] = spacing[:, 0]
    table["slice_interval_mm"] = spacing[:, 2]
    table["hu_min"] = -float(HU_OFFSET)
    table["hu_max"] = HU_OFFSET - 1.0
    # The center of the first pixel is 1 in DeepLesion, and 0.5 in a lesion table.
    table[DIAMETERS] = diameters - 0.5
    table[BOX] = boxes - 0.5
    table["lesion_type"] = info["coarse_lesion_type"].map(dict(enumerate(_LESION_TYPES, 1)))
    if "dicom_windows" in info:
        table[["window_min", "window_max"]] = _parse_list_column(info, "dicom_windows", 2)
    for column in info.columns.intersection(["patient_gender", "patient_age"]):
        table[column] = info[column]
    if "image_size" in info:
        table[["image_width", "image_height"]] = _parse_list_column(info, "image_size", 2)
    return Annotations(table, path, path.parent, notes, oddities_excluded=anomaly_counts)


def _find_image_directory(root: Path) -> str:
    nested = "Images_png/Images_png"  # the result of unzipping inside Images_png
    return nested if (root / nested).is_dir() else "Images_png"


def _parse_list_column(info: pd.DataFrame, column: str, count: int | None = None) -> np.ndarray:
    """Parse a ``column`` of lists, such as "0.7, 0.7, 5", into an array ``[N, count]``."""
    count = count or _LIST_LENGTHS[column]

    def parse_cell(cell: object) -> list[float]:
        try:
            values = [float(token) for token in str(cell).split(",")]
        except ValueError:
            values = []
        return values if len(values) == count else [np.nan] * count

    values = np.array([parse_cell(cell) for cell in info[column]]).reshape(-1, count)
    reject_rows(info, ~np.isfinite(values).all(1), f"expected {count} numbers", column)
    return values
