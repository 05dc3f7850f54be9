"""The missed lesions and the highest-scoring false positives of a detector, as a table."""

import numpy as np
import pandas as pd

from mmlesion.evaluation.scores import Scores
from mmlesion.io.table.findings import compute_long_axes
from mmlesion.io.table.schema import POSITION

MISS = "miss"
FALSE_POSITIVE = "false positive"
_MIN_FALSE_POSITIVES = 60
_SPACING = ["spacing_mm", "spacing_y_mm"]


def list_errors(scores: Scores, threshold: float) -> pd.DataFrame:
    """Return the misses at ``threshold``, lowest score first, followed by the false positives.

    All false positives at ``threshold`` are listed, and at least the 60 with the highest scores.
    The ``score`` of a miss is that of its best hit, or NaN without one.
    """
    tables = scores.tables
    assert tables is not None
    min_score = np.float32(threshold)
    missed = scores.counted_lesions[
        scores.best_score[scores.counted_lesions].astype(np.float32) < min_score
    ]
    misses = tables.annotations.iloc[tables.lesion_rows[missed]]
    false_positives = scores.false_positive_indices[
        np.argsort(-scores.score[scores.false_positive_indices], kind="stable")
    ]
    count = int((scores.score[false_positives].astype(np.float32) >= min_score).sum())
    false_positives = false_positives[: max(count, _MIN_FALSE_POSITIVES)]
    findings = tables.predictions.iloc[tables.detection_rows[false_positives]].reset_index(
        drop=True
    )
    spacings = tables.annotations.reindex(columns=_SPACING).groupby(tables.annotation_image).first()
    findings[_SPACING] = spacings.iloc[scores.detections.image[false_positives]].to_numpy()

    rows = pd.concat(
        [
            misses.assign(error=MISS, score=scores.best_score[missed]),
            findings.assign(error=FALSE_POSITIVE, score=scores.score[false_positives]),
        ],
        ignore_index=True,
    )
    if not scores.is_in_3d:
        rows = rows.drop(columns=[*POSITION, "diameter_mm"], errors="ignore")
    sizes, unit = compute_long_axes(rows)
    rows = rows.assign(size=sizes, unit=unit, threshold=threshold)
    is_miss = rows["error"] == MISS
    rows = rows.iloc[np.lexsort((-sizes, rows["score"].where(is_miss, -rows["score"]), ~is_miss))]
    rows["score"] = rows["score"].replace(-np.inf, np.nan)
    position = POSITION if scores.is_in_3d else ["slice", "cx", "cy"]
    columns = ["error", "image", *position, "label", "size", "unit", "score", "threshold"]
    rows = rows[[name for name in columns if name in rows]].reset_index(drop=True)
    return rows.round(dict.fromkeys([*position, "size"], 2))
