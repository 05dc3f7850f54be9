"""Grouping of CT slices into volumes, each of one patient and one acquisition.

UIDs alone are insufficient: anonymizers clear them or set them to a constant, and scanners put
several phases or breath holds into one series.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from mmlesion.io.images.dicom_header import Header

POSITION_TOLERANCE_MM = 0.01
_FIELD_OF_VIEW_TOLERANCE_MM = 0.5

Slices = list[Header]


def group_series(headers: Iterable[Header]) -> list[Slices]:
    """Group ``headers`` by volume. An invalid slice is added to every group of its series."""
    by_uid = defaultdict(list)
    for header in headers:
        directory = "" if header.series else str(header.path.parent)
        by_uid[header.study, header.series, header.person, directory].append(header)
    volumes = []
    for _, series in sorted(by_uid.items()):
        valid = sorted(
            (header for header in series if not header.fault), key=lambda header: header.rank
        )
        invalid = [header for header in series if header.fault]
        groups = _split_by_geometry(valid)
        for split in _SPLITTERS:
            groups = [subgroup for group in groups for subgroup in split(group)]
        volumes += [group + invalid for group in groups or [[]]]
    return volumes


def compute_slice_positions(series: Sequence[Header]) -> np.ndarray:
    """Return the position of each frame along the slice normal, in millimeters."""
    normal = np.cross(*series[0].frames[0].steps)
    origins = np.array([frame.origin for header in series for frame in header.frames])
    return origins @ normal / np.linalg.norm(normal)


def _split_by_geometry(slices: Slices) -> list[Slices]:
    """Split ``slices`` by size, spacing and orientation."""

    def has_different_geometry(group: Slices, run: Slices) -> bool:
        step_difference = np.abs(group[0].frames[0].steps - run[0].frames[0].steps).max()
        return group[0].shape != run[0].shape or step_difference >= 1e-3

    return _merge_runs([[header] for header in slices], has_different_geometry)


def _split_by_directory(slices: Slices) -> list[Slices]:
    """Split by directory if instance numbers repeat; otherwise one series may span directories."""

    def has_repeats(group: Slices, run: Slices) -> bool:
        if min(len(group), len(run)) < 2:
            return False
        return not {header.instance_number for header in run}.isdisjoint(
            header.instance_number for header in group
        )

    return _merge_runs(_group_by_key(slices, lambda header: header.path.parent), has_repeats)


def _make_splitter(key: Callable[[Header], Hashable]) -> Callable[[Slices], list[Slices]]:
    return lambda slices: _merge_runs(_group_by_key(slices, key), _has_overlap)


def _split_by_pass(slices: Slices) -> list[Slices]:
    """Split untagged scan passes where the table returns to a previous position."""
    if len({header.instance_number for header in slices}) < len(slices):
        return [slices]
    runs: list[Slices] = [[]]
    visited: set[float] = set()
    for header in slices:
        position = _get_rounded_position(header)
        if position in visited:
            runs.append([])
            visited.clear()
        runs[-1].append(header)
        visited.add(position)

    def has_repeats(group: Slices, run: Slices) -> bool:
        """Detect a new pass. A duplicate slice also repeats a position, but later slices do not."""
        common_positions = set(map(_get_rounded_position, group)).intersection(
            map(_get_rounded_position, run)
        )
        return len(common_positions) >= max(2, len(run) / 2)

    return _merge_runs(runs, has_repeats)


def _split_by_field_of_view(slices: Slices) -> list[Slices]:
    def get_origin_x(header: Header) -> float:
        return float(header.frames[0].origin[0])

    def has_conflict(group: Slices, run: Slices) -> bool:
        return abs(
            get_origin_x(group[-1]) - get_origin_x(run[0])
        ) > _FIELD_OF_VIEW_TOLERANCE_MM and _has_overlap(group, run)

    return _merge_runs(
        _group_by_key(slices, lambda header: round(get_origin_x(header), 1)), has_conflict
    )


def _get_rounded_position(header: Header) -> float:
    return round(float(compute_slice_positions([header])[0]), 1)


def _group_by_key(slices: Slices, key: Callable[[Header], Hashable]) -> list[Slices]:
    runs = defaultdict(list)
    for header in slices:
        runs[key(header)].append(header)
    return list(runs.values())


def _merge_runs(runs: list[Slices], has_conflict: Callable[[Slices, Slices], bool]) -> list[Slices]:
    """Merge each run into the first group that it does not conflict with."""
    groups: list[Slices] = []
    for run in runs:
        if group := next((group for group in groups if not has_conflict(group, run)), None):
            group += run
        else:
            groups.append(run)
    return groups


def _has_overlap(group: Slices, run: Slices) -> bool:
    """Return whether the position ranges overlap by more than a common end slice."""
    run_positions = compute_slice_positions(run)
    if len(run_positions) == 1:
        return False
    group_positions = compute_slice_positions(group)
    return bool(
        min(group_positions.max(), run_positions.max())
        - max(group_positions.min(), run_positions.min())
        > POSITION_TOLERANCE_MM
    )


_SPLITTERS = [
    _split_by_directory,
    _make_splitter(lambda header: header.acquisition),
    _make_splitter(lambda header: header.acquisition_time),
    _split_by_field_of_view,
    _make_splitter(lambda header: header.path if len(header.frames) > 1 else None),
    _split_by_pass,
]
