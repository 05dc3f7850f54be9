"""``resolve_config``: all changes that a run makes to its config, as one pure function."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmlesion.config.datasets import (
    Data,
    is_table_dataset,
    list_datasets,
    map_leaves,
    set_argument,
    set_data,
)
from mmlesion.config.loading import expand_config, translate_config_errors
from mmlesion.config.preprocessing import STAGES
from mmlesion.config.validation import fill_defaults
from mmlesion.config.warmup import shorten_config_warmup
from mmlesion.errors import InputError
from mmlesion.io.files import StrPath
from mmlesion.io.readers.reading import Labels
from mmlesion.models.builder import WRAPPER_OPTIONS, is_mmdet_detector, remove_scopes
from mmlesion.registry import HOOKS, find_component

_CHECKPOINT_HOOK = "LesionCheckpointHook"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The command-line options of the same names. None keeps the config's value.

    Attributes:
        stages: The stages to run. The config must define the first; unlisted stages are removed.
    """

    stages: Sequence[str]
    data: Data = None
    labels: Labels = None
    skip_missing: bool = False
    split: str | None = None
    fold: int | None = None
    minutes: float | None = None
    seed: int | None = None
    work_dir: StrPath | None = None
    load_from: StrPath | None = None
    resume: bool | None = None


@dataclass(frozen=True)
class DataSummary:
    """The dataset properties that a config depends on; in testing, those of the training data.

    Attributes:
        classes: The labels, in the order of the model's outputs.
        tables_without_val: The ``data`` of the tables that are too small to have a val split.
        has_val: Whether any val image remains.
        test_cfg: The ``model.test_cfg`` with which the model's thresholds were selected.
    """

    classes: Sequence[str]
    tables_without_val: frozenset[str] = frozenset()
    has_val: bool = True
    test_cfg: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Machine:
    """The hardware properties that a config depends on.

    Attributes:
        worker_count: The number of dataloader workers for ``num_workers="auto"``.
        needs_loss_scaler: Whether mixed precision is float16.
        steps_per_epoch: The length of this rank's training loader, if it is known.
    """

    worker_count: int
    needs_loss_scaler: bool = False
    steps_per_epoch: int | None = None


def resolve_config(
    config: Config,
    options: RunOptions | None = None,
    summary: DataSummary | None = None,
    machine: Machine | None = None,
) -> Config:
    """Return a validated copy of ``config``, with the other arguments applied.

    Each is optional. With all three, the result is exactly the config that runs, on
    ``LesionRunner`` or MMEngine's ``Runner``. The function reads no file and is idempotent.
    """
    cfg = copy.deepcopy(config)
    expand_config(cfg)
    with translate_config_errors(cfg.filename or "the config"):
        if options is not None:
            _apply_options(cfg, options)
        if summary is not None:
            _apply_summary(cfg, summary)
        if machine is not None:
            _apply_machine(cfg, machine)
    return cfg


def _apply_options(cfg: Config, options: RunOptions) -> None:
    for stage in options.stages[0], "test":  # a model file stores the test pipeline
        if not cfg.get(f"{stage}_dataloader"):
            raise InputError(f"{cfg.filename} has no {stage}_dataloader")
    set_data(cfg, options.data, options.stages)
    for stage in {"train", "val"}.difference(options.stages):
        drop_stage(cfg, stage)
    for name, value, problem in [
        ("skip_missing", options.skip_missing or None, "do not support --skip-missing"),
        (
            "labels",
            list(options.labels or ()) or None,
            "have no argument 'labels', so --labels cannot be applied",
        ),
        ("fold", options.fold, "have no folds, so --fold cannot be applied"),
        ("split", options.split, "have no splits, so --split cannot be applied"),
    ]:
        if value is not None and not set_argument(cfg, name, value):
            raise InputError(f"the config's datasets {problem}")
    if options.minutes is not None:
        if cfg.train_cfg.get("type") in (None, "EpochBasedTrainLoop", "IterBasedTrainLoop"):
            raise InputError("--minutes requires a train_cfg of type ScheduleLoop")
        cfg.train_cfg.minutes = options.minutes
    if options.seed is not None:
        cfg.randomness.seed = options.seed
    if options.load_from is not None:
        cfg.load_from = str(options.load_from)
    if options.resume is not None:
        cfg.resume = options.resume
    cfg.work_dir = str(options.work_dir or cfg.get("work_dir") or _make_default_work_dir(cfg))
    if "test" in options.stages:
        cfg.visualizer.vis_backends = []
        # The saved weights are already the EMA weights.
        cfg.custom_hooks = [
            hook for hook in cfg.get("custom_hooks") or [] if hook["type"] != "EMAHook"
        ]


