"""``mmlesion test``."""

import copy
import glob
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from mmengine.config import Config

from mmlesion.checkpoint.model_file import DEFAULT_FP_RATE
from mmlesion.checkpoint.pretrained import resolve_model_path
from mmlesion.checkpoint.reading import read_checkpoint
from mmlesion.checkpoint.run_record import (
    PREDICTIONS_FILE,
    TEST_DIRECTORY,
    find_run_record,
    find_seen_images,
)
from mmlesion.config.datasets import Data, has_argument, list_datasets
from mmlesion.config.diff import compare_test_settings
from mmlesion.config.loading import translate_config_errors
from mmlesion.config.resolving import DataSummary, RunOptions, resolve_config
from mmlesion.curation.preflight import check_test_set
from mmlesion.datasets import LesionDataset, get_dataset_rows
from mmlesion.datasets.contract import list_pipeline_steps
from mmlesion.datasets.transforms.resample import adapt_resampling
from mmlesion.engine.datasets import DatasetBuilder
from mmlesion.engine.hooks.checkpoint_hook import make_stored_config
from mmlesion.engine.preparation import open_runner, start_run, use_on_main_rank
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.evaluation import HitRule, Scores, evaluate_predictions
from mmlesion.evaluation.leakage import SeenImages
from mmlesion.evaluation.metrics import (
    FROCMetric,
    PrecisionRecallMetric,
    ResultCollector,
    ScoringMetric,
    adapt_rule,
)
from mmlesion.evaluation.samples import make_annotation_table, tabulate_predictions
from mmlesion.io import select_split, write_table
from mmlesion.io.files import StrPath
from mmlesion.io.outputs import (
    has_columns,
    lock_directory,
    remove_temporary_files,
    validate_output_file,
)
from mmlesion.io.readers.reading import Labels
from mmlesion.io.table.row_errors import get_source
from mmlesion.io.table.schema import TRAINED_ON, add_model_labels, normalize_split_name
from mmlesion.modalities.input_spec import InputSpec


@dataclass(frozen=True)
class TestResult:
    """The result of :func:`test` on one dataset.

    Attributes:
        predictions: Every detection after NMS, as a lesion table.
        scores: The scores under the hit rule of the config's first ``FROCMetric``.
        metrics: The metrics of the config's ``test_evaluator``.
        file: The path of the predictions file.
        name: The name of the dataset; empty if there is only one.
    """

    __test__ = False  # not a class for pytest to collect

    predictions: pd.DataFrame
    scores: Scores
    metrics: dict[str, float]
    file: Path
    name: str = ""


@dataclass(frozen=True)
class _TestSet:
    name: str
    config: dict[str, Any]
    dataset: Any
    split: str
    seen: SeenImages
    out: Path


