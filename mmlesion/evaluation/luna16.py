"""Scan-level lesion tables for the LUNA16 protocol."""

import posixpath
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, notify
from mmlesion.io.table.scans import as_scan_table
from mmlesion.io.table.schema import FULL_SCAN, PATH, POSITION, is_scan_table
from mmlesion.io.table.shapes import BOX, ELLIPSE


def has_scan_table(annotations: pd.DataFrame, predictions: pd.DataFrame) -> bool:
    """Return whether ``annotations`` or ``predictions`` has full scans as its images."""
    return is_scan_table(annotations) or is_scan_table(predictions) or FULL_SCAN in predictions


def make_scan_tables(
    annotations: pd.DataFrame, predictions: pd.DataFrame, limit: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return both tables with scans as their images, and each scan's ``limit`` best findings."""
    annotations = as_scan_table(annotations)
    predictions = predictions.reindex(columns=predictions.columns.union(POSITION, sort=False))
    if (predictions["score"].notna() & predictions["x_mm"].isna()).any():
        raise InputError(
            "LUNA16's rule needs each finding's x_mm, y_mm and z_mm. mmlesion detect writes them "
            "for full scans, and so does mmlesion test"
        )
    predictions = predictions.drop(columns="slice", errors="ignore")
    predictions["image"] = _resolve_scan_names(predictions["image"], annotations)
    # Findings that tie with the first one past the limit are also dropped.
    rank = predictions.groupby("image")["score"].rank(method="max", ascending=False)
    if limit and (is_dropped := rank > limit).any():
        notify(f"{is_dropped.sum():,} findings are dropped: only the best {limit} of a scan count")
        predictions.loc[is_dropped, ["score", *POSITION]] = np.nan
    no_shapes = dict.fromkeys(ELLIPSE + BOX, np.nan)
    return annotations.assign(**no_shapes), predictions.assign(**no_shapes)


def _resolve_scan_names(images: pd.Series, scans: pd.DataFrame) -> pd.Series:
    """Map ``images`` to scan names; ``detect`` writes the input path of each finding's file."""
    scans = scans.drop_duplicates("image")
    by_name = dict(zip(scans["image"], scans["image"], strict=True))
    if images.isin(by_name).all():
        return images
    paths = (Path(path).resolve() for path in scans.get(PATH, scans["image"]))
    by_path = dict(zip(paths, scans["image"], strict=True))
    by_name |= {name.rstrip("/"): name for name in scans["image"]}

    def resolve_scan_name(image: str) -> str:
        name = image
        while name.strip("/") and name not in by_name:
            name = posixpath.dirname(name)
        path = Path(image).resolve()
        path_matches = (
            by_path[candidate] for candidate in (path, *path.parents) if candidate in by_path
        )
        return by_name.get(name or ".") or next(path_matches, image)

    return images.map({image: resolve_scan_name(image) for image in images.unique()})
