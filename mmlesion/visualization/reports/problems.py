"""The report of ``mmlesion check``: each problem, below its image."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io import BOX
from mmlesion.io.files import StrPath, write_text
from mmlesion.io.images.patient_names import NameMask
from mmlesion.io.table.row_errors import get_row_files
from mmlesion.modalities import Modality, get_modality
from mmlesion.visualization.overlays import make_marks
from mmlesion.visualization.panels import (
    DisplayImage,
    Panel,
    read_display_image,
    read_raw_display_image,
)
from mmlesion.visualization.reports.gallery import Tile
from mmlesion.visualization.reports.page import render_page

_MAX_RENDERED_IMAGES = 200
_MAX_LISTED_IMAGES = 2000
_MAX_LINES = 12
_PANEL_SIDE = 260
_CATEGORY_ORDER = ("error", "note", "repaired", "missing", "excluded")


def write_problems(
    problems: pd.DataFrame,
    table: pd.DataFrame,
    files: Mapping[str, Path],
    summary: Sequence[tuple[str, str]],
    data: str,
    output_directory: StrPath,
) -> None:
    """Write ``problems.html`` to ``output_directory``.

    ``table`` has the readable rows, and ``files`` maps image names to paths. ``summary`` holds the
    category and text of each line that ``check`` prints.
    """
    # List missing and excluded images last, so that they do not displace errors from the page.
    problems = problems.sort_values(
        "kind", key=lambda categories: categories.map(_CATEGORY_ORDER.index), kind="stable"
    )
    by_image = problems.groupby("image", sort=False)
    problem_rows = table[table["image"].isin(problems["image"])]
    names = NameMask.from_files(files.values())
    cards = []
    rendered_count = 0
    for image, rows in islice(by_image, _MAX_LISTED_IMAGES):
        image_rows = problem_rows[problem_rows["image"] == image]
        should_render = (
            rendered_count < _MAX_RENDERED_IMAGES
            and not rows["kind"].isin(_CATEGORY_ORDER[-2:]).all()
        )
        panels = (
            _make_panels(get_modality(table), image_rows, rows, files[image])
            if should_render
            else []
        )
        rendered_count += bool(panels)
        displayed_rows = rows[:_MAX_LINES].to_dict("records")
        lines = [(row["kind"], names.mask_path(_format_problem(row))) for row in displayed_rows]
        tile = Tile(names.mask_path(image), panels)
        cards.append({"tile": tile, "lines": lines, "more": len(rows) - len(lines)})
    page = render_page(
        "problems.html",
        title="Problems",
        data=names.mask_path(data),
        counts=problems["kind"].value_counts(sort=False).to_dict(),
        summary=[line for category in _CATEGORY_ORDER for line in summary if line[0] == category],
        cards=cards,
        images=by_image.ngroups,
        is_truncated=rendered_count == _MAX_RENDERED_IMAGES
        or by_image.ngroups > _MAX_LISTED_IMAGES,
        rendered_count=rendered_count,
    )
    write_text(Path(output_directory, "problems.html"), page)


def _format_problem(problem: dict[str, Any]) -> str:
    locations = [
        f"{name} {problem[name]}" for name in ("row", "slice") if pd.notna(problem.get(name))
    ]
    return f"{', '.join(locations)}: {problem['reason']}" if locations else problem["reason"]


def _make_panels(
    modality: Modality, rows: pd.DataFrame, problems: pd.DataFrame, file: Path
) -> list[Panel]:
    """Return panels of the first problem's image or slice, and of a crop of that row's lesion."""
    locations = set(zip(problems["file"], problems["row"].fillna(0), strict=True))
    has_problem = [
        location in locations for location in zip(get_row_files(rows), rows.index, strict=True)
    ]
    rows = _select_slice_rows(
        rows.assign(has_problem=np.array(has_problem, bool)), problems.iloc[0].get("slice")
    )
    display_image = _try_read_image(
        modality.make_records(rows)[0] if len(rows) else modality.make_record(file)
    )
    if display_image is None:
        return []
    lesions = rows.dropna(subset="cx")
    problem_lesions = lesions[lesions["has_problem"]]
    marks = make_marks(lesions[~lesions["has_problem"]]) + make_marks(
        problem_lesions, "false positive"
    )
    # Extend the region to include lesions outside the image.
    points = np.concatenate(
        [
            [[0, 0], display_image.grayscale.size],
            *(display_image.to_display_coordinates(mark.points) for mark in marks),
        ]
    )
    panels = [
        Panel.from_region(display_image, marks, _PANEL_SIDE, points.min(0), np.ptp(points, axis=0))
    ]
    return panels + [
        Panel.create(display_image, marks, _PANEL_SIDE, box)
        for box in problem_lesions[BOX].to_numpy()[:1]
    ]


def _select_slice_rows(rows: pd.DataFrame, slice_index: Any) -> pd.DataFrame:
    """Return the ``rows`` on ``slice_index``, or else on the slice with the largest lesion."""
    if "slice" not in rows or rows["slice"].isna().all():
        return rows
    if pd.isna(slice_index) or slice_index not in set(rows["slice"]):
        slice_index = rows["slice"].iloc[rows["a"].fillna(0).argmax()]
    return rows[rows["slice"].eq(slice_index).fillna(False)]


def _try_read_image(record: dict[str, Any]) -> DisplayImage | None:
    for read_image in read_display_image, read_raw_display_image:
        with suppress(InputError, OSError):
            return read_image(record)
    return None
