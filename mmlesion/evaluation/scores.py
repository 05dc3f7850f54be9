"""The results of matching: the FROC curve and the measurement errors."""

from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context, Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.evaluation.froc import FROC, MEAN_RATES, SCAN_RATES
from mmlesion.evaluation.matching import (
    FALSE_POSITIVE_INDEX,
    IGNORED,
    Lesions,
    Matches,
    Pairs,
    ScoredRegions,
)
from mmlesion.evaluation.measurement import MatchedPairs
from mmlesion.evaluation.operating_point import evaluate_threshold, find_best_f1_threshold
from mmlesion.evaluation.protocols import HitRule, Protocol


@dataclass(frozen=True)
class Scans:
    """The scan, lesion and finding indices that group the slices of volumes."""

    image_to_scan: np.ndarray
    lesion: np.ndarray  # [L] equal on all slices of a lesion
    finding: np.ndarray  # [D] equal on all slices of a finding
    is_full_scan: np.ndarray | None = None  # [scans] whether FPs count; None means all


@dataclass(frozen=True)
class Tables:
    """The table rows from which the arrays were built."""

    images: pd.DataFrame  # row n has image index n
    images_left_out: int
    annotations: pd.DataFrame  # every row of these images
    annotation_image: np.ndarray
    lesion_rows: np.ndarray  # [L] row indices into annotations
    predictions: pd.DataFrame
    detection_rows: np.ndarray  # [D]


