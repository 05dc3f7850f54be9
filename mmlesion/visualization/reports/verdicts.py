"""The CSV cells from which the report's script builds a lesion table of review decisions."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from mmlesion.io.files import as_text
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.patient_names import NameMask
from mmlesion.io.table.csv_reader import as_csv
from mmlesion.io.table.schema import NEGATIVE
from mmlesion.io.table.shapes import ELLIPSE
from mmlesion.structures.study import Study

_IMAGE_COLUMNS = [
    "image",
    "slice",
    "spacing_mm",
    "slice_interval_mm",
    "hu_min",
    "hu_max",
    "body_part",
]
HEADER = ",".join(["patient", *_IMAGE_COLUMNS, "lesion_id", "label", *ELLIPSE, "ignore", *NEGATIVE])


def make_verdict_keys(
    study: Study, findings: pd.DataFrame, fingerprint: str, model_digest: str
) -> list[str]:
    """Return the key under which the browser stores each finding's verdict.

    It depends on the scan's content, the model and the finding's position. A finding's rank would
    change with the threshold.
    """
    centers = findings[["cx", "cy"]].round().astype(int).to_numpy().tolist()
    labels = findings.get("label", [""] * len(findings))
    return [
        hashlib.sha256(repr((fingerprint, model_digest, *position)).encode()).hexdigest()[:24]
        for position in zip(study.get_image_indices(findings), centers, labels, strict=True)
    ]


def make_verdict_rows(
    study: Study, sections: pd.DataFrame, name: str, paths: dict[Path, str]
) -> dict[int, list[list[Any]]]:
    """Return the CSV cells (image, lesion, center) of each of ``sections``, by ``lesion_id``."""
    records = [study.images[index] for index in sections["slice"]]
    images = pd.DataFrame(records, columns=_IMAGE_COLUMNS)
    images["image"] = [paths[Path(record["img_path"])] for record in records]
    if study.volume is None:
        images["spacing_mm"] = study.images[0]["spacing"][0]
    elif study.volume.locations[0][1] is None:  # one file per slice
        images["slice"] = None
    lesions = sections.reindex(columns=["lesion_id", "label", *ELLIPSE]).round(2)
    lesions["lesion_id"] = f"{name}-" + lesions["lesion_id"].astype(str)
    cells = zip(*map(_format_csv_lines, (images, lesions, lesions[["cx", "cy"]])), strict=True)
    rows: dict[int, list[list[Any]]] = {}
    for lesion_id, row in zip(sections["lesion_id"].tolist(), cells, strict=True):
        rows.setdefault(lesion_id, []).append(list(row))
    return rows


def _format_csv_lines(table: pd.DataFrame) -> list[str]:
    """Return one CSV line per row, replacing line breaks in labels and body parts."""
    return as_csv(table.replace(r"[\r\n]", " ", regex=True)).split(os.linesep)[1:-1]


def link_images(
    study: Study, links_directory: Path, names: NameMask
) -> tuple[dict[Path, str], list[Path]]:
    """Return each file's path for ``verdicts.csv``, and the symlinks created for them.

    The path is the file's absolute path, or that of a symlink in ``links_directory`` if it contains
    the patient's name.
    """
    paths = {file: str(file.absolute()) for file in study.files}
    if all(_is_safe_path(path, names) for path in paths.values()):
        return paths, []
    targets = {links_directory / file.name: file for file in study.data_files}
    for index, file in enumerate(study.files):
        suffix = ".dcm" if is_dicom(file) else "".join(file.suffixes[-2:])
        targets[link := links_directory / f"{index:05d}{suffix}"] = file
        absolute = str(link.absolute())
        paths[file] = absolute if _is_safe_path(absolute, names) else "/".join(link.parts[-3:])
    links_directory.mkdir(parents=True, exist_ok=True)
    for link, file in targets.items():
        # The directory is named by content, so a link that resolves already leads to this image.
        if not link.exists():
            link.unlink(missing_ok=True)
            with suppress(OSError):  # Windows may deny it; train then reports the missing images
                link.symlink_to(file.absolute())
    return paths, list(filter(Path.exists, targets))


def _is_safe_path(path: str, names: NameMask) -> bool:
    return path.isprintable() and as_text(path) == path == names.mask_path(path)
