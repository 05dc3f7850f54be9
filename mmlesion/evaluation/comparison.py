"""Paired comparison of detectors on the same patients, each with one or more training seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.evaluation.analysis import describe_provenance, get_fp_rates
from mmlesion.evaluation.bootstrap import RESAMPLES, Bootstrap, compute_interval, compute_p_value
from mmlesion.evaluation.froc import compute_sensitivity
from mmlesion.evaluation.quoted import make_quoted_rows
from mmlesion.evaluation.scores import Scores
from mmlesion.evaluation.subgroups import make_subgroups
from mmlesion.io.table.csv_reader import normalize_column_name
from mmlesion.io.table.schema import get_key_columns

Metrics = dict[str, tuple[float, np.ndarray]]  # name: (value, resamples)
Groups = Mapping[str, Sequence[Scores]]


def compare_detectors(
    groups: Groups,
    *,
    rates: Sequence[float] | None = None,
    by: Sequence[str] = (),
    thresholds: Mapping[str, Sequence[float]] | None = None,
    quoted: pd.DataFrame | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> dict[str, Any]:
    """Compare ``groups`` of scores, each of which holds the training seeds of one detector.

    Each group gives a row with the mean and standard deviation over its seeds, and its paired
    difference in mean sensitivity from the first group. The top-level ``difference`` and
    ``interval`` repeat those of the second row.

    Intervals are over patients, for the mean of these seeds; they do not cover other seeds. With
    ``thresholds``, one for each seed of each group, a row also has the mean precision, recall, F1
    and FP per image of ``evaluate_threshold``. ``quoted`` is from ``read_quoted``, and its FP rates
    are added to ``rates``.
    """
    _require_same_images(groups)
    first = next(iter(groups.values()))[0]
    rates = get_fp_rates(first, rates)
    if quoted is not None:
        rates = sorted({*rates, *quoted["fp"]})
    rows = []
    group_means = []
    resampled_means = []
    for name, seeds in groups.items():
        bootstraps = [Bootstrap(scores, resamples, seed) for scores in seeds]
        means = [scores.froc.mean_sensitivity for scores in seeds]
        seed_sensitivities = np.array(
            [bootstrap.sensitivity([*rates, *first.froc.mean_rates]) for bootstrap in bootstraps]
        )
        resampled_means.append(_average_seeds(seed_sensitivities[..., len(rates) :].mean(-1)))
        group_means.append(np.mean(sorted(means)))
        sensitivity = np.mean([scores.froc.get_sensitivity(rates) for scores in seeds], 0)
        rows.append(
            {
                "name": name,
                "seeds": len(seeds),
                "sensitivity": [_convert_nan_to_none(value) for value in sensitivity],
                "sensitivity_interval": list(
                    map(compute_interval, _average_seeds(seed_sensitivities).T[: len(rates)])
                ),
                "mean_sensitivity": _convert_nan_to_none(group_means[-1]),
                "spread": _convert_nan_to_none(np.std(means, ddof=1)) if len(seeds) > 1 else None,
                "mean_sensitivity_interval": compute_interval(resampled_means[-1]),
                **_summarize_metrics(
                    "subgroups", [_evaluate_subgroups(bootstrap, by) for bootstrap in bootstraps]
                ),
                **_merge_provenance(seeds),
            }
        )
        if thresholds:
            points = list(map(_evaluate_threshold, bootstraps, thresholds[name]))
            rows[-1] |= _summarize_metrics("at_threshold", points)
        rows[-1]["difference"] = _convert_nan_to_none(group_means[-1] - group_means[0])
        rows[-1]["interval"] = compute_interval(resampled_means[-1] - resampled_means[0])
        rows[-1]["p_value"] = compute_p_value(resampled_means[-1] - resampled_means[0])
    second = rows[min(1, len(rows) - 1)]
    return {
        "rule": str(first.rule),
        "protocol": first.rule.protocol,
        "scope": first.counts,
        "per": first.unit,
        "images": first.froc.images,
        "images_left_out": first.images_left_out,
        "patients": bootstraps[0].patient_count,
        "lesions": first.froc.lesions,
        "resamples": bootstraps[0].resample_count,
        "fp_per_image": rates,
        "mean_over": list(first.froc.mean_rates),
        "difference": second["difference"],
        "interval": second["interval"],
        "rows": rows,
        "quoted": [] if quoted is None else make_quoted_rows(quoted, rates, first.froc.mean_rates),
    }


def _average_seeds(values: Any) -> np.ndarray:
    return np.sort(values, 0).mean(0)  # sorting makes rounding independent of seed order


def _summarize_metrics(key: str, seeds: Sequence[Metrics]) -> dict[str, Any]:
    means = {
        name: _convert_nan_to_none(_average_seeds([metrics[name][0] for metrics in seeds]))
        for name in seeds[0]
    }
    resampled = {name: _average_seeds([metrics[name][1] for metrics in seeds]) for name in seeds[0]}
    return {
        key: means,
        f"{key}_intervals": {name: compute_interval(resampled[name]) for name in resampled},
    }


def _evaluate_threshold(bootstrap: Bootstrap, threshold: float) -> Metrics:
    point = bootstrap.scores.evaluate_threshold(threshold)
    return {
        name: (point[name], resampled)
        for name, resampled in bootstrap.evaluate_threshold(threshold).items()
    }


def _convert_nan_to_none(value: Any) -> float | None:
    """Convert NaN, which marks a rate past a truncated curve, to None."""
    return None if np.isnan(value) else float(value)


def _merge_provenance(seeds: Sequence[Scores]) -> dict[str, Any]:
    """Return the provenance of the seed with the shortest curve, with the worst-case leakage."""
    return describe_provenance(min(seeds, key=lambda scores: scores.froc.max_fp_rate)) | {
        "patients_trained_on": max(scores.patients_trained_on for scores in seeds),
        "patients_validated_on": max(scores.patients_validated_on for scores in seeds),
        "leak_checked": all(scores.is_leak_checked for scores in seeds),
    }


def _evaluate_subgroups(bootstrap: Bootstrap, by: Sequence[str]) -> Metrics:
    """Return the mean sensitivity in each subgroup of the columns ``by``."""
    scores = bootstrap.scores
    froc = scores.froc
    assert scores.tables is not None
    if not by:
        return {}
    groups = make_subgroups(scores.tables.annotations, by)
    image = scores.lesions.image[scores.counted_lesions]
    positions = froc.locate_rates(froc.mean_rates)[None]
    resampled_positions = bootstrap.locate_rates(froc.mean_rates)
    nan_if_unreached = 0 if froc.has_rates(froc.mean_rates).all() else np.nan
    metrics = {}
    for name in map(normalize_column_name, by):
        lesion_groups = groups[name].iloc[scores.tables.lesion_rows[scores.counted_lesions]]
        for value in lesion_groups.cat.remove_unused_categories().cat.categories:
            in_group = (lesion_groups == value).to_numpy()
            hit_points = froc.hit_points[in_group]
            mean = compute_sensitivity(hit_points, np.ones((1, len(hit_points))), positions).mean()
            resampled = bootstrap.compute_sensitivities(
                hit_points, image[in_group], resampled_positions
            ).mean(1)
            metrics[f"{name} {value}"] = mean + nan_if_unreached, resampled + nan_if_unreached
    return metrics


def _require_same_images(groups: Groups) -> None:
    def get_image_keys(scores: Scores) -> set:
        assert scores.tables is not None
        images = scores.tables.images
        key = ["image"] if scores.scans else get_key_columns(images)
        return set(images[key].astype(str).itertuples(index=False))

    (name, first), *others = (
        (name, get_image_keys(scores)) for name, seeds in groups.items() for scores in seeds
    )
    for other, images in others:
        if images != first:
            raise InputError(
                f"{name} and {other} cover different images ({len(first):,} and {len(images):,}, "
                f"with {len(first & images):,} in common), so they cannot be compared"
            )