@dataclass(frozen=True)
class Scores:
    """The evaluation result that ``mmlesion eval`` and the metrics both use.

    Attributes:
        cut_at: The score cutoff below which detections were dropped, if any.
        patients_trained_on: The number of evaluated patients known to be in the training set.
        patients_validated_on: The number of others used to select the best epoch and thresholds.
        is_leak_checked: Whether the model's ``run.json`` was available and listed all its patients.
        folds: The folds of a cross-validation that are scored.
    """

    rule: HitRule
    lesions: Lesions
    detections: ScoredRegions
    images: int
    scans: Scans | None = None
    tables: Tables | None = None
    pairs: Pairs | None = None
    cut_at: float | None = None
    patients_trained_on: int = 0
    patients_validated_on: int = 0
    folds: tuple[int, ...] = ()
    is_leak_checked: bool = False

    @cached_property
    def matches(self) -> Matches:
        """The assignment of detections to lesions."""
        return self.protocol.match_detections(self.lesions, self.detections, self.rule, self.pairs)

    @cached_property
    def counted_lesions(self) -> np.ndarray:
        """The indices of the curve's lesions: all targets or, in scans, the best-hit slices."""
        targets = np.flatnonzero(~self.lesions.ignore)
        if self.scans is None:
            return targets
        targets = targets[np.argsort(-self.best_score[targets], kind="stable")]
        return targets[np.unique(self.scans.lesion[targets], return_index=True)[1]]

    @property
    def best_score(self) -> np.ndarray:
        """The score of each lesion's best hit, or minus infinity without one."""
        return np.append(self.score, [-np.inf])[self.matches.best]

    @cached_property
    def score(self) -> np.ndarray:
        """The score of each detection; in scans, the maximum over its finding's slices."""
        slice_scores = self.detections.score
        return (
            slice_scores
            if self.scans is None
            else _broadcast_aggregate(self.scans.finding, slice_scores, "max")
        )

    @cached_property
    def false_positive_indices(self) -> np.ndarray:
        """The indices of the false positives; in scans, of the best slice of each."""
        if self.scans is None:
            return np.flatnonzero(self.matches.is_false_positive)
        finding = self.scans.finding
        assigned = self.matches.lesion
        is_excluded = assigned != FALSE_POSITIVE_INDEX
        if self.rule.repeats_false:
            is_excluded = np.isin(np.arange(len(finding)), self.matches.best[self.counted_lesions])
            is_excluded |= assigned == IGNORED
        if self.scans.is_full_scan is not None:
            is_excluded |= ~self.scans.is_full_scan[self.scans.image_to_scan[self.detections.image]]
        indices = np.flatnonzero(~_broadcast_aggregate(finding, is_excluded, "any"))
        indices = indices[np.argsort(-self.detections.score[indices], kind="stable")]
        return np.sort(indices[np.unique(finding[indices], return_index=True)[1]])

    @cached_property
    def froc(self) -> FROC:
        """The FROC curve."""
        hits = self.matches.best[self.counted_lesions]
        unit_count = self.images if self.scans is None else int(self.scans.image_to_scan.max()) + 1
        if self.scans is not None and self.scans.is_full_scan is not None:
            unit_count = int(self.scans.is_full_scan.sum())
        curve = FROC.create(
            self.score, hits, self.false_positive_indices, unit_count, self.protocol
        )
        mean_rates = MEAN_RATES if self.scans is None else SCAN_RATES
        return replace(curve, mean_rates=mean_rates, is_cut=self.cut_at is not None)

    @cached_property
    def matched_pairs(self) -> MatchedPairs:
        """The detected lesions, paired with their best hits."""
        return MatchedPairs.create(self.lesions, self.detections, self.matches)

    @cached_property
    def errors(self) -> dict[str, np.ndarray]:
        """The measurement errors of each detected lesion, in lesion order."""
        return self.protocol.compute_errors(self.lesions, self.detections, self.matches)

    @cached_property
    def measurement(self) -> dict[str, float]:
        """The mean of each of the ``errors``. Errors without a finite value are omitted."""
        finite_errors = {
            name: values for name, values in self.errors.items() if np.isfinite(values).any()
        }
        means = {name: float(np.nanmean(values)) for name, values in finite_errors.items()}
        return {"matched": int((self.matches.best >= 0).sum())} | means

    @property
    def is_in_3d(self) -> bool:
        """Whether lesions and findings are spheres."""
        return self.protocol.is_3d

    @property
    def protocol(self) -> Protocol:
        """The protocol of the hit rule."""
        return self.rule.get_protocol()

    @property
    def unit(self) -> str:
        """The unit of the FP rate: ``image`` or ``scan``."""
        return "image" if self.scans is None else "scan"

    @property
    def images_left_out(self) -> int:
        """The number of images or scans of the split that were skipped."""
        return self.tables.images_left_out if self.tables else 0

    @property
    def counts(self) -> str:
        """The image and lesion counts as text, marked PARTIAL if images were skipped."""
        counts = f"{self.froc.images:,} {self.unit}s, {self.froc.lesions:,} lesions"
        if self.folds:
            counts += (
                f" in {'fold' if len(self.folds) == 1 else 'folds'} "
                f"{format_truncated_list(self.folds, 20)}"
            )
        if self.images_left_out:
            skipped_text = (
                f"{self.images_left_out:,} of {self.froc.images + self.images_left_out:,}"
            )
            counts += f": PARTIAL, as {skipped_text} {self.unit}s were left out"
        return counts

    @property
    def scope(self) -> str:
        """The ``counts``, with any overlap with the training or validation patients."""
        caveats = []
        if count := self.patients_trained_on:
            caveats.append(f"NOT HELD OUT, as the model trained on {count:,} of these patients")
        if count := self.patients_validated_on:
            caveats.append(f"the model was validated on {count:,} of these patients")
        separator = "; " if self.images_left_out else ": "
        return separator.join([self.counts, "; ".join(caveats)]) if caveats else self.counts

    def has_detections_at(self, threshold: float) -> bool:
        """Return whether the score cutoff retained all detections at or above ``threshold``."""
        return self.cut_at is None or bool(np.float32(threshold) >= np.float32(self.cut_at))

    def evaluate_threshold(self, threshold: float) -> dict[str, float]:
        """Return precision, recall, F1 and FP per image, with repeat hits as false positives."""
        if not self.has_detections_at(threshold):
            raise InputError(
                f"the predictions were cut at the score {self.cut_at:g}, so the metrics are "
                f"undefined at {threshold:g}. Run detect with --threshold 0, or use mmlesion test"
            )
        return evaluate_threshold(self.strict.froc, threshold)

    def find_best_f1_threshold(self) -> float | None:
        """Return the threshold with the best F1, to select on val and apply to test."""
        return find_best_f1_threshold(self.strict.froc)

    @cached_property
    def strict(self) -> "Scores":
        """A copy with repeat hits as false positives, and tied scores as one curve point."""
        strict = replace(self, rule=replace(self.rule, repeats_false=True))
        hits = strict.matches.best[strict.counted_lesions]
        vars(strict)["froc"] = FROC.create(
            self.score, hits, strict.false_positive_indices, self.froc.images, Protocol()
        )
        return strict

    def as_text(self, threshold: float | None) -> str:
        """Format ``threshold`` with the fewest digits (3 or more) that keep its detections."""
        if threshold is None:
            return "-"
        exact = np.float32(threshold)
        below_count = np.searchsorted(self._sorted_scores, exact)
        shortest = Decimal(str(exact))
        for digits in range(3, 10):
            rounded = Context(digits, ROUND_FLOOR).plus(shortest)
            if np.searchsorted(self._sorted_scores, np.float32(str(rounded))) == below_count:
                break
        return f"{float(rounded):#.{digits}g}".rstrip(".")

    @cached_property
    def _sorted_scores(self) -> np.ndarray:
        return np.sort(self.score.astype(np.float32))


def _broadcast_aggregate(group: np.ndarray, values: np.ndarray, aggregation: str) -> np.ndarray:
    return pd.Series(values).groupby(group).transform(aggregation).to_numpy()
