"""Readers and writers of lesion tables, images and masks."""

from mmlesion.io.readers.reading import read_lesions, read_predictions
from mmlesion.io.table.csv_reader import write_table
from mmlesion.io.table.shapes import BOX, DIAMETERS, ELLIPSE
from mmlesion.io.table.splits import select_split

__all__ = [
    "BOX",
    "DIAMETERS",
    "ELLIPSE",
    "read_lesions",
    "read_predictions",
    "select_split",
    "write_table",
]
