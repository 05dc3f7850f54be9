"""Validation of a config's keys and values.

A component's valid keys are its constructor's arguments. An argument that is annotated with a
``TypedDict`` or a ``Literal`` also has its keys or choices checked.
"""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from mmengine.registry import Registry
from torch.utils.data import DataLoader

from mmlesion.compat.head_options import get_option_keys
from mmlesion.config.sections import SECTIONS
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.models.builder import WRAPPER_OPTIONS, is_mmdet_detector
from mmlesion.models.options import FlipNames
from mmlesion.models.relations.base import DefaultType
from mmlesion.registry import UPSTREAM_PACKAGES, find_component, get_parameters, list_components

_STAGE_OPTIONS = ("train_cfg", "test_cfg")
_STAGE_HEADS = {"rpn": "rpn_head", "rpn_proposal": "rpn_head", "rcnn": "roi_head"}
# The keys of MMCV's NMS and soft NMS.
_NMS_KEYS = ["type", "iou_threshold", "class_agnostic", "split_thr", "max_num", "score_threshold"]
_NMS_KEYS += ["offset", "sigma", "min_score", "method"]
_CLIP_KEYS = ["type", "max_norm", "norm_type", "clip_value", "error_if_nonfinite", "foreach"]
# The keys that mmengine and MMCV remove from a component's config before they build it.
_BUILDER_KEYS = {
    "optim_wrapper": ["constructor", "paramwise_cfg"],
    "param_scheduler": ["convert_to_iter_based"],
    "default_hooks": ["priority"],
    "custom_hooks": ["priority"],
    "norm_cfg": ["requires_grad"],
    "loss_cls": ["bg_cls_weight"],
}
# MMDetection's configs set these in heads that do not read them.
_UNUSED_UPSTREAM_KEYS = {"debug", "pos_weight", "allowed_border", "min_bbox_size", "assigner"}
_UNUSED_UPSTREAM_KEYS |= {"mask_size", "mask_thr_binary", "score_voting"}
# Keys whose values have a component-specific format.
_UNCHECKED_KEY_PATTERN = re.compile(
    r"type|init_cfg|metainfo|roi_layer|paramwise_cfg|collate_fn|worker_init_fn|dcn|dqs_cfg"
    r"|adapt_cfg|switch_pipeline|\w+_trans"
)


def check_config(settings: Mapping[str, Any], overridden_keys: Collection[str] = ()) -> None:
    """Raise ``InputError`` for the first invalid key or value, with the closest valid name.

    Args:
        settings: A complete config.
        overridden_keys: The dotted keys of ``--cfg-options``. Unlike the variables of a config
            file, each must be a known key.
    """
    checker = _Checker(overridden_keys)
    for key in overridden_keys:
        _check_override(key)
    for key, value in settings.items():
        if key in SECTIONS:
            checker.check_section(key, value)
        elif difflib.get_close_matches(key, SECTIONS, cutoff=0.85):
            raise _make_unknown_key_error("", key, SECTIONS)


def fill_defaults(node: Mapping[str, Any]) -> dict[str, Any]:
    """Return the component config ``node`` with the defaults of its omitted arguments."""
    component = find_component(node.get("type"))
    filled_config = dict(node)
    for name, parameter in (get_parameters(component)[0] if component else {}).items():
        if parameter.default is not parameter.empty:
            filled_config.setdefault(name, parameter.default)
        if name in node:
            filled_config[name] = _add_default_type(node[name], parameter.annotation)
    return filled_config


def _check_override(key: str) -> None:
    path = key.split(".")
    section_name = path[0]
    if section_name not in SECTIONS:
        raise _make_unknown_key_error("", section_name, SECTIONS)
    if section_name == "model" and path[-1] == "num_classes":
        raise InputError(f"unused config key {key}: the classes come from the data")
    if section_name == "model" and "detector" not in path and set(path[2:]) & set(_STAGE_OPTIONS):
        raise InputError(
            f"unused config key {key}: a head receives model.train_cfg and model.test_cfg"
        )


