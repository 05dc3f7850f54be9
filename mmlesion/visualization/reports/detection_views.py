"""The ``detect`` report of one breast: its views side by side, and one entry per lesion."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from mmlesion.io.table.shapes import get_boxes, get_ellipses
from mmlesion.structures.study import ImageRecord, Study
from mmlesion.visualization.panels import Mark, Panel, make_outline, read_display_image
from mmlesion.visualization.reports.gallery import Tile

NO_MATCH = "no match in the other view"
_OVERVIEW_SIDE = 720
_CROP_SIDE = 240


def make_view_tiles(
    study: Study, findings: pd.DataFrame, max_count: int
) -> tuple[Tile, list[Tile]]:
    """Return an overview with lines between linked findings, and up to ``max_count`` crops."""
    views = study.images
    display_images = [read_display_image(view) for view in views]
    boxes = get_boxes(findings)
    outlines = [
        make_outline(*shapes, "ellipse")
        for shapes in zip(get_ellipses(findings), boxes, strict=True)
    ]
    lesions = dict(list(_group_lesions(study, findings).items())[:max_count])

    def make_view_marks(view: int) -> list[Mark]:
        return [
            Mark(outlines[rows[view]], "hit", text=name)
            for name, rows in lesions.items()
            if view in rows
        ]

    panels = [
        Panel.create(display_images[index], make_view_marks(index), _OVERVIEW_SIDE).add_title(
            format_view_title(view)
        )
        for index, view in enumerate(views)
    ]
    links = [_make_link(panels, name) for name, rows in lesions.items() if len(rows) == 2]
    overview = Tile(
        " and ".join(map(format_view_title, views)), panels, links=list(filter(None, links))
    )

    tiles = []
    for name, rows in lesions.items():
        crops = []
        for index, view in enumerate(views):
            if index in rows:
                mark = Mark(outlines[rows[index]], "hit")
                panel = Panel.create(display_images[index], [mark], _CROP_SIDE, boxes[rows[index]])
            else:
                panel = Panel(Image.new("L", (_CROP_SIDE,) * 2, 35), [], note=NO_MATCH)
            crops.append(panel.add_title(format_view_title(view)))
        tiles.append(Tile(f"{name}: {_describe_pairing(rows, views)}", crops))
    return overview, tiles


def make_view_table(
    study: Study, findings: pd.DataFrame, attribute_names: Sequence[str]
) -> list[list[str]]:
    """Return a header row, and a row for each lesion in ``findings``."""
    views = study.images
    rows = findings.to_dict("records")
    header = ["Lesion", *map(format_view_title, views), *["Views"] * (len(views) == 2)]
    header += format_attributes(rows[0], attribute_names)
    table = [header]
    for name, row_indices in _group_lesions(study, findings).items():
        best = rows[min(row_indices.values())]
        cells = [
            _format_measurement(rows[row_indices[index]]) if index in row_indices else ""
            for index in range(len(views))
        ]
        cells += [_describe_pairing(row_indices, views)] * (len(views) == 2)
        cells += format_attributes(best, attribute_names).values()
        table.append([f"{name} {best.get('label', '')}".strip(), *cells])
    return table


def format_attributes(finding: dict[str, Any], names: Sequence[str]) -> dict[str, str]:
    """Format the additional model outputs ``names`` of ``finding``, by column heading."""
    return {name.replace("_", " ").capitalize(): f"{finding[name]:.2f}" for name in names}


def format_view_title(view: ImageRecord) -> str:
    """Return the laterality and projection of ``view`` as a title."""
    return " ".join(filter(None, (view.get("side"), view.get("view")))) or "Image"


def format_size(finding: dict[str, Any]) -> str:
    """Format the long and short diameters of ``finding``, in mm if available or else in px."""
    if pd.notna(finding.get("long_mm")):
        return f"{finding['long_mm']:.1f} x {finding['short_mm']:.1f} mm"
    return f"{2 * finding['a']:.0f} x {2 * finding['b']:.0f} px"


def _group_lesions(study: Study, findings: pd.DataFrame) -> dict[str, dict[int, int]]:
    """Map each lesion, best first, to the row index of its finding by view index."""
    lesions: dict[str, dict[int, int]] = {}
    views = study.get_image_indices(findings)
    for position, (lesion, view) in enumerate(zip(findings["lesion_id"], views, strict=True)):
        lesions.setdefault(f"#{lesion.rpartition('-')[2]}", {})[view] = position
    return lesions


def _format_measurement(finding: dict[str, Any]) -> str:
    return f"{format_size(finding)}, score {finding['score']:.2f}"


def _describe_pairing(rows: dict[int, int], views: list[ImageRecord]) -> str:
    if len(views) == 1:
        return "there is no other view"
    return "linked in both views" if len(rows) == 2 else NO_MATCH


def _make_link(panels: list[Panel], name: str) -> tuple[float, ...]:
    """Return a line between the edges of the two outlines, so that it covers neither."""
    outlines = [mark.points for panel in panels for mark in panel.marks if mark.text == name]
    if len(outlines) < 2:
        return ()
    first, second = outlines[0], outlines[1] + np.array([panels[0].picture.width, 0])
    start = first[np.hypot(*(first - second.mean(0)).T).argmin()]
    end = second[np.hypot(*(second - first.mean(0)).T).argmin()]
    return (*start.round(1), *end.round(1), 1)