def test(
    config: Config | StrPath,
    checkpoint: StrPath,
    data: Data = None,
    *,
    split: str | None = None,
    out: StrPath | None = None,
    work_dir: StrPath | None = None,
    skip_missing: bool = False,
    labels: Labels = None,
) -> Any:
    """Run a trained model on a split, and score it.

    Args:
        config: The model's config, in which ``test_cfg`` and the evaluators may be changed.
        checkpoint: A model file, a ``latest.pth``, or the name of a pretrained model.
        data: A lesion table or a dataset directory, or a list of them to score separately. Defaults
            to the config's.
        split: The split to test. Defaults to ``test``. Only ``train`` and ``all`` may contain
            patients that the model was trained on.
        out: The predictions file. Defaults to ``predictions.csv`` in ``work_dir``. With multiple
            datasets, each file name ends in its dataset's name.
        work_dir: The log directory. Defaults to ``test/`` in the checkpoint's directory.
        skip_missing: Skip the images that are not on disk.
        labels: The names or numbers of the labels that count as lesions. Defaults to all.

    Returns:
        A :class:`TestResult`, or a list of them for multiple datasets. None on ranks other than 0.
    """
    config = start_run(config)
    path = resolve_model_path(checkpoint)
    # Do not write into the package directory of a pretrained model.
    base_directory = (
        path.parent if Path(checkpoint).expanduser() == path else Path("work_dirs", checkpoint)
    )
    options = RunOptions(
        stages=["test"],
        data=data,
        labels=labels,
        skip_missing=skip_missing,
        split=split,
        work_dir=work_dir or base_directory / TEST_DIRECTORY,
        load_from=path,
        resume=False,
    )
    cfg = resolve_config(config, options)
    with use_on_main_rank(lock_directory(cfg.work_dir)):
        meta = read_checkpoint(path)["meta"]
        test_cfg = None
        if stored_config := meta["model_config"]:
            _validate_config(cfg, stored_config, path)
            test_cfg = stored_config["model"].get("test_cfg")
        summary = DataSummary(meta["dataset_meta"]["classes"], test_cfg=test_cfg)
        cfg = resolve_config(cfg, summary=summary)
        # Build all test sets first, so that an invalid one is rejected before any inference.
        test_sets = _build_test_sets(
            cfg, path, meta, Path(out or Path(cfg.work_dir, PREDICTIONS_FILE))
        )
        results = [_run_test(cfg, test_set, meta) for test_set in test_sets]
    if results[0] is None or len(results) == 1:
        return results[0]
    return results


test.__test__ = False  # type: ignore[attr-defined]


def _validate_config(cfg: Config, stored_config: dict[str, Any], checkpoint: Path) -> None:
    for dataset in list_datasets(cfg, ["test"]):
        with translate_config_errors(cfg.filename or "the config"):
            differences = compare_test_settings(stored_config, make_stored_config(cfg, dataset))
        if differences:
            raise InputError(
                f"{checkpoint} is not a model of this config, since the settings differ: "
                f"{format_truncated_list(differences, 4, '; ')}. Pass the config that is saved in "
                "the model's work_dir"
            )


def _build_test_sets(
    cfg: Config, checkpoint: Path, meta: dict[str, Any], out: Path
) -> list[_TestSet]:
    configs = list_datasets(cfg, ["test"])
    record = find_run_record(checkpoint, meta["run_id"])
    builder = DatasetBuilder()
    test_sets = []
    for name, config in zip(_make_dataset_names(configs), configs, strict=True):
        # A table without a fold column has other patients than the model's cross-validation.
        may_have_folds = meta.get("fold") is not None and has_argument(config, "fold")
        if may_have_folds and "fold" in builder.read_source(config).table:
            config["fold"] = meta["fold"]
        dataset = builder.build(config)
        split = config.get("split", "test")
        file = out.with_stem(f"{out.stem}_{name}") if name else out
        annotations = rows = get_dataset_rows(dataset)
        if isinstance(dataset, LesionDataset):
            annotations = dataset.annotations
            rows = select_split(annotations, split)
        validate_output_file(
            file,
            get_source(annotations),
            checkpoint,
            is_replaceable=lambda path: has_columns(path, "image", "score"),
        )
        seen_images = find_seen_images(record, annotations, rows)
        seen_images.count_seen_patients(rows, split)
        check_test_set(dataset, input_spec := InputSpec.from_json(meta["expects"]))
        adapt_resampling(list_pipeline_steps(dataset), input_spec)
        test_sets.append(_TestSet(name, config, dataset, split, seen_images, file))
    return test_sets


def _make_dataset_names(configs: list[dict[str, Any]]) -> list[str]:
    """Name each dataset by its file or directory, or by its 1-based index if those collide."""
    if len(configs) == 1:
        return [""]
    paths = [
        Path(config.get("data") or config.get("ann_file") or "").resolve() for config in configs
    ]
    stems = [path.parent.name if path.name == "lesions.csv" else path.stem for path in paths]
    for names in stems, [path.parent.name for path in paths]:
        if len(set(names)) == len(names):
            return names
    return [str(index) for index in range(1, len(configs) + 1)]


