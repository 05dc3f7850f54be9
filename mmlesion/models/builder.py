"""Construction of mmlesion and MMDetection detectors from a config's ``model``."""

from collections.abc import Mapping
from functools import partial
from statistics import fmean
from typing import Any

from mmdet.models.detectors import BaseDetector
from mmengine.config import ConfigDict

from mmlesion.models.detectors.base import LesionDetectorBase
from mmlesion.registry import MODELS, use_mmlesion_scope

# Keys of an MMDetection detector's config that are passed to its wrapper, with their defaults.
WRAPPER_OPTIONS = {"amp": True, "channels_last": True}


def is_mmdet_detector(component: Any) -> bool:
    """Return whether ``component`` is a detector class that is not a ``LesionDetectorBase``."""
    is_detector = isinstance(component, type) and issubclass(component, BaseDetector)
    return is_detector and not issubclass(component, LesionDetectorBase)


def build_detector(config: Mapping[str, Any]) -> Any:
    """Build a detector. An MMDetection detector is wrapped in :class:`SingleViewDetector`."""
    with use_mmlesion_scope():
        return MODELS.build(ConfigDict(remove_scopes(config)))


def _adapt_component(component: Any) -> Any:
    """Make an MMDetection detector's name build its wrapper, also in ``init_detector``."""
    return partial(_wrap_detector, component) if is_mmdet_detector(component) else component


def _wrap_detector(detector_class: type, **config: Any) -> Any:
    detector = remove_scopes(config) | {"type": detector_class}
    options = {name: detector.pop(name, default) for name, default in WRAPPER_OPTIONS.items()}
    preprocessor = _adapt_preprocessor_to_grayscale(detector.pop("data_preprocessor", None))
    wrapper = {"type": "SingleViewDetector", "data_preprocessor": preprocessor, **options}
    return MODELS.build(ConfigDict(wrapper, detector=detector))


def remove_scopes(node: Any) -> Any:
    """Return a copy of a config without ``_scope_``, so that it can name mmlesion components."""
    if isinstance(node, list | tuple):
        return type(node)(map(remove_scopes, node))
    if not isinstance(node, Mapping):
        return node
    return {key: remove_scopes(value) for key, value in node.items() if key != "_scope_"}


def _adapt_preprocessor_to_grayscale(preprocessor: dict | None) -> dict:
    """Disable channel swapping and use one mean and std, as channels are slices and windows."""
    preprocessor = preprocessor or {"type": "DetDataPreprocessor"}
    if not preprocessor["type"].endswith("DetDataPreprocessor"):
        return preprocessor
    # Some of MMDetection's configs leave the padding to their own pipelines.
    preprocessor = (
        {"pad_size_divisor": 32} | preprocessor | {"bgr_to_rgb": False, "rgb_to_bgr": False}
    )
    if preprocessor.get("mean") is None:
        return preprocessor
    mean = fmean(preprocessor["mean"])
    std = fmean(preprocessor["std"])
    pad_value = -mean / std  # padding is applied after normalization
    return {"pad_value": pad_value} | preprocessor | {"mean": [mean], "std": [std]}


MODELS.adapt = _adapt_component
