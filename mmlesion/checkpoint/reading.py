"""Reading of a checkpoint or a model file, without executing code from it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from mmlesion.checkpoint.migrations import migrate_checkpoint_meta
from mmlesion.checkpoint.model_file import (
    ModelInfo,
    check_finite,
    check_labels,
    parse_model_info,
    read_info,
)
from mmlesion.checkpoint.torch_files import load_torch_file
from mmlesion.errors import InputError
from mmlesion.io.files import StrPath

# The types of the optional entries of a checkpoint's metadata.
_META_TYPES: dict[str, Any] = {
    "format_version": int,
    "fold": int | None,
    "seed": int | None,
    "epoch": int,
    "iter": int,
    "dataset_meta": dict,
    "schedule": dict,
    "run": str,
    "model_file": dict,
}
_SCHEDULE_TYPES: dict[str, Any] = {"position": int, "steps": int, "minutes": int | float | None}


def read_checkpoint(path: StrPath) -> dict[str, Any]:
    """Read a ``.pth`` checkpoint or a model file as an mmengine dict, with finite weights.

    Its ``meta`` always has ``dataset_meta["classes"]``, and has the ``model_config``, ``run_id``,
    ``thresholds`` and ``expects`` of a :class:`ModelInfo` if the file stores them.
    """
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file")
    info: ModelInfo | None
    if Path(path).suffix == ".safetensors":
        info = read_info(path)
        meta: dict[str, Any] = {
            "dataset_meta": {"classes": info.classes},
            "fold": info.config.get("fold"),
        }
        checkpoint: dict[str, Any] = {"state_dict": load_file(path), "meta": meta}
    else:
        checkpoint = _read_pickle(path)
        meta = checkpoint["meta"]
        info = (
            parse_model_info(meta["model_file"], path) if meta["model_file"] is not None else None
        )
    if info is not None:  # mmengine's entry depends on the dataset type
        meta["dataset_meta"] = meta["dataset_meta"] | {"classes": info.classes}
    meta["model_config"] = info.config if info else None
    meta["run_id"] = info.run_id if info else None
    meta["thresholds"] = info.thresholds if info else {}
    meta["expects"] = asdict(info.expects) if info else {}
    check_finite(checkpoint["state_dict"], path)
    return checkpoint


def _read_pickle(path: StrPath) -> dict[str, Any]:
    checkpoint = load_torch_file(path)
    if not isinstance(checkpoint, dict):
        raise InputError(
            f"{path} is not a checkpoint: expected a dict with a state_dict, "
            f"got {type(checkpoint).__name__}"
        )
    if "state_dict" not in checkpoint:
        checkpoint = {"state_dict": checkpoint}
    try:
        _check_weights(checkpoint["state_dict"])
        _check_meta(checkpoint.get("meta", {}))
        checkpoint["meta"] = meta = migrate_checkpoint_meta(checkpoint.get("meta", {}), path)
        if meta["model_file"] is None:
            check_labels(meta["dataset_meta"]["classes"])
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not a valid checkpoint ({error})") from None
    return checkpoint


def _check_weights(weights: Any) -> None:
    if not isinstance(weights, dict) or not all(
        isinstance(name, str) and isinstance(weight, torch.Tensor)
        for name, weight in weights.items()
    ):
        raise ValueError("state_dict must be a dict of tensors with string keys")


def _check_meta(meta: Any) -> None:
    if not isinstance(meta, dict):
        raise ValueError(f"`meta` must be a dict, got {type(meta).__name__}")
    for name, expected_type in _META_TYPES.items():
        if name in meta and not isinstance(meta[name], expected_type):
            raise ValueError(f"meta.{name} has the invalid type {type(meta[name]).__name__}")
    for name, expected_type in _SCHEDULE_TYPES.items():
        if "schedule" in meta and not isinstance(meta["schedule"].get(name, ""), expected_type):
            raise ValueError(f"meta.schedule.{name} is missing or has an invalid type")
