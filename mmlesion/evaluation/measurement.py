"""Measurement errors of the detected lesions."""

from dataclasses import dataclass

import numpy as np

from mmlesion.evaluation.matching import Lesions, Matches, ScoredRegions
from mmlesion.geometry import canonicalize_ellipses, ellipse_iou, scale_ellipses

# Below this aspect ratio, the angle of the long axis is poorly defined.
MIN_ELONGATED_RATIO = 1.5


@dataclass(frozen=True)
class MatchedPairs:
    """Ellipses ``[N, 5]`` of the lesions with a hit at any score, and of their best hits."""

    annotated: np.ndarray
    predicted: np.ndarray
    spacing: np.ndarray  # [N, 2]

    @classmethod
    def create(
        cls, lesions: Lesions, detections: ScoredRegions, matches: Matches
    ) -> "MatchedPairs":
        """Pair each of the ``lesions`` that has a hit with its best-scoring detection."""
        hit = np.flatnonzero(matches.best >= 0)
        ellipses = lesions.ellipses[hit], detections.ellipses[matches.best[hit]]
        annotated, predicted = map(canonicalize_ellipses, ellipses)
        return cls(annotated, predicted, lesions.spacing[hit])

    def get_diameters(self, unit: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the annotated and predicted (long, short) ``[N, 2]`` in ``unit``, px or mm."""
        scale = self.spacing if unit == "mm" else np.ones_like(self.spacing)
        annotated, predicted = (
            2 * scale_ellipses(ellipses, scale)[:, 2:4]
            for ellipses in (self.annotated, self.predicted)
        )
        return annotated, predicted

    @property
    def aspect(self) -> np.ndarray:
        """The aspect ratio of each annotated ellipse."""
        return self.annotated[:, 2] / self.annotated[:, 3]

    @property
    def angle_error(self) -> np.ndarray:
        """The absolute angle error in degrees, from 0 to 90."""
        difference = (self.predicted[:, 4] - self.annotated[:, 4]) % np.pi
        return np.degrees(np.minimum(difference, np.pi - difference))


def compute_measurement_errors(pairs: MatchedPairs) -> dict[str, np.ndarray]:
    """Compute the IoU, and the angle and diameter errors of ``pairs``.

    Each is ``[N]``, with NaN where it does not apply. An error is absolute, and a bias is predicted
    minus annotated. Both are of full diameters.
    """
    errors = {"iou": ellipse_iou(pairs.predicted, pairs.annotated, aligned=True)}
    for unit in "px", "mm":
        annotated, predicted = pairs.get_diameters(unit)
        for axis, difference in zip(("long", "short"), (predicted - annotated).T, strict=True):
            errors[f"{axis}_error_{unit}"] = np.abs(difference)
            errors[f"{axis}_bias_{unit}"] = difference
    angles = pairs.angle_error
    errors["angle_error_deg"] = np.where(pairs.aspect > 1, angles, np.nan)
    errors["elongated_angle_error_deg"] = np.where(
        pairs.aspect >= MIN_ELONGATED_RATIO, angles, np.nan
    )
    return errors