def _dump_test_cfg(model: dict[str, Any]) -> str:
    """Return a detector's ``test_cfg`` as JSON, in which tuples and lists are equal."""
    return json.dumps(model.get("detector", model).get("test_cfg"), sort_keys=True)


def _run_test(cfg: Config, test_set: _TestSet, meta: dict[str, Any]) -> TestResult | None:
    cfg = copy.deepcopy(cfg)
    cfg.test_dataloader["dataset"] = test_set.config
    with open_runner(cfg, {"test": test_set.dataset}) as runner:
        # These metrics are computed afterward, from the table of predictions, as eval does.
        evaluator = runner.test_evaluator
        scoring_metrics = [
            metric for metric in evaluator.metrics if isinstance(metric, ScoringMetric)
        ]
        other_metrics = [metric for metric in evaluator.metrics if metric not in scoring_metrics]
        evaluator.metrics = [*other_metrics, collector := ResultCollector()]
        # If the user changed test_cfg, its limits are intentional and are not overridden.
        min_score = meta["thresholds"].get(DEFAULT_FP_RATE)
        if min_score and _dump_test_cfg(cfg.model) == _dump_test_cfg(meta["model_config"]["model"]):
            model: Any = getattr(runner.model, "module", runner.model)
            model.min_score = min_score
        metrics = runner.test()
        if not collector.gathered:
            return None
        classes = meta["dataset_meta"]["classes"]
        predictions = tabulate_predictions(collector.gathered, classes)
        seen_images = test_set.seen.add_directories()
        if (
            seen_images.trained or seen_images.is_complete
        ):  # lets eval detect leakage if the file is moved
            is_trained = predictions["image"].isin(seen_images.trained)
            predictions[TRAINED_ON] = is_trained.astype("Int64").where(
                is_trained | seen_images.is_complete
            )
        remove_temporary_files(test_set.out.parent, glob.escape(test_set.out.name))
        write_table(predictions, test_set.out)
        annotations = getattr(test_set.dataset, "scans", None)
        if annotations is None:
            annotations = getattr(test_set.dataset, "annotations", None)
        if annotations is None:
            annotations = make_annotation_table(collector.gathered, classes)
            annotations["split"] = normalize_split_name(test_set.split)
        annotations = add_model_labels(annotations, classes)
        f1_threshold = meta["thresholds"].get("f1")
        scores, metric_values = _score_predictions(
            scoring_metrics, annotations, predictions, test_set, f1_threshold
        )
        runner.logger.info(
            "  ".join(f"{name}: {value:.4g}" for name, value in metric_values.items())
        )
    return TestResult(predictions, scores, metric_values | metrics, test_set.out, test_set.name)


def _score_predictions(
    metrics: list[ScoringMetric],
    annotations: pd.DataFrame,
    predictions: pd.DataFrame,
    test_set: _TestSet,
    f1_threshold: float | None,
) -> tuple[Scores, dict[str, float]]:
    """Return the scores under the first ``FROCMetric``'s rule, and every metric's values."""

    @cache
    def evaluate_rule(rule: HitRule) -> Scores:
        return evaluate_predictions(
            annotations,
            predictions,
            split=test_set.split,
            rule=adapt_rule(rule, annotations, predictions),
            missing="skip",
            seen=test_set.seen,
        )

    values: dict[str, float] = {}
    for metric in metrics:
        if isinstance(metric, PrecisionRecallMetric) and metric.threshold == "best":
            metric.threshold = f1_threshold  # never selected on the test split
        metric_values = metric.extract_metrics(evaluate_rule(metric.rule))
        values |= {f"{metric.prefix}/{name}": value for name, value in metric_values.items()}
    rules = (metric.rule for metric in metrics if isinstance(metric, FROCMetric))
    return evaluate_rule(next(rules, HitRule())), values
