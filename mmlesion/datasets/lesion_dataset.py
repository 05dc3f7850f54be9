"""A lesion table as an mmengine dataset."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, override

import numpy as np
import pandas as pd
from mmengine.dataset import BaseDataset

from mmlesion.datasets.transforms import LoadRandomContext, get_loading_step, has_scan_loader
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io import select_split
from mmlesion.io.files import StrPath
from mmlesion.io.readers.reading import DataSource, read_source
from mmlesion.io.table.scans import as_scan_table, get_scan_names, has_complete_scans
from mmlesion.io.table.schema import (
    NEGATIVE,
    SPHERE,
    compute_image_indices,
    get_unique_images,
    is_malignant,
    is_target,
)
from mmlesion.io.table.shapes import DIAMETERS, get_boxes, get_ellipses
from mmlesion.io.table.splits import get_patients, select_existing_images
from mmlesion.modalities import MODALITIES, apply_modality, get_modality
from mmlesion.registry import DATASETS, TRANSFORMS


def list_classes(table: pd.DataFrame) -> list[str]:
    """Return the sorted labels of the targets in ``table``; empty without a label column."""
    if "label" not in table:
        return []
    return sorted(table.loc[is_target(table), "label"].unique())


@DATASETS.register_module()
class LesionDataset(BaseDataset):
    """One item for each image of a split, with or without lesions.

    Where the pipeline has ``LoadScan``, a fully annotated scan is one item.

    Args:
        data: A lesion table, or any other format that has a reader. Set by ``--data``.
        split: ``train`` and ``val`` are made by patient where the table has no ``val``.
        pipeline: The steps from an image's record to the model's input. Defaults to none.
        fold: The cross-validation fold whose splits to use. Set by ``--fold``. Defaults to the
            table's own splits.
        skip_missing: Skip the images that are not on disk. Set by ``--skip-missing``.
            Defaults to False.
        classes: The model's labels, in order; empty for one class. Defaults to the table's.
        labels: The names or numbers of the labels that are lesions, where the data has organs
            too. Set by ``--labels``. Defaults to all.
        patients: Use these patients' rows instead of those of ``split``. Training sets it where
            another dataset of the run has some of the patients too. Defaults to None.
        indices: Keep only the first N images, or the listed ones. Defaults to all.
        test_mode: MMEngine's flag for val and test. Defaults to False.
        lazy_init: Read nothing until the dataset is used. Defaults to False.

    Attributes:
        source: The data slice by slice, with its rows numbered as in its file.
        scans: The original table, if its rows name entire scans.
        modality: That of the pipeline's loading step, or else of the table.
        annotations: The table of all splits.
        table: The rows of this split whose images are on disk.
        has_lesion: For each item, whether it has a target lesion.
        has_negative: For each item, whether it has a hard negative.
    """

    def __init__(
        self,
        *,
        data: StrPath | DataSource,
        split: str,
        pipeline: Sequence[Any] = (),
        fold: int | None = None,
        skip_missing: bool = False,
        classes: Sequence[str] | None = None,
        labels: Sequence[str | int] | None = None,
        patients: Collection[str] | None = None,
        indices: int | Sequence[int] | None = None,
        test_mode: bool = False,
        lazy_init: bool = False,
    ) -> None:
        self.data = data.name if isinstance(data, DataSource) else str(data)
        self._data = data
        self.split = split
        self._read_options = (fold, skip_missing, classes, labels, patients)
        steps = [TRANSFORMS.build(step) if isinstance(step, dict) else step for step in pipeline]
        super().__init__(
            metainfo={"classes": list(classes or ())},
            pipeline=steps,
            indices=indices,
            test_mode=test_mode,
            lazy_init=lazy_init,
        )

    @override
    def full_init(self) -> None:
        if not self._fully_initialized:
            self._read_tables(*self._read_options)
        super().full_init()

    def _read_tables(
        self,
        fold: int | None,
        skip_missing: bool,
        classes: Sequence[str] | None,
        labels: Sequence[str | int] | None,
        patients: Collection[str] | None,
    ) -> None:
        original_source = read_source(self._data, labels)
        self.source = source = original_source.by_slice
        self.scans = None if source is original_source else original_source.get_split_table(fold)
        self.annotations = source.get_split_table(fold)
        if loader := get_loading_step(self.pipeline.transforms):
            self.annotations = apply_modality(self.annotations, MODALITIES.get(loader.modality))
        self.modality = get_modality(self.annotations)
        self.classes = list_classes(self.annotations) if classes is None else list(classes)
        self._metainfo["classes"] = self.classes
        if patients is None:
            split_rows = select_split(self.annotations, self.split)
        else:
            split_rows = self.annotations[get_patients(self.annotations).isin(patients)]
        self.table = select_existing_images(
            split_rows, skip_missing=skip_missing, advice=source.annotations.advice
        )
        self.images_missing = (
            compute_image_indices(split_rows).max() - compute_image_indices(self.table).max()
        )

    def load_data_list(self) -> list[dict[str, Any]]:
        """Return one record per image, or per scan with ``LoadScan``, with its annotations."""
        table = self.table
        ellipses = get_ellipses(table)
        boxes = get_boxes(table)
        has_diameters = DIAMETERS[0] in table
        diameters = table.reindex(columns=DIAMETERS).to_numpy(float)
        ignore = table["ignore"].to_numpy(bool)
        labels = self._encode_labels(table)
        malignant = is_malignant(table)
        image_indices = np.where(table["cx"].notna(), compute_image_indices(table), -1)
        order = np.lexsort(
            (ignore, image_indices)
        )  # an image's targets come before its ignored lesions
        records = self.modality.make_records(table)
        bounds = np.searchsorted(image_indices[order], np.arange(len(records) + 1))
        for record, start, end in zip(records, bounds, bounds[1:], strict=False):
            rows = order[start:end]
            record["lesions"] = ellipses[rows], labels[rows], ignore[rows]
            record["lesion_boxes"] = boxes[rows]
            if has_diameters:
                record["lesion_diameters"] = diameters[rows]
            if "pathology" in table:
                record["malignant"] = malignant[rows][~ignore[rows]].tolist()
        self._add_negatives(records)
        if any(isinstance(step, LoadRandomContext) for step in self.pipeline.transforms):
            self._add_other_slices(records)
        if self.test_mode:
            records = self._attach_scans(records)
        self.has_lesion = np.array([not record["lesions"][2].all() for record in records])
        self.has_negative = np.array(["negatives" in record for record in records])
        return records

    def _attach_scans(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Add ``scan`` to each record, if the dataset is scored by scan."""
        is_item_per_scan = has_scan_loader(self.pipeline.transforms)
        if self.scans is None and not (is_item_per_scan and has_complete_scans(self.table)):
            return records
        scans = as_scan_table(self.table) if self.scans is None else self.scans
        spheres = scans.reindex(columns=[*SPHERE, "ignore"]).assign(
            label=self._encode_labels(scans)
        )
        spheres_by_scan = dict(list(spheres.groupby(scans["image"].to_numpy())))
        first_records: dict[str, dict[str, Any]] = {}
        for record, name in zip(
            records, get_scan_names(get_unique_images(self.table)), strict=True
        ):
            record["scan"] = {
                "name": name,
                "spheres": spheres_by_scan[name].dropna().to_numpy(float),
            }
            first_records.setdefault(name, record)
        return (
            [record | {"is_whole_scan": True} for record in first_records.values()]
            if is_item_per_scan
            else records
        )

    def _add_negatives(self, records: list[dict[str, Any]]) -> None:
        points = self.table.reindex(columns=NEGATIVE).assign(
            number=compute_image_indices(self.table)
        )
        for index, rows in points.dropna().groupby("number"):
            records[index]["negatives"] = rows[NEGATIVE].to_numpy(float)

    def _add_other_slices(self, records: list[dict[str, Any]]) -> None:
        """Add ``lesions_by_slice``, the ellipses on all slices of its volume, to each record."""
        by_volume: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for record in records:
            if "slice" in record:
                record["lesions_by_slice"] = by_slice = by_volume[record["image"]]
                if len(ellipses := record["lesions"][0]):
                    by_slice[record["slice"]] = ellipses

    def get_active_rows(self) -> pd.DataFrame:
        """Return the annotations of the images that remain after applying ``indices``."""
        if self._indices is None:
            return self.table
        items = map(self.get_data_info, range(len(self)))
        names = {view["image"] for item in items for view in item.get("views", [item])}
        return self.table[self.table["image"].isin(names)]

    def _encode_labels(self, table: pd.DataFrame) -> np.ndarray:
        if not self.classes or "label" not in table:
            return np.zeros(len(table), dtype=np.int64)
        if unknown := set(list_classes(self.table)) - set(self.classes):
            model_labels = format_truncated_list(self.classes)
            raise InputError(
                f"the model's `classes` are the labels {model_labels}, "
                f"but the data has {format_truncated_list(sorted(unknown))}"
            )
        return pd.Index(self.classes).get_indexer(table["label"]).clip(min=0)
