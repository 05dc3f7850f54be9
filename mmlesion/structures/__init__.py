from mmlesion.structures.ellipse_boxes import EllipseBoxes, as_boxes, as_ellipses
from mmlesion.structures.padded import PaddedLesions
from mmlesion.structures.slices import Slices
from mmlesion.structures.view_pairs import ViewPairs, partners_of

__all__ = [
    "EllipseBoxes",
    "PaddedLesions",
    "Slices",
    "ViewPairs",
    "as_boxes",
    "as_ellipses",
    "partners_of",
]
