"""Classification of DICOM files by their headers. The patient's name is not retained."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.images.dicom import RawPixelLayout, get_raw_pixel_layout, open_dicom
from mmlesion.io.images.dicom_display import get_magnification, get_projection_spacing
from mmlesion.io.images.dicom_tags import Tags
from mmlesion.io.images.raster import check_image_size
from mmlesion.structures.volume import check_slice_count, is_axial

VIEWS = ("CC", "MLO")

_SOP_CLASSES = {
    "CTImage": "CT",
    "Mammography": "MG",
    "Breast": "MG",
    "MRImage": "MR",
    "Positron": "PT",
    "Segmentation": "SEG",
    "RTStructureSet": "RTSTRUCT",
}
# Mammograms from imaging plates and film scanners may have these modality codes.
_RADIOGRAPH_MODALITIES = ("", "CR", "DX", "OT", "SC")
# SNOMED CT's codes, and the older ones that many units still write.
_VIEW_CODES = {"399162004": "CC", "R-10242": "CC", "399368009": "MLO", "R-10226": "MLO"}
_VIEW_CODES |= {"399260004": "ML", "R-10224": "ML"}
_MODIFIERS = dict.fromkeys(["399163009", "R-102D6", "399055006", "R-102D7"], "SPOT")
_MODIFIERS |= dict.fromkeys(["399197002", "R-102D3", "399226006", "R-102D4"], "ROLLED")
_MODIFIERS |= dict.fromkeys(["414493004", "R-102CA", "415670009", "R-102C9"], "ROLLED")
_IMPLANT_DISPLACED = {"399209000", "R-102D5"}
_MAGNIFICATION_THRESHOLD = (
    1.3  # a contact view has about 1.07, and a magnification stand 1.5 or more
)
# Dual-energy scanners store maps of atomic number, density and concentration as CT images.
_NOT_HU = {"Z_EFF", "MGML", "ED", "EDW", "PCT", "OD", "EFF_ATOMIC_NUM", "ELECTRON_DENSITY"}
_NOT_HU |= {"MAT_SPECIFIC", "MAT_FRACTIONAL", "MAT_VALUE_BASED"}
_PLACEHOLDER = re.compile(r"[\W_0]*|anon\D*|none|null|unknown|n/?a|de-?identified|removed|x+", re.I)
_PATIENT_TAGS = "PatientID", "PatientName", "PatientBirthDate", "PatientSex"
# CBIS-DDSM gives each image a patient and a study of its own.
_CBIS = re.compile(r"((?:Mass|Calc)-(?:Training|Test))_(P_\d+)_(?:LEFT|RIGHT)_(?:CC|MLO)")


@dataclass(frozen=True)
class Frame:
    """The patient-space geometry and the HU rescale parameters of one CT frame."""

    origin: np.ndarray  # [3]
    steps: np.ndarray  # [2, 3]
    slope: float
    intercept: float


@dataclass(frozen=True)
class Header:
    """The parsed header fields of one DICOM file."""

    path: Path
    modality_code: str = ""  # DICOM's, such as MR or SEG
    skip: str | None = None  # the reason that no modality can use the file
    fault: str | None = None  # a CT slice's error message, which fails its entire series
    patient: str = ""  # empty if an anonymizer left a placeholder
    person: str = ""  # a digest of all tags that identify the patient
    study: str = ""  # for pairing
    study_uid: str = ""
    series: str = ""
    sop_uid: str = ""
    frame_of_reference: str = ""
    body_part: str = ""
    acquisition: int = 0
    acquisition_time: str = ""
    instance_number: int | None = None
    shape: tuple[int, int] = (0, 0)
    frames: tuple[Frame, ...] = ()
    has_rescale: bool = True
    padding: tuple[int, int] | None = None
    plain_pixels: RawPixelLayout | None = None
    has_view: bool = False  # whether side, view and variant were read
    side: str | None = None
    view: str | None = None
    variant: str = ""  # views of one variant pair only with each other
    spacing: tuple[float, float] = (np.nan, np.nan)  # of a 2D image

    @property
    def rank(self) -> tuple:
        """The sort key. Of two slices at one position, the one with the lower key is used."""
        return self.acquisition, self.instance_number or 0, self.sop_uid


def read_header(path: Path) -> Header:
    """Parse the header of the DICOM file at ``path``."""
    with open_dicom(path) as dataset:
        tags = Tags(dataset)
        sop_class = get_sop_class(dataset)
        code = _infer_modality_code(tags, sop_class.keyword if sop_class else "")
        fields: dict[str, Any] = {"path": path, "modality_code": code} | _read_identifiers(tags)
        if (
            "Rows" not in dataset
            and sop_class
            and sop_class.keyword
            and "Image" not in sop_class.keyword
        ):
            description = (
                "a DICOMDIR" if "Directory" in sop_class.keyword else f"no image ({sop_class.name})"
            )
            return Header(**fields, skip=f"it is {description}")
        if parse := {"CT": _parse_ct, "MG": _parse_mammogram}.get(code):
            return Header(**fields | parse(path, tags, sop_class.keyword if sop_class else ""))
        if "Rows" not in dataset and code != "RTSTRUCT":
            raise InputError(
                f"{path} is not a complete DICOM image: it has no Modality or Rows "
                "(tags 0008,0060 and 0028,0010)"
            )
        if not code:
            return Header(**fields, skip="it lacks Modality and SOPClassUID")
        return Header(**fields, spacing=get_projection_spacing(tags))


def get_sop_class(dataset: Any) -> Any:
    """Return the SOP class UID from ``dataset`` or its file meta information, or None."""
    return dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")


def _infer_modality_code(tags: Tags, sop_class: str) -> str:
    code = tags.get_text("Modality").upper()
    if not code.isalpha() or _PLACEHOLDER.fullmatch(code):
        code = next((code for word, code in _SOP_CLASSES.items() if word in sop_class), "")
    if code in _RADIOGRAPH_MODALITIES and _get_view(tags) in VIEWS:
        return "MG"
    is_slice = not code and tags.get_steps() is not None
    # An MR image has a position too, but no tube voltage and no negative intercept.
    if is_slice and (tags.get_number("KVP") or (tags.get_number("RescaleIntercept") or 0) <= -1000):
        return "CT"
    return code


def _read_identifiers(tags: Tags) -> dict[str, str]:
    def get_identifier(name: str) -> str:
        return "" if _PLACEHOLDER.fullmatch(text := tags.get_text(name)) else text

    person = repr([tags.get_text(name).casefold().rstrip("^") for name in _PATIENT_TAGS])
    return {
        "patient": get_identifier("PatientID"),
        "person": hashlib.sha256(person.encode()).hexdigest()[:16],
        "study": get_identifier("StudyInstanceUID")
        and f"{get_identifier('StudyInstanceUID')} {get_identifier('StudyDate')}",
        "study_uid": tags.get_text("StudyInstanceUID"),
        "series": get_identifier("SeriesInstanceUID"),
        "sop_uid": tags.get_text("SOPInstanceUID"),
        "frame_of_reference": get_identifier("FrameOfReferenceUID"),
        "body_part": get_identifier("BodyPartExamined")[:32],
    }


def _parse_ct(path: Path, tags: Tags, sop_class: str) -> dict[str, Any]:
    dataset = tags.dataset
    image_type = tags.get_words("ImageType")
    if "LOCALIZER" in image_type:
        return {"skip": "it is a localizer"}
    if (tags.get_number("SamplesPerPixel") or 1) != 1:
        return {"skip": "it is a color image"}
    if "Secondary" in sop_class and "ImagePositionPatient" not in dataset:
        return {"skip": "it is a screen capture"}
    for name, words in ("RescaleType", tags.get_words("RescaleType")), ("ImageType", image_type):
        if units := _NOT_HU.intersection(word.replace("/", "") for word in words):
            return {"skip": f"its values are not HU ({name} is {min(units)})"}
    try:
        if not (tags.get_number("Rows") and tags.get_number("Columns")):
            raise _make_missing_tag_error(path, "Rows and Columns")
        check_image_size(path, dataset.Rows, dataset.Columns)
        check_slice_count(path, frame_count := tags.count_frames())
        if frame_count > max(1, len(dataset.get("PerFrameFunctionalGroupsSequence") or ())):
            raise _make_missing_tag_error(path, "PerFrameFunctionalGroupsSequence")
        frames = tuple(
            _parse_frame(path, Tags(dataset, frame_index)) for frame_index in range(frame_count)
        )
    except InputError as error:
        return {"fault": str(error)}
    if not all(np.allclose(frame.steps, frames[0].steps, atol=1e-3) for frame in frames[1:]):
        return {"fault": f"{path} has frames of several orientations or spacings"}
    if not is_axial(frames[0].steps):
        return {"skip": "it is not axial"}
    instance_number = tags.get_number("InstanceNumber")
    return {
        "frames": frames,
        "shape": (dataset.Rows, dataset.Columns),
        "has_rescale": tags.get_number("RescaleIntercept") is not None,
        "padding": tags.get_padding(),
        "plain_pixels": get_raw_pixel_layout(dataset),
        "acquisition": int(tags.get_number("AcquisitionNumber") or 0),
        "acquisition_time": tags.get_text("AcquisitionTime"),
        "instance_number": None if instance_number is None else int(instance_number),
    }


def _parse_frame(path: Path, tags: Tags) -> Frame:
    if (origin := tags.get_numbers("ImagePositionPatient", 3)) is None:
        raise _make_missing_tag_error(path, "ImagePositionPatient")
    if (steps := tags.get_steps()) is None:
        raise _make_missing_tag_error(
            path, "PixelSpacing" if tags.get_spacing() is None else "ImageOrientationPatient"
        )
    # Without these tags the stored values must be HU, which check_hu_values verifies.
    slope = tags.get_number("RescaleSlope") or 1
    intercept = tags.get_number("RescaleIntercept") or 0
    return Frame(origin, steps, slope, intercept)


def _make_missing_tag_error(path: Path, tag: str) -> InputError:
    return InputError(f"{path} lacks a valid {tag}")


def _parse_mammogram(path: Path, tags: Tags, sop_class: str) -> dict[str, Any]:
    if tags.get_text("PresentationIntentType") == "FOR PROCESSING" or "ForProcessing" in sop_class:
        return {"skip": "it is FOR PROCESSING: raw detector values, not a display image"}
    if tags.count_frames() > 1:
        return {"skip": "it has several frames, as tomosynthesis does"}
    view = _get_view(tags)
    codes = tags.get("ViewCodeSequence")
    items = (codes[0].get("ViewModifierCodeSequence") if codes else None) or ()
    modifiers = {str(item.get("CodeValue") or "") for item in items} - {""}
    variants = ["implant-displaced"] if modifiers & _IMPLANT_DISPLACED else []
    if "GENERATED_2D" in tags.get_words("ImageType") or "Tomosynthesis" in sop_class:
        variants.append("synthetic 2D")
    # These modifiers crop or displace the breast, so the view cannot be paired.
    if other_modifiers := modifiers - _IMPLANT_DISPLACED:
        view += f" {_MODIFIERS.get(min(other_modifiers), 'MODIFIED')}"
    elif get_magnification(tags) > _MAGNIFICATION_THRESHOLD:
        view += " SPOT"
    sides = (tags.get_text(f"{level}Laterality")[:1].upper() for level in ("Image", "Frame", ""))
    fields = {
        "has_view": True,
        "view": view[:16].strip() or None,
        "side": next((side for side in sides if side in ("L", "R")), None),
        "variant": " ".join(variants),
        "spacing": get_projection_spacing(tags),
    }
    if cbis := _CBIS.fullmatch(tags.get_text("PatientID")):
        fields["study"], fields["patient"] = cbis.groups()
        fields["person"] = fields["patient"]
    return fields


def _get_view(tags: Tags) -> str:
    view = tags.get_text("ViewPosition").upper()
    codes = tags.get("ViewCodeSequence")
    if codes and (code := codes[0].get("CodeValue")):
        return _VIEW_CODES.get(code, "OTHER" if view in VIEWS else view)
    if not view and tags.get_text("PatientOrientation") in VIEWS:
        return tags.get_text("PatientOrientation")
    return view
