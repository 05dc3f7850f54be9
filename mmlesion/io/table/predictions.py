"""Conversion of a detector's output to a lesion table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.geometry import scale_ellipses
from mmlesion.io.table.schema import SCORE_THRESHOLD
from mmlesion.io.table.shapes import ATTENDED, BOX, ELLIPSE, to_ellipse_columns
from mmlesion.structures import Detections


def make_prediction_table(
    images: Sequence[Detections], classes: Sequence[str] | None = None, keep_empty: bool = True
) -> pd.DataFrame:
    """Return one row per detection.

    Args:
        images: The detections of each image.
        classes: The class names. Without them there is no ``label`` column.
        keep_empty: Whether an image without detections gets one row without a shape.
    """

    def concatenate_field(name: str) -> np.ndarray:
        return np.concatenate([getattr(detections, name) for detections in images])

    counts = np.array(list(map(len, images)))
    ellipses = concatenate_field("ellipses")
    columns = {"score": concatenate_field("scores")}
    columns |= make_region_columns(
        ellipses, concatenate_field("boxes"), concatenate_field("labels"), classes
    )
    spacing = np.array([detections.spacing for detections in images], ellipses.dtype)
    if np.isfinite(spacing).any():
        columns["long_mm"], columns["short_mm"] = compute_diameters_mm(
            ellipses, spacing.repeat(counts, 0)
        ).T
    for name in images[0].attributes:
        if name not in columns and all(name in detections.attributes for detections in images):
            columns[name] = np.concatenate([detections.attributes[name] for detections in images])
    if any(detections.lesion_indices is not None for detections in images):
        columns["lesion_id"] = np.array(
            [lesion_id for detections in images for lesion_id in _make_lesion_ids(detections)],
            object,
        )
    if any(detections.attention is not None for detections in images):
        other_images = np.array([detections.other_image for detections in images], object)
        columns["attended_image"] = other_images.repeat(counts)
        attended = np.concatenate(list(map(_stack_attention, images)))
        columns |= zip([*ATTENDED, "attention"], attended.T, strict=True)
    return join_image_keys(images, columns, counts, keep_empty)


def make_region_columns(
    ellipses: np.ndarray, boxes: np.ndarray, labels: np.ndarray, classes: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """Return the table columns for ``ellipses`` ``[N, 5]`` and ``boxes`` ``[N, 4]``.

    With ``classes``, the class indices ``labels`` ``[N]`` become the ``label`` column.
    """
    columns = {"label": np.asarray(classes, dtype=object)[labels]} if classes else {}
    return columns | dict(
        zip(ELLIPSE + BOX, [*to_ellipse_columns(ellipses).T, *boxes.T], strict=True)
    )


def join_image_keys(
    images: Sequence[Detections],
    columns: dict[str, np.ndarray],
    counts: np.ndarray,
    keep_empty: bool,
) -> pd.DataFrame:
    """Return ``columns`` with image keys, where ``images[i]`` has ``counts[i]`` rows."""
    rows = np.repeat(np.arange(len(images)), counts.clip(min=keep_empty))
    keys: dict[str, Any] = {
        "image": np.array([detections.image for detections in images], object)[rows]
    }
    if any(detections.slice is not None for detections in images):
        keys["slice"] = pd.array([detections.slice for detections in images], dtype="Int64")[rows]
    if len(rows) == counts.sum():
        return pd.DataFrame(keys | columns)
    return pd.DataFrame(keys).join(pd.DataFrame(columns, index=np.flatnonzero(counts[rows])))


def make_slice_table(
    images: Sequence[Detections], indices: Sequence[int], classes: Sequence[str] | None
) -> pd.DataFrame:
    """Return the detections of one volume, with their slice indices as ``slice``.

    Each of ``images`` uses its ``slice_indices`` if it has them, and else its entry in ``indices``.
    """
    slices = [
        np.full(len(detections), index)
        if detections.slice_indices is None
        else detections.slice_indices
        for detections, index in zip(images, indices, strict=True)
    ]
    table = make_prediction_table(images, classes, keep_empty=False)
    return table.assign(slice=np.concatenate(slices))


def get_score_cutoff(predictions: pd.DataFrame) -> float | None:
    """Return the score threshold that was applied to ``predictions``, or None if there was none."""
    threshold = predictions[SCORE_THRESHOLD].max() if SCORE_THRESHOLD in predictions else 0
    return float(threshold) if threshold > 0 else None


def migrate_predictions(table: pd.DataFrame) -> pd.DataFrame:
    """Convert a stored ``table`` to the current format.

    ``detect`` output of format 1 has no ``score_threshold`` column.
    """
    if SCORE_THRESHOLD in table or not {"case", "lesion_id", "long_mm"} <= set(table):
        return table
    return table.assign(**{SCORE_THRESHOLD: np.nan_to_num(table["score"].min(), nan=1.0)})


def compute_diameters_mm(ellipses: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the long and short diameters ``[N, 2]`` of ``ellipses`` in millimeters.

    ``spacing`` ``[N, 2]`` is the pixel (width, height) in millimeters.
    """
    if np.array_equal(spacing[:, 0], spacing[:, 1]):
        return (2 * ellipses[:, 2:4] * spacing).astype(ellipses.dtype)
    return 2 * scale_ellipses(ellipses, spacing)[:, 2:4]


def _make_lesion_ids(detections: Detections) -> list[str]:
    assert detections.lesion_indices is not None
    study = min(detections.image, detections.other_image or detections.image)
    return [f"{study}#{index + 1}" for index in detections.lesion_indices]


def _stack_attention(detections: Detections) -> np.ndarray:
    if detections.attended_boxes is None or detections.attention is None:
        return np.full((len(detections), 5), np.nan, dtype=np.float32)
    return np.column_stack([detections.attended_boxes, detections.attention])
