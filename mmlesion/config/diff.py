"""Config comparison that ignores the keys which affect neither a run nor a model."""

import json
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from mmengine.config import Config

from mmlesion.config.validation import fill_defaults
from mmlesion.config.warmup import shorten_config_warmup
from mmlesion.datasets.transforms.loading import ANNOTATION_STEPS

# Glob patterns of dotted keys. Each also matches the keys nested under it.
_PERFORMANCE_KEYS = ["*.amp", "*.channels_last", "*.cache", "train_cfg.cuda_graph"]
_PERFORMANCE_KEYS += [
    "train_cfg.compile_backbone",
    "*_dataloader.num_workers",
    "*_dataloader.pin_memory",
]
_PERFORMANCE_KEYS += ["*_dataloader.persistent_workers", "*_dataloader.prefetch_factor"]
_PERFORMANCE_KEYS += ["train_dataloader.collate_fn", "model*._scope_"]
_JOB_KEYS = ["work_dir", "experiment_name", "launcher", "resume", "env_cfg", "visualizer"]
_JOB_KEYS += ["log_*", "default_hooks.logger", "default_hooks.progress"]
_JOB_KEYS += ["default_hooks.checkpoint.interval", "custom_imports"]
_JOB_KEYS += ["train_pipeline", "test_pipeline"]  # the dataloaders have the effective pipelines
_SEED_AND_FOLD_KEYS = ["randomness.seed", "*.dataset*.fold"]
_INITIALIZATION_KEYS = ["load_from", "*.init_cfg", "*.pretrained", "*.waves", "*.prior"]
# The data is compared by content, and the time budget may change.
_RESUME_IGNORED_KEYS = ["*.dataset*.data", "*.dataset*.skip_missing", "*.dataset*.classes"]
_RESUME_IGNORED_KEYS += [
    "*.num_classes",
    "train_cfg.minutes",
    "test_evaluator",
    "test_dataloader.dataset*.split",
]
_TRAINING_ONLY_KEYS = [
    "*.train_cfg",
    "*.loss_*",
    "*.jittered",
    "*.noise",
    "*.min_iou",
    "*.quality",
    "*.reg_decoded_bbox",
]
_TRAINING_ONLY_KEYS += ["*.norm_eval", "*.frozen_stages", "*.num_classes", "*.backend_args"]
_MAX_VALUE_LENGTH = 70


def serialize_config(cfg: Config) -> dict[str, Any]:
    """Return ``cfg`` as JSON-compatible data."""
    return json.loads(json.dumps(cfg.to_dict(), default=repr))


def get_seed_invariant_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flattened ``settings`` that all seeds and folds of one experiment share."""
    invariant_settings = _flatten_settings(settings, _JOB_KEYS + _SEED_AND_FOLD_KEYS)
    return json.loads(json.dumps(invariant_settings), parse_int=float)  # 16 equals 16.0


def compare_training_settings(
    previous: Mapping[str, Any], current: Mapping[str, Any], steps_per_epoch: int | None = None
) -> list[str]:
    """Return the differences that prevent resuming. Either config may be resolved or not."""

    def normalize_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
        # Other hooks only observe a run, but EMAHook has weights in the checkpoint.
        hooks = [hook for hook in settings.get("custom_hooks") or [] if "EMAHook" in str(hook)]
        schedulers = shorten_config_warmup(settings, steps_per_epoch)
        wrapper = dict(settings.get("optim_wrapper") or {})
        if wrapper.get("type") == "AmpOptimWrapper":
            wrapper["type"] = "OptimWrapper"
        overrides = {"custom_hooks": hooks or None, "param_scheduler": schedulers}
        return {**settings, **overrides, "optim_wrapper": wrapper}

    ignored_keys = (
        _PERFORMANCE_KEYS
        + _JOB_KEYS
        + _SEED_AND_FOLD_KEYS
        + _INITIALIZATION_KEYS
        + _RESUME_IGNORED_KEYS
    )
    return _list_differences(
        normalize_settings(previous), normalize_settings(current), ignored_keys
    )


def compare_test_settings(model: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
    """Return the differences in inference settings between a trained ``model`` and ``config``.

    Both arguments have the keys ``model`` and ``pipeline`` (the test pipeline).
    """
    ignored_keys = (
        _PERFORMANCE_KEYS
        + _INITIALIZATION_KEYS
        + _TRAINING_ONLY_KEYS
        + ["*.test_cfg", "model.scan"]
    )
    return _list_differences(
        _get_inference_settings(model), _get_inference_settings(config), ignored_keys
    )


def _get_inference_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    steps = [step for step in config["pipeline"] if step["type"] not in ANNOTATION_STEPS]
    names = [str(step["type"]) for step in steps]
    if len(set(names)) < len(names):
        return {"pipeline": steps, "model": config["model"]}
    steps_by_name = dict(zip(names, steps, strict=True))
    return {"pipeline": {"steps": names} | steps_by_name, "model": config["model"]}


def _list_differences(
    previous: Mapping[str, Any], current: Mapping[str, Any], ignored_keys: Sequence[str]
) -> list[str]:
    previous_values = _flatten_settings(previous, ignored_keys)
    current_values = _flatten_settings(current, ignored_keys)
    return [
        f"{key} was {_format_value(previous_values.get(key))} "
        f"and is now {_format_value(current_values.get(key))}"
        for key in previous_values | current_values
        if previous_values.get(key) != current_values.get(key)
    ]


def _format_value(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."


def _flatten_settings(settings: Mapping[str, Any], ignored_keys: Sequence[str]) -> dict[str, Any]:
    """Return the values by dotted key, with component defaults for omitted arguments."""

    def iterate_values(key: str, node: Any) -> Iterator[tuple[str, Any]]:
        if any(fnmatchcase(key, pattern) for pattern in ignored_keys):
            return
        if isinstance(node, list | tuple) and any(isinstance(item, Mapping) for item in node):
            node = dict(enumerate(node))
        if isinstance(node, Mapping):
            for name, child in fill_defaults(node).items():
                yield from iterate_values(f"{key}.{name}" if key else name, child)
        elif node is not None:
            yield key, json.loads(json.dumps(node, default=repr))

    return dict(iterate_values("", settings))
