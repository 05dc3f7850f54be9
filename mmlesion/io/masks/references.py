"""The references of a DICOM SEG or RTSTRUCT to its source images."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmlesion.errors import InputError
from mmlesion.io.images.dicom import is_dicom, open_dicom
from mmlesion.io.images.series import get_header
from mmlesion.io.masks.segments import Target

ANNOTATION_MODALITIES = ("SEG", "RTSTRUCT")
_SUMMARY_SEQUENCES = (
    "ReferencedSeriesSequence",
    "ReferencedFrameOfReferenceSequence",
    "SourceImageSequence",
    "StructureSetROISequence",
)
# These sequences are large, and redundant if the file has the summary sequences.
_DETAIL_SEQUENCES = "ROIContourSequence", "PerFrameFunctionalGroupsSequence"


@dataclass(frozen=True)
class References:
    """The SOP instance, series and frame of reference UIDs that an annotation refers to."""

    images: frozenset[str]
    series: frozenset[str]
    frames_of_reference: frozenset[str]


def read_references(path: Path) -> References:
    """Read the references of the SEG or RTSTRUCT at ``path``."""
    with open_dicom(path) as dataset:
        return get_references(dataset)


def get_references(dataset: Any) -> References:
    """Return the references of a SEG or RTSTRUCT ``dataset``."""
    uids = _collect_uids(dataset, _SUMMARY_SEQUENCES)
    if not uids["ReferencedSOPInstanceUID"]:
        uids["ReferencedSOPInstanceUID"] = _collect_uids(dataset, _DETAIL_SEQUENCES)[
            "ReferencedSOPInstanceUID"
        ]
    frames = uids["FrameOfReferenceUID"] | uids["ReferencedFrameOfReferenceUID"]
    frames |= {str(dataset.get("FrameOfReferenceUID") or "")} - {""}
    return References(
        *map(frozenset, (uids["ReferencedSOPInstanceUID"], uids["SeriesInstanceUID"], frames))
    )


def _collect_uids(dataset: Any, sequences: Sequence[str]) -> dict[str, set[str]]:
    """Collect the UIDs at any depth of ``sequences``, grouped by tag keyword."""
    uids = defaultdict(set)
    for item in (item for name in sequences for item in dataset.get(name) or ()):
        for element in item.iterall():
            if element.VR == "UI" and element.value:
                uids[element.keyword].add(str(element.value))
    return uids


def group_slices_by_uid(target: Target) -> dict[tuple[str, int], int]:
    """Map (SOP instance UID, 1-based frame number) to slice index, omitting duplicate keys."""
    if target.shape is None or not is_dicom(target.locations[0][0]):
        return {}
    keys = [(get_header(path).sop_uid, (page or 0) + 1) for path, page in target.locations]
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}


def validate_references(path: Path, dataset: Any, target: Target) -> None:
    """Raise ``InputError`` if ``dataset`` belongs to another patient or scan than ``target``.

    Patient coordinates are valid only within one frame of reference.
    """
    image = target.locations[0][0]
    if target.shape is None:
        raise InputError(f"{path} cannot be placed without its image: {image} does not exist")
    if not is_dicom(image):
        return
    references = get_references(dataset)
    header = get_header(image)
    patient = get_header(path).patient
    is_other_patient = (
        header.patient and patient and header.patient.casefold() != patient.casefold()
    )
    frames = references.frames_of_reference
    is_other_frame = (
        header.frame_of_reference and frames and header.frame_of_reference not in frames
    )
    is_referenced = any(
        get_header(file).sop_uid in references.images for file, _ in target.locations
    )
    if is_other_patient or (is_other_frame and not is_referenced):
        raise InputError(
            f"{path} refers to another scan than {image} (PatientID or FrameOfReferenceUID "
            "differs), and cannot be placed"
        )
