"""Modality-specific behavior. ``base`` defines the interface."""

from mmlesion.modalities.base import Modality
from mmlesion.modalities.ct.modality import CT
from mmlesion.modalities.mammography.modality import Mammography
from mmlesion.modalities.selection import (
    MODALITIES,
    apply_modality,
    count_lesions,
    get_common_modality,
    get_modality,
    make_image_records,
)

__all__ = [
    "CT",
    "MODALITIES",
    "Mammography",
    "Modality",
    "apply_modality",
    "count_lesions",
    "get_common_modality",
    "get_modality",
    "make_image_records",
]
