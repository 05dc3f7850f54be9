"""Export of a series' findings as a DICOM Segmentation, with one segment per finding."""

import hashlib
from pathlib import Path
from typing import Any

import highdicom as hd
import pandas as pd
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.valuerep import DSfloat

from mmlesion import __version__
from mmlesion.io.images.series import get_header
from mmlesion.io.writers.evidence import LESION, make_evidence, make_uid_factory, save_derived
from mmlesion.io.writers.label_map import DESCRIPTION, make_label_map
from mmlesion.structures.volume import Volume

_ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_AI_ALGORITHM = Code("123110", "DCM", "Artificial Intelligence")


def write_seg(path: Path, volume: Volume, sections: pd.DataFrame, name: str, model: str) -> None:
    """Write the ``sections`` of ``Findings`` as a SEG. Segment n is the finding ``NAME-n``."""
    save_derived(path, "SEG", lambda: _build_segmentation(volume, sections, name, model))


def _build_segmentation(volume: Volume, sections: pd.DataFrame, name: str, model: str) -> Any:
    slice_indices = sorted(set(sections["slice"]))
    files = list(dict.fromkeys(volume.locations[index][0] for index in slice_indices))
    sources = make_evidence(files)
    if volume.locations[slice_indices[0]][1] is not None:  # highdicom needs one plane per frame
        indices_by_location = {volume.locations[index]: index for index in slice_indices}
        frame_indices = range(len(get_header(files[0]).frames))
        slice_indices = [
            indices_by_location.get((files[0], frame), -1 - frame) for frame in frame_indices
        ]
    labels = make_label_map(sections, slice_indices, volume.shape)
    make_uid = make_uid_factory(sources, model, hashlib.sha256(labels.data).hexdigest())
    for source, file in zip(sources, files, strict=True):
        source.FrameOfReferenceUID = get_header(file).frame_of_reference or make_uid("frame")
        _add_geometry(source, file, volume)
    algorithm = hd.AlgorithmIdentificationSequence(
        f"mmlesion {model}"[:64], _AI_ALGORITHM, __version__
    )
    segments = [
        hd.seg.SegmentDescription(
            segment_number=segment_number,
            segment_label=f"Finding {segment_number} (stacked ellipses)",
            segmented_property_category=_ABNORMAL_STRUCTURE,
            segmented_property_type=LESION,
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
            tracking_uid=make_uid(segment_number),
            tracking_id=f"{name}-{segment_number}",
        )
        for segment_number in range(1, int(sections["lesion_id"].max()) + 1)
    ]
    return hd.seg.Segmentation(
        source_images=sources,
        pixel_array=labels,
        segmentation_type="BINARY",
        segment_descriptions=segments,
        series_instance_uid=make_uid("series"),
        series_number=9002,
        series_description="mmlesion: stacked ellipses, for research only",
        sop_instance_uid=make_uid("segmentation"),
        instance_number=1,
        manufacturer="mmlesion",
        manufacturer_model_name="mmlesion",
        software_versions=__version__,
        device_serial_number="none",
        content_description=DESCRIPTION,
        content_label="FINDINGS",
        specific_character_set="ISO_IR 192",
    )


def _add_geometry(source: Dataset, file: Path, volume: Volume) -> None:
    """Set the geometry of ``source`` from ``volume``, since the file's tags may be invalid."""

    def to_decimal_strings(values: Any) -> list[float]:
        return [DSfloat(float(value), auto_format=True) for value in values]

    orientation = to_decimal_strings((volume.steps / [[mm] for mm in volume.spacing]).flat)
    spacing = to_decimal_strings(volume.spacing[::-1])
    (interval,) = to_decimal_strings([volume.interval or 1])
    origins = [to_decimal_strings(frame.origin) for frame in get_header(file).frames]
    if len(origins) == 1:
        source.ImageOrientationPatient = orientation
        source.ImagePositionPatient = origins[0]
        source.PixelSpacing = spacing
        source.SliceThickness = source.SpacingBetweenSlices = interval
        return
    shared = Dataset()
    shared.PlaneOrientationSequence = hd.PlaneOrientationSequence("PATIENT", orientation)
    shared.PixelMeasuresSequence = hd.PixelMeasuresSequence(spacing, interval, interval)
    source.SharedFunctionalGroupsSequence = [shared]
    source.PerFrameFunctionalGroupsSequence = [Dataset() for _ in origins]
    for group, origin in zip(source.PerFrameFunctionalGroupsSequence, origins, strict=True):
        group.PlanePositionSequence = hd.PlanePositionSequence("PATIENT", origin)
