"""MMEngine metrics that are computed from the result of ``evaluate_predictions``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal, override

import numpy as np
import pandas as pd
from mmengine.evaluator import BaseMetric

from mmlesion.evaluation.analysis import get_fp_rates
from mmlesion.evaluation.protocols import HitRule, make_scan_rule
from mmlesion.evaluation.samples import (
    SampleResult,
    group_scans,
    make_annotation_table,
    make_finding_table,
    make_sphere_table,
    tabulate_predictions,
)
from mmlesion.evaluation.scores import Scores
from mmlesion.evaluation.tables import evaluate_predictions
from mmlesion.io.table.schema import FULL_SCAN, add_model_labels
from mmlesion.registry import METRICS

_MIN_FULL_SCAN_MM = 100
_SLICES_PER_SCAN = 300


class ResultCollector(BaseMetric):
    """Gathers the samples of all ranks on rank 0, without computing metrics.

    Attributes:
        gathered: After the run, on rank 0, the result of each image.
    """

    default_prefix = "predictions"

    def __init__(self, *, prefix: str | None = None) -> None:
        # "gpu" also gathers on CPUs, and needs no directory shared between nodes.
        super().__init__(collect_device="gpu", prefix=prefix)
        self.gathered: list[SampleResult] = []

    @override
    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        # Append one result per dataset item, because padding is trimmed by the item count.
        for _, views in groupby(data_samples, lambda sample: sample.get("pair", id(sample))):
            self.results.append(list(map(SampleResult.from_sample, views)))

    @override
    def compute_metrics(self, results: list[list[SampleResult]]) -> dict[str, float]:
        self.gathered = [image for item in results for image in item]
        return {}


class ScoringMetric(ResultCollector):
    """Base class of metrics that are computed from the :class:`Scores` under a hit rule.

    If the dataset has full scans, only those are evaluated, per scan and by LUNA16's rule.

    Args:
        shape: The shape on which IoU is computed. Defaults to ellipse.
        iou: The minimum IoU of a hit. Defaults to 0.5.
        repeats_false: Count a second hit on a lesion as a false positive. Defaults to False.
        protocol: ``default``, or a published protocol: ``gpn`` or ``3dce``.
        centre: Count a center inside the lesion as a hit, regardless of IoU. Defaults to False.
        prefix: The prefix of the metric names. Defaults to the class's ``default_prefix``.
    """

    def __init__(
        self,
        *,
        shape: Literal["ellipse", "box"] = "ellipse",
        iou: float = 0.5,
        repeats_false: bool = False,
        protocol: Literal["default", "gpn", "3dce"] = "default",
        centre: bool = False,
        prefix: str | None = None,
    ) -> None:
        super().__init__(prefix=prefix)
        self.rule = HitRule(shape, iou, repeats_false, protocol, centre)

    def extract_metrics(self, scores: Scores) -> dict[str, float]:
        """Return the metric values of ``scores`` by name."""
        raise NotImplementedError

    @override
    def compute_metrics(self, results: list[list[SampleResult]]) -> dict[str, float]:
        images = [image for item in results for image in item]
        labels = [
            array
            for image in images
            for array in (image.detections.labels, image.lesions["labels"])
        ]
        labels += [image.scan["spheres"][:, -1] for image in images if image.scan]
        # Use indices, because image and label names may collide within a ConcatDataset.
        classes = list(map(str, range(1 + int(max(array.max(initial=0) for array in labels)))))
        if scans := group_scans(images):
            return self.extract_metrics(self._score_scans(scans, classes))
        images = [
            replace(image, detections=replace(image.detections, image=str(index)))
            for index, image in enumerate(images)
        ]
        tables = make_annotation_table(images, classes), tabulate_predictions(images, classes)
        return self.extract_metrics(evaluate_predictions(*tables, split="all", rule=self.rule))

    def _score_scans(self, scans: list[list[SampleResult]], classes: list[str]) -> Scores:
        """Evaluate ``scans``. If any is a full scan, short volumes contribute only their lesions.

        Counting short volumes as scans would underestimate the FP rate and the thresholds.
        """
        by_name = {str(index): scan for index, scan in enumerate(scans)}
        annotations = add_model_labels(make_sphere_table(by_name), classes)
        predictions = make_finding_table(by_name, classes)
        rule = adapt_rule(self.rule, annotations, predictions)
        scores = evaluate_predictions(annotations, predictions, split="all", rule=rule)
        is_full_scan = (
            np.array([np.ptp(scan[0].source.volume.depths) for scan in scans]) >= _MIN_FULL_SCAN_MM
        )
        if not is_full_scan.any():
            return scores
        assert scores.scans is not None
        return replace(scores, scans=replace(scores.scans, is_full_scan=is_full_scan))


def adapt_rule(rule: HitRule, annotations: pd.DataFrame, predictions: pd.DataFrame) -> HitRule:
    """Return ``rule``, or LUNA16's rule if ``predictions`` are of full scans."""
    if FULL_SCAN not in predictions:
        return rule
    return replace(make_scan_rule(annotations), repeats_false=rule.repeats_false)


