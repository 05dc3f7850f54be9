"""Scoring of saved predictions against a dataset, shared by ``eval`` and ``compare``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd

from mmlesion.checkpoint.runs import (
    Run,
    RunTables,
    find_run,
    group_runs,
    read_pooled_folds,
    read_run,
    resolve_hit_rule,
)
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.evaluation.bootstrap import RESAMPLES
from mmlesion.evaluation.luna16 import has_scan_table
from mmlesion.evaluation.protocols import HitRule, make_scan_rule
from mmlesion.evaluation.scores import Scores
from mmlesion.evaluation.tables import Missing, evaluate_predictions
from mmlesion.io.files import StrPath
from mmlesion.io.readers.reading import Labels, read_source
from mmlesion.io.table.schema import BOXES_ONLY, normalize_split_name

_RULE_OPTIONS = "shape", "iou", "repeats_false", "protocol", "centre", "max_findings"


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """The command-line options of the same names. A hit rule option of None uses the run's."""

    labels: Labels = None
    split: str = "test"
    fold: int | None = None
    protocol: str | None = None
    shape: Literal["ellipse", "box"] | None = None
    iou: float | None = None
    centre: bool | None = None
    repeats_false: bool | None = None
    max_findings: int | None = None
    per: Literal["image", "scan"] = "image"
    missing: Missing = "error"
    threshold: float | Literal["val"] | None = None
    rates: Sequence[float] | None = None
    by: Sequence[str] = ()
    resamples: int = RESAMPLES
    seed: int = 0

    @property
    def analysis(self) -> dict[str, Any]:
        """The arguments that ``analyse`` and ``compare`` share."""
        return {"rates": self.rates, "by": self.by, "resamples": self.resamples, "seed": self.seed}


@dataclass(frozen=True)
class ScoredRun:
    """One run's scores, its tables, and the arguments of ``analyse`` for its fixed thresholds."""

    scores: Scores
    tables: RunTables
    thresholds: dict[str, Any]


def score_run(
    data: StrPath, predictions: StrPath, options: ScoringOptions, val: StrPath | None = None
) -> ScoredRun:
    """Score ``predictions``, a file or a tested run. ``val`` is the val split's predictions."""
    annotations = read_source(data, options.labels).table
    run = find_run(predictions)
    if run.record is None:  # a file name such as fold2.csv does not change the splits
        run = replace(run, fold=None)
    tables = read_run(run, annotations, options.split, options.fold)
    rule = _select_rule(options, [run], [tables])
    scores = _score_split(options, tables, rule, options.split)
    thresholds: dict[str, Any] = {}
    if val:
        val_run = replace(run, predictions=find_run(val).predictions)
        thresholds["val"] = _score_val(options, val_run, annotations, rule, "val")
    elif options.threshold == "val":
        thresholds["val"] = _score_val(options, run, annotations, rule, options.split)
    if options.threshold != "val":
        thresholds["threshold"] = options.threshold
    return ScoredRun(scores, tables, thresholds)


def score_groups(
    data: StrPath, paths: Sequence[StrPath], options: ScoringOptions, names: Sequence[str] = ()
) -> tuple[dict[str, list[Scores]], dict[str, list[float]]]:
    """Return each config's per-seed scores and, with ``options.threshold``, their thresholds."""
    annotations = read_source(data, options.labels).table
    runs = group_runs(paths)
    if names:
        if not len(set(names)) == len(names) == len(runs):
            raise InputError(
                f"--names requires one distinct name for each of {format_truncated_list(runs, 20)}"
            )
        runs = dict(zip(names, runs.values(), strict=True))
    tables = {
        name: [_read_seed_tables(options, folds, annotations) for folds in seeds]
        for name, seeds in runs.items()
    }
    all_runs = [run for seeds in runs.values() for folds in seeds for run in folds]
    rule = _select_rule(options, all_runs, [seed for seeds in tables.values() for seed in seeds])
    groups = {}
    thresholds = {}
    for name, seeds in tables.items():
        try:
            groups[name] = [_score_split(options, seed, rule, options.split) for seed in seeds]
            if options.threshold == "val":
                thresholds[name] = [
                    _select_threshold(options, folds, annotations, rule) for folds in runs[name]
                ]
            elif options.threshold is not None:
                thresholds[name] = [options.threshold] * len(seeds)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    return groups, thresholds


def _select_rule(options: ScoringOptions, runs: list[Run], tables: list[RunTables]) -> HitRule:
    rule_options = {name: getattr(options, name) for name in _RULE_OPTIONS}
    has_overlap_option = options.shape or options.iou
    if options.protocol == "luna16" and has_overlap_option:
        raise InputError(
            "--protocol luna16 matches by distance, and does not accept --shape or --iou"
        )
    has_scans = any(
        has_scan_table(run_tables.annotations, run_tables.predictions) for run_tables in tables
    )
    if has_scans and not options.protocol and not has_overlap_option:
        rule_options["protocol"] = "luna16"
        if options.max_findings is None:
            rule_options["max_findings"] = make_scan_rule(tables[0].annotations).max_findings
    boxes_only = any(BOXES_ONLY in run_tables.predictions for run_tables in tables)
    return resolve_hit_rule(runs, rule_options, boxes_only=boxes_only)


def _score_split(options: ScoringOptions, tables: RunTables, rule: HitRule, split: str) -> Scores:
    scores = evaluate_predictions(
        tables.annotations,
        tables.predictions,
        split=split,
        rule=rule,
        missing=options.missing,
        per=options.per,
        seen=tables.seen,
    )
    scores = replace(scores, folds=tables.folds)
    if not scores.froc.lesions:
        raise InputError(
            f"the {split} images have no lesion, so sensitivity is undefined: score another --split"
        )
    return scores


def _score_val(
    options: ScoringOptions, run: Run, annotations: pd.DataFrame, rule: HitRule, id_split: str
) -> Scores:
    tables = read_run(run, annotations, "val", options.fold, id_split=id_split)
    if "split" not in tables.annotations or normalize_split_name(options.split) in ("val", "all"):
        raise InputError(
            "--threshold val requires a `split` column and a --split other than val or all"
        )
    return _score_split(options, tables, rule, "val")


def _select_threshold(
    options: ScoringOptions, folds: list[Run], annotations: pd.DataFrame, rule: HitRule
) -> float:
    if len(folds) > 1:
        raise InputError(
            "each fold has its own val split: pass the runs of one fold, or a numeric --threshold"
        )
    val_scores = _score_val(options, folds[0], annotations, rule, options.split)
    if (threshold := val_scores.find_best_f1_threshold()) is None:
        raise InputError(
            "--threshold val cannot select a threshold: no lesion is detected on the val split"
        )
    return threshold


def _read_seed_tables(
    options: ScoringOptions, folds: list[Run], annotations: pd.DataFrame
) -> RunTables:
    if options.fold is not None and len(folds) > 1:
        selected = [run for run in folds if run.fold == options.fold]
        if not selected:
            raise InputError(f"{folds[0].name} has no run for --fold {options.fold}")
        folds = selected
    if len(folds) == 1:
        return read_run(folds[0], annotations, options.split, options.fold)
    return read_pooled_folds(
        folds, annotations, options.split, allow_partial=options.missing == "skip"
    )
