"""Pipeline steps. They use mmdet's keys, so mmdet's geometric transforms can go between them.

img                [H, W, C] float32; in HU from LoadCT up to HUWindow, else 0 to 255
gt_bboxes          EllipseBoxes, with gt_bboxes_labels and gt_ignore_flags
homography_matrix  [3, 3] from the original image's pixels to those of img
"""

from mmlesion.datasets.transforms.context import LoadRandomContext
from mmlesion.datasets.transforms.loading import (
    HUWindow,
    LoadCT,
    LoadImage,
    LoadLesions,
    PackLesionInputs,
    get_loading_step,
)
from mmlesion.datasets.transforms.mammogram import (
    AddLocalContrast,
    LoadMammogram,
    RandomBreastAffine,
    RandomGamma,
    RandomProcessing,
)
from mmlesion.datasets.transforms.resample import RandomResample, Resample
from mmlesion.datasets.transforms.scan import LoadScan, has_scan_loader

__all__ = [
    "AddLocalContrast",
    "HUWindow",
    "LoadCT",
    "LoadImage",
    "LoadLesions",
    "LoadMammogram",
    "LoadRandomContext",
    "LoadScan",
    "PackLesionInputs",
    "RandomBreastAffine",
    "RandomGamma",
    "RandomProcessing",
    "RandomResample",
    "Resample",
    "get_loading_step",
    "has_scan_loader",
]
