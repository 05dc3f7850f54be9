"""The masses of VinDr-Mammo: finding_annotations.csv and images/ in one directory."""

from pathlib import Path

import numpy as np

from mmlesion.io.readers.base import READERS, Annotations, is_dataset_table
from mmlesion.io.readers.reconciliation import list_dataset_files
from mmlesion.io.table.csv_reader import Note, read_csv_table, require_columns
from mmlesion.io.table.row_errors import SOURCE_TABLE, RowKeys, reject_rows
from mmlesion.io.table.shapes import BOX

TABLE = "finding_annotations.csv"
KEY = "finding_categories"

_CORNERS = ["xmin", "ymin", "xmax", "ymax"]
_COLUMN_RENAMES = {
    "study_id": "study",
    "laterality": "side",
    "view_position": "view",
    "split": "split",
}
_COLUMN_RENAMES |= {"width": "image_width", "height": "image_height"}
_METADATA_COLUMNS = ["breast_birads", "breast_density", "finding_birads", KEY]


@READERS.register_module()
class VinDrReader:
    """Reader for VinDr-Mammo."""

    lists_cases = False

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is the VinDr-Mammo table or its directory."""
        return is_dataset_table(path, TABLE, KEY)

    def read(self, path: Path, excluded: RowKeys = ()) -> Annotations:
        """Read the masses at ``path``, without the ``excluded`` rows."""
        return _read_masses(path / TABLE if path.is_dir() else path, excluded)


def _read_masses(path: Path, excluded: RowKeys) -> Annotations:
    """Return one row per mass, and one row without a shape per image that has no mass."""
    notes: list[Note] = []
    raw_table = read_csv_table(
        path, key=KEY, numbers=[*_CORNERS, "width", "height"], notes=notes, excluded=excluded
    )
    require_columns(
        raw_table, [*_COLUMN_RENAMES, *_CORNERS, "image_id"], ", so it is not VinDr-Mammo's table"
    )
    for column in (*_COLUMN_RENAMES, "image_id", KEY):
        reject_rows(raw_table, raw_table[column].isna(), f"{column} is empty")
    is_mass = raw_table[KEY].str.contains(r"\bmass\b", case=False).astype(bool)
    reject_rows(raw_table, is_mass & raw_table[_CORNERS].isna().any(axis=1), "a mass has no box")

    table = raw_table[
        [*_COLUMN_RENAMES, SOURCE_TABLE, *raw_table.columns.intersection(_METADATA_COLUMNS)]
    ].rename(columns=_COLUMN_RENAMES)
    table.insert(
        0, "image", "images/" + raw_table["study_id"] + "/" + raw_table["image_id"] + ".dicom"
    )
    table.insert(1, "patient", raw_table["study_id"])  # the dataset has no patient ids
    limits = raw_table[["width", "height"] * 2].to_numpy()
    table[BOX] = np.where(
        is_mass.to_numpy()[:, None], raw_table[_CORNERS].to_numpy().clip(0, limits), np.nan
    )
    is_negative_row = ~table["image"].isin(table["image"][is_mass]) & ~table["image"].duplicated()
    is_clipped = is_mass & (table[BOX].to_numpy() != raw_table[_CORNERS].to_numpy()).any(1)
    notes.append(Note.from_rows("repaired", "boxes were clipped to their image", table[is_clipped]))
    is_other_finding = ~is_mass & raw_table["xmin"].notna()
    notes.append(
        Note.from_rows(
            "excluded", "non-mass findings are treated as background", table[is_other_finding]
        )
    )
    inventory = list_dataset_files(path.parent / "images")
    return Annotations(
        table[is_mass | is_negative_row], path, path.parent, notes, inventory=inventory
    )
