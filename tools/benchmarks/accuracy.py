"""Equal-time benchmark: identical samples, batch size, minutes, cores, seeds and evaluation."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.contestants import MMLesionRunner, Task, YoloRunner
from mmlesion.apis import load_config
from mmlesion.checkpoint.run_record import PREDICTIONS_FILE
from mmlesion.evaluation import HitRule, Scores, evaluate_predictions
from mmlesion.evaluation.comparison import compare_detectors
from mmlesion.io import read_lesions, read_predictions
from mmlesion.visualization.summary import format_with_interval
from mmlesion.visualization.table import Table

# mmlesion's config is first. The configs in one list use the same data loaders.
CT_CONFIGS = ["ellipse_rcnn_slim_ct", "faster_rcnn_r18_ct_equal", "retinanet_r18_ct_equal"]
MAMMO_CONFIGS = [
    "ellipse_rcnn_slim_mammo_256",
    "faster_rcnn_r18_mammo_equal",
    "retinanet_r18_mammo_equal",
]


def run_benchmark(
    task: Task, directory: Path, seeds: Sequence[int], yolo_python: str | None
) -> Iterator[str]:
    """Train the runs missing from ``directory``, time every detector, and yield the table."""
    runners: dict[str, MMLesionRunner | YoloRunner] = {
        name: MMLesionRunner(load_config(name))
        for name in (CT_CONFIGS if task.is_ct else MAMMO_CONFIGS)
    }
    if yolo_python:
        runners["yolo11n"] = YoloRunner(yolo_python)
    path_hash = hashlib.sha256(bytes(task.data)).hexdigest()[:6]
    directory /= f"{task.data.stem}_{path_hash}_{task.minutes:g}min_{task.device}"
    runs: dict[str, list[Path]] = {name: [] for name in runners}
    for seed in seeds:  # outer loop, so that machine load affects all detectors equally
        for name, runner in runners.items():
            runs[name].append(run := directory / f"{name}_seed{seed}")
            if not (run / PREDICTIONS_FILE).is_file():
                run.mkdir(parents=True, exist_ok=True)
                runner.train(task, seed, run)

    columns = {"": list(runs)} | _compute_accuracy_columns(task, runs)
    latencies = [
        runners[name].measure_latency(task, run_directories[0])
        for name, run_directories in runs.items()
    ]
    columns["a slice" if task.is_ct else "a pair of views"] = [
        f"{seconds * 1e3:.1f} ms ({seconds / latencies[0]:.1f}x)" for seconds in latencies
    ]
    yield f"\n{task.data}, test, after {task.minutes:g} min, {len(seeds)} seeds\n"
    yield Table("", [list(columns), *map(list, zip(*columns.values(), strict=True))]).to_markdown()


def _compute_accuracy_columns(task: Task, runs: dict[str, list[Path]]) -> dict[str, list[str]]:
    """Return the table's accuracy columns, at a loose and at a strict IoU threshold."""
    annotations = read_lesions(task.data)
    predictions = {
        name: [read_predictions(run / PREDICTIONS_FILE) for run in run_directories]
        for name, run_directories in runs.items()
    }
    loose_rule = HitRule("ellipse", 0.5) if task.is_ct else HitRule("box", 0.2)
    strict_rule = HitRule("ellipse", 0.7) if task.is_ct else HitRule("box", 0.5)
    columns = {}
    groups = {
        rule: _evaluate_runs(annotations, predictions, rule) for rule in (loose_rule, strict_rule)
    }
    for rule, scores in groups.items():
        rows = compare_detectors(scores)["rows"]
        columns[f"{rule.shape} IoU {rule.iou}"] = [
            format_with_interval(row["mean_sensitivity"], row["mean_sensitivity_interval"])
            for row in rows
        ]
        differences = [
            format_with_interval(row["difference"], row["interval"], "+.3f") for row in rows
        ]
        columns[f"difference at {rule.iou}"] = ["", *differences[1:]]
    if task.is_ct:
        columns["long-axis error"] = list(map(_format_long_axis_error, groups[loose_rule].values()))
    return columns


def _evaluate_runs(
    annotations: pd.DataFrame, predictions: dict[str, list[pd.DataFrame]], rule: HitRule
) -> dict[str, list[Scores]]:
    return {
        name: [evaluate_predictions(annotations, table, rule=rule) for table in tables]
        for name, tables in predictions.items()
    }


def _format_long_axis_error(runs: list[Scores]) -> str:
    return f"{np.mean([run.measurement.get('long_error_mm', np.nan) for run in runs]):.2f} mm"
