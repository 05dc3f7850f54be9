"""Construction of a run's datasets, and of their summary for ``resolve_config``."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from mmengine.config import Config

from mmlesion.config.datasets import is_table_dataset, list_datasets, map_leaves
from mmlesion.config.loading import translate_config_errors
from mmlesion.config.resolving import DataSummary, resolve_config
from mmlesion.datasets import get_dataset_classes
from mmlesion.datasets.lesion_dataset import list_classes
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.readers.reading import DataSource, read_source
from mmlesion.io.table.row_errors import get_source
from mmlesion.io.table.schema import get_unusable_reasons, is_target
from mmlesion.io.table.splits import add_val_split, get_missing_reasons
from mmlesion.registry import DATASETS, find_component, use_mmlesion_scope

# Maps (stage, table path) to the patients that the dataset uses instead of its split.
PatientSelections = Mapping[tuple[str, str], Collection[str]]


class DatasetBuilder:
    """A builder of datasets from configs that reads each table once."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, str], DataSource] = {}

    def read_source(self, leaf: dict[str, Any]) -> DataSource:
        """Return the cached data source for the ``data`` and ``labels`` of the config ``leaf``."""
        key = str(leaf["data"]), repr(leaf.get("labels"))
        if key not in self._sources:
            self._sources[key] = read_source(leaf["data"], leaf.get("labels"))
        return self._sources[key]

    def build(self, config: dict[str, Any]) -> Any:
        """Build and fully initialize the dataset that ``config`` describes."""

        def add_source(leaf: dict[str, Any]) -> dict[str, Any]:
            # A user's subclass may expect a path.
            module = getattr(find_component(leaf.get("type"), [DATASETS]), "__module__", "")
            is_builtin = is_table_dataset(leaf) and module.startswith("mmlesion.")
            return dict(leaf, data=self.read_source(leaf)) if is_builtin else leaf

        config_with_sources = map_leaves(config, add_source)
        with translate_config_errors("the dataset config"), use_mmlesion_scope():
            dataset = DATASETS.build(config_with_sources)
            if hasattr(dataset, "full_init"):
                dataset.full_init()
        return dataset

    def build_training_sets(
        self, cfg: Config, selections: PatientSelections | None = None
    ) -> tuple[dict[str, Any], DataSummary]:
        """Return the ``train`` dataset, the ``val`` dataset if non-empty, and their summary.

        The patients of ``selections`` are not written to the config, which is logged and uploaded.
        """

        def select_patients(stage: str) -> dict[str, Any] | None:
            def edit_leaf(leaf: dict[str, Any]) -> dict[str, Any] | None:
                if (patients := (selections or {}).get((stage, str(leaf.get("data"))))) is None:
                    return leaf
                return dict(leaf, patients=patients) if patients else None

            loader = resolved.get(f"{stage}_dataloader")
            return loader and map_leaves(loader["dataset"], edit_leaf)

        classes = self._find_classes(list_datasets(cfg, ["train"]))
        leaves_without_val = [
            leaf for leaf in list_datasets(cfg, ["val"]) if not self._has_images(leaf)
        ]
        summary = DataSummary(classes, frozenset(str(leaf["data"]) for leaf in leaves_without_val))
        resolved = resolve_config(cfg, summary=summary)
        configs = {stage: select_patients(stage) for stage in ("train", "val")}
        if configs["train"] is None:
            raise InputError(
                "train_dataloader has no patients left: all are in another dataset's val or test "
                "split"
            )
        datasets = {stage: self.build(config) for stage, config in configs.items() if config}
        classes = get_dataset_classes(datasets["train"])
        return datasets, replace(summary, classes=classes, has_val="val" in datasets)

    def _read_table(self, leaf: dict[str, Any]) -> pd.DataFrame:
        return self.read_source(leaf).get_split_table(leaf.get("fold"))

    def _find_classes(self, leaves: list[dict[str, Any]]) -> list[str]:
        """Return the labels of all lesion tables of a run, since each table may have a subset."""
        leaves = list(filter(is_table_dataset, leaves))
        tables = list(map(self._read_table, leaves))
        # The dataset itself reports unusable rows.
        if tables and not any(
            (is_target(table) | get_unusable_reasons(table).notna()).any() for table in tables
        ):
            raise InputError(
                f"{format_truncated_list(map(get_source, tables))} has no lesion to train on: "
                "expected a shape in at least one row whose `split` is train"
            )
        configured_classes = [leaf["classes"] for leaf in leaves if leaf.get("classes") is not None]
        classes = (
            configured_classes[0]
            if configured_classes
            else sorted({name for table in tables for name in list_classes(table)})
        )
        for table in tables:
            if len(classes) > 1 and "label" not in table and is_target(table).any():
                raise InputError(
                    f"{get_source(table)} has no `label` column, but the other tables have the "
                    f"labels {format_truncated_list(classes)}"
                )
        return list(classes)

    def _has_images(self, leaf: dict[str, Any]) -> bool:
        """Return whether ``leaf`` has images; a table may be too small to have a val split."""
        if not is_table_dataset(leaf) or leaf["split"] != "val":
            return True
        table = add_val_split(self._read_table(leaf))
        rows = table[table["split"] == "val"]
        return bool(
            len(rows[get_missing_reasons(rows).isna()] if leaf.get("skip_missing") else rows)
        )
