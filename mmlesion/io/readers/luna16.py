"""The LUNA16 download: ``annotations.csv``, the evaluation tables, and ``subset0`` to 9."""

import re
from pathlib import Path

import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.files import StrPath, get_relative_name
from mmlesion.io.readers.base import READERS, Annotations, has_key_column
from mmlesion.io.table.csv_reader import Note, read_csv_table, require_columns, write_table
from mmlesion.io.table.row_errors import SOURCE_FILE, SOURCE_TABLE, RowKeys, reject_rows
from mmlesion.io.table.scans import UNMEASURED_MM
from mmlesion.io.table.schema import MAX_FINDINGS, OMITS_EMPTY, POSITION, SPHERE
from mmlesion.io.table.splits import NO_FOLD

TABLE = "annotations.csv"
KEY = "seriesuid"
LUNA16_MAX_FINDINGS = 100

_POSITION_RENAMES = {"coordx": "x_mm", "coordy": "y_mm", "coordz": "z_mm"}
_TABLE_DIRECTORY = "CSVFILES"
_EVALUATION_DIRECTORIES = ["", _TABLE_DIRECTORY, "annotations", "evaluationScript/annotations"]
_EVALUATION_DIRECTORIES += ["evaluationScript/evaluationScript/annotations"]
_UID = re.compile(rb"\d+(?:\.\d+){3,}")


@READERS.register_module()
class Luna16Reader:
    """Reader for LUNA16."""

    def matches(self, path: Path) -> bool:
        """Return whether ``path`` is a LUNA16 table or a directory that contains one."""
        file = _find_table(path)
        return file.is_file() and has_key_column(file, KEY) and not has_key_column(file, "image")

    def read(self, path: Path, excluded: RowKeys = ()) -> Annotations:
        """Read the nodules and ignored findings at ``path``, without the ``excluded`` rows."""
        file = _find_table(path)
        is_nested = file.parent.resolve().name == _TABLE_DIRECTORY and not any(
            file.parent.glob("subset*")
        )
        root = path if path.is_dir() and path != file.parent else file.parent / (".." * is_nested)
        notes: list[Note] = []
        nodules = _read_findings(file, "diameter_mm", notes, excluded)
        ignored = _read_findings(
            _find_evaluation_file(root, "annotations_excluded.csv"), "diameter_mm", notes, excluded
        )
        ignored["diameter_mm"] = ignored["diameter_mm"].mask(
            lambda diameter: diameter < 0, UNMEASURED_MM
        )
        uid_file = _find_evaluation_file(root, "seriesuids.csv")
        uids = pd.Series(_UID.findall(uid_file.read_bytes().replace(b"\0", b""))).drop_duplicates()
        if uids.empty:
            raise InputError(f"{uid_file} contains no SeriesInstanceUID")
        scans = pd.DataFrame({"image": uids.str.decode("ascii"), SOURCE_FILE: str(uid_file)})
        scans.index += 1
        findings = pd.concat([nodules.assign(ignore="0"), ignored.assign(ignore="1")])
        is_listed = findings["image"].isin(scans["image"])
        unlisted = findings[~is_listed & (findings["ignore"] == "0")]
        notes.append(
            Note.from_rows("excluded", f"nodules belong to scans not in {uid_file.name}", unlisted)
        )
        findings = findings[is_listed]
        table = pd.concat([findings, scans[~scans["image"].isin(findings["image"])]])

        files = {scan.stem: scan for scan in root.glob("subset[0-9]/**/*.mhd")}
        names = {uid: get_relative_name(scan, root) for uid, scan in files.items()}
        table["image_file"] = table["image"].map(lambda uid: names.get(uid, f"{uid}.mhd"))
        table = table.assign(patient=table["image"], body_part="chest")
        table[MAX_FINDINGS] = LUNA16_MAX_FINDINGS
        if files:
            folds = {uid: name[len("subset")] for uid, name in names.items()}
            table["fold"] = table["image"].map(lambda uid: folds.get(uid, str(NO_FOLD)))
        advice = "Unzip subset0.zip to subset9.zip into the directory of annotations.csv."
        return Annotations(table, file, root, notes, advice, inventory=list(files.values()))


def _find_table(path: Path) -> Path:
    if not path.is_dir():
        return path
    return path / TABLE if (path / TABLE).exists() else path / _TABLE_DIRECTORY / TABLE


def is_submission(path: StrPath) -> bool:
    """Return whether ``path`` is a table with a ``seriesuid`` column and no ``image`` column."""
    return has_key_column(Path(path), KEY) and not has_key_column(Path(path), "image")


def read_submission(path: StrPath) -> pd.DataFrame:
    """Read the LUNA16 submission at ``path`` as predictions. It may omit scans without findings."""
    table = _read_findings(Path(path), "probability").rename(columns={"probability": "score"})
    return table.assign(**{OMITS_EMPTY: 1})


def write_submission(predictions: pd.DataFrame, path: StrPath) -> None:
    """Write ``predictions`` to ``path`` in LUNA16's format, with ``image`` as ``seriesuid``."""
    findings = predictions.dropna(subset="score")[["image", *POSITION, "score"]]
    write_table(findings.set_axis([KEY, "coordX", "coordY", "coordZ", "probability"], axis=1), path)


def _read_findings(
    path: Path, value_column: str, notes: list[Note] | None = None, excluded: RowKeys = ()
) -> pd.DataFrame:
    columns = [KEY, *_POSITION_RENAMES, value_column]
    raw_table = read_csv_table(path, key=KEY, numbers=columns[1:], notes=notes, excluded=excluded)
    require_columns(raw_table, columns, ", so it is not the expected LUNA16 table")
    for name in columns:
        reject_rows(raw_table, raw_table[name].isna(), f"{name} is empty")
    table = raw_table[[*columns, SOURCE_TABLE]].rename(columns={KEY: "image", **_POSITION_RENAMES})
    return table.assign(**{SOURCE_FILE: str(path)}) if value_column in SPHERE else table


def _find_evaluation_file(root: Path, name: str) -> Path:
    for directory in _EVALUATION_DIRECTORIES:
        if (root / directory / name).is_file():
            return root / directory / name
    raise InputError(
        f"{root} has no {name}, which LUNA16 training and scoring require: "
        "unzip evaluationScript.zip into that directory"
    )
