"""The files that ``detect`` writes for each study: structured reports and label maps."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from mmlesion.io.images.ct import read_plane
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.series import get_header
from mmlesion.io.outputs import LABEL_MAPS, REPORTS
from mmlesion.io.writers.label_map import make_label_map, write_nifti
from mmlesion.structures.study import Study
from mmlesion.structures.volume import SliceLocation

Writers = Iterator[tuple[str, Callable[[Path], None]]]


def iterate_writers(
    study: Study, findings: pd.DataFrame, sections: pd.DataFrame, name: str, model_name: str
) -> Writers:
    """Yield each output file's relative path, and a function that writes it to a path."""
    if is_dicom(study.files[0]):
        if all(map(is_dicom, study.files[1:2])):  # a pair may mix DICOM and raster files
            yield from _iterate_report_writers(study, findings, name, model_name)
        if study.volume is not None and len(sections):
            from mmlesion.io.writers.seg import write_seg

            write = partial(
                write_seg, volume=study.volume, sections=sections, name=name, model=model_name
            )
            yield f"{LABEL_MAPS}/{name}.dcm", write
    elif study.is_volume:
        first_record = study.images[0]
        shape = study.volume.shape if study.volume else read_plane(study.files[0], 0).shape
        labels = make_label_map(sections, range(len(study.images)), shape)
        voxel_mm = *first_record["spacing"], first_record.get("slice_interval_mm", math.nan)
        write = partial(write_nifti, labels=labels, source=study.files[0], voxel_mm=voxel_mm)
        yield f"{LABEL_MAPS}/{name}.nii.gz", write


def _iterate_report_writers(
    study: Study, findings: pd.DataFrame, name: str, model_name: str
) -> Writers:
    """Yield one SR writer per StudyInstanceUID. CBIS-DDSM has a separate UID for each view."""
    from mmlesion.io.writers.sr import write_sr

    records = study.images
    image_indices = study.get_image_indices(findings)
    paths = [Path(records[index]["img_path"]) for index in image_indices]
    locations: list[SliceLocation] = [
        (path, records[index].get("slice") if len(get_header(path).frames) > 1 else None)
        for path, index in zip(paths, image_indices, strict=True)
    ]
    files_by_uid: dict[str, list[Path]] = {}
    for path in study.files:
        files_by_uid.setdefault(get_header(path).study_uid, []).append(path)
    for ordinal, files in enumerate(files_by_uid.values(), 1):
        rows = [
            row
            for row, (path, _) in enumerate(locations)
            if len(files_by_uid) == 1 or path in files
        ]
        suffix = f"_{ordinal}" if len(files_by_uid) > 1 else ""
        write = partial(
            write_sr,
            sources=files,
            findings=findings.iloc[rows],
            locations=[locations[row] for row in rows],
            model=model_name,
        )
        yield f"{REPORTS}/{name}{suffix}.dcm", write
