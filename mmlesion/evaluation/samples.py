"""Conversion of MMDetection data samples to the tables of ``evaluate_predictions``.

``gt_instances`` and ``pred_instances`` are in the original image's pixels, as in MMDetection.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from mmlesion.evaluation.slice_merging import merge_slices
from mmlesion.io.images.ct import CTSlice
from mmlesion.io.table.predictions import (
    join_image_keys,
    make_prediction_table,
    make_region_columns,
    make_slice_table,
)
from mmlesion.io.table.schema import FULL_SCAN, PATH, SPHERE, add_model_labels
from mmlesion.structures import Detections, as_boxes, as_ellipses
from mmlesion.structures.study import UNKNOWN_SPACING

# Optional fields of ``pred_instances``, by their names in ``Detections``.
_OPTIONAL_FIELDS = {
    "slices": "slice_indices",
    "lesion": "lesion_indices",
    "attended": "attended_boxes",
    "attention": "attention",
}


@dataclass(frozen=True)
class SampleResult:
    """The data that a metric retains from one sample.

    Attributes:
        detections: The model's predictions.
        lesions: The ``ellipses``, ``boxes``, ``labels`` and ``ignore`` flags of the annotations.
        path: The image's file, if it has one.
        patient: The patient ID, if available.
        scan: For a fully annotated scan, its ``name`` and its ``spheres``.
    """

    detections: Detections
    lesions: dict[str, np.ndarray]
    path: str | None = None
    patient: str | None = None
    scan: Mapping[str, Any] | None = None

    @classmethod
    def from_sample(cls, sample: Mapping[str, Any]) -> "SampleResult":
        """Read a ``DetDataSample.to_dict()``."""
        groups = [
            _read_shapes(sample.get(key, {})) for key in ("gt_instances", "ignored_instances")
        ]
        lesions = {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}
        lesions["ignore"] = np.repeat([0, 1], [len(group["labels"]) for group in groups])
        # Annotated boxes, such as DeepLesion's padded ones, take precedence over tight boxes.
        lesions["boxes"] = sample.get("lesion_boxes", lesions["boxes"])
        return cls(
            read_detections(sample), lesions, *map(sample.get, ("img_path", "patient", "scan"))
        )

    @cached_property
    def source(self) -> Any:
        """The image's ``CTSlice``, for a result of a scan."""
        return CTSlice.from_row({"img_path": self.path, "slice": self.detections.slice})


Scans = Mapping[str, Sequence[SampleResult]]


def read_detections(sample: Mapping[str, Any]) -> Detections:
    """Read a ``DetDataSample.to_dict()``. Other per-detection floats become attributes."""
    instances = sample["pred_instances"]
    vectors = {
        name: values.float().cpu().numpy()
        for name, values in instances.items()
        if isinstance(values, torch.Tensor) and values.ndim == 1 and values.is_floating_point()
    }
    return Detections(
        image=str(sample.get("image") or sample.get("img_path") or sample.get("img_id")),
        spacing=sample.get("spacing", UNKNOWN_SPACING),
        scores=vectors.pop("scores"),
        attributes={
            name: values for name, values in vectors.items() if name not in _OPTIONAL_FIELDS
        },
        slice=sample.get("slice"),
        other_image=sample.get("other_image"),
        **{
            name: instances[key].cpu().numpy()
            for key, name in _OPTIONAL_FIELDS.items()
            if key in instances
        },
        **_read_shapes(instances),
    )


def make_annotation_table(results: Sequence[SampleResult], classes: Sequence[str]) -> pd.DataFrame:
    """Return the lesions of ``results`` as a table, for a dataset without a lesion table."""
    lesions = {
        name: np.concatenate([result.lesions[name] for result in results])
        for name in results[0].lesions
    }
    columns = {"ignore": lesions.pop("ignore")} | make_region_columns(**lesions, classes=classes)
    counts = np.array([len(result.lesions["labels"]) for result in results])
    images = [result.detections for result in results]
    table = add_model_labels(join_image_keys(images, columns, counts, keep_empty=True), classes)
    table["ignore"] = table["ignore"].fillna(0).astype(int)
    row_counts = counts.clip(min=1)
    spacings = np.array([image.spacing for image in images], float)
    table[["spacing_mm", "spacing_y_mm"]] = spacings.repeat(row_counts, 0)
    for column, name in (PATH, "path"), ("patient", "patient"):
        if None not in (values := [getattr(result, name) for result in results]):
            table[column] = np.repeat(list(map(str, values)), row_counts)
    return table


def group_scans(results: Sequence[SampleResult]) -> list[list[SampleResult]]:
    """Group ``results`` by scan. A scan has one result per slice, or one for the volume."""
    scans: dict[tuple, list[SampleResult]] = {}
    for result in results:
        if result.scan:  # scan names may collide within a ConcatDataset
            key = result.scan["name"], result.source.volume.locations[0]
            scans.setdefault(key, []).append(result)
    return list(scans.values())


def tabulate_predictions(results: Sequence[SampleResult], classes: Sequence[str]) -> pd.DataFrame:
    """Return the findings of any scans among ``results``, or else all detections."""
    if scans := group_scans(results):
        return make_finding_table({scan[0].scan["name"]: scan for scan in scans}, classes)  # type: ignore[index]
    return make_prediction_table([result.detections for result in results], classes)


def make_finding_table(scans: Scans, classes: Sequence[str]) -> pd.DataFrame:
    """Return one row for each finding of ``scans``, and one for each scan without findings."""
    tables = []
    for name, results in scans.items():
        images = [result.detections for result in results]
        detections = make_slice_table(images, [result.source.number for result in results], classes)
        lesions = merge_slices(detections, results[0].source.volume).lesions
        tables.append((lesions if len(lesions) else lesions.reindex([0])).assign(image=name))
    table = pd.concat(tables, ignore_index=True).assign(**{FULL_SCAN: 1})
    return table.astype(dict.fromkeys(["slice", "first_slice", "last_slice", "lesion_id"], "Int64"))


def make_sphere_table(scans: Scans) -> pd.DataFrame:
    """Return the annotations of ``scans``, with class indices as labels."""
    tables = []
    for name, (result, *_) in scans.items():
        assert result.scan is not None
        spheres = pd.DataFrame(result.scan["spheres"], columns=[*SPHERE, "ignore", "label"])
        tables.append((spheres if len(spheres) else spheres.reindex([0])).assign(image=name))
    table = pd.concat(tables, ignore_index=True).fillna({"ignore": 0, "label": 0})
    return table.assign(label=table["label"].astype(int).astype(str))


def _read_shapes(instances: Mapping[str, Any]) -> dict[str, Any]:
    shapes = instances.get("bboxes", torch.zeros(0, 5))
    tensors = {
        "ellipses": as_ellipses(shapes),
        "boxes": as_boxes(instances.get("boxes", shapes)),
        "labels": instances.get("labels", torch.zeros(len(shapes), dtype=torch.long)),
    }
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
