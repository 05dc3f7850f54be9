"""Hit rules, and the protocols that match detections to lesions and read the FROC curve."""

from dataclasses import dataclass
from typing import Literal, override

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.evaluation.luna16 import make_scan_tables
from mmlesion.evaluation.matching import (
    Lesions,
    Matches,
    Pairs,
    ScoredRegions,
    iterate_candidate_pairs,
    match_pairs,
)
from mmlesion.evaluation.measurement import MatchedPairs, compute_measurement_errors
from mmlesion.geometry import box_iou, compute_squared_mahalanobis, ellipse_iou
from mmlesion.geometry.growth import grow_axes
from mmlesion.io.readers.luna16 import LUNA16_MAX_FINDINGS
from mmlesion.io.table.schema import MAX_FINDINGS, is_scan_table

# An IoU exactly at the threshold must remain a hit despite rounding errors.
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class HitRule:
    """The criterion by which a detection hits a lesion of the same label.

    A hit has an IoU of at least ``iou`` or, with ``centre``, its center inside the lesion.
    docs/scoring.md describes the protocols.

    Under the ``luna16`` protocol, only each scan's ``max_findings`` highest-scoring findings count.
    The default is LUNA16's 100, and 0 means no limit.
    """

    shape: Literal["ellipse", "box"] = "ellipse"
    iou: float = 0.5
    repeats_false: bool = False
    protocol: str = "default"
    centre: bool = False
    max_findings: int | None = None

    def __post_init__(self) -> None:
        if self.shape not in ("ellipse", "box"):
            raise InputError(f"`shape` must be 'ellipse' or 'box', got '{self.shape}'")
        if not 0 < self.iou <= 1:
            raise InputError(
                f"the IoU threshold `iou` must be above 0 and at most 1, got {self.iou}"
            )
        if self.protocol not in PROTOCOLS:
            raise InputError(
                f"`protocol` must be one of {', '.join(PROTOCOLS)}, got '{self.protocol}'"
            )
        if (required := self.get_protocol().shape) not in (None, self.shape):
            raise InputError(
                f"the {self.protocol} protocol requires `shape` {required}, got {self.shape}"
            )
        if self.max_findings is not None and (
            not self.get_protocol().is_3d or self.max_findings < 0
        ):
            raise InputError(
                "max_findings must be non-negative and applies only to full scans, "
                f"got {self.max_findings} with the {self.protocol} protocol"
            )

    def get_protocol(self) -> "Protocol":
        """Return the :class:`Protocol` that ``protocol`` names."""
        return PROTOCOLS[self.protocol]

    def __str__(self) -> str:
        hit = (
            f"a centre in the {self.shape}" if self.centre else f"{self.shape} IoU >= {self.iou:g}"
        )
        if self.get_protocol().is_3d:
            hit = "a centre within the lesion's radius, in 3D"
        repeats = "are false" if self.repeats_false else "count as nothing"
        if self.max_findings == 0:
            repeats += "; no limit on findings"
        elif self.max_findings is not None:
            repeats += f"; at most {self.max_findings} findings a scan"
        return f"{hit}; repeat hits {repeats}; {self.protocol} protocol"


