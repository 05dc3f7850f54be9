"""The masses of DDSM: the .ics and .OVERLAY files of each case, with images converted to PNG."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, notify
from mmlesion.io.images.grayscale import GRAYSCALE_SUFFIXES
from mmlesion.io.readers.base import READERS, Annotations, Note
from mmlesion.io.readers.reconciliation import list_dataset_files
from mmlesion.io.table.row_errors import BadRow
from mmlesion.io.table.splits import assign_patient_splits

# The chain code's steps in (x, y): 0 is up, and they run clockwise.
_CHAIN_CODE_STEPS = np.array([(0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1)])
_VIEW = re.compile(
    r"^\s*(LEFT|RIGHT)_(CC|MLO)\s+LINES\s+(\d+)\s+PIXELS_PER_LINE\s+(\d+)\s+BITS_PER_PIXEL\s+\d+"
    r"\s+RESOLUTION\s+(\d+\.?\d*)\s+(NON_)?OVERLAY",
    re.MULTILINE,
)
_OTHER_FINDINGS = "non-mass abnormalities are treated as background"
_OVERLAY = "overlay"
_IS_OTHER_FINDING = "is_other_finding"
_MAX_DEPTH = 4  # cases/cancers/cancer_01/case0001/
_DESCRIPTORS = {"assessment": "ASSESSMENT", "subtlety": "SUBTLETY", "pathology": "PATHOLOGY"}


@READERS.register_module()
class DDSMReader:
    """Reader for DDSM."""

    lists_cases = False

    def matches(self, path: Path) -> bool:
        """Return whether the directory ``path`` contains .ics case files."""
        return any(_iterate_case_files(path))

    def read(self, path: Path) -> Annotations:
        """Read the masses of all cases under ``path``."""
        return _read_cases(path, sorted(_iterate_case_files(path)))


def _iterate_case_files(root: Path) -> Iterator[Path]:
    for depth in range(_MAX_DEPTH + 1):
        yield from root.glob("*/" * depth + "[!.]*.ics")


def _read_cases(root: Path, cases: list[Path]) -> Annotations:
    """Return one row per mass, and one row without a shape per view that has no mass."""
    rows = [row for ics_file in cases for row in _read_case(root, ics_file)]
    overlays = [row.pop(_OVERLAY) for row in rows]
    other_findings = [
        BadRow(str(overlay), 0, row["image"], _OTHER_FINDINGS)
        for row, overlay in zip(rows, overlays, strict=True)
        if row.pop(_IS_OTHER_FINDING, False)
    ]
    table = pd.DataFrame(rows)
    has_content = table.reindex(columns=["outline", "unusable"]).notna().any(axis=1)
    is_normal = ~table["image"].isin(table["image"][has_content]) & ~table["image"].duplicated()
    table = table[has_content | is_normal].reset_index(drop=True)
    unconverted = [
        name
        for name in table["image"]
        if not (root / name).exists() and (root / name).with_suffix(".LJPEG").exists()
    ]
    advice = ""
    if count := len(set(unconverted)):
        advice = f"{count:,} images exist only as LJPEG: convert them to PNG first."
        notify(advice)
    return Annotations(
        assign_patient_splits(table),
        root / "*.ics",
        root,
        [Note("excluded", _OTHER_FINDINGS, len(other_findings), other_findings)],
        advice,
        inventory=list_dataset_files(root, ".overlay"),
        used_files=overlays,
    )


def _read_case(root: Path, ics_file: Path) -> Iterator[dict[str, Any]]:
    text = ics_file.read_text("latin-1")
    name = ics_file.stem.replace("-", "_")
    digitizer = _get_field_value("DIGITIZER", text)
    if digitizer == "HOWTEK" and name.startswith("D"):  # another site, calibrated separately
        digitizer = "HOWTEK_D"
    views = _VIEW.findall(text)
    if not views or len(views) != len(re.findall(r"^\s*(?:LEFT|RIGHT)_", text, re.MULTILINE)):
        raise InputError(
            f"{ics_file}: expected lines like LEFT_CC LINES 5296 PIXELS_PER_LINE 2566 ..."
        )
    for side, view, height, width, microns, is_normal in views:
        stem = f"{name}.{side}_{view}"
        converted = (
            path
            for path in ics_file.parent.iterdir()
            if path.name.startswith(stem) and path.suffix.lower() in GRAYSCALE_SUFFIXES
        )
        file = min(
            converted,
            key=lambda path: (len(path.name), path),
            default=ics_file.with_name(f"{stem}.png"),
        )
        image = {
            "image": file.relative_to(root).as_posix(),
            "patient": name.rpartition("_")[0] or name,
            "study": name,
        }
        image |= {"side": side, "view": view, "breast_density": _get_field_value("DENSITY", text)}
        image["digitizer"] = digitizer
        sizes = {
            "spacing_mm": float(microns) / 1000,
            "image_width": float(width),
            "image_height": float(height),
        }
        overlay = ics_file.with_name(f"{stem}.OVERLAY")
        if overlay.exists():
            try:
                masses = list(_read_masses(overlay))
            except InputError as error:
                masses = [{"unusable": str(error)}]
        else:
            masses = [] if is_normal else [{"unusable": f"{overlay} is not on disk"}]
        yield from (image | sizes | {_OVERLAY: overlay} | mass for mass in masses or [{}])


def _read_masses(overlay: Path) -> Iterator[dict[str, Any]]:
    header, *findings = re.split(
        r"^\s*ABNORMALITY\s+\d+", overlay.read_text("latin-1"), flags=re.MULTILINE
    )
    if _get_field_value("TOTAL_ABNORMALITIES", header) != str(len(findings)):
        raise InputError(
            f"{overlay} has {len(findings)} ABNORMALITY entries, which differs from "
            "`TOTAL_ABNORMALITIES`"
        )
    for index, text in enumerate(findings, 1):
        # The BOUNDARY outlines the entire lesion; a subsequent CORE is a subregion.
        chain = re.search(r"BOUNDARY\s+(-?\d+)\s+(-?\d+)\s([0-7\s]*)#", text)
        if chain is None or "LESION_TYPE" not in text:
            raise InputError(
                f"{overlay}, abnormality {index}: expected a LESION_TYPE, "
                "and a BOUNDARY of x y, digits 0 to 7, and #"
            )
        if re.search(r"LESION_TYPE\s+MASS\b", text):
            steps = _CHAIN_CODE_STEPS[list(map(int, re.findall(r"\d", chain[3])))]
            points = np.cumsum([(int(chain[1]), int(chain[2])), *steps], axis=0)
            corners = points[[0, *np.flatnonzero(np.diff(steps, axis=0).any(1)) + 1, -1]]
            descriptors = {
                column: _get_field_value(field_name, text)
                for column, field_name in _DESCRIPTORS.items()
            }
            yield {"outline": " ".join(map(str, corners.ravel()))} | descriptors
        else:
            yield {_IS_OTHER_FINDING: True}


def _get_field_value(field_name: str, text: str) -> Any:
    match = re.search(rf"^\s*{field_name}[ \t]+(\S+)", text, re.MULTILINE)
    return match and match[1]