class _Checker:
    def __init__(self, overridden_keys: Collection[str]) -> None:
        self.overridden_keys = overridden_keys

    def check_section(self, key: str, value: Any) -> None:
        section = SECTIONS[key]
        if value is None:
            return
        if key.endswith("_dataloader") and isinstance(value, Mapping):
            self._check_keys(key, value, get_parameters(DataLoader)[0])
            self._check_value(key, value, Any, section.registries)
        elif key == "default_hooks":
            for name, hook in value.items():
                if hook is not None and "type" not in hook:
                    raise _make_unknown_key_error(key, name, set(value) - {name})
            self._check_value(key, value, Any, section.registries)
        elif isinstance(value, Mapping) and section.default_type:
            self._check_value(key, {"type": section.default_type, **value}, Any, section.registries)
        else:
            self._check_value(key, value, section.annotation, section.registries)

    def _check_value(
        self, path: str, value: Any, annotation: Any, registries: tuple[Registry, ...]
    ) -> None:
        value = _add_default_type(value, annotation)
        member_types = list(_iterate_union_members(annotation))
        if isinstance(value, Mapping):
            options = next(filter(is_typeddict, member_types), None)
            if options is not None:
                self._check_options(path, value, options, registries)
            elif "type" in value:
                self._check_component(path, value, registries)
            else:
                self._check_children(path, value, {}, registries)
        elif isinstance(value, list | tuple):
            item_types = [
                get_args(member_type)[0]
                for member_type in member_types
                if get_origin(member_type) is list
            ]
            for index, item in enumerate(value):
                self._check_value(
                    f"{path}.{index}", item, item_types[0] if item_types else Any, registries
                )
        elif value is not None:
            _check_scalar(path, value, member_types)

    def _check_options(self, path: str, node: Mapping, options: Any, registries: tuple) -> None:
        annotations = get_type_hints(options)
        self._check_keys(path, node, annotations)
        self._check_children(path, node, annotations, registries)

    def _check_children(
        self, path: str, node: Mapping, annotations: Mapping, registries: tuple
    ) -> None:
        for key, child in node.items():
            if key == "clip_grad" and isinstance(child, Mapping):
                self._check_keys(f"{path}.{key}", child, _CLIP_KEYS)
            elif key == "nms" and annotations.get(key, dict) is dict and isinstance(child, Mapping):
                self._check_keys(f"{path}.nms", child, _NMS_KEYS)
            elif not _UNCHECKED_KEY_PATTERN.fullmatch(str(key)):
                self._check_value(f"{path}.{key}", child, annotations.get(key, Any), registries)

    def _check_component(self, path: str, node: Mapping, registries: tuple[Registry, ...]) -> None:
        component = find_component(node["type"], registries)
        if component is None:
            if "." in str(node["type"]):  # another library's type, which its registry imports
                return
            hint = _format_suggestion(node["type"], list_components(registries))
            raise InputError(
                f"{path}.type: {node['type']} is not in the registry.{hint} For a custom "
                "component, add its module to custom_imports or pass it with --import"
            )
        parameters, accepts_kwargs = get_parameters(component)
        valid_keys = [*parameters, "type", "_scope_"]
        valid_keys += [key for name, keys in _BUILDER_KEYS.items() if name in path for key in keys]
        if path == "model" and is_mmdet_detector(component):
            valid_keys += WRAPPER_OPTIONS
        self._check_keys(path, node, valid_keys, component if accepts_kwargs else None)
        # Upstream annotations are not accurate enough to validate a config against.
        annotations = {
            name: parameter.annotation
            for name, parameter in parameters.items()
            if not _is_upstream(component)
        }
        children = dict(node)
        for key in _STAGE_OPTIONS:
            is_typed = any(map(is_typeddict, _iterate_union_members(annotations.get(key))))
            if isinstance(node.get(key), Mapping) and not is_typed and "backbone" in node:
                self._check_stages(f"{path}.{key}", children.pop(key), node, key, registries)
        self._check_children(path, children, annotations, registries)

    def _check_stages(
        self, path: str, node: Mapping, detector: Mapping, key: str, registries: tuple
    ) -> None:
        """Check an MMDetection detector's ``train_cfg`` or ``test_cfg``, which its heads read."""
        if key == "test_cfg" and "flips" in node:  # SingleViewDetector reads it
            node = dict(node)
            self._check_value(f"{path}.flips", node.pop("flips"), FlipNames, registries)
        if "rpn_head" not in detector:
            return self._check_head_options(path, node, detector, key, registries)
        self._check_keys(path, node, _STAGE_HEADS if key == "train_cfg" else ["rpn", "rcnn"])
        for stage, options in node.items():
            head = detector.get(_STAGE_HEADS[stage]) or {}
            argument = "test_cfg" if stage == "rpn_proposal" else key
            for stage_options in options if isinstance(options, list | tuple) else [options]:
                self._check_head_options(
                    f"{path}.{stage}", stage_options or {}, head, argument, registries
                )

    def _check_head_options(
        self, path: str, node: Mapping, head: Mapping, key: str, registries: tuple
    ) -> None:
        components = list(_iterate_components(head, registries))
        parameter = get_parameters(components[0])[0].get(key) if components else None
        if parameter and any(map(is_typeddict, _iterate_union_members(parameter.annotation))):
            return self._check_value(path, node, parameter.annotation, registries)
        valid_keys = {
            key
            for component in components
            if isinstance(component, type)
            for key in get_option_keys(component)
        }
        valid_keys |= {
            name for name in _UNUSED_UPSTREAM_KEYS if not self._is_overridden(f"{path}.{name}")
        }
        # A custom head may read any key.
        packages = (*UPSTREAM_PACKAGES, "mmlesion")
        custom_components = (
            component
            for component in components
            if component.__module__.partition(".")[0] not in packages
        )
        self._check_keys(path, node, valid_keys, next(custom_components, None))
        self._check_children(path, node, {}, registries)

    def _check_keys(
        self, path: str, node: Mapping, valid_keys: Collection[str], kwargs_component: Any = None
    ) -> None:
        """Reject unknown keys. A ``kwargs_component`` accepts any key but a likely typo."""
        for key in node:
            if key in valid_keys:
                continue
            is_typo = difflib.get_close_matches(str(key), valid_keys, cutoff=0.85)
            # Upstream components ignore unknown keys; a custom component may read them.
            is_ignored = (
                kwargs_component
                and _is_upstream(kwargs_component)
                and self._is_overridden(f"{path}.{key}")
            )
            if kwargs_component is None or is_typo or is_ignored:
                raise _make_unknown_key_error(path, key, valid_keys)

    def _is_overridden(self, key: str) -> bool:
        return any(
            f"{overridden_key}.".startswith(f"{key}.") for overridden_key in self.overridden_keys
        )


