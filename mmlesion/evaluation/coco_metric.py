"""MMDetection's ``CocoMetric`` for mmlesion's samples."""

from collections.abc import Sequence
from typing import Any, override

import torch

from mmlesion.registry import METRICS

# isort: split
from mmdet import evaluation

from mmlesion.structures import as_boxes


@METRICS.register_module()
class CocoMetric(evaluation.CocoMetric):
    """MMDetection's ``CocoMetric``, on the tight boxes of ellipses.

    It takes that class's arguments. Without an ``ann_file``, the annotations come from the
    samples, and ignored lesions are crowd regions.
    """

    dataset_meta: dict[str, Any]

    @override
    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        super().process(data_batch, list(map(_convert_sample, data_samples)))

    @override
    def compute_metrics(self, results: list) -> dict[str, float]:
        classes = self.dataset_meta["classes"] or ("lesion",)
        self.dataset_meta = {**self.dataset_meta, "classes": classes}
        for index, pair in enumerate(results):  # unique IDs need the results of all ranks
            for entries in pair:
                entries["img_id"] = index if entries["img_id"] is None else entries["img_id"]
        return super().compute_metrics(results)


def _convert_sample(sample: dict[str, Any]) -> dict[str, Any]:
    targets, ignored = (sample.get(key, {}) for key in ("gt_instances", "ignored_instances"))
    instances = [
        {"bbox": box, "bbox_label": label, "ignore_flag": int(lesions is ignored)}
        for lesions in (targets, ignored)
        if "bboxes" in lesions
        for box, label in zip(_list_boxes(lesions), lesions["labels"].tolist(), strict=True)
    ]
    predictions = sample["pred_instances"]
    boxes = torch.tensor(_list_boxes(predictions)).view(-1, 4)
    defaults = {"img_id": None, "instances": instances}
    return defaults | sample | {"pred_instances": predictions | {"bboxes": boxes}}


def _list_boxes(instances: dict[str, Any]) -> list[list[float]]:
    return as_boxes(instances["bboxes"]).tolist()
