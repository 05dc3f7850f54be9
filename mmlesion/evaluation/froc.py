"""The free-response ROC (FROC) curve: sensitivity against false positives per image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmlesion.evaluation.protocols import Protocol

RATES = (0.5, 1, 2, 4, 8, 16)
MEAN_RATES = (0.5, 1, 2, 4)
SCAN_RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)  # LUNA16's
# Rounding to these decimals makes 0.1 * 30 images exactly 3 false positives.
_DECIMALS = 9


@dataclass(frozen=True)
class FROC:
    """An FROC curve: the origin, then one point for each score in descending order.

    Detections with ``score >= threshold`` count, so tied scores form one point. Under the ``gpn``
    protocol each detection is a point, and ties are in table order.

    A curve that ends before a rate keeps its last sensitivity there, as in published evaluation
    code. If a score cutoff truncated the detections (``is_cut``), that sensitivity is NaN.
    """

    images: int
    threshold: np.ndarray  # [points]
    hit_points: np.ndarray  # [lesions] point of the first hit, or one past the last point
    false_positive_points: np.ndarray  # [false positives] point index
    protocol: Protocol
    mean_rates: Sequence[float] = MEAN_RATES
    is_cut: bool = False

    @classmethod
    def create(
        cls,
        score: np.ndarray,
        hits: np.ndarray,
        false_positives: np.ndarray,
        images: int,
        protocol: Protocol,
    ) -> "FROC":
        """Build the curve from the ``score`` of each detection.

        ``hits`` is the index of each lesion's best detection, or -1. ``false_positives`` holds
        detection indices.
        """
        is_counted = np.zeros(len(score), dtype=bool)
        is_counted[hits[hits >= 0]] = is_counted[false_positives] = True
        counted = np.flatnonzero(is_counted)
        order = counted[
            np.argsort(-score[counted], kind="stable" if protocol.separates_ties else None)
        ]
        ranked = score[order].astype(float)
        is_new_point = (np.diff(ranked, prepend=np.inf) < 0) | protocol.separates_ties
        point = np.full(len(score) + 1, is_new_point.sum() + 1)
        point[order] = is_new_point.cumsum()
        return cls(
            images,
            np.concatenate([[np.inf], ranked[is_new_point]]),
            point[hits],
            point[false_positives],
            protocol,
        )

    @property
    def lesions(self) -> int:
        """The number of lesions."""
        return len(self.hit_points)

    @cached_property
    def true_positives(self) -> np.ndarray:
        """The cumulative true positive count at each point."""
        return np.bincount(self.hit_points, minlength=len(self.threshold) + 1)[:-1].cumsum()

    @cached_property
    def false_positives(self) -> np.ndarray:
        """The cumulative false positive count at each point."""
        return np.bincount(self.false_positive_points, minlength=len(self.threshold)).cumsum()

    @property
    def sensitivity(self) -> np.ndarray:
        """The sensitivity at each point."""
        return self.true_positives / max(self.lesions, 1)

    @property
    def fp_per_image(self) -> np.ndarray:
        """The FP rate at each point."""
        return self.false_positives / self.images

    @property
    def mean_sensitivity(self) -> float:
        """The mean over 0.5, 1, 2 and 4 false positives per image, or LUNA16's rates per scan."""
        return float(np.mean(self.get_sensitivity(self.mean_rates)))

    def get_sensitivity(self, rates: Sequence[float]) -> list[float]:
        """Return the sensitivity at each of the FP ``rates``; NaN past a truncated curve."""
        weights = np.ones((1, self.lesions))
        sensitivities = compute_sensitivity(
            self.hit_points, weights, self.locate_rates(rates)[None]
        )[0]
        return np.where(self.has_rates(rates), sensitivities, np.nan).tolist()

    @property
    def max_fp_rate(self) -> float:
        """The FP rate with all detections."""
        return float(self.fp_per_image[-1])

    def has_rates(self, rates: Sequence[float]) -> np.ndarray:
        """Return whether the sensitivity is defined at each of the FP ``rates``."""
        allowed = np.multiply(rates, self.images).round(_DECIMALS)
        return (allowed <= self.false_positives[-1]) | (not self.is_cut)

    def get_thresholds(self, rates: Sequence[float]) -> list[float | None]:
        """Return the highest threshold that gives the sensitivity at each of the FP ``rates``.

        It is None where that sensitivity is 0 or undefined.
        """
        points = self.find_rate_points(rates) * self.has_rates(rates)
        return [float(self.threshold[point]) if point else None for point in points]

    def find_rate_points(self, rates: Sequence[float]) -> np.ndarray:
        """Return the first point with the maximum sensitivity within each of the FP ``rates``."""
        hits = self.true_positives[self.locate_rates(rates).astype(int)]
        return np.searchsorted(self.true_positives, hits)

    def find_score_points(self, scores: Sequence[float]) -> np.ndarray:
        """Return the last point whose threshold is at or above each of ``scores``."""
        # Models output float32 scores, and a CSV file stores only that precision.
        negated_thresholds = -self.threshold.astype(np.float32)
        return (
            np.searchsorted(negated_thresholds, -np.array(scores, np.float32), "right") - 1
        ).clip(min=0)

    def locate_rates(self, rates: Sequence[float]) -> np.ndarray:
        """Return the fractional curve position of each of the FP ``rates``."""
        return self.locate_counts(self.false_positives, np.multiply(rates, self.images))

    def locate_counts(self, false_positives: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Return the position of each ``allowed`` FP count on the curve ``false_positives``."""
        return self.protocol.locate_on_curve(false_positives, allowed.round(_DECIMALS))


def compute_sensitivity(
    hit_points: np.ndarray, weights: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    """Return the sensitivity at ``positions`` ``[N, R]`` for ``weights`` ``[N, lesions]``.

    ``hit_points`` is the curve point at which each lesion is first detected.
    """
    order = np.argsort(hit_points, kind="stable")
    totals = np.zeros((len(weights), len(order) + 1), dtype=np.int32)
    np.cumsum(weights[:, order], 1, out=totals[:, 1:], dtype=np.int32)
    point, fraction = np.divmod(positions, 1)
    before, after = (
        np.take_along_axis(totals, np.searchsorted(hit_points[order], point + step, "right"), 1)
        for step in (0, 1)
    )
    return (before + fraction * (after - before)) / totals[:, -1:].clip(min=1)
