"""ROC AUC of the predicted ``malignancy`` for malignant against benign lesions."""

from typing import Any

import numpy as np
import pandas as pd

from mmlesion.evaluation.bootstrap import Bootstrap, compute_interval
from mmlesion.io.table.schema import compute_group_indices, is_malignant


def compute_malignancy_auc(bootstrap: Bootstrap) -> dict[str, Any] | None:
    """Compute the AUC over the lesions that have a pathology and a hit at any score.

    Each lesion counts once, with the mean malignancy of its best hit in each view. The result is
    None without the columns ``malignancy`` and ``pathology``.
    """
    scores = bootstrap.scores
    tables = scores.tables
    if (
        not tables
        or "malignancy" not in tables.predictions
        or "pathology" not in tables.annotations
    ):
        return None
    rows = tables.annotations.iloc[tables.lesion_rows[scores.counted_lesions]]
    detection_probabilities = tables.predictions["malignancy"].to_numpy(float)[
        tables.detection_rows
    ]
    views = pd.DataFrame(
        {
            "lesion": compute_group_indices(
                rows, ["patient", "study", "side", "lesion_id"], needed=["patient", "lesion_id"]
            ),
            "patient": bootstrap.patient_indices[scores.lesions.image[scores.counted_lesions]],
            "malignant": is_malignant(rows),
            "probability": np.append(detection_probabilities, [np.nan])[
                scores.matches.best[scores.counted_lesions]
            ],
        }
    )
    lesions = views[views["malignant"] >= 0].groupby("lesion")
    lesions = lesions.agg({"patient": "first", "malignant": "max", "probability": "mean"})
    detected = lesions.dropna(subset="probability")
    malignant = detected["malignant"].to_numpy(bool)
    probabilities = detected["probability"].to_numpy()
    patient = detected["patient"].to_numpy(int)
    auc = _compute_auc(probabilities, malignant, np.ones(len(detected)))
    resampled = np.array(
        [_compute_auc(probabilities, malignant, weights[patient]) for weights in bootstrap.weights]
    )
    return {
        "lesions": len(lesions),
        "found": len(detected),
        "malignant": int(malignant.sum()),
        "auc": None if np.isnan(auc) else auc,
        "auc_interval": compute_interval(resampled),
    }


def _compute_auc(probabilities: np.ndarray, malignant: np.ndarray, weights: np.ndarray) -> float:
    """Return the fraction of correctly ordered (malignant, benign) pairs; a tie counts half."""
    levels, level_indices = np.unique(probabilities, return_inverse=True)
    positives = np.bincount(level_indices, weights * malignant, len(levels))
    negatives = np.bincount(level_indices, weights * ~malignant, len(levels))
    pair_count = positives.sum() * negatives.sum()
    return (
        float(positives @ (negatives.cumsum() - negatives / 2) / pair_count)
        if pair_count
        else np.nan
    )
