"""The metrics that ``mmlesion eval`` reports, as JSON-serializable data."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mmlesion.errors import InputError
from mmlesion.evaluation.bootstrap import RESAMPLES, Bootstrap, compute_interval
from mmlesion.evaluation.breasts import compute_breast_hits, compute_link_metrics
from mmlesion.evaluation.froc import RATES, SCAN_RATES, compute_sensitivity
from mmlesion.evaluation.malignancy import compute_malignancy_auc
from mmlesion.evaluation.scores import Scores
from mmlesion.evaluation.subgroups import NO_VALUE, make_subgroups
from mmlesion.modalities import get_modality

IOUS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def get_fp_rates(scores: Scores, rates: Sequence[float] | None = None) -> list[float]:
    """Return ``rates``, or else the default FP rates for the unit of ``scores``."""
    return list(rates or (RATES if scores.scans is None else SCAN_RATES))


def analyse(
    scores: Scores,
    *,
    rates: Sequence[float] | None = None,
    by: Sequence[str] = (),
    resamples: int = RESAMPLES,
    seed: int = 0,
    val: Scores | None = None,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Compute all metrics of ``scores``, the result of ``evaluate_predictions``.

    docs/scoring.md lists the keys. ``by`` adds subgroup columns. With ``val``, the threshold for
    each of the FP ``rates`` and the best-F1 threshold are also selected on ``val`` and applied to
    ``scores``. ``threshold`` overrides the score threshold for precision, recall and F1.
    ``resamples`` and ``seed`` configure the bootstrap.
    """
    froc = scores.froc
    rates = get_fp_rates(scores, rates)
    bootstrap = Bootstrap(scores, resamples, seed)
    all_rates = [*rates, *froc.mean_rates]
    is_reached = froc.has_rates(rates)
    reader = _SensitivityReader(
        bootstrap,
        len(rates),
        froc.locate_rates(all_rates),
        bootstrap.locate_rates(all_rates),
        froc.has_rates(all_rates),
    )
    image = scores.lesions.image[scores.counted_lesions]
    points = froc.find_rate_points(rates)
    result = asdict(scores.rule) | {
        "per": scores.unit,
        "images": froc.images,
        "images_left_out": scores.images_left_out,
        "patients": bootstrap.patient_count,
        **describe_provenance(scores),
        "resamples": bootstrap.resample_count,
        "seed": seed,
        "fp_per_image": rates,
        "mean_over": list(froc.mean_rates),
        **reader.compute_metrics(froc.hit_points, image),
        "threshold": froc.get_thresholds(rates),
        "threshold_text": list(map(scores.as_text, froc.get_thresholds(rates))),
        **_count_outcomes(scores, points, is_reached),
        "measurement": scores.measurement,
        "measurement_intervals": _compute_measurement_intervals(bootstrap),
        "subgroups": _evaluate_subgroups(scores, reader, by, points),
    }
    assert scores.tables is not None
    images = scores.tables.images
    if (breast := get_modality(images).assign_view_groups(images)) is not None:
        result["breasts"] = reader.compute_metrics(*compute_breast_hits(scores, breast))
        if links := compute_link_metrics(scores, breast):
            result["links"] = links
    if malignancy := compute_malignancy_auc(bootstrap):
        result["malignancy"] = malignancy
    if val is not None:
        result["from_val"] = _evaluate_val_thresholds(bootstrap, val, rates)
        if threshold is None and (threshold := val.find_best_f1_threshold()) is None:
            raise InputError(
                "no lesion is found on val, so it gives no best-F1 threshold; set --threshold"
            )
    if threshold is not None:
        result["at_threshold"] = scores.evaluate_threshold(threshold)
        result["at_threshold_text"] = scores.as_text(threshold)
        resampled = bootstrap.evaluate_threshold(threshold)
        result["at_threshold_intervals"] = {
            name: compute_interval(values) for name, values in resampled.items()
        }
    return result


def describe_provenance(scores: Scores) -> dict[str, Any]:
    """Return the folds, the leakage status and the score cutoff of ``scores``."""
    return {
        "folds": list(scores.folds),
        "patients_trained_on": scores.patients_trained_on,
        "patients_validated_on": scores.patients_validated_on,
        "leak_checked": scores.is_leak_checked,
        "cut_at_score": scores.cut_at,
        "curve_ends_at": scores.froc.max_fp_rate,
    }


def mask_unreached(values: Iterable[Any] | None, is_reached: Iterable[bool]) -> list[Any] | None:
    """Return ``values``, with None where ``is_reached`` is false (past a truncated curve)."""
    if values is None:
        return None
    return [value if is_valid else None for value, is_valid in zip(values, is_reached, strict=True)]


def compute_sensitivity_by_iou(scores: Scores, rate: float | None = None) -> list[float]:
    """Return the sensitivity at ``rate``, or else the mean sensitivity, for each of ``IOUS``."""
    min_iou_rule = replace(scores.rule, iou=min(IOUS), centre=False)
    pairs = scores.protocol.find_pairs(scores.lesions, scores.detections, min_iou_rule)
    rescored = (replace(scores, rule=replace(min_iou_rule, iou=iou), pairs=pairs) for iou in IOUS)
    rates = scores.froc.mean_rates if rate is None else [rate]
    return [float(np.mean(iou_scores.froc.get_sensitivity(rates))) for iou_scores in rescored]


