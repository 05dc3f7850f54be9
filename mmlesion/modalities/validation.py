"""Validation of an image against its record, shared by all modalities."""

import math

import numpy as np

from mmlesion.errors import InputError
from mmlesion.structures.study import ImageRecord

_FIELD_OF_VIEW_RANGE_MM = (2, 3000)  # from a crop around a nodule to more than any scanner covers


def describe_wrong_modality(actual: str, expected: str) -> str:
    """Return the message for an ``actual`` modality that is not the ``expected`` one."""
    return f"it is {actual}, and this model is for {expected}"


def validate_size(record: ImageRecord, shape: tuple[int, ...]) -> None:
    """Raise ``InputError`` if ``shape`` differs from the annotated size in ``record``."""
    height, width = shape[:2]
    annotated_size = record.get("image_height", height), record.get("image_width", width)
    if annotated_size != (height, width):
        raise InputError(
            f"{record['img_path']} is {width} x {height}, but was annotated at "
            f"{annotated_size[1]:g} x {annotated_size[0]:g} (image_width x image_height): "
            "use the images that were annotated"
        )


def select_spacing(
    record: ImageRecord,
    shape: tuple[int, ...],
    header_spacing: tuple[float, float],
    *,
    tolerance: float = 0.05,
    prefer_header: bool = True,
) -> tuple[float, float]:
    """Return a pixel's (width, height) in millimeters, from the record or the header, or NaN.

    The two may differ by the fraction ``tolerance``, since a table's value may be rounded.
    """
    record_spacing = record.get("spacing", (math.nan, math.nan))
    # A table may have a single value for non-square pixels.
    axis_count = 1 if record_spacing[0] == record_spacing[1] else 2
    relative_errors = np.abs(np.divide(record_spacing, header_spacing) - 1)[:axis_count]
    if (relative_errors > tolerance).any():
        raise InputError(
            f"{record['img_path']} has pixels of "
            f"{header_spacing[0]:.4g} x {header_spacing[1]:.4g} mm, "
            f"which contradicts the table's {record_spacing[0]:.4g} x {record_spacing[1]:.4g}: "
            "correct spacing_mm, or leave it empty"
        )
    from_header = not math.isnan(header_spacing[0]) and (
        prefer_header or math.isnan(record_spacing[0])
    )
    spacing = header_spacing if from_header else record_spacing
    field_mm = max(shape[1] * spacing[0], shape[0] * spacing[1])
    if field_mm < _FIELD_OF_VIEW_RANGE_MM[0] or field_mm > _FIELD_OF_VIEW_RANGE_MM[1]:
        source = "its header" if from_header else "spacing_mm"
        raise make_unit_error(record, f"a field of view of {field_mm:,.6g} mm", source)
    return spacing


def make_unit_error(record: ImageRecord, measurement: str, source: str) -> InputError:
    """Return the error for an implausible ``measurement`` that was read from ``source``."""
    return InputError(
        f"{record['img_path']} has {measurement}, so the unit is wrong: "
        f"{source} must be in millimeters"
    )
