"""Matching of detections to lesions, on which all metrics are based.

Shapes: L lesions, D detections. Image indices start at 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

FALSE_POSITIVE_INDEX = -1
IGNORED = -2
_PAIRS_PER_CHUNK = 500_000


@dataclass(frozen=True)
class Regions:
    """The image index, label and geometry of N regions."""

    image: np.ndarray  # [N] int
    label: np.ndarray  # [N] int
    ellipses: np.ndarray  # [N, 5]
    boxes: np.ndarray  # [N, 4]
    spheres: np.ndarray  # [N, 4] center and diameter in millimeters, if the table has them


@dataclass(frozen=True)
class Lesions(Regions):
    """Annotated regions."""

    ignore: np.ndarray  # [L] bool
    spacing: np.ndarray  # [L, 2] millimeters per pixel, or NaN
    diameters: np.ndarray | None = None  # [L, 8] annotated endpoints, or NaN


@dataclass(frozen=True)
class ScoredRegions(Regions):
    """Detected regions with their scores."""

    score: np.ndarray  # [D]


@dataclass(frozen=True)
class Matches:
    """The assignment of detections to lesions."""

    lesion: np.ndarray  # [D] lesion index, FALSE_POSITIVE_INDEX or IGNORED
    is_best_hit: np.ndarray  # [D] bool: the best-scoring hit on its lesion
    is_false_positive: np.ndarray  # [D] bool
    best: np.ndarray  # [L] each lesion's best-scoring hit, or -1


Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # detection index, lesion index, similarity


def match_pairs(
    lesions: Lesions,
    detections: ScoredRegions,
    pairs: Pairs,
    *,
    credits_all: bool,
    repeats_false: bool,
) -> Matches:
    """Assign each detection to the most similar lesion, even one that already has a hit.

    A target takes precedence over an ignored lesion. Similarity breaks score ties.

    Args:
        lesions: The annotations.
        detections: The predictions.
        pairs: The (detection, lesion) pairs that satisfy the hit rule.
        credits_all: Count a detection for every lesion that it hits.
        repeats_false: Count a second hit on a lesion as a false positive.
    """
    detection, lesion, similarity = pairs
    closest = _find_group_minima(detection, -similarity, lesions.ignore[lesion])
    assigned = np.full(len(detections.score), FALSE_POSITIVE_INDEX)
    assigned[detection[closest]] = np.where(
        lesions.ignore[lesion[closest]], IGNORED, lesion[closest]
    )

    is_counted = ~lesions.ignore[lesion] if credits_all else assigned[detection] == lesion
    detection = detection[is_counted]
    lesion = lesion[is_counted]
    similarity = similarity[is_counted]
    best_pairs = _find_group_minima(lesion, -similarity, -detections.score[detection])
    best = np.full(len(lesions.ignore), -1)
    is_best_hit = np.zeros(len(assigned), dtype=bool)
    best[lesion[best_pairs]] = detection[best_pairs]
    is_best_hit[detection[best_pairs]] = True
    is_false_positive = (
        (assigned != IGNORED) & ~is_best_hit if repeats_false else assigned == FALSE_POSITIVE_INDEX
    )
    return Matches(assigned, is_best_hit, is_false_positive, best)


def iterate_candidate_pairs(
    lesions: Lesions, detections: ScoredRegions
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield chunks of (detection, lesion) index pairs on the same image.

    The lesion of a pair has the detection's label or is ignored.
    """
    by_image = np.argsort(lesions.image, kind="stable")
    lesion_counts = np.bincount(lesions.image, minlength=detections.image.max(initial=0) + 1)
    start = (np.cumsum(lesion_counts) - lesion_counts)[detections.image]
    count = lesion_counts[detections.image]
    for rows in np.array_split(np.arange(len(count)), count.sum() // _PAIRS_PER_CHUNK + 1):
        detection = np.repeat(rows, count[rows])
        offsets = np.repeat(np.cumsum(count[rows]) - count[rows], count[rows])
        lesion = by_image[start[detection] + np.arange(len(detection)) - offsets]
        is_candidate = (detections.label[detection] == lesions.label[lesion]) | lesions.ignore[
            lesion
        ]
        yield detection[is_candidate], lesion[is_candidate]


def _find_group_minima(group: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Return the index of each group's minimum. The last of ``keys`` is the primary sort key."""
    order = np.lexsort((*keys, group))
    return order[np.unique(group[order], return_index=True)[1]]
