"""The hook that writes a training run's checkpoints, model files and run record."""

import copy
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import torch
from mmengine.config import Config, ConfigDict
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner

from mmlesion.checkpoint.migrations import MODEL_FORMAT
from mmlesion.checkpoint.model_file import (
    ModelInfo,
    check_finite,
    make_metadata,
    read_info,
    save_model,
)
from mmlesion.checkpoint.run_record import (
    BEST_MODEL_FILE,
    LATEST_CHECKPOINT_FILE,
    MODEL_FILE,
    PREDICTIONS_FILE,
    RECORD_FILE,
    TEST_DIRECTORY,
    read_record,
    write_record,
)
from mmlesion.config.datasets import list_datasets
from mmlesion.config.loading import translate_config_errors
from mmlesion.engine import provenance
from mmlesion.errors import InputError
from mmlesion.io.files import write_atomically, write_text
from mmlesion.io.outputs import make_backup_directory
from mmlesion.modalities.input_spec import InputSpec
from mmlesion.registry import HOOKS

_RUN_FILE_PATTERNS = (
    LATEST_CHECKPOINT_FILE,
    BEST_MODEL_FILE,
    MODEL_FILE,
    RECORD_FILE,
    f"{TEST_DIRECTORY}/{PREDICTIONS_FILE.replace('.', '*.')}",
)


@HOOKS.register_module()
class LesionCheckpointHook(Hook):
    """A hook that writes a run's record, checkpoint and model files.

    It writes ``run.json`` before training, updates ``latest.pth`` and ``best.safetensors`` during
    it, and writes ``model.safetensors`` after it. Each file is replaced atomically, whereas
    mmengine's hook deletes the old file before it writes the new one.

    Args:
        interval: Epochs between checkpoints, or validations in an ``IterBasedTrainLoop``. Defaults
            to 1.
        save_best: The validation metric to maximize, or None to keep the last weights. Defaults
            to ``"froc/mean"``.
    """

    priority = "VERY_LOW"

    def __init__(self, *, interval: int = 1, save_best: str | None = "froc/mean") -> None:
        self.interval = interval
        self.save_best = save_best

    @override
    @master_only
    def before_train(self, runner: Runner) -> None:
        if not hasattr(runner, "resumed_from"):
            _adapt_mmengine_runner(runner)
        with translate_config_errors("model and test_pipeline must be JSON-serializable"):
            json.dumps(make_stored_config(runner.cfg))  # fail before training, not after it
        work_directory = Path(runner.work_dir)
        if not _contains_resumed_run(runner, work_directory):
            self._prepare_work_directory(runner, work_directory, runner.resumed_from)
        _exclude_record_from_uploads(runner)
        write_record(runner.record, work_directory)
        write_resolved_config(runner)

    @override
    @master_only
    def after_train_epoch(self, runner: Runner) -> None:
        is_due = self.every_n_epochs(runner, self.interval) or self.is_last_train_epoch(runner)
        if is_due and not isinstance(runner.train_loop, IterBasedTrainLoop):
            self._save_latest(runner, by_epoch=True)

    @override
    @master_only
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        loop = runner.train_loop
        if isinstance(loop, IterBasedTrainLoop) and (
            self.every_n_train_iters(runner, self.interval * loop.val_interval)
            or self.is_last_train_iter(runner)
        ):
            self._save_latest(runner, by_epoch=False)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Add the metadata that testing and resuming need to any hook's ``checkpoint``."""
        if "meta" not in checkpoint:
            return
        loop = runner.train_loop
        position = getattr(loop, "position", checkpoint["meta"]["iter"])
        minutes = getattr(loop, "minutes", None)
        checkpoint["meta"] |= {
            "format_version": MODEL_FORMAT,
            "schedule": {"position": position, "steps": runner.max_iters, "minutes": minutes},
            "fold": runner.record.fold,
            "run": runner.record.drop_patients().to_json(),
            "model_file": make_metadata(_make_model_info(runner, {})),
        }

    def _save_latest(self, runner: Runner, *, by_epoch: bool) -> None:
        _check_trained_weights(runner)
        with write_atomically(Path(runner.work_dir) / LATEST_CHECKPOINT_FILE) as temporary_path:
            runner.save_checkpoint(
                str(temporary_path.parent), temporary_path.name, by_epoch=by_epoch
            )

    @override
    @master_only
    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        metrics = metrics or {}
        metric_name = self.save_best
        best_path = Path(runner.work_dir) / BEST_MODEL_FILE
        if metric_name and metric_name not in metrics:
            raise InputError(
                f"save_best must be one of the metrics {', '.join(metrics)}, got '{metric_name}'"
            )
        # On a tie, prefer the later weights, which have trained longer.
        if (
            not metric_name
            or not best_path.exists()
            or metrics[metric_name] >= read_info(best_path).val.get(metric_name, -torch.inf)
        ):
            self._save_model(runner, best_path, metrics)

    @override
    @master_only
    def after_train(self, runner: Runner) -> None:
        work_directory = Path(runner.work_dir)
        if (work_directory / BEST_MODEL_FILE).exists():
            _copy_file(work_directory / BEST_MODEL_FILE, work_directory / MODEL_FILE)
        else:
            self._save_model(runner, work_directory / MODEL_FILE, {})

    def _prepare_work_directory(
        self, runner: Runner, work_directory: Path, source: Path | None
    ) -> None:
        """Back up a previous run's files, and copy in those of the run resumed from ``source``."""
        resumed_files = {}
        if source is not None:
            resumed_files[LATEST_CHECKPOINT_FILE] = source
            with suppress(InputError):  # a checkpoint may be copied without its best weights
                run_id = read_info(source.with_name(BEST_MODEL_FILE)).run_id
                if run_id is not None and run_id == runner.record.id:
                    resumed_files[BEST_MODEL_FILE] = source.with_name(BEST_MODEL_FILE)
        if any(
            (work_directory / name).exists()
            for name in (LATEST_CHECKPOINT_FILE, BEST_MODEL_FILE, MODEL_FILE)
        ):
            backup_directory = make_backup_directory(work_directory)
            previous_files = [
                path for pattern in _RUN_FILE_PATTERNS for path in work_directory.glob(pattern)
            ]
            for name in (str(path.relative_to(work_directory)) for path in previous_files):
                if name in resumed_files and _is_same_file(
                    resumed_files[name], work_directory / name
                ):
                    resumed_files[name] = backup_directory / name
                (backup_directory / name).parent.mkdir(parents=True, exist_ok=True)
                (work_directory / name).replace(backup_directory / name)
            runner.logger.warning(f"An earlier run's files were moved to {backup_directory}")
        for name, path in resumed_files.items():
            _copy_file(path, work_directory / name)

    def _save_model(self, runner: Runner, path: Path, metrics: Mapping[str, float]) -> None:
        _check_trained_weights(runner)
        weights = {"state_dict": getattr(runner.model, "module", runner.model).state_dict()}
        runner.call_hook("before_save_checkpoint", checkpoint=weights)  # EMAHook swaps weights
        save_model(path, weights["state_dict"], _make_model_info(runner, metrics))