def _is_upstream(component: Any) -> bool:
    return component.__module__.partition(".")[0] in UPSTREAM_PACKAGES


def _iterate_union_members(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _iterate_union_members(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from _iterate_union_members(member)
    elif annotation is not type(None):
        yield annotation


def _add_default_type(value: Any, annotation: Any) -> Any:
    defaults = [
        metadata
        for metadata in getattr(annotation, "__metadata__", ())
        if isinstance(metadata, DefaultType)
    ]
    return (
        {"type": defaults[0].name, **value}
        if defaults and isinstance(value, Mapping) and value
        else value
    )


def _check_scalar(path: str, value: Any, member_types: list[Any]) -> None:
    choices = [
        choice
        for member_type in member_types
        if get_origin(member_type) is Literal
        for choice in get_args(member_type)
    ]
    other_types = [
        member_type for member_type in member_types if get_origin(member_type) is not Literal
    ]
    if value in choices or not member_types:
        return
    if choices and (not other_types or isinstance(value, str)):
        raise InputError(
            f"{path} must be one of {format_truncated_list(choices)}, got "
            f"'{value}'.{_format_suggestion(value, choices)}"
        )
    if all(get_origin(member_type) is list for member_type in other_types):
        raise InputError(f"{path} must be a list, such as [{value}], got '{value}'")
    if isinstance(value, str) and all(
        member_type in (bool, int, float) for member_type in other_types
    ):
        expected = "True or False" if bool in other_types else "a number"
        raise InputError(f"{path} must be {expected}, got '{value}'")


def _iterate_components(node: Any, registries: tuple[Registry, ...]) -> Iterator[Any]:
    if isinstance(node, Mapping):
        if component := find_component(node.get("type"), registries):
            yield component
        node = [child for key, child in node.items() if key not in _STAGE_OPTIONS]
    if isinstance(node, list | tuple):
        for child in node:
            yield from _iterate_components(child, registries)


def _make_unknown_key_error(path: str, key: Any, valid_keys: Collection[str]) -> InputError:
    names = sorted(name for name in valid_keys if not name.startswith("_") and name != "type")
    hint = _format_suggestion(key, names) or f" Valid keys are {format_truncated_list(names, 30)}."
    return InputError(f"unknown config key {f'{path}.{key}'.lstrip('.')}.{hint}")


def _format_suggestion(value: Any, names: Collection[Any]) -> str:
    names_by_lowercase = {str(name).lower(): name for name in names}
    close_matches = difflib.get_close_matches(str(value).lower(), names_by_lowercase, 1, cutoff=0.5)
    return f" Did you mean '{names_by_lowercase[close_matches[0]]}'?" if close_matches else ""
