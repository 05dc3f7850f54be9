"""Grouping of input files into studies: series, volumes, breasts and single images."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmlesion.errors import InputError
from mmlesion.inference.metadata import apply_metadata
from mmlesion.io.files import StrPath, iterate_files, track_progress
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.dicom_header import Header
from mmlesion.io.images.raster import is_raster_file
from mmlesion.io.images.series import get_header
from mmlesion.io.images.volume_files import is_volume_file, open_volume
from mmlesion.io.outputs import INPUTS, LABEL_MAPS
from mmlesion.io.readers import READERS
from mmlesion.io.readers.base import TABLE_SUFFIXES
from mmlesion.io.readers.coco import CocoReader
from mmlesion.io.readers.labelme import LabelmeReader
from mmlesion.io.readers.reading import read_images
from mmlesion.io.readers.yolo import YoloReader
from mmlesion.modalities import MODALITIES, Modality, apply_modality
from mmlesion.modalities.input_spec import InputSpec
from mmlesion.modalities.study_list import StudyList
from mmlesion.modalities.validation import describe_wrong_modality
from mmlesion.structures.study import ImageRecord

_RASTER_READERS = CocoReader, LabelmeReader, YoloReader
_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_SEGMENTATION_SUFFIXES = (".seg.nrrd", ".seg.nhdr")


def find_studies(
    inputs: Sequence[StrPath],
    modality: Modality,
    metadata: ImageRecord,
    excluded_directory: Path | None = None,
    input_spec: InputSpec | None = None,
) -> StudyList:
    """Group ``inputs`` (files, directories and tables) into studies of ``modality``.

    ``metadata`` supplies values that files and tables omit. ``excluded_directory`` is not read.
    DICOM files whose body part contradicts ``input_spec`` are skipped.
    """
    study_list = StudyList()
    files: dict[Path, tuple[Path, Path]] = {}
    for path in (Path(entry).expanduser() for entry in inputs):
        if not path.exists():
            study_list.fail([path], InputError(f"{path} does not exist"))
        elif _is_table(path):
            try:
                _add_table(study_list, path, modality)
            except InputError as error:
                study_list.fail([path], error)
        else:
            input_files = (
                list(_walk_directory(path, study_list, excluded_directory))
                if path.is_dir()
                else [path]
            )
            for file in input_files:
                files.setdefault(file.resolve(), (file, path))
            if not input_files:
                study_list.skip(path, "the directory contains no files")

    headers = []
    raster_files = []
    inputs_with_scans = set()
    for path, input_path in track_progress(files.values(), "Classifying files", len(files)):
        try:
            if not path.is_file():
                raise InputError(f"{path} is not a regular file")
            if is_dicom(path):
                inputs_with_scans.add(input_path)
                headers.append(get_header(path))
            elif path.name.lower().endswith(_SEGMENTATION_SUFFIXES) or _is_output_label_map(path):
                study_list.skip(path, "it is a segmentation")
            elif is_volume_file(path) and not path.name.startswith("."):
                inputs_with_scans.add(input_path)
                if modality.supports_volumes:
                    study_list.studies.append(modality.make_volume_study(open_volume(path)))
                else:
                    study_list.skip(path, describe_wrong_modality("a volume", modality.title))
            elif is_raster_file(path) and not path.name.startswith("."):
                raster_files.append((path, input_path))
            elif path.suffix.lower() in _DICOM_SUFFIXES and not path.name.startswith("."):
                raise InputError(
                    f"{path} is not a valid DICOM file: it has no DICM prefix and no tags"
                )
            else:
                study_list.skip(path, "it is not DICOM, a volume or a raster image")
        except (InputError, OSError) as error:
            study_list.fail([path], error)
    # An explicit body_part overrides BodyPartExamined.
    header_spec = InputSpec() if input_spec is None or "body_part" in metadata else input_spec
    _add_headers(study_list, headers, modality, header_spec)
    for path, input_path in raster_files:
        if input_path in inputs_with_scans:
            study_list.skip(path, "it is a raster image among scans; pass its path to run it")
            continue
        try:
            study_list.studies.append(modality.make_raster_study(path))
        except InputError as error:
            study_list.fail([path], error)
    data_files = {path.resolve() for study in study_list.studies for path in study.data_files}
    study_list.unused = [
        entry for entry in study_list.unused if entry[0].resolve() not in data_files
    ]
    apply_metadata(modality, study_list.studies, metadata)
    return study_list


def _is_table(path: Path) -> bool:
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return True
    if (path / INPUTS).exists():  # the output directory of a previous run
        return False
    readers = (reader for reader in READERS if getattr(reader, "lists_cases", True))
    reader = next((reader for reader in readers if reader.matches(path)), None)
    if isinstance(reader, _RASTER_READERS) and path.is_dir():  # it may also contain scans
        return not any(file.is_file() and _is_scan(file) for file in iterate_files(path))
    return reader is not None


def _is_output_label_map(path: Path) -> bool:
    return path.parent.name == LABEL_MAPS and (path.parent.parent / INPUTS).exists()


def _is_scan(path: Path) -> bool:
    return is_volume_file(path) or is_dicom(path)


def _walk_directory(
    directory: Path, study_list: StudyList, excluded_directory: Path | None
) -> Iterator[Path]:
    visited = {excluded_directory.resolve()} if excluded_directory else set()

    def record_error(error: OSError) -> None:
        study_list.fail([Path(error.filename)], error)

    for parent, subdirectories, names in os.walk(directory, onerror=record_error, followlinks=True):
        if (resolved_path := Path(parent).resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(resolved_path)
        subdirectories.sort()
        yield from (Path(parent, name) for name in sorted(names))


def _add_headers(
    study_list: StudyList, headers: list[Header], modality: Modality, input_spec: InputSpec
) -> None:
    usable = []
    for header in headers:
        header_modality = MODALITIES.find(header.modality_code)
        if header_modality is not None and header_modality is not modality:
            study_list.skip(
                header.path, describe_wrong_modality(header_modality.title, modality.title)
            )
        elif header.skip or header_modality is None:
            reason = header.skip or f"its modality is {header.modality_code[:16]}"
            study_list.skip(header.path, reason)
        elif reason := input_spec.get_region_mismatch(header.body_part) or "":
            study_list.skip(header.path, reason)
        else:
            usable.append(header)
    if usable:
        modality.group_headers(usable, study_list)


def _add_table(study_list: StudyList, path: Path, modality: Modality) -> None:
    for study in modality.group_studies(apply_modality(read_images(path), modality)):
        try:
            study_list.studies.append(modality.open_study(study))
        except InputError as error:
            study_list.fail(study.files, error)
