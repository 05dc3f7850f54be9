"""Patient ids and pixel spacings from image headers, for tables that omit them."""

import hashlib
import posixpath
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.cache import load_cached_json
from mmlesion.io.files import iterate_files, track_progress
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.dicom_header import Header
from mmlesion.io.images.patient_names import NameMask
from mmlesion.io.images.raster import RASTER_SUFFIXES
from mmlesion.io.images.series import get_header
from mmlesion.io.images.volume_files import VOLUME_SUFFIXES, is_volume_file, open_volume
from mmlesion.io.table.schema import INFERRED_PATIENT, PATH


def infer_patients(table: pd.DataFrame) -> pd.DataFrame:
    """Add ``inferred_patient`` to the rows of ``table`` without a ``patient``, where possible.

    The value is the DICOM PatientID, or else an id common to all slices of one scan.
    """
    table = table.drop(columns=INFERRED_PATIENT, errors="ignore")
    is_unnamed = table.reindex(columns=["patient"])["patient"].isna().to_numpy()
    rows = table[is_unnamed].drop_duplicates(["image", PATH])
    if rows.empty:
        return table
    patients = _group_slices(rows)
    suffixes = (*RASTER_SUFFIXES, *VOLUME_SUFFIXES)
    names = [name for name in rows[PATH].unique() if not name.lower().endswith(suffixes)]
    files = {name: file for name in names if (file := _find_first_dicom(Path(name)))}
    if dicom_files := list(files.values()):
        progress = track_progress(dicom_files, "Reading patient ids", len(dicom_files))
        ids = load_cached_json("patients", dicom_files, lambda: list(map(_read_patient, progress)))
        patients |= dict(zip(files, ids, strict=True))
    inferred = table[PATH].map(patients).astype(object).where(is_unnamed)
    return table.assign(**{INFERRED_PATIENT: inferred}) if inferred.notna().any() else table


def fill_spacings(table: pd.DataFrame) -> pd.DataFrame:
    """Fill in the missing pixel spacing of each lesion in ``table`` whose file exists."""
    spacings = table.reindex(columns=["spacing_mm", "spacing_y_mm"]).to_numpy(float, copy=True)
    is_unknown = np.isnan(spacings[:, 0]) & table["cx"].notna().to_numpy()
    if PATH not in table or not is_unknown.any():
        return table
    paths = table[PATH][is_unknown]
    by_path = {name: _read_spacing(name) for name in paths.unique()}
    spacings[is_unknown] = [by_path[name] for name in paths]
    if np.isnan(spacings[is_unknown]).all():
        return table
    return table.assign(spacing_mm=spacings[:, 0], spacing_y_mm=spacings[:, 1])


def read_dicom_header(path: Path) -> Header | None:
    """Return the header of ``path``, or None if the file is not DICOM or not readable."""
    with suppress(InputError, OSError):
        if not path.name.lower().endswith(RASTER_SUFFIXES) and is_dicom(path):
            return get_header(path)
    return None


def _group_slices(rows: pd.DataFrame) -> dict[str, str | None]:
    """Return a scan id for each file that has several image names or is one slice of a scan."""
    repeated_rows = rows[rows.duplicated(PATH)]
    scans = dict(zip(repeated_rows[PATH], repeated_rows["image"], strict=True))
    if "slice_interval_mm" in rows:  # numbered images in one directory are neighboring slices
        numbered = rows[rows["slice_interval_mm"].notna()]
        directories = {
            path: posixpath.dirname(image) or Path(path).parent.name
            for image, path in zip(numbered["image"], numbered[PATH], strict=True)
            if Path(path).stem.isdecimal()
        }
        if len(set(directories.values())) > 1:
            scans |= directories
    return {path: _make_pseudonym(scan) for path, scan in scans.items()}


def _find_first_dicom(path: Path) -> Path | None:
    for file in iterate_files(path) if path.is_dir() else [path]:
        with suppress(InputError, OSError):
            if is_dicom(file):
                return file
    return None


def _read_patient(path: Path) -> str | None:
    if (header := read_dicom_header(path)) is None:
        return None
    # Some sites use the name as the id, and ids are written to logs and tables.
    if header.patient and NameMask.from_files([path]).mask_path(header.patient) == header.patient:
        return header.patient
    scan = header.study or header.series or (path.parent.name if header.frames else None)
    if not header.patient and scan is None:
        return None
    return _make_pseudonym(header.patient.casefold() or repr((header.person, scan)))


def _make_pseudonym(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]


def _read_spacing(name: str) -> tuple[float, ...]:
    path = Path(name)
    with suppress(InputError, OSError):
        if is_volume_file(path):
            return open_volume(path).spacing
    if (header := read_dicom_header(path)) is None:
        return np.nan, np.nan
    if header.frames:
        return tuple(np.linalg.norm(header.frames[0].steps, axis=1))
    return header.spacing
