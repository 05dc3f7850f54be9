"""Two-view metrics: breast-level sensitivity, and the accuracy of links between views."""

from typing import Any

import numpy as np
import pandas as pd

from mmlesion.evaluation.scores import Scores

LINKS_AT_FP_PER_IMAGE = 1


def compute_breast_hits(scores: Scores, breast: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first hit point in any view, and an image index, of each breast with a lesion.

    ``breast`` is the breast index of each image.
    """
    image = scores.lesions.image[scores.counted_lesions]
    lesions = pd.DataFrame({"point": scores.froc.hit_points, "image": image})
    point, image = lesions.groupby(breast[image]).min().to_numpy().T
    return point, image


def compute_link_metrics(scores: Scores, breast: np.ndarray) -> dict[str, Any] | None:
    """Compute the link metrics of the detections at 1 FP per image.

    ``accuracy`` is the fraction of lesions detected in two views whose hits have the same
    ``lesion_id``. ``precision`` is the fraction of predicted links that are correct.
    """
    tables = scores.tables
    if not tables or "lesion_id" not in tables.annotations or "lesion_id" not in tables.predictions:
        return None
    if not scores.froc.has_rates([LINKS_AT_FP_PER_IMAGE]).all():
        return None
    (threshold,) = scores.froc.get_thresholds([LINKS_AT_FP_PER_IMAGE])
    above_threshold = np.flatnonzero(scores.score >= (np.inf if threshold is None else threshold))
    annotated_ids = np.array(
        [*tables.annotations["lesion_id"].iloc[tables.lesion_rows], None], object
    )
    image = scores.detections.image[above_threshold]
    detections = pd.DataFrame(
        {
            "breast": breast[image],
            "image": image,
            "claimed": tables.predictions["lesion_id"].to_numpy(object)[
                tables.detection_rows[above_threshold]
            ],
            "true": annotated_ids[scores.matches.lesion[above_threshold].clip(min=-1)],
            "is_hit": scores.matches.lesion[above_threshold] >= 0,
        }
    )

    def find_view_pairs(rows: pd.DataFrame, key: str) -> pd.DataFrame:
        rows = rows.dropna(subset=key)
        merged = rows.merge(rows, on=["breast", key])
        return merged[merged["image_x"] < merged["image_y"]]

    annotated_links = find_view_pairs(
        detections[scores.matches.is_best_hit[above_threshold]], "true"
    )
    predicted_links = find_view_pairs(detections, "claimed")
    # A link between two hits cannot be verified if either annotation has no lesion_id.
    is_id_missing = predicted_links[["true_x", "true_y"]].isna().any(axis=1)
    predicted_links = predicted_links[
        ~(predicted_links["is_hit_x"] & predicted_links["is_hit_y"] & is_id_missing)
    ]
    is_linked = (annotated_links["claimed_x"] == annotated_links["claimed_y"]) & annotated_links[
        "claimed_x"
    ].notna()
    is_correct = (predicted_links["true_x"] == predicted_links["true_y"]) & predicted_links[
        "true_x"
    ].notna()
    return {
        "fp_per_image": LINKS_AT_FP_PER_IMAGE,
        "pairs": len(annotated_links),
        "accuracy": float(is_linked.mean()) if len(annotated_links) else None,
        "links": len(predicted_links),
        "precision": float(is_correct.mean()) if len(predicted_links) else None,
    }
