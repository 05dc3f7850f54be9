"""Precision, recall and F1 at one score threshold, with repeat hits as false positives."""

from typing import Any

import numpy as np

from mmlesion.evaluation.froc import FROC


def evaluate_threshold(strict_froc: FROC, threshold: float) -> dict[str, float]:
    """Return the metrics for ``score >= threshold``; precision is 0 without detections."""
    (point,) = strict_froc.find_score_points([threshold])
    true_positives = int(strict_froc.true_positives[point])
    false_positives = int(strict_froc.false_positives[point])
    metrics = compute_point_metrics(
        true_positives, false_positives, strict_froc.lesions, strict_froc.images
    )
    return {"threshold": threshold} | {name: float(value) for name, value in metrics.items()}


def compute_point_metrics(
    true_positives: Any, false_positives: Any, lesion_count: Any, image_count: Any
) -> dict[str, Any]:
    """Compute precision, recall, F1 and FP per image from scalar or array counts."""
    return {
        "precision": true_positives / np.maximum(true_positives + false_positives, 1),
        "recall": true_positives / np.maximum(lesion_count, 1),
        "f1": 2 * true_positives / np.maximum(true_positives + false_positives + lesion_count, 1),
        "fp_per_image": false_positives / image_count,
    }


def find_best_f1_threshold(strict_froc: FROC) -> float | None:
    """Return the highest threshold with the best F1, or None if no lesion is detected."""
    true_positives = strict_froc.true_positives
    if not true_positives[-1]:
        return None
    return float(
        strict_froc.threshold[
            (
                true_positives
                / (true_positives + strict_froc.false_positives + strict_froc.lesions)
            ).argmax()
        ]
    )
