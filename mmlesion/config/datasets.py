"""Finding and editing the datasets in a config."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mmengine.config import Config

from mmlesion.config.preprocessing import STAGES
from mmlesion.datasets import LesionDataset
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.files import StrPath
from mmlesion.registry import DATASETS, find_component, get_parameters

Data = StrPath | Sequence[StrPath] | None


def iterate_leaves(dataset: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the leaf configs of ``dataset``: those inside any wrappers and ``ConcatDataset``."""
    if "datasets" in dataset:
        for child in dataset["datasets"]:
            yield from iterate_leaves(child)
    elif "dataset" in dataset:
        yield from iterate_leaves(dataset["dataset"])
    else:
        yield dataset


def list_datasets(cfg: Config, stages: Sequence[str] = STAGES) -> list[dict[str, Any]]:
    """Return the leaf dataset configs of the ``stages`` that ``cfg`` defines."""
    loaders = filter(None, (cfg.get(f"{stage}_dataloader") for stage in stages))
    return [leaf for loader in loaders for leaf in iterate_leaves(loader["dataset"])]


def map_leaves(dataset: dict[str, Any], edit_leaf: Callable[[dict], dict | None]) -> dict | None:
    """Return a copy of ``dataset`` with ``edit_leaf`` applied; a result of None drops the leaf."""
    if "datasets" in dataset:
        children = list(
            filter(None, (map_leaves(child, edit_leaf) for child in dataset["datasets"]))
        )
        return dict(dataset, datasets=children) if children else None
    if "dataset" in dataset:
        child = map_leaves(dataset["dataset"], edit_leaf)
        return child and dict(dataset, dataset=child)
    return edit_leaf(dataset)


def set_argument(cfg: Config, name: str, value: Any, stages: Sequence[str] = STAGES) -> bool:
    """Set ``name`` on each dataset of ``stages`` that accepts it, and return whether any does."""
    matching_leaves = [leaf for leaf in list_datasets(cfg, stages) if has_argument(leaf, name)]
    for leaf in matching_leaves:
        leaf[name] = value
    return bool(matching_leaves)


def has_argument(leaf: dict[str, Any], name: str) -> bool:
    """Return whether the config ``leaf`` sets ``name``, or its dataset class accepts it."""
    component = find_component(leaf.get("type"), [DATASETS])
    return name in leaf or (component is not None and name in get_parameters(component)[0])


def set_data(cfg: Config, data: Data, stages: Sequence[str]) -> None:
    """Assign ``data`` to the datasets of ``stages``. Multiple paths make a ``ConcatDataset``.

    A ``ConcatDataset`` that sets its own ``data`` keeps it, if another dataset's is unset.
    """
    paths = [str(path) for path in (data if isinstance(data, list | tuple) else [data]) if path]
    if len(set(paths)) < len(paths):
        raise InputError(f"--data must not repeat a path, got {format_truncated_list(paths)}")
    target_stages = [*stages, "test"]  # so that the run's saved config can be tested unchanged
    leaves = [leaf for leaf in list_datasets(cfg, target_stages) if has_argument(leaf, "data")]
    if paths and not leaves:
        raise InputError("--data cannot be applied: the config's datasets have no argument 'data'")
    has_unset_data = any(not leaf.get("data") for leaf in leaves)
    for loader in filter(None, (cfg.get(f"{stage}_dataloader") for stage in set(target_stages))):
        if paths:
            loader["dataset"] = _assign_data(loader["dataset"], paths, keep_existing=has_unset_data)
    if any(
        has_argument(leaf, "data") and not leaf.get("data") for leaf in list_datasets(cfg, stages)
    ):
        raise InputError("--data is required: pass a lesion table or a dataset directory")


def _assign_data(dataset: dict, paths: list[str], *, keep_existing: bool) -> dict:
    if "dataset" in dataset:
        return dict(
            dataset, dataset=_assign_data(dataset["dataset"], paths, keep_existing=keep_existing)
        )
    if "datasets" not in dataset:
        copies = [dict(copy.deepcopy(dataset), data=path) for path in paths]
        return _concatenate_datasets(copies) if has_argument(dataset, "data") else dataset
    leaves = [leaf for leaf in iterate_leaves(dataset) if has_argument(leaf, "data")]
    assignable_leaves = [leaf for leaf in leaves if not (keep_existing and leaf.get("data"))]
    if len(assignable_leaves) == len(paths) or (len(paths) == 1 and keep_existing):
        for index, leaf in enumerate(assignable_leaves):
            leaf["data"] = paths[index % len(paths)]
        return dataset
    if not assignable_leaves:
        return dataset
    templates = [dict(leaf, data=None) for leaf in dataset["datasets"]]
    if any(leaf != templates[0] for leaf in templates):
        raise InputError(
            f"the config's ConcatDataset has {len(assignable_leaves)} different datasets, so "
            f"--data requires {len(assignable_leaves)} paths, got {len(paths)}"
        )
    return _assign_data(templates[0], paths, keep_existing=False)


def _concatenate_datasets(datasets: list[dict]) -> dict:
    return datasets[0] if len(datasets) == 1 else {"type": "ConcatDataset", "datasets": datasets}


def is_table_dataset(leaf: dict[str, Any]) -> bool:
    """Return whether ``leaf`` configures a ``LesionDataset`` with a ``data`` key."""
    component = find_component(leaf.get("type"), [DATASETS])
    return isinstance(component, type) and issubclass(component, LesionDataset) and "data" in leaf
