"""A directory of DICOM images with the SEG or RTSTRUCT files that annotate them."""

import hashlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from mmlesion.errors import InputError
from mmlesion.io.cache import load_cached_json
from mmlesion.io.files import get_relative_name, iterate_files, track_progress
from mmlesion.io.images.acquisitions import group_series
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.dicom_header import Header
from mmlesion.io.images.series import build_volume, get_header
from mmlesion.io.masks.references import ANNOTATION_MODALITIES, References, read_references
from mmlesion.io.readers.base import READERS, Annotations, Note
from mmlesion.io.readers.reconciliation import list_dataset_files
from mmlesion.io.readers.shape_cells import ROW, Cells, make_shape_table
from mmlesion.io.table.row_errors import SOURCE_FILE

Scan = list[Header]  # a CT series, or one mammogram


@READERS.register_module()
class DicomAnnotationsReader:
    """Reader for DICOM SEG and RTSTRUCT annotations."""

    lists_cases = False

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is a directory that contains a DICOM file."""
        return path.is_dir() and any(
            file.is_file() and is_dicom(file) for file in iterate_files(path)
        )

    def read(self, path: Path) -> Annotations:
        """Match the annotation files under ``path`` to their images."""
        files = [file for file in iterate_files(path) if file.is_file()]
        listing = load_cached_json(
            f"DICOM annotations in {path}", files, lambda: _list_annotations(path, files)
        )
        notes = [
            Note.from_files(category, description, (path / name for name in names), path)
            for category, description, names in listing["notes"]
        ]
        return Annotations(make_shape_table(listing["rows"], {}), path, path, notes)


def _list_annotations(root: Path, files: list[Path]) -> dict[str, Any]:
    """Return the notes, and one row per slice and per file that annotates the slice's scan."""
    # A corrupt file is an error: it may be an annotation, or a slice with a lesion.
    files = list(filter(is_dicom, files))
    non_dicom_files = sorted(set(list_dataset_files(root)).difference(files))
    headers = [get_header(file) for file in track_progress(files, "Sorting files", len(files))]
    annotations = [header for header in headers if header.modality_code in ANNOTATION_MODALITIES]
    if not annotations:
        raise InputError(f"{root} contains DICOM files, but no SEG or RTSTRUCT, and no lesions.csv")
    scans = group_series(header for header in headers if header.frames or header.fault)
    scans += [[header] for header in headers if header.has_view]
    by_patient: dict[str, list[int]] = {}
    for scan_index, scan in enumerate(scans):
        by_patient.setdefault(scan[0].patient.casefold(), []).append(scan_index)

    rows = []
    annotation_counts: Counter[int] = Counter()
    for annotation in annotations:
        name = get_relative_name(annotation.path, root)
        source = {SOURCE_FILE: str(annotation.path), ROW: 0}
        candidates = by_patient.get(annotation.patient.casefold(), range(len(scans)))
        scan_indices = _find_referenced_scans(
            annotation, {scan_index: scans[scan_index] for scan_index in candidates}
        )
        annotation_counts.update(scan_indices)
        for scan_index in scan_indices:
            rows += [
                row | source | {"mask": name} for row in _make_scan_rows(scans[scan_index], root)
            ]
        if not scan_indices:
            reason = "the images that it references are not in the directory"
            rows.append(
                {"image": name, "patient": _get_patient_id(annotation, root), "unusable": reason}
                | source
            )
    if len({scans[scan_index][0].modality_code for scan_index in annotation_counts}) > 1:
        raise InputError(
            f"{root} has annotations of both CT and mammograms: move them to separate directories"
        )
    first_files = [get_relative_name(scan[0].path, root) for scan in scans]
    notes = [
        (
            category,
            description,
            [name for index, name in enumerate(first_files) if is_listed(annotation_counts[index])],
        )
        for category, description, is_listed in [
            (
                "excluded",
                "scans have no SEG or RTSTRUCT",
                lambda count: not count,
            ),
            (
                "note",
                "scans have several SEG or RTSTRUCT files, whose lesions are all used",
                lambda count: count > 1,
            ),
        ]
    ]
    skipped = defaultdict(list)
    used_paths = {header.path for scan in [annotations, *scans] for header in scan}
    for header in (header for header in headers if header.path not in used_paths):
        reason = header.skip or f"its modality is {header.modality_code[:16]}"
        skipped[f"DICOM files are not used: {reason}"].append(get_relative_name(header.path, root))
    skipped["files on disk are not used"] = [
        get_relative_name(file, root) for file in non_dicom_files
    ]
    notes += [("excluded", description, names) for description, names in skipped.items()]
    return {"rows": rows, "notes": notes}


def _find_referenced_scans(annotation: Header, scans: dict[int, Scan]) -> list[int]:
    """Return the indices of the series or the mammograms that ``annotation`` references, if any."""
    references = read_references(annotation.path)
    scores = {
        scan_index: _compute_match_score(references, scan) for scan_index, scan in scans.items()
    }
    best_score = max(scores.values(), default=(0,))
    scan_indices = [
        scan_index for scan_index, score in scores.items() if score == best_score and any(score)
    ]
    if len(scan_indices) > 1 and not scans[scan_indices[0]][0].has_view:
        local_indices = [
            index
            for index in scan_indices
            if annotation.path.parent in scans[index][0].path.parents
        ]
        if len(local_indices) != 1:
            raise InputError(
                f"{annotation.path} could belong to {len(scan_indices)} series: keep only one in "
                "the directory"
            )
        return local_indices
    return scan_indices


def _compute_match_score(references: References, scan: Scan) -> tuple[int, ...]:
    """Return a sortable match score: by image UIDs, then series, then frame of reference."""
    first_header = scan[0]
    image_count = sum(header.sop_uid in references.images for header in scan)
    if first_header.has_view:
        return (image_count,)
    has_no_references = not (
        references.images or references.series or references.frames_of_reference
    )
    is_same_frame = (
        first_header.frame_of_reference in references.frames_of_reference or has_no_references
    )
    return image_count, first_header.series in references.series, is_same_frame


def _make_scan_rows(scan: Scan, root: Path) -> list[Cells]:
    first_header = scan[0]
    patient = {"patient": _get_patient_id(first_header, root)}
    if first_header.has_view:
        breast = {
            "study": first_header.study_uid,
            "side": first_header.side,
            "view": first_header.view or "UNKNOWN",
        }
        return [{"image": get_relative_name(first_header.path, root)} | patient | breast]
    volume, _ = build_volume(scan)
    spacing = dict(zip(["spacing_mm", "spacing_y_mm"], volume.spacing, strict=True))
    return [
        {"image": get_relative_name(path, root), "slice": page} | patient | spacing
        for path, page in volume.locations
    ]


def _get_patient_id(header: Header, root: Path) -> str:
    """Return the PatientID, or else a hash of the directory, which may be a patient's name."""
    directory = get_relative_name(header.path.parent, root)
    return (
        header.patient or hashlib.sha256(repr((header.person, directory)).encode()).hexdigest()[:12]
    )
