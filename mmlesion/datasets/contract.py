"""The dataset interface, and accessors for a built dataset.

Any mmengine ``BaseDataset`` is supported, directly or in wrappers such as ``ConcatDataset``. Its
``metainfo["classes"]`` are the model's labels. Each item of its ``load_data_list`` has

- ``img_path``;
- ``instances`` as in MMDetection, each with a ``bbox`` and optionally ``bbox_label``,
  ``ignore_flag`` and an ``ellipse`` ``(cx, cy, a, b, theta)``;
- where they are known, ``patient``, ``spacing`` (a pixel's width and height in millimeters),
  ``hu_min`` and ``hu_max``.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd

from mmlesion.datasets.lesion_dataset import LesionDataset
from mmlesion.errors import InputError
from mmlesion.io.table.schema import PATH
from mmlesion.io.table.shapes import BOX


def iterate_datasets(dataset: Any) -> Iterator[Any]:
    """Yield the leaf datasets of ``dataset``, inside any wrappers."""
    if hasattr(dataset, "datasets"):
        for child in dataset.datasets:
            yield from iterate_datasets(child)
    elif hasattr(dataset, "dataset"):
        yield from iterate_datasets(dataset.dataset)
    else:
        yield dataset


def list_pipeline_steps(dataset: Any) -> list[Any]:
    """Return the transforms of all of :func:`iterate_datasets`."""
    pipelines = (getattr(leaf, "pipeline", None) for leaf in iterate_datasets(dataset))
    return [step for pipeline in pipelines for step in getattr(pipeline, "transforms", ())]


def get_dataset_classes(dataset: Any) -> list[str]:
    """Return the labels in the order of the model's outputs; empty for one unnamed class."""
    class_lists = [
        list(getattr(leaf, "metainfo", {}).get("classes") or [])
        for leaf in iterate_datasets(dataset)
    ]
    if any(classes != class_lists[0] for classes in class_lists):
        raise InputError(f"all datasets must have the same `classes`, got {class_lists}")
    return list(map(str, class_lists[0]))


def get_item_flags(
    dataset: Any, attribute: Literal["has_lesion", "has_negative"]
) -> np.ndarray | None:
    """Return each item's ``attribute``, or None unless items map 1:1 to ``LesionDataset``'s."""
    leaves = list(iterate_datasets(dataset))
    if not all(isinstance(leaf, LesionDataset) for leaf in leaves):
        return None
    flags = np.concatenate([getattr(leaf, attribute) for leaf in leaves])
    return flags if len(flags) == len(dataset) else None


def get_dataset_rows(dataset: Any) -> pd.DataFrame:
    """Return the images and lesions of a leaf ``dataset``, in a lesion table's columns."""
    if isinstance(dataset, LesionDataset):
        return dataset.get_active_rows()
    rows = []
    for index in range(len(dataset) if hasattr(dataset, "get_data_info") else 0):
        info = dataset.get_data_info(index)
        if "img_path" in info:
            image: dict[str, Any] = {
                "image": str(info.get("image", info["img_path"])),
                PATH: str(info["img_path"]),
            }
            image["patient"] = str(info["patient"]) if "patient" in info else None
            boxes = [instance["bbox"] for instance in info.get("instances", [])]
            rows += [image | dict(zip(BOX, box, strict=True)) for box in boxes] or [image]
    return pd.DataFrame(rows, columns=["image", "patient", PATH, *BOX])
