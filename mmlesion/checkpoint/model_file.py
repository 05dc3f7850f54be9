"""``model.safetensors``: the weights, and JSON metadata with everything else inference needs.

Loading a model file executes no code from it and downloads nothing.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict
from mmengine.dataset import Compose
from mmengine.model import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from mmlesion import __version__
from mmlesion.checkpoint.allowlist import remove_loading_keys, validate_components
from mmlesion.checkpoint.migrations import MODEL_FORMAT, migrate_model_metadata
from mmlesion.compat.checkpoints import forbid_registry_imports
from mmlesion.config.loading import translate_config_errors
from mmlesion.datasets.transforms.loading import ANNOTATION_STEPS
from mmlesion.datasets.transforms.resample import adapt_resampling
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.files import StrPath, write_atomically
from mmlesion.modalities.input_spec import InputSpec
from mmlesion.models import build_detector
from mmlesion.registry import TRANSFORMS

# Keys of ``ModelInfo.thresholds``.
DEFAULT_FP_RATE = "0.5"
SCAN_THRESHOLD_KEY = "scan"


@dataclass(frozen=True)
class ModelInfo:
    """The metadata of a model file.

    Attributes:
        config: ``model``, the test ``pipeline``, and the ``fold`` that was held out, if any.
        classes: The labels in the order of the model's outputs; empty for one unnamed class.
        thresholds: The score thresholds that on val gave each rate of false positives per image
            (``"0.5"`` and so on), 0.5 per scan-sized set of images (``"scan"``), and the best F1
            (``"f1"``).
        val: The validation metrics of these weights.
        run_id: The ``id`` in the ``run.json`` of the run that trained them.
        expects: The input specification: properties of all training images that inputs must match.
    """

    config: dict[str, Any]
    classes: list[str] = field(default_factory=list)
    thresholds: dict[str, float] = field(default_factory=dict)
    val: dict[str, float] = field(default_factory=dict)
    run_id: str | None = None
    expects: InputSpec = field(default_factory=InputSpec)


def make_metadata(info: ModelInfo) -> dict[str, str]:
    """Serialize ``info`` as safetensors metadata, with the format and package versions."""
    metadata = {
        name: json.dumps(value) for name, value in remove_loading_keys(asdict(info)).items()
    }
    return metadata | {"format_version": str(MODEL_FORMAT), "mmlesion_version": __version__}


def parse_model_info(metadata: Mapping[str, str], path: StrPath) -> ModelInfo:
    """Parse and validate the ``metadata`` of the model file at ``path``."""
    try:
        entries = migrate_model_metadata(metadata, path)
        entries["expects"] = InputSpec.from_json(entries["expects"])
        _check_info(info := ModelInfo(**entries))
        return info
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a valid mmlesion model file ({error})") from None


def _check_info(info: ModelInfo) -> None:
    config = info.config
    if not isinstance(config, dict) or not isinstance(config.get("model"), dict):
        raise ValueError("config.model must be a dict")
    steps = config.get("pipeline")
    if not isinstance(steps, list) or not all(
        isinstance(step, dict) and "type" in step for step in steps
    ):
        raise ValueError("config.pipeline must be a list of dicts with a type")
    if not isinstance(config.get("fold"), int | None):
        raise ValueError("config.fold must be an integer or null")
    check_labels(info.classes)
    if not _is_numeric_dict(info.thresholds) or not all(
        0 <= value <= 1 for value in info.thresholds.values()
    ):
        raise ValueError("`thresholds` must be a dict of scores in [0, 1]")
    if not _is_numeric_dict(info.val):
        raise ValueError("`val` must be a dict of numbers")
    if not isinstance(info.run_id, str | None):
        raise ValueError("run_id must be a string or null")


def _is_numeric_dict(entries: Any) -> bool:
    return isinstance(entries, dict) and all(
        type(value) in (int, float) for value in entries.values()
    )


def check_labels(labels: Any) -> None:
    """Raise ``ValueError`` unless ``labels`` is a list of distinct non-empty strings."""
    is_name_list = isinstance(labels, list | tuple) and all(
        isinstance(label, str) and label for label in labels
    )
    if not is_name_list or len(set(labels)) < len(labels):
        raise ValueError("`classes` must be a list of distinct non-empty strings")


def check_finite(weights: Mapping[str, Tensor], source: object) -> None:
    """Raise ``InputError``, naming ``source``, if any of ``weights`` is not finite."""
    if nonfinite_names := [name for name, weight in weights.items() if not weight.isfinite().all()]:
        raise InputError(
            f"{source} has weights that are not finite: {format_truncated_list(nonfinite_names, 3)}"
        )


def save_model(path: StrPath, weights: Mapping[str, Tensor], info: ModelInfo) -> None:
    """Write ``weights`` and ``info`` atomically to the model file ``path``."""
    # Clone, because safetensors rejects the weights that some heads share between layers.
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}
    check_finite(tensors, f"the model for {path}")
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, make_metadata(info)))


def read_info(path: StrPath) -> ModelInfo:
    """Read the metadata of the model file ``path``, without its weights."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file")
    try:
        with safe_open(path, "pt") as file:
            return parse_model_info(file.metadata() or {}, path)
    except SafetensorError as error:
        raise InputError(f"{path} is not a valid mmlesion model file ({error})") from None


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: StrPath) -> None:
    """Load ``weights`` strictly: a partly random model would give plausible but invalid output."""
    expected_weights = model.state_dict()
    mismatched_names = [
        name
        for name in {**expected_weights, **weights}
        if name not in expected_weights
        or name not in weights
        or expected_weights[name].shape != weights[name].shape
    ]
    if mismatched_names:
        raise InputError(
            f"{source} is not a model of this config: the state_dict differs in "
            f"{format_truncated_list(mismatched_names, 3)}"
        )
    model.load_state_dict(weights)


def load_model(path: StrPath) -> tuple[BaseModel, Compose, ModelInfo]:
    """Return the model in ``path`` (on the CPU, in eval mode), its pipeline and its metadata."""
    model, pipeline = build_model(info := read_info(path), path)
    with translate_config_errors(f"the weights in {path}"):
        load_weights(model, load_file(path), path)
    check_finite(model.state_dict(), path)
    return model.eval(), pipeline, info


def build_model(info: ModelInfo, path: StrPath) -> tuple[Any, Compose]:
    """Build the model, with random weights, and the pipeline that ``info`` describes."""
    with translate_config_errors(f"the config in {path}"), forbid_registry_imports():
        config = ConfigDict(remove_loading_keys(info.config))
        validate_components(config, path)
        steps = [
            TRANSFORMS.build(step) for step in config.pipeline if step.type not in ANNOTATION_STEPS
        ]
        model = build_detector(config.model)
    class_counts = {
        module.num_classes for module in model.modules() if hasattr(module, "num_classes")
    }
    if info.classes and class_counts and len(info.classes) != max(class_counts):
        raise InputError(
            f"{path} lists {len(info.classes)} classes, but its model has "
            f"num_classes={max(class_counts)}"
        )
    adapt_resampling(steps, info.expects)
    return model, Compose(steps)