def _make_default_work_dir(cfg: Config) -> Path:
    name = Path(cfg.filename or "run").stem
    if fold := list_datasets(cfg)[0].get("fold"):
        name += f"_fold{fold}"
    if seed := cfg.get("randomness", {}).get("seed"):
        name += f"_seed{seed}"
    return Path("work_dirs", name)


def _apply_summary(cfg: Config, summary: DataSummary) -> None:
    set_num_classes(cfg.model, summary.classes)
    if summary.test_cfg:
        cfg.model.test_cfg = {**summary.test_cfg, **(cfg.model.get("test_cfg") or {})}
    if not cfg.get("train_dataloader"):
        set_argument(cfg, "classes", list(summary.classes))
    elif any(map(is_table_dataset, list_datasets(cfg, ["train"]))):
        for leaf in filter(is_table_dataset, list_datasets(cfg, ["train", "val"])):
            leaf["classes"] = list(summary.classes)
    if loader := cfg.get("val_dataloader"):
        tables_without_val = summary.tables_without_val
        loader["dataset"] = map_leaves(
            loader["dataset"],
            lambda leaf: None if str(leaf.get("data")) in tables_without_val else leaf,
        )
        if not (summary.has_val and loader["dataset"]):
            drop_stage(cfg, "val")


def _apply_machine(cfg: Config, machine: Machine) -> None:
    cfg.model = remove_scopes(cfg.model)
    for loader in filter(None, (cfg.get(f"{stage}_dataloader") for stage in STAGES)):
        if loader.get("num_workers") == "auto":
            # An infinite sampler starts its workers only once. With both options enabled, torch
            # would wait five seconds for each worker at exit.
            is_infinite = loader["sampler"]["type"] == "StreamSampler"
            option = "pin_memory" if is_infinite else "persistent_workers"
            loader.setdefault(option, machine.worker_count > 0)
            loader["num_workers"] = machine.worker_count
    if not cfg.get("train_dataloader"):
        return
    detector = find_component(cfg.model.get("type"))
    is_padded = getattr(detector, "accepts_padded_lesions", lambda _: False)(cfg.model)
    if not is_padded and cfg.train_dataloader.get("collate_fn") == {"type": "collate_lesions"}:
        cfg.train_dataloader.collate_fn = {"type": "pseudo_collate"}
    defaults = WRAPPER_OPTIONS if is_mmdet_detector(detector) else fill_defaults(cfg.model)
    if machine.needs_loss_scaler and cfg.model.get("amp", defaults.get("amp")):
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    if cfg.get("param_scheduler"):
        cfg.param_scheduler = shorten_config_warmup(cfg, machine.steps_per_epoch)
    # Every run must write the model file and run.json, whichever hook writes its checkpoints.
    hooks = [*(cfg.get("default_hooks") or {}).values(), *(cfg.get("custom_hooks") or [])]
    hook_classes = (find_component(hook.get("type"), [HOOKS]) for hook in hooks if hook)
    if not any(
        find_component(_CHECKPOINT_HOOK, [HOOKS]) in getattr(hook_class, "__mro__", ())
        for hook_class in hook_classes
    ):
        hook = {"type": _CHECKPOINT_HOOK, "save_best": get_default_metric(cfg.get("val_evaluator"))}
        cfg.custom_hooks = [*(cfg.get("custom_hooks") or []), hook]


def get_default_metric(evaluator: Any) -> str | None:
    """Return the default ``save_best`` metric for the ``evaluator`` config, if any."""
    metrics = evaluator if isinstance(evaluator, list | tuple) else [evaluator or {}]
    has_froc = any(
        metric.get("type") == "FROCMetric" and not metric.get("prefix") for metric in metrics
    )
    return "froc/mean" if has_froc else None


def set_num_classes(node: Any, classes: Sequence[str], key: str = "") -> None:
    """Set ``num_classes`` in the model config ``node`` to the number of ``classes``, at least 1."""
    if isinstance(node, list | tuple):
        for item in node:
            set_num_classes(item, classes, key)
    elif isinstance(node, dict) and key not in ("backbone", "rpn_head"):
        if key == "bbox_head" or "num_classes" in node:
            node["num_classes"] = max(1, len(classes))
        for name, child in node.items():
            set_num_classes(child, classes, name)


def drop_stage(cfg: Config, stage: str) -> None:
    """Set the dataloader, loop and other keys of ``stage`` in ``cfg`` to None."""
    dependent_keys = (
        ["optim_wrapper", "param_scheduler"] if stage == "train" else [f"{stage}_evaluator"]
    )
    for name in (f"{stage}_dataloader", f"{stage}_cfg", *dependent_keys):
        cfg[name] = None
