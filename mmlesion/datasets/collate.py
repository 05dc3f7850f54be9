"""Collate functions."""

from collections.abc import Sequence
from typing import Any

from mmengine.model import stack_batch
from mmengine.registry import FUNCTIONS
from torch import Tensor

from mmlesion.structures import PaddedLesions


@FUNCTIONS.register_module()
def collate_lesions(items: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
    """Stack the images, padded with air to one size, and the table of a ``PaddedLesions``.

    A training step needs only these two tensors, and each tensor sent by a worker has a fixed cost.
    """
    lesions = PaddedLesions.create([item["data_samples"] for item in items])
    return {
        "inputs": stack_batch([item["inputs"] for item in items]),
        "data_samples": lesions.table,
    }


@FUNCTIONS.register_module()
def collate_breasts(breasts: Sequence[Sequence[dict[str, Any]]]) -> dict[str, list]:
    """Flatten all views into one batch. Each sample's ``pair`` is the index of its breast."""
    for pair, views in enumerate(breasts):
        for view in views:
            view["data_samples"].set_metainfo({"pair": pair})
    return {key: [view[key] for views in breasts for view in views] for key in breasts[0][0]}
