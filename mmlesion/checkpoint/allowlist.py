"""The allowlist of components that a model file may name.

Building them executes no code from the file, reads no other file and downloads nothing. The lists
are valid for the pinned versions of the mm* packages.
"""

from collections.abc import Mapping
from typing import Any

from mmlesion.errors import InputError
from mmlesion.io.files import StrPath
from mmlesion.registry import UPSTREAM_PACKAGES, find_component

# These keys name files or URLs to read, and matter only before training.
_LOADING_KEYS = ("init_cfg", "pretrained", "custom_imports", "backend_args", "file_client_args")
# Unregistered types: mmcv operators, and the transitions of mmdet's FPG neck.
_OPERATORS = ("nms", "soft_nms", "RoIAlign", "conv", "interpolation_conv", "last_conv")
_SAFE_MODULES = (
    "torch.nn.",
    "mmengine.utils.dl_utils.parrots_wrapper",
    "mmcv.cnn.bricks.",
    "mmcv.ops.",
    "mmcv.transforms.processing",
    "mmcv.transforms.loading",
    "mmdet.datasets.transforms.transforms",
    "mmdet.datasets.transforms.formatting",
    *(
        f"mmdet.models.{package}."
        for package in (
            "backbones",
            "data_preprocessors",
            "dense_heads",
            "detectors",
            "layers",
            "losses",
            "necks",
            "roi_heads",
            "task_modules",
        )
    ),
)
# Exceptions that load a teacher, a language model or class embeddings, or evaluate an argument.
_UNSAFE_MODULES = (
    "mmdet.models.task_modules.tracking.",
    "mmdet.models.dense_heads.atss_vlfusion_head",
    *(
        f"mmdet.models.detectors.{name}"
        for name in ("d2_wrapper", "glip", "grounding_dino", "kd_one_stage", "lad")
    ),
)


def remove_loading_keys(node: Any) -> Any:
    """Return the config ``node`` without the keys that load initial weights, modules or files."""
    if isinstance(node, Mapping):
        return {
            key: remove_loading_keys(value)
            for key, value in node.items()
            if key not in _LOADING_KEYS
        }
    return [remove_loading_keys(item) for item in node] if isinstance(node, list | tuple) else node


def validate_components(node: Any, path: StrPath) -> None:
    """Reject a config that names a component outside the allowlist; mmengine would import it."""
    if isinstance(node, dict):
        if node.get("_scope_") not in (None, "mmlesion", "mmdet"):
            raise InputError(
                f"{path} has the disallowed _scope_ {node['_scope_']}, and was not opened"
            )
        if "type" in node and node["type"] not in _OPERATORS:
            _check_component(node["type"], path)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            validate_components(child, path)


def _check_component(name: Any, path: StrPath) -> None:
    component = find_component(name)
    if component is None:
        raise InputError(
            f"{path} names the type {name}, which is not a registered component. A model file "
            "never imports modules: if you trust the module that defines this component, add "
            "--import MODULE"
        )
    module = component.__module__
    is_upstream = module.partition(".")[0] in UPSTREAM_PACKAGES  # else mmlesion or custom
    if is_upstream and (not module.startswith(_SAFE_MODULES) or module.startswith(_UNSAFE_MODULES)):
        raise InputError(
            f"{path} names the type {name}, which is not a registered component that is allowed in "
            "a model file: it could read other files, download or run code"
        )
