"""Helpers for derived DICOM objects: sanitized source headers, UIDs and saving."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from pydicom import Dataset, config, uid
from pydicom.sr.coding import Code
from pydicom.valuerep import validate_value

from mmlesion import __version__
from mmlesion.errors import InputError
from mmlesion.io.files import write_atomically
from mmlesion.io.images.dicom import open_dicom
from mmlesion.io.images.dicom_header import get_sop_class
from mmlesion.io.images.series import get_header

LESION = Code("52988006", "SCT", "Lesion")

# A report requires these tags, even if empty, and anonymizers remove them.
_REQUIRED_TAGS = "PatientID PatientName PatientBirthDate PatientSex StudyID StudyDate StudyTime"
_REQUIRED_TAGS += " AccessionNumber ReferringPhysicianName"
_SOP_CLASSES = {
    "CT": uid.CTImageStorage,
    "MG": uid.DigitalMammographyXRayImageStorageForPresentation,
}
# The groups of the patient, the study and the clinical trial, which highdicom copies from.
_COPIED_GROUPS = (0x0008, 0x0010, 0x0012, 0x0020, 0x0032, 0x0038)
_LEGACY_SEPARATORS = {"DA": r"[-./]", "TM": ":"}  # from older versions of the standard


def save_derived(path: Path, object_type: str, build_dataset: Callable[[], Dataset]) -> None:
    """Save ``build_dataset()`` to ``path``. ``object_type`` names the object in errors."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they quote header values, which may be names
            document = build_dataset()
            with write_atomically(path) as temporary_path:
                document.save_as(temporary_path, enforce_file_format=True)
    except OSError:
        raise
    except Exception as error:  # corrupt headers raise many types, whose text may quote values
        raise InputError(
            f"no {object_type} can be created from the header ({type(error).__name__})"
        ) from None


def make_uid_factory(
    images: Sequence[Dataset], model: str, findings: object
) -> Callable[[object], Any]:
    """Return a deterministic UID generator, so that a PACS deduplicates a resent object."""
    uids = [image.SOPInstanceUID for image in images]
    content = repr((model, __version__, images[0].PatientID, uids, findings))
    return lambda key: uid.generate_uid(entropy_srcs=[content, str(key)])


def make_evidence(paths: Sequence[Path]) -> list[Dataset]:
    """Return a source dataset for each of one study's ``paths``.

    Only the first file of each series is read again; the others reuse its header.
    """
    templates: dict[tuple, Dataset] = {}
    images = []
    for path in paths:
        header = get_header(path)
        template_key = header.series, header.shape, len(header.frames)
        if template_key not in templates or not (header.series and header.frames):
            images.append(evidence := _read_evidence(path))
            templates[template_key] = evidence
            continue
        images.append(evidence := Dataset(dict(templates[template_key].items())))
        del evidence.SOPInstanceUID  # the element object is shared with the first image
        evidence.SOPInstanceUID = header.sop_uid or None
    return images


def _read_evidence(path: Path) -> Dataset:
    """Read a header with its text decoded, and without values that an anonymizer corrupted."""
    header = get_header(path)
    with open_dicom(path) as source:
        evidence = _copy_valid_elements(source, _COPIED_GROUPS)
        evidence.pop("ImagePositionPatient", None)  # copies of this dataset have other positions
        evidence.Rows = source.Rows
        evidence.Columns = source.Columns
        if len(header.frames) > 1:
            evidence.NumberOfFrames = len(header.frames)
        sop_class = get_sop_class(source)
    if not sop_class or "Image" not in sop_class.keyword:
        sop_class = _SOP_CLASSES.get(header.modality_code, uid.SecondaryCaptureImageStorage)
    evidence.SOPClassUID = sop_class
    evidence.Modality = header.modality_code
    for name in _REQUIRED_TAGS.split():
        setattr(evidence, name, evidence.get(name))
    if evidence.PatientSex not in ("M", "F", "O"):
        evidence.PatientSex = None
    return evidence


def _copy_valid_elements(source: Dataset, groups: tuple[int, ...] | None = None) -> Dataset:
    copy = Dataset()
    for tag in source.keys():  # noqa: SIM118 - iterating would convert, and so fail, too early
        if tag.is_private or (groups and tag.group not in groups):
            continue
        with suppress(ValueError, TypeError, OverflowError):
            element = source[tag]
            if element.VR == "SQ":
                copy.add_new(tag, "SQ", [_copy_valid_elements(item) for item in element.value])
            elif element.VM > 1:
                copy.add_new(
                    tag, element.VR, [_sanitize_value(element.VR, x) for x in element.value]
                )
            else:
                copy.add_new(tag, element.VR, _sanitize_value(element.VR, element.value))
    return copy


def _sanitize_value(vr: str, value: Any) -> Any:
    """Return ``value`` in the current format of ``vr``, or raise ``ValueError`` if invalid."""
    # Keep invalid UIDs, since they are the only link to the source images.
    if value is None or value == "" or vr == "UI" or isinstance(value, bytes | int | float):
        return value
    text = str(value)
    if vr in _LEGACY_SEPARATORS:
        text = re.sub(_LEGACY_SEPARATORS[vr], "", text)
    if vr == "DA":
        date.fromisoformat(text)
    validate_value(vr, text, config.RAISE)
    return text
