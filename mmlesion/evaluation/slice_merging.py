"""Merging of a volume's per-slice detections into 3D findings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mmlesion.geometry import compute_squared_mahalanobis
from mmlesion.io.table.shapes import get_ellipses
from mmlesion.structures.volume import Volume

# A finding extends over the detections that have this fraction of its best score.
MIN_SCORE_FRACTION = 0.4
# A finding is measured on its longest section with this fraction of its best score.
_MEASUREMENT_SCORE_FRACTION = 0.75
_MAX_SLICE_DISTANCE_MM = 3.1


class Findings(NamedTuple):
    """Merged findings. In both tables, ``lesion_id`` starts at 1 for the highest score.

    Attributes:
        lesions: One row per finding: its key slice with its best score, its first and last slice,
            and, if the geometry is available, its position and size in patient coordinates.
        sections: One row for each slice of each finding.
        attribute_names: The columns that hold the model's additional outputs.
    """

    lesions: pd.DataFrame
    sections: pd.DataFrame
    attribute_names: Sequence[str] = ()


def merge_slices(detections: pd.DataFrame, volume: Volume | None) -> Findings:
    """Merge ``detections``, whose ``slice`` column is the slice index in ``volume``."""
    detections = detections.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    finding, is_boundary = assign_finding_indices(detections, volume.interval if volume else None)
    members = detections.assign(lesion_id=finding + 1)[~is_boundary]
    sections = _select_longest_rows(members, ["lesion_id", "slice"])
    lesions = _select_longest_rows(sections, ["lesion_id"])
    slices = sections.groupby("lesion_id")["slice"]
    lesions["first_slice"] = slices.min().array
    lesions["last_slice"] = slices.max().array
    if volume is not None:
        _add_measurements(lesions, sections, volume)
    return Findings(lesions, sections)


def assign_finding_indices(
    detections: pd.DataFrame, interval_mm: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the finding index of each detection, and whether it is a low-scoring boundary.

    The best unassigned detection starts a finding, which absorbs all detections that overlap one of
    its members. Boundary detections do not extend it. ``interval_mm`` is the slice interval.
    """
    neighbors = _find_neighbors(
        detections, max(1, int(_MAX_SLICE_DISTANCE_MM / (interval_mm or np.inf)))
    )
    scores = detections["score"].tolist()
    finding = [-1] * len(scores)
    is_boundary = np.ones(len(scores), bool)
    count = 0
    for start in np.argsort(-detections["score"].to_numpy(), kind="stable").tolist():
        if finding[start] >= 0:
            continue
        finding[start] = count
        members = [start]
        for member in members:
            for other in (other for other in neighbors[member] if finding[other] < 0):
                finding[other] = count
                if scores[other] >= MIN_SCORE_FRACTION * scores[start]:
                    members.append(other)
        is_boundary[members] = False
        count += 1
    return np.array(finding, int), is_boundary


def _find_neighbors(detections: pd.DataFrame, max_slice_distance: int) -> list[list[int]]:
    """List each detection's neighbors within ``max_slice_distance`` slices.

    Two detections of one label are neighbors if either contains the center of the other.
    """
    ellipses = get_ellipses(detections)
    labels = pd.factorize(detections.get("label", detections["image"].isna()))[0]
    slices = detections["slice"].to_numpy(int, na_value=0)
    neighbors: list[list[int]] = [[] for _ in slices]
    for slice_index in np.unique(slices):
        rows = np.flatnonzero(slices == slice_index)
        nearby_rows = np.flatnonzero(np.abs(slices - slice_index) <= max_slice_distance)
        slice_ellipses = ellipses[rows][:, None]
        nearby_ellipses = ellipses[nearby_rows]
        squared_distances = np.minimum(
            compute_squared_mahalanobis(slice_ellipses[..., :2], nearby_ellipses),
            compute_squared_mahalanobis(nearby_ellipses[:, :2], slice_ellipses),
        )
        is_neighbor = (squared_distances <= 1) & (labels[rows, None] == labels[nearby_rows])
        for row, neighbor_mask in zip(rows, is_neighbor, strict=True):
            neighbors[row] = nearby_rows[neighbor_mask].tolist()
    return neighbors


def _select_longest_rows(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return the longest high-scoring row of each group, with the group's best score."""
    groups = [rows[name] for name in by]
    best = rows["score"].groupby(groups).transform("max")
    length = rows.get("long_mm", rows["a"]).where(
        rows["score"] >= _MEASUREMENT_SCORE_FRACTION * best, 0
    )
    return rows.assign(score=best).loc[length.groupby(groups).idxmax()].reset_index(drop=True)


def _add_measurements(lesions: pd.DataFrame, sections: pd.DataFrame, volume: Volume) -> None:
    slice_indices = lesions["slice"].to_numpy(int)
    lesions[["x_mm", "y_mm", "z_mm"]] = volume.to_patient_coordinates(
        slice_indices, lesions[["cx", "cy"]].to_numpy(float)
    )
    lesions["diameter_mm"] = (lesions["long_mm"] + lesions["short_mm"]) / 2
    if volume.interval is None:
        return
    first, last = (
        volume.depths[lesions[end].to_numpy(int)] for end in ("first_slice", "last_slice")
    )
    lesions["extent_mm"] = np.abs(last - first) + volume.interval
    # Use the mean area, because a slice within a finding may have no section.
    areas = np.pi / 4 * sections["long_mm"] * sections["short_mm"]
    lesions["volume_mm3"] = (
        areas.groupby(sections["lesion_id"]).mean().to_numpy() * lesions["extent_mm"]
    )
