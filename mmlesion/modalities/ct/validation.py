"""Validation of a CT slice against its record."""

import math

from mmlesion.io.images.ct import CTSlice
from mmlesion.io.images.series import get_header
from mmlesion.io.images.volume_files import is_volume_file
from mmlesion.modalities.validation import (
    make_unit_error,
    select_spacing,
    validate_size,
)
from mmlesion.structures.study import ImageRecord

_SLICE_INTERVAL_RANGE_MM = (0.01, 100)


def validate_ct_slice(
    record: ImageRecord, source: CTSlice, shape: tuple[int, ...]
) -> tuple[float, float]:
    """Reject a slice that contradicts ``record``, and return its spacing (x, y) in mm or NaN."""
    validate_size(record, shape)
    if source.volume is None:
        return select_spacing(record, shape, (math.nan, math.nan))
    interval = source.volume.interval
    if (
        interval is not None
        and not _SLICE_INTERVAL_RANGE_MM[0] < interval < _SLICE_INTERVAL_RANGE_MM[1]
    ):
        raise make_unit_error(record, f"slices {interval:.3g} mm apart", "its header")
    return select_spacing(record, shape, source.volume.spacing)


def get_body_part(record: ImageRecord, source: CTSlice) -> str:
    """Return the ``body_part`` of ``record``, or else that of ``source``'s DICOM header."""
    is_dicom_slice = source.volume is not None and not is_volume_file(source.path)
    return record.get("body_part") or (get_header(source.path).body_part if is_dicom_slice else "")