@dataclass(frozen=True)
class _SensitivityReader:
    """Computes the sensitivity of a lesion subset at the curve positions of the full dataset.

    The first ``rate_count`` positions are those of the reported rates; the mean is over the rest.
    """

    bootstrap: Bootstrap
    rate_count: int
    positions: np.ndarray
    resampled_positions: np.ndarray
    is_reached: np.ndarray

    def compute_metrics(self, hit_points: np.ndarray, image: np.ndarray) -> dict[str, Any]:
        """Return the sensitivity metrics of the lesions with these ``hit_points`` and images."""
        sensitivities = compute_sensitivity(
            hit_points, np.ones((1, len(hit_points))), self.positions[None]
        )[0]
        resampled = self.bootstrap.compute_sensitivities(
            hit_points, image, self.resampled_positions
        )
        reported = slice(self.rate_count)
        averaged = slice(self.rate_count, None)
        has_mean = self.is_reached[averaged].all()
        return {
            "lesions": len(hit_points),
            "sensitivity": mask_unreached(
                sensitivities[reported].tolist(), self.is_reached[reported]
            ),
            "sensitivity_interval": mask_unreached(
                compute_interval(resampled[:, reported]), self.is_reached[reported]
            ),
            "mean_sensitivity": float(sensitivities[averaged].mean()) if has_mean else None,
            "mean_sensitivity_interval": compute_interval(resampled[:, averaged].mean(1))
            if has_mean
            else None,
        }


def _compute_measurement_intervals(bootstrap: Bootstrap) -> dict[str, Any]:
    scores = bootstrap.scores
    image = scores.lesions.image[scores.matches.best >= 0]
    names = scores.errors.keys() & scores.measurement.keys()
    return {
        name: compute_interval(bootstrap.compute_means(image, scores.errors[name]))
        for name in sorted(names)
    }


def _count_outcomes(
    scores: Scores, points: np.ndarray, is_reached: Iterable[bool]
) -> dict[str, Any]:
    froc = scores.froc
    counts = {
        "true_positives": froc.true_positives[points],
        "false_positives": froc.false_positives[points],
        "false_negatives": froc.lesions - froc.true_positives[points],
    }
    return {name: mask_unreached(values.tolist(), is_reached) for name, values in counts.items()}


def _evaluate_subgroups(
    scores: Scores, reader: _SensitivityReader, by: Sequence[str], points: np.ndarray
) -> dict[str, dict[str, Any]]:
    tables = scores.tables
    froc = scores.froc
    assert tables is not None
    rows = tables.lesion_rows[scores.counted_lesions]
    image = scores.lesions.image[scores.counted_lesions]
    false_positive_images = scores.detections.image[scores.false_positive_indices]
    false_positive_counts = [
        np.bincount(
            false_positive_images[froc.false_positive_points <= point], minlength=scores.images
        )
        for point in points
    ]
    result: dict[str, dict[str, Any]] = {}
    for name, groups in make_subgroups(tables.annotations, by).items():
        codes = groups.cat.codes.to_numpy()
        result[name] = {}
        image_codes = np.empty(scores.images, dtype=int)
        image_codes[tables.annotation_image] = codes
        is_image_level = name != "size" and (image_codes[tables.annotation_image] == codes).all()
        for code, value in enumerate(groups.cat.categories):
            if (in_group := codes[rows] == code).any() or (
                value != NO_VALUE and code in codes and is_image_level
            ):
                group = result[name][value] = reader.compute_metrics(
                    froc.hit_points[in_group], image[in_group]
                )
                if is_image_level and scores.scans is None:
                    rates = [
                        float(counts[image_codes == code].mean())
                        for counts in false_positive_counts
                    ]
                    group["fp_per_image"] = mask_unreached(
                        rates, reader.is_reached[: reader.rate_count]
                    )
    return result


def _evaluate_val_thresholds(
    bootstrap: Bootstrap, val: Scores, rates: Sequence[float]
) -> dict[str, Any]:
    scores = bootstrap.scores
    froc = scores.froc
    thresholds = val.froc.get_thresholds(rates)
    is_reached = val.froc.has_rates(rates)
    is_reached &= [score is None or scores.has_detections_at(score) for score in thresholds]
    points = froc.find_score_points([np.inf if score is None else score for score in thresholds])
    image = scores.lesions.image[scores.counted_lesions]
    resampled = bootstrap.compute_sensitivities(
        froc.hit_points, image, np.tile(points, (bootstrap.resample_count, 1))
    )
    return {
        "threshold": thresholds,
        "threshold_text": list(map(scores.as_text, thresholds)),
        "sensitivity": mask_unreached(froc.sensitivity[points].tolist(), is_reached),
        "sensitivity_interval": mask_unreached(compute_interval(resampled), is_reached),
        "fp_per_image": mask_unreached(froc.fp_per_image[points].tolist(), is_reached),
        **_count_outcomes(scores, points, is_reached),
    }