class Protocol:
    """The default protocol. Subclasses reproduce published evaluation code.

    Attributes:
        shape: The required shape, or None for either.
        is_3d: Whether lesions and detections are spheres in full scans.
        credits_all_hits: Whether a detection counts for all lesions that it hits, not just one.
        separates_ties: Whether equal scores are separate curve points, in table order.
    """

    shape: str | None = None
    is_3d = False
    credits_all_hits = False
    separates_ties = False

    def prepare_tables(
        self, annotations: pd.DataFrame, predictions: pd.DataFrame, rule: HitRule
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return both tables with the images and the detections that the protocol scores."""
        if is_scan_table(annotations) or is_scan_table(predictions):
            raise InputError(
                "findings in millimeters have no outline: score with --protocol luna16"
            )
        return annotations, predictions

    def match_detections(
        self, lesions: Lesions, detections: ScoredRegions, rule: HitRule, pairs: Pairs | None = None
    ) -> Matches:
        """Match ``detections`` to ``lesions``. ``pairs`` may come from a less strict rule."""
        pairs = _select_hits(pairs, rule) if pairs else self.find_pairs(lesions, detections, rule)
        options = {"credits_all": self.credits_all_hits, "repeats_false": rule.repeats_false}
        return match_pairs(lesions, detections, pairs, **options)

    def find_pairs(self, lesions: Lesions, detections: ScoredRegions, rule: HitRule) -> Pairs:
        """Return the (detection, lesion) pairs on the same image that satisfy ``rule``."""
        predicted, annotated = self.get_shapes(detections, lesions, rule)
        chunks = []
        for detection, lesion in iterate_candidate_pairs(lesions, detections):
            similarity = self.compute_similarity(predicted[detection], annotated[lesion], rule)
            chunks.append(_select_hits((detection, lesion, similarity), rule))
        detection, lesion, similarity = map(np.concatenate, zip(*chunks, strict=True))
        return detection, lesion, similarity

    def get_shapes(
        self, detections: ScoredRegions, lesions: Lesions, rule: HitRule
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the shapes of ``detections`` and ``lesions`` that ``rule`` compares."""
        if rule.shape == "box":
            return detections.boxes, lesions.boxes
        return detections.ellipses, lesions.ellipses

    def compute_similarity(
        self, predicted: np.ndarray, annotated: np.ndarray, rule: HitRule
    ) -> np.ndarray:
        """Return each pair's IoU or, with ``rule.centre``, 1 at the center to 0 at the edge."""
        if not rule.centre:
            compute_iou = box_iou if rule.shape == "box" else ellipse_iou
            return compute_iou(predicted, annotated, aligned=True)
        if rule.shape == "ellipse":
            return 1 - compute_squared_mahalanobis(predicted[:, :2], annotated)
        low, high = np.split(annotated, 2, -1)
        start, end = np.split(predicted, 2, -1)
        return 1 - np.abs((start + end - low - high) / (high - low)).max(-1)

    def locate_on_curve(self, false_positives: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Return the (fractional) point at which to read the curve for each ``allowed`` count."""
        return np.searchsorted(false_positives, allowed.astype(int), "right") - 1

    def compute_errors(
        self, lesions: Lesions, detections: ScoredRegions, matches: Matches
    ) -> dict[str, np.ndarray]:
        """Return the measurement errors of each detected lesion."""
        return compute_measurement_errors(MatchedPairs.create(lesions, detections, matches))


class GPNProtocol(Protocol):
    """The GPN paper's protocol: enlarged lesion axes, and the first point at or past a rate."""

    shape = "ellipse"
    separates_ties = True

    @override
    def get_shapes(
        self, detections: ScoredRegions, lesions: Lesions, rule: HitRule
    ) -> tuple[np.ndarray, np.ndarray]:
        grown = grow_axes(lesions.ellipses, lesions.spacing, lesions.diameters)
        return detections.ellipses, grown

    @override
    def locate_on_curve(self, false_positives: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        points = np.searchsorted(false_positives, np.ceil(allowed).astype(int))
        return points.clip(max=len(false_positives) - 1)


class _InterpolatingProtocol(Protocol):
    credits_all_hits = True

    @override
    def locate_on_curve(self, false_positives: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        point = super().locate_on_curve(false_positives, allowed)
        next_point = (point + 1).clip(max=len(false_positives) - 1)
        step = false_positives[next_point] - false_positives[point]
        return point + (step > 0) * (allowed - false_positives[point]) / step.clip(min=1)


class ThreeDCEProtocol(_InterpolatingProtocol):
    """The 3DCE protocol for DeepLesion, whose boxes include their last pixel."""

    shape = "box"

    @override
    def compute_similarity(
        self, predicted: np.ndarray, annotated: np.ndarray, rule: HitRule
    ) -> np.ndarray:
        last_pixel = np.array([0, 0, 1, 1]) * (not rule.centre)
        return super().compute_similarity(predicted + last_pixel, annotated + last_pixel, rule)


class LUNA16Protocol(_InterpolatingProtocol):
    """The LUNA16 protocol: a finding hits a nodule if it is within the nodule's radius in 3D."""

    shape = "ellipse"
    is_3d = True

    @override
    def prepare_tables(
        self, annotations: pd.DataFrame, predictions: pd.DataFrame, rule: HitRule
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        limit = LUNA16_MAX_FINDINGS if rule.max_findings is None else rule.max_findings
        return make_scan_tables(annotations, predictions, limit)

    @override
    def get_shapes(
        self, detections: ScoredRegions, lesions: Lesions, rule: HitRule
    ) -> tuple[np.ndarray, np.ndarray]:
        return detections.spheres, lesions.spheres

    @override
    def compute_similarity(
        self, predicted: np.ndarray, annotated: np.ndarray, rule: HitRule
    ) -> np.ndarray:
        squared_distances = ((predicted[:, :3] - annotated[:, :3]) ** 2).sum(1)
        similarity = 1 - squared_distances / (annotated[:, 3] / 2) ** 2
        return np.where(similarity > 0, similarity, -1)  # the surface itself is a miss

    @override
    def compute_errors(
        self, lesions: Lesions, detections: ScoredRegions, matches: Matches
    ) -> dict[str, np.ndarray]:
        is_hit = matches.best >= 0
        differences = detections.spheres[matches.best[is_hit], 3] - lesions.spheres[is_hit, 3]
        return {"diameter_error_mm": np.abs(differences), "diameter_bias_mm": differences}


PROTOCOLS = {
    "default": Protocol(),
    "gpn": GPNProtocol(),
    "3dce": ThreeDCEProtocol(),
    "luna16": LUNA16Protocol(),
}


def _select_hits(pairs: Pairs, rule: HitRule) -> Pairs:
    detection, lesion, similarity = pairs
    is_hit = similarity >= (-_TOLERANCE if rule.centre else rule.iou * (1 - _TOLERANCE))
    return detection[is_hit], lesion[is_hit], similarity[is_hit]


def make_scan_rule(annotations: pd.DataFrame) -> HitRule:
    """Return the default rule for full scans, with the finding limit of ``annotations``, if any."""
    limit = int(annotations.reindex(columns=[MAX_FINDINGS])[MAX_FINDINGS].fillna(0).max())
    max_findings = None if limit == LUNA16_MAX_FINDINGS else limit
    return HitRule(protocol="luna16", centre=True, max_findings=max_findings)
