"""Datasets, samplers, collate functions and pipeline transforms."""

from mmlesion import registry  # noqa: F401  (must come before mmdet)

# isort: split
import mmdet.datasets  # noqa: F401  (so that configs can name mmdet's transforms)

from mmlesion.datasets import transforms
from mmlesion.datasets.collate import collate_breasts, collate_lesions
from mmlesion.datasets.contract import get_dataset_classes, get_dataset_rows, iterate_datasets
from mmlesion.datasets.lesion_dataset import LesionDataset
from mmlesion.datasets.sampler import SeededDataset, StreamSampler
from mmlesion.datasets.two_view_dataset import TwoViewDataset

__all__ = [
    "LesionDataset",
    "SeededDataset",
    "StreamSampler",
    "TwoViewDataset",
    "collate_breasts",
    "collate_lesions",
    "get_dataset_classes",
    "get_dataset_rows",
    "iterate_datasets",
    "transforms",
]
