"""A model's detections on one image, before conversion to a lesion table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Detections:
    """N detections, in the pixels of the original image.

    Attributes:
        image: The image's name in the lesion table.
        spacing: A pixel's (width, height) in millimeters, or NaN.
        ellipses: ``[N, 5]``.
        boxes: ``[N, 4]``.
        scores: ``[N]``.
        labels: ``[N]`` class indices.
        attributes: ``[N]`` for each additional model output, by column name.
        slice: The image's slice, if its file has several.
        slice_indices: ``[N]``, each detection's slice if the image is an entire volume.
        other_image: The other view of the same organ, if the model attended to one.
        lesion_indices: ``[N]``, equal for detections that are one lesion in the two views.
        attended_boxes: ``[N, 4]``, each detection's most probable match in the other view.
        attention: ``[N]``, the attention weight of that match.
    """

    image: str
    spacing: tuple[float, float]
    ellipses: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)
    slice: int | None = None
    slice_indices: np.ndarray | None = None
    other_image: str | None = None
    lesion_indices: np.ndarray | None = None
    attended_boxes: np.ndarray | None = None
    attention: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def filter_by_score(self, min_score: float) -> "Detections":
        """Return the detections that score ``min_score`` or more."""
        keep_mask = self.scores >= min_score
        values = {data_field.name: getattr(self, data_field.name) for data_field in fields(self)}
        arrays: dict[str, Any] = {
            name: x[keep_mask] for name, x in values.items() if isinstance(x, np.ndarray)
        }
        attributes = {name: x[keep_mask] for name, x in self.attributes.items()}
        return replace(self, attributes=attributes, **arrays)
