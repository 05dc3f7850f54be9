"""Scan tables, in which a row references a volume or a series directory, and a sphere in it.

Training needs such a table per slice, and the LUNA16 protocol needs slice annotations as spheres.
"""

import posixpath
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.files import track_progress
from mmlesion.io.images.ct import CTSlice
from mmlesion.io.images.series import open_series
from mmlesion.io.images.volume_files import is_volume_file, open_volume
from mmlesion.io.table.predictions import compute_diameters_mm
from mmlesion.io.table.row_errors import get_source, raise_row_error, reject_rows
from mmlesion.io.table.schema import (
    PATH,
    POSITION,
    SPHERE,
    compute_group_indices,
    get_unique_images,
    is_scan_table,
    make_table_records,
)
from mmlesion.io.table.shapes import BOX, ELLIPSE, GEOMETRY, get_ellipses
from mmlesion.structures.volume import Volume

# The diameter that LUNA16 assigns to an ignored finding without a measurement.
UNMEASURED_MM = 10.0
# Nodules are not exact spheres: a cross-section below this fraction of the radius may miss one.
_MIN_SECTION_FRACTION = 0.7


def open_scan(path: Path) -> Volume:
    """Open ``path``, a volume file, a multi-frame DICOM file or a series directory, as a volume."""
    if path.is_dir():
        return open_series(path)
    if is_volume_file(path):
        return open_volume(path)
    volume = CTSlice.from_row({"img_path": path, "slice": 0}).volume
    if volume is None or any(file != path for file, _ in volume.locations):
        raise InputError(
            f"{path} is not a full scan: expected a volume file or a DICOM series directory "
            "in the `image` column"
        )
    return volume


def as_slice_table(scans: pd.DataFrame) -> pd.DataFrame:
    """Convert ``scans`` to one row per slice and per circular cross-section of a sphere.

    Each row keeps the index of its source row. The rows of a scan that is not on disk are
    unchanged.
    """
    lesion_ids = scans.reindex(columns=["lesion_id"])["lesion_id"].astype(object)
    scans = scans.assign(
        lesion_id=lesion_ids.fillna(pd.Series(scans.index, scans.index).map("row {}".format))
    )
    by_scan = scans.groupby("image", sort=False)
    tables = []
    for _, rows in track_progress(by_scan, "Opening scans", len(by_scan)):
        path = Path(rows[PATH].iloc[0])
        if not path.exists():
            tables.append(rows)
            continue
        try:
            volume = open_scan(path)
        except InputError as error:
            raise_row_error(rows, [str(error)] * len(rows))
        tables.append(_compute_cross_sections(rows, volume))
    table = pd.concat(tables)
    return table.assign(slice=table.reindex(columns=["slice"])["slice"].astype("Int64"))


def _compute_cross_sections(rows: pd.DataFrame, volume: Volume) -> pd.DataFrame:
    spheres = rows.reindex(columns=SPHERE).to_numpy(float)
    finding_indices = np.flatnonzero(np.isfinite(spheres[:, 0]))
    centers = spheres[finding_indices, :3]
    radii = spheres[finding_indices, 3:] / 2
    is_ignored = rows["ignore"].to_numpy(bool)[finding_indices]
    nearest, _, is_inside = volume.locate_points(centers)
    reason = (
        "the lesion lies outside its scan; x_mm and y_mm must be LPS (left, posterior) coordinates"
    )
    reject_rows(rows.iloc[finding_indices], ~is_inside & ~is_ignored, reason)

    distances = np.abs((centers @ volume.normal)[:, None] - volume.depths)
    distances[np.flatnonzero(is_inside), nearest[is_inside]] = 0
    sphere_indices, slice_indices = np.nonzero(distances < radii)
    radius = np.sqrt(radii[sphere_indices, 0] ** 2 - distances[sphere_indices, slice_indices] ** 2)
    is_marginal = radius < _MIN_SECTION_FRACTION * radii[sphere_indices, 0]
    pixel_centers = volume.to_pixel_coordinates(slice_indices, centers[sphere_indices])
    semi_axes = np.where(is_marginal, radii[sphere_indices, 0], radius)[:, None] / volume.spacing
    angle = np.full(len(semi_axes), 0 if volume.spacing[0] <= volume.spacing[1] else -90)
    circles = rows.iloc[finding_indices[sphere_indices]].drop(columns=SPHERE, errors="ignore")
    circles[ELLIPSE] = np.column_stack([pixel_centers, semi_axes.max(1), semi_axes.min(1), angle])
    circles[BOX] = np.hstack([pixel_centers - semi_axes, pixel_centers + semi_axes])
    circles["ignore"] = (is_marginal | is_ignored[sphere_indices]).astype(int)

    empty_indices = np.setdiff1d(range(len(volume.locations)), slice_indices)
    lesion_columns = [*SPHERE, "lesion_id", "label"]
    empty_rows = rows.iloc[np.zeros(len(empty_indices), int)].drop(
        columns=lesion_columns, errors="ignore"
    )
    all_indices = np.concatenate([slice_indices, empty_indices])
    locations = [volume.locations[index] for index in all_indices]
    table = pd.concat([circles, empty_rows.assign(ignore=0)])
    table[PATH] = [str(path) for path, _ in locations]
    table["slice"] = [
        index if page is None else page
        for index, (_, page) in zip(all_indices, locations, strict=True)
    ]
    return table.iloc[np.argsort(all_indices, kind="stable")]