@METRICS.register_module()
class FROCMetric(ScoringMetric):
    """Sensitivity and score threshold at fixed false positive rates.

    ``froc/mean`` is the mean sensitivity over 0.5, 1, 2 and 4 false positives per image. Each rate
    R also gives ``sensitivity@R`` and, if it has a hit, ``threshold@R``.

    On full scans the rates are LUNA16's seven, and ``scans`` is the scan count. On single images,
    ``threshold@scan`` is the threshold for 0.5 false positives per 300 images.

    It takes the arguments of ``ScoringMetric``.
    """

    default_prefix = "froc"

    @override
    def extract_metrics(self, scores: Scores) -> dict[str, float]:
        froc = scores.froc
        rates = get_fp_rates(scores)
        metrics = {"mean": froc.mean_sensitivity}
        if scores.scans is not None:
            metrics["scans"] = froc.images
        elif (threshold := froc.get_thresholds([0.5 / _SLICES_PER_SCAN])[0]) is not None:
            metrics["threshold@scan"] = threshold
        for name, get_values in (
            ("sensitivity", froc.get_sensitivity),
            ("threshold", froc.get_thresholds),
        ):
            pairs = zip(rates, get_values(rates), strict=True)
            metrics |= {f"{name}@{rate:g}": value for rate, value in pairs if value is not None}
        return metrics


@METRICS.register_module()
class EllipseIoUMetric(ScoringMetric):
    """``ellipse/iou``, and the axis and angle errors, of the detected lesions.

    It takes the arguments of ``ScoringMetric``.
    """

    default_prefix = "ellipse"

    @override
    def extract_metrics(self, scores: Scores) -> dict[str, float]:
        return scores.measurement


@METRICS.register_module()
class PrecisionRecallMetric(ScoringMetric):
    """The metrics of the CVR-RCNN paper, with repeat hits counted as false positives.

    They are precision, recall, F1 and false positives per image at one threshold, and recall at the
    paper's three FP rates.

    Args:
        shape: The shape on which IoU is computed. Defaults to box.
        iou: The minimum IoU of a hit. Defaults to 0.2.
        threshold: A score, or None for only the recalls. Defaults to ``"best"``: validation
            selects the score with the best F1, and ``mmlesion test`` reuses it.
        prefix: The prefix of the metric names. Defaults to ``point``.
    """

    default_prefix = "point"
    _RATES = (1.2, 1.9, 4.4)

    def __init__(
        self,
        *,
        shape: Literal["ellipse", "box"] = "box",
        iou: float = 0.2,
        threshold: float | Literal["best"] | None = "best",
        prefix: str | None = None,
    ) -> None:
        super().__init__(shape=shape, iou=iou, repeats_false=True, prefix=prefix)
        self.threshold = threshold

    @override
    def extract_metrics(self, scores: Scores) -> dict[str, float]:
        threshold = scores.find_best_f1_threshold() if self.threshold == "best" else self.threshold
        recalls = zip(self._RATES, scores.froc.get_sensitivity(self._RATES), strict=True)
        point = {} if threshold is None else scores.evaluate_threshold(threshold)
        return point | {f"recall@{rate}": recall for rate, recall in recalls}


def get_hit_rule(evaluator: Any) -> HitRule:
    """Return the hit rule of the first ``FROCMetric`` in an ``evaluator`` config."""
    if isinstance(evaluator, Mapping):
        evaluator = evaluator.get("metrics", evaluator)
    for metric in [evaluator] if isinstance(evaluator, Mapping) else evaluator or []:
        if metric["type"] == "FROCMetric":
            return METRICS.build(metric).rule
    return HitRule()
