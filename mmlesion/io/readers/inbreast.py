"""The masses of INbreast: AllDICOMs/, AllXML/ and INbreast.csv."""

import plistlib
import re
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import pandas as pd

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.readers.base import READERS, Annotations, Note
from mmlesion.io.readers.reconciliation import list_dataset_files
from mmlesion.io.table.csv_reader import read_csv_table, require_columns
from mmlesion.io.table.row_errors import BadRow
from mmlesion.io.table.splits import assign_patient_splits

IMAGES = "AllDICOMs"

_NAME = re.compile(r"(\d+)_([^_]+)_MG_([LR])_([A-Z]+)_ANON\.dcm", re.IGNORECASE)
_OTHER_REGIONS = "non-mass regions are treated as background"
_COLUMN_RENAMES = {"acquisition_date": "study", "acr": "breast_density", "bi_rads": "birads"}


@READERS.register_module()
class INbreastReader:
    """Reader for INbreast."""

    lists_cases = False

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is INbreast.csv or a directory that contains AllDICOMs/."""
        return (path / IMAGES).is_dir() or path.name == "INbreast.csv"

    def read(self, path: Path) -> Annotations:
        """Read the masses of the dataset at ``path``."""
        return _read_masses(path if path.is_dir() else path.parent)


def _read_masses(root: Path) -> Annotations:
    """Return one row per mass, and one row without a shape per image that has no mass."""
    if not (root / "AllXML").is_dir():
        raise InputError(
            f"{root} has no AllXML directory, so every image would be treated as normal"
        )
    exams = _read_exams(root / "INbreast.csv")
    rows = []
    xml_files = []
    other_regions: list[BadRow] = []
    for path in sorted((root / IMAGES).glob("[!.]*.dcm")):
        if not (name := _NAME.fullmatch(path.name)):
            raise InputError(
                f"{path}: expected a name like 20586908_6c613a14b80a8591_MG_R_CC_ANON.dcm"
            )
        file_id, patient, side, view = name.groups()
        image = {"image": f"{IMAGES}/{path.name}", "patient": patient, "side": side}
        image |= {"view": "MLO" if view.upper() == "ML" else view} | exams.get(int(file_id), {})
        xml_files.append(xml_file := root / "AllXML" / f"{file_id}.xml")
        outlines, other_names = _read_regions(xml_file)
        other_regions += [
            BadRow(str(xml_file), 0, image["image"], f"{_OTHER_REGIONS}: {region_name}")
            for region_name in other_names
        ]
        masses = [{"outline": outline} for outline in outlines]
        rows += [image | mass for mass in masses or [{}]]
    if not rows:
        raise InputError(f"{root / IMAGES} contains no .dcm file")
    table = pd.DataFrame(rows)
    undated = table[table.reindex(columns=["study"])["study"].isna()].drop_duplicates("image")
    if len(duplicates := undated[undated.duplicated(["patient", "side", "view"])]):
        raise InputError(
            f"{root / 'INbreast.csv'} needs an acquisition_date to distinguish the exams of "
            f"{format_truncated_list(duplicates['image'])}"
        )
    return Annotations(
        assign_patient_splits(table),
        root / "AllXML",
        root,
        [Note("excluded", _OTHER_REGIONS, len(other_regions), other_regions)],
        inventory=[
            *list_dataset_files(root / IMAGES),
            *list_dataset_files(root / "AllXML", ".xml"),
        ],
        used_files=xml_files,
    )


def _read_exams(path: Path) -> dict[int, dict[str, Any]]:
    if not path.exists():
        return {}
    raw_table = read_csv_table(path, key="file_name", numbers=["file_name"]).dropna(
        subset="file_name"
    )
    require_columns(raw_table, ["acquisition_date"])
    exams = raw_table[raw_table.columns.intersection(list(_COLUMN_RENAMES))].rename(
        columns=_COLUMN_RENAMES
    )
    return dict(zip(raw_table["file_name"].astype(int), exams.to_dict("records"), strict=True))


def _read_regions(path: Path) -> tuple[list[str], list[str]]:
    """Return the outlines of the regions named Mass, and the names of the other regions.

    An image without an XML file is normal.
    """
    if not path.exists():
        return [], []
    outlines = []
    other_names = []
    try:
        for image in plistlib.loads(path.read_bytes())["Images"]:
            for roi in image["ROIs"]:
                if (name := roi.get("Name", "").strip()).lower() != "mass":
                    other_names.append(name)
                    continue
                tokens = (
                    token for point in roi["Point_px"] for token in point.strip("() ").split(",")
                )
                outlines.append(" ".join(str(float(token)) for token in tokens))
    except (ExpatError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a plist of Images, ROIs and Point_px ({error})") from None
    return outlines, other_names