def get_scan_names(table: pd.DataFrame) -> pd.Series:
    """Return the volume name or the DICOM directory of each row of the slice ``table``."""
    has_slice = table.reindex(columns=["slice"])["slice"].notna()
    return table["image"].where(has_slice, table["image"].map(posixpath.dirname).replace("", "."))


def has_complete_scans(table: pd.DataFrame) -> bool:
    """Return whether the slice ``table`` has only volumes and series, each with all its slices."""
    images = get_unique_images(table)
    for _, slices in images.groupby(get_scan_names(images), sort=False):
        try:
            volume = CTSlice.from_row(make_table_records(slices[:1])[0]).volume
        except (InputError, OSError):  # the image check reports the error
            return False
        if volume is None or not 1 < len(slices) == len(volume.locations):
            return False
    return True


def as_scan_table(table: pd.DataFrame) -> pd.DataFrame:
    """Convert a slice ``table`` to a scan table, with one sphere per ``lesion_id``.

    The center is the area-weighted mean over the cross-sections, and the diameter is their maximum.
    The images must exist, because slice positions come from their headers.
    """
    if is_scan_table(table):
        return table
    names = get_scan_names(table)
    paths = table[PATH].where(
        names == table["image"], table[PATH].map(lambda path: str(Path(path).parent))
    )
    scans = table.assign(image=names, **{PATH: paths})
    scans = scans.drop(columns=[*GEOMETRY, *SPHERE, "slice", "image_file"], errors="ignore")
    has_shape = table["cx"].notna().to_numpy()
    shape_rows = scans[has_shape]
    lesion_indices = compute_group_indices(shape_rows, ["image", "lesion_id"], needed=["lesion_id"])
    sections = _measure_sections_mm(table[has_shape]).assign(ignore=shape_rows["ignore"].to_numpy())
    sections[POSITION] = sections[POSITION].mul(sections["area"], axis=0)
    by_lesion = sections.groupby(lesion_indices)
    ignore = by_lesion["ignore"].min().to_numpy()
    spheres = shape_rows.iloc[np.unique(lesion_indices, return_index=True)[1]].assign(ignore=ignore)
    spheres[POSITION] = by_lesion[POSITION].sum().div(by_lesion["area"].sum(), axis=0).to_numpy()
    spheres["diameter_mm"] = by_lesion["diameter"].max().clip(UNMEASURED_MM * ignore).to_numpy()
    negative_scans = scans[~scans["image"].isin(spheres["image"])].drop_duplicates("image")
    result = pd.concat([spheres, negative_scans]).sort_index(kind="stable")
    result[ELLIPSE + BOX] = np.nan
    return result


def _measure_sections_mm(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each ellipse's center in patient coordinates, mean ``diameter`` and ``area``."""
    ellipses = get_ellipses(rows)
    centers = np.empty((len(rows), 3))
    spacings = np.empty((len(rows), 2))
    locations = zip(rows[PATH], rows.reindex(columns=["slice"])["slice"], strict=True)
    for index, (path, page) in enumerate(locations):
        if not Path(path).is_file():
            raise InputError(
                f"{path} is not on disk, so x_mm, y_mm and z_mm of its lesions cannot be computed"
            )
        source = CTSlice.from_row({"img_path": path, "slice": None if pd.isna(page) else int(page)})
        if source.volume is None:
            raise InputError(
                f"{get_source(rows)} has 2D images, such as {path}, but the LUNA16 protocol "
                "requires scans: give volume files or DICOM series in the `image` column"
            )
        centers[index] = source.volume.to_patient_coordinates(
            np.array([source.number]), ellipses[[index], :2]
        )
        spacings[index] = source.volume.spacing
    diameters = compute_diameters_mm(ellipses, spacings)
    sections = pd.DataFrame(centers, columns=POSITION)
    return sections.assign(diameter=diameters.mean(1), area=diameters.prod(1))
