"""User-supplied image metadata. Each option is either applied or rejected."""

import math
from collections.abc import Sequence
from contextlib import suppress

from mmlesion.errors import InputError
from mmlesion.io.images.body_parts import BODY_PARTS
from mmlesion.modalities import Modality
from mmlesion.structures.study import ImageRecord, Study

_OPTION_NAMES = {
    "spacing": "--spacing-mm",
    "slice_interval_mm": "--slice-interval-mm",
    "hu_min": "--hu-range",
    "hu_max": "--hu-range",
    "body_part": "--body-part",
}
_RELATIVE_TOLERANCE = 0.02


def make_image_metadata(
    spacing_mm: float | None = None,
    hu_range: Sequence[float] | None = None,
    slice_interval_mm: float | None = None,
    body_part: str | None = None,
) -> ImageRecord:
    """Validate the arguments, and return those that are not None as ``ImageRecord`` entries."""
    if not all(0 < mm < math.inf for mm in (spacing_mm, slice_interval_mm) if mm is not None):
        raise InputError(
            "spacing_mm and slice_interval_mm must be positive and finite, "
            f"got {spacing_mm} and {slice_interval_mm}"
        )
    if body_part not in (None, *BODY_PARTS):
        raise InputError(f"body_part must be one of {', '.join(BODY_PARTS)}, got {body_part}")
    metadata: ImageRecord = {"slice_interval_mm": slice_interval_mm, "body_part": body_part}
    if spacing_mm is not None:
        metadata["spacing"] = spacing_mm, spacing_mm
    if hu_range is not None:
        metadata["hu_min"], metadata["hu_max"] = hu_range
        if not -math.inf < hu_range[0] < hu_range[1] < math.inf:
            raise InputError(f"hu_range must be finite with hu_min < hu_max, got {hu_range}")
    return {name: value for name, value in metadata.items() if value is not None}


def apply_metadata(modality: Modality, studies: Sequence[Study], metadata: ImageRecord) -> None:
    """Add the ``metadata`` that the files and tables of ``studies`` omit, in place.

    Raise ``InputError`` for an option that no study needs or matches, since it has no effect.
    """
    used = set()
    for study in studies:
        for records in [study.images] if study.is_volume else ([image] for image in study.images):
            existing = _get_existing_metadata(modality, records[0]) if metadata else {}
            missing = {name: value for name, value in metadata.items() if name not in existing}
            for record in records:
                record.update(missing)
            used |= {
                name
                for name, value in metadata.items()
                if _is_close(existing.get(name, value), value)
            }
    if studies and (unused := [name for name in metadata if name not in used]):
        raise InputError(
            f"{_OPTION_NAMES[unused[0]]} applies to none of these images: their headers or table "
            "contradict it, or the model does not use it. Omit the option, or correct the table"
        )


def _get_existing_metadata(modality: Modality, record: ImageRecord) -> ImageRecord:
    """Return the values from ``record`` and its file. None marks an inapplicable option."""
    existing = {name: record[name] for name in _OPTION_NAMES if name in record}
    if math.isnan(existing["spacing"][0]):
        del existing["spacing"]
    with suppress(InputError, OSError):  # such a study fails when it is run
        existing |= modality.get_file_metadata(record)
    return existing


def _is_close(existing: object, requested: object) -> bool:
    if isinstance(existing, tuple) and isinstance(requested, tuple):
        return all(map(_is_close, existing, requested))
    if isinstance(existing, float | int) and isinstance(requested, float | int):
        return math.isclose(existing, requested, rel_tol=_RELATIVE_TOLERANCE)
    return existing == requested