def _adapt_mmengine_runner(runner: Any) -> None:
    """Set the ``LesionRunner`` attributes that this hook reads on MMEngine's ``Runner``."""
    runner.record = record = provenance.make_run_record(runner)
    overlap_count = record.count_val_files_among(record.trained_on)
    if overlap_count and len(list_datasets(runner.cfg, ["train"])) > 1:
        raise InputError(
            f"{overlap_count:,} val images are among the training images: use `mmlesion train`, "
            "which separates them"
        )
    runner.expects = InputSpec()
    runner.resumed_id = record.id
    runner.resumed_from = (
        Path(runner.cfg.load_from) if runner.iter and runner.cfg.load_from else None
    )


def make_stored_config(cfg: Config, dataset: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the subset of ``cfg`` that a model file stores.

    The pipeline and fold are those of ``dataset``, which defaults to the first test dataset.
    """
    dataset = dataset or list_datasets(cfg, ["test"])[0]
    stored_config = ConfigDict(
        model=cfg.model, pipeline=dataset["pipeline"], fold=dataset.get("fold")
    )
    return stored_config.to_dict()


def _make_model_info(runner: Runner, metrics: Mapping[str, float]) -> ModelInfo:
    thresholds = {
        name.partition("@")[2]: value
        for name, value in metrics.items()
        if name.startswith("froc/threshold@")
    }
    if "point/threshold" in metrics:
        thresholds["f1"] = metrics["point/threshold"]
    record = runner.record
    config = make_stored_config(runner.cfg)
    return ModelInfo(config, record.labels, thresholds, dict(metrics), record.id, runner.expects)


def _exclude_record_from_uploads(runner: Runner) -> None:
    """Restrict backends such as MLflow's, which upload by suffix, to this run's log directory.

    The rest of the work directory identifies patients: ``run.json`` and the prediction tables.
    """
    for backend in runner.visualizer._vis_backends.values():
        suffixes = getattr(backend, "_artifact_suffix", None) or ()
        suffixes = suffixes if isinstance(suffixes, str) else tuple(suffixes)
        if hasattr(backend, "cfg") and any(
            name.endswith(suffixes) for name in (RECORD_FILE, PREDICTIONS_FILE)
        ):
            backend.cfg = copy.deepcopy(runner.cfg)
            backend.cfg.work_dir = runner.log_dir
            runner.cfg.dump(Path(runner.log_dir, "config.py"))


def _check_trained_weights(runner: Runner) -> None:
    check_finite(
        runner.model.state_dict(), f"training has diverged: at step {runner.iter} the model"
    )


def _contains_resumed_run(runner: Runner, work_directory: Path) -> bool:
    if runner.resumed_from is None or not _is_same_file(
        runner.resumed_from, work_directory / LATEST_CHECKPOINT_FILE
    ):
        return False
    record = read_record(work_directory)
    if record is None:
        return (
            not (work_directory / BEST_MODEL_FILE).exists()
            and not (work_directory / MODEL_FILE).exists()
        )
    return record.id in (runner.resumed_id, runner.record.id)


def _is_same_file(first: Path, second: Path) -> bool:
    return second.exists() and first.samefile(second)


def _copy_file(source: Path, target: Path) -> None:
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)


def write_resolved_config(runner: Runner) -> None:
    """Write the config of ``runner`` to its work directory, unless it was read from there."""
    source = runner.cfg.filename
    target = Path(runner.work_dir, Path(source or f"{runner.timestamp}.py").name)
    if source is not None and target.resolve() == Path(source).resolve():
        return
    cfg = runner.cfg
    if target.suffix == ".py":
        # Double braces occur only in strings, such as labels, where loading would expand them.
        write_text(target, cfg.pretty_text.replace("{{", r"{\x7b"))
    else:
        cfg.dump(target)
