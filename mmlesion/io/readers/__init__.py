"""One reader module per dataset or annotation format. ``base`` defines the interface."""

from mmlesion.io.readers.base import READERS, Annotations, Reader
from mmlesion.io.table.csv_reader import Note

# Readers are tried in reverse order: lesion tables take precedence; directory scans are slowest.
# isort: off
from mmlesion.io.readers import dicom_annotations, yolo, ddsm, coco, labelme, nnunet  # noqa: F401
from mmlesion.io.readers import inbreast, cbis, vindr, deeplesion, luna16, lesion_table  # noqa: F401

__all__ = ["READERS", "Annotations", "Note", "Reader"]
