"""Confidence intervals from a patient-level bootstrap.

Images and lesions of one patient are not independent. Shapes: N resamples, P patients, R rates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.evaluation.froc import compute_sensitivity
from mmlesion.evaluation.operating_point import compute_point_metrics
from mmlesion.evaluation.scores import Scores
from mmlesion.io.table.splits import get_patients

RESAMPLES = 1000
MAX_RESAMPLES = 100_000
_CHUNK_ELEMENTS = 2_000_000


@dataclass(frozen=True)
class Bootstrap:
    """Patient-level resamples of ``scores``.

    They depend only on ``seed`` and the patients, so the results of two detectors are paired.
    """

    scores: Scores
    resample_count: int = RESAMPLES
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.resample_count <= MAX_RESAMPLES or self.seed < 0:
            raise InputError(
                f"--resamples must be 0 to {MAX_RESAMPLES:,} and --seed non-negative, "
                f"got {self.resample_count} and {self.seed}"
            )
        if self.patient_count == 1:  # all resamples would be identical
            object.__setattr__(self, "resample_count", 0)

    @cached_property
    def patient_indices(self) -> np.ndarray:
        """The patient index of each image."""
        assert self.scores.tables is not None
        return pd.factorize(get_patients(self.scores.tables.images), sort=True)[0]

    @property
    def patient_count(self) -> int:
        """The number of patients."""
        return int(self.patient_indices.max()) + 1

    @cached_property
    def weights(self) -> np.ndarray:
        """The number of times ``[N, P]`` that each resample contains each patient."""
        rng = np.random.default_rng(self.seed)
        size = self.patient_count
        weights = np.empty((self.resample_count, size), dtype=np.uint8)
        for row in weights:
            row[:] = np.bincount(rng.integers(size, size=size), minlength=size)
        return weights

    def locate_rates(self, rates: Sequence[float]) -> np.ndarray:
        """Return the curve positions ``[N, R]`` of ``rates``, from each resample's FP counts."""
        scores = self.scores
        froc = self.scores.froc
        units_per_patient = np.bincount(
            self.patient_indices[self.unit_images], minlength=self.patient_count
        )
        order = np.argsort(froc.false_positive_points)
        patient_indices = self.patient_indices[
            scores.detections.image[scores.false_positive_indices[order]]
        ]
        totals = np.zeros(len(patient_indices) + 1, dtype=np.int64)

        def accumulate_false_positives(weight: np.ndarray, point_count: int) -> np.ndarray:
            ends = froc.false_positives[:point_count]
            np.cumsum(weight.take(patient_indices[: ends[-1]]), out=totals[1 : ends[-1] + 1])
            return totals.take(ends)

        # Most false positives are past the highest rate, so try a prefix of the curve first.
        prefix_length = int(froc.locate_rates([1.15 * max(rates)])[0]) + 2
        positions = np.empty((self.resample_count, len(rates)))
        for row, weight in zip(positions, self.weights, strict=True):
            allowed = np.multiply(rates, weight @ units_per_patient)
            weight = weight.astype(np.int64)
            false_positives = accumulate_false_positives(weight, prefix_length)
            if false_positives[-1] <= allowed.max() + 1:
                false_positives = accumulate_false_positives(weight, len(froc.threshold))
            row[:] = froc.locate_counts(false_positives, allowed)
        return positions

    def compute_sensitivities(
        self, hit_points: np.ndarray, image: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        """Return the sensitivity ``[N, R]`` at ``positions`` for a subset of the lesions.

        ``hit_points`` and ``image`` have one entry per lesion. A resample without any of them gives
        NaN.
        """
        patient_indices = self.patient_indices[image]
        chunks = []
        for rows in np.array_split(
            np.arange(self.resample_count),
            self.resample_count * len(patient_indices) // _CHUNK_ELEMENTS + 1,
        ):
            weights = self.weights[rows].take(patient_indices, 1)
            sensitivity = compute_sensitivity(hit_points, weights, positions[rows])
            chunks.append(np.where(weights.any(1, keepdims=True), sensitivity, np.nan))
        return np.concatenate(chunks)

    def compute_totals(self, image: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """Return each resample's sum ``[N]`` of ``values``, or count of entries, on ``image``."""
        return np.einsum(
            "np,p->n",
            self.weights,
            np.bincount(self.patient_indices[image], values, self.patient_count),
        )

    def compute_means(self, image: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return each resample's mean ``[N]`` of the non-NaN ``values``, or NaN without any."""
        is_valid = ~np.isnan(values)
        counts = self.compute_totals(image[is_valid])
        return self.compute_totals(image[is_valid], values[is_valid]) / np.where(
            counts, counts, np.nan
        )

    def evaluate_threshold(self, threshold: float) -> dict[str, np.ndarray]:
        """Return the resamples ``[N]`` of each metric of ``Scores.evaluate_threshold``."""
        strict = self.scores.strict
        (point,) = strict.froc.find_score_points([threshold])
        image = strict.lesions.image[strict.counted_lesions]
        true_positives = self.compute_totals(image[strict.froc.hit_points <= point])
        false_positives = self.compute_totals(
            strict.detections.image[
                strict.false_positive_indices[strict.froc.false_positive_points <= point]
            ]
        )
        return compute_point_metrics(
            true_positives,
            false_positives,
            self.compute_totals(image),
            self.compute_totals(self.unit_images),
        )

    @cached_property
    def unit_images(self) -> np.ndarray:
        """One image index for each unit (image or scan) of the FP rate."""
        scans = self.scores.scans
        if scans is None:
            return np.arange(self.scores.images)
        return np.unique(scans.image_to_scan, return_index=True)[1]

    def sensitivity(self, rates: Sequence[float]) -> np.ndarray:
        """Return the sensitivity ``[N, R]`` at the FP ``rates``; NaN past a truncated curve."""
        scores = self.scores
        image = scores.lesions.image[scores.counted_lesions]
        sensitivities = self.compute_sensitivities(
            scores.froc.hit_points, image, self.locate_rates(rates)
        )
        return np.where(scores.froc.has_rates(rates), sensitivities, np.nan)


def compute_interval(values: np.ndarray) -> list | None:
    """Return the 95% percentile interval of ``values`` ``[N]``, or R of them for ``[N, R]``."""
    values = values[~np.isnan(values).any(tuple(range(1, values.ndim)))]
    return np.percentile(values, [2.5, 97.5], axis=0).T.tolist() if len(values) else None


def compute_p_value(differences: np.ndarray) -> float | None:
    """Return the two-sided p-value of resampled paired ``differences`` ``[N]``.

    Its minimum is 2 / (N + 1).
    """
    differences = differences[~np.isnan(differences)].round(12)
    if not len(differences):
        return None
    tail_count = min((differences <= 0).sum(), (differences >= 0).sum())
    return min(1.0, 2 * float(tail_count + 1) / (len(differences) + 1))
