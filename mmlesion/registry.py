"""Child registries of mmdet's, so that a config can name mmlesion and mmdet components."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from mmlesion import compat  # noqa: F401  (must come before mmdet)

# isort: split
from mmdet import registry as parent
from mmengine.registry import DefaultScope, Registry
from torch import nn


class _ModelRegistry(Registry):
    """A registry whose ``adapt`` callback can replace the class that a name resolves to."""

    adapt: Callable[[Any], Any] | None = None

    def get(self, key: str) -> Any:
        component = super().get(key)
        return self.adapt(component) if self.adapt else component


def _make_child_registry(parent_registry: Registry, *locations: str) -> Registry:
    return Registry(
        parent_registry.name, parent=parent_registry, scope="mmlesion", locations=list(locations)
    )


MODELS = _ModelRegistry(
    parent.MODELS.name, parent=parent.MODELS, scope="mmlesion", locations=["mmlesion.models"]
)
TASK_UTILS = _make_child_registry(parent.TASK_UTILS, "mmlesion.models")
DATASETS = _make_child_registry(parent.DATASETS, "mmlesion.datasets")
DATA_SAMPLERS = _make_child_registry(parent.DATA_SAMPLERS, "mmlesion.datasets")
TRANSFORMS = _make_child_registry(parent.TRANSFORMS, "mmlesion.datasets")
METRICS = _make_child_registry(
    parent.METRICS,
    "mmlesion.evaluation.metrics",
    "mmlesion.evaluation.coco_metric",
    "mmdet.evaluation",
)
# A detector names its inferer, so that MMEngine's loops and MMDetection's APIs run it too.
INFERERS = Registry("inferer", scope="mmlesion", locations=["mmlesion.inference.inferers"])
RUNNERS = _make_child_registry(parent.RUNNERS, "mmlesion.engine")
LOOPS = _make_child_registry(parent.LOOPS, "mmlesion.engine")
HOOKS = _make_child_registry(parent.HOOKS, "mmlesion.engine", "mmdet.engine")
OPTIMIZERS = _make_child_registry(parent.OPTIMIZERS, "mmlesion.engine", "mmdet.engine")
OPTIM_WRAPPERS = _make_child_registry(parent.OPTIM_WRAPPERS, "mmdet.engine")
OPTIM_WRAPPER_CONSTRUCTORS = _make_child_registry(parent.OPTIM_WRAPPER_CONSTRUCTORS, "mmdet.engine")
PARAM_SCHEDULERS = _make_child_registry(parent.PARAM_SCHEDULERS, "mmdet.engine")
EVALUATOR = _make_child_registry(parent.EVALUATOR, "mmdet.evaluation")
MODEL_WRAPPERS = _make_child_registry(parent.MODEL_WRAPPERS, "mmlesion.models")
WEIGHT_INITIALIZERS = _make_child_registry(parent.WEIGHT_INITIALIZERS, "mmlesion.models")
VISUALIZERS = _make_child_registry(parent.VISUALIZERS, "mmdet.visualization")
VISBACKENDS = _make_child_registry(parent.VISBACKENDS, "mmdet.visualization")
LOG_PROCESSORS = _make_child_registry(parent.LOG_PROCESSORS, "mmdet.engine")


UPSTREAM_PACKAGES = ("mmdet", "mmengine", "mmcv", "torch")
# The registries whose components a model file can name.
MODEL_REGISTRIES = (MODELS, TASK_UTILS, TRANSFORMS)


def use_mmlesion_scope() -> AbstractContextManager:
    """Return a context in which mmdet's constructors can resolve mmlesion's components."""
    return DefaultScope.overwrite_default_scope("mmlesion")


def list_components(registries: Sequence[Registry]) -> dict[str, Any]:
    """Return the components of ``registries`` and their parents, by registered name."""
    components: dict[str, Any] = {}
    for registry in registries:
        registry.import_from_location()
        while registry is not None:
            components = registry.module_dict | components
            registry = registry.parent
    return components


def find_component(name: Any, registries: Sequence[Registry] = MODEL_REGISTRIES) -> Any:
    """Return the component that a config's ``type`` names, or None.

    Unlike ``Registry.get``, this never treats ``name`` as an import path.
    """
    if not isinstance(name, str):
        return name if callable(name) else None
    name = name.removeprefix("mmdet.").removeprefix("mmlesion.")
    for registry in registries:
        registry.import_from_location()
        while registry is not None:
            if name in registry.module_dict:
                return registry.module_dict[name]
            registry = registry.parent
    return None


def get_parameters(component: Any) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return a component's named parameters, and whether it accepts other keyword arguments.

    The parameters include those that it forwards to its base classes.
    """
    if isinstance(component, type):
        bases = [base for base in component.__mro__ if base not in (object, nn.Module)]
        functions = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    else:
        functions = [component]
    named_parameters: dict[str, inspect.Parameter] = {}
    accepts_kwargs = False
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                named_parameters.setdefault(parameter.name, parameter)
        accepts_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        # A class with two bases may pass its arguments to either.
        has_multiple_bases = function is not functions[0] and len(component.__bases__) > 1
        if not accepts_kwargs and not has_multiple_bases:
            break
    named_parameters.pop("self", None)
    return named_parameters, accepts_kwargs


def build_component(
    registry: Registry, config: Mapping[str, Any], **optional_arguments: Any
) -> Any:
    """Build a component from ``config`` and the ``optional_arguments`` that it accepts."""
    component = find_component(config.get("type"), [registry])
    named_parameters, accepts_kwargs = get_parameters(component) if component else ({}, False)
    accepted_arguments = {
        name: value
        for name, value in optional_arguments.items()
        if name in named_parameters or accepts_kwargs
    }
    return registry.build({**config, **accepted_arguments})
