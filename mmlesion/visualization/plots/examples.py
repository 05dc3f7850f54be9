"""Crops of example lesions, with each detector's best hit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mmlesion.evaluation import Scores
from mmlesion.evaluation.matching import Lesions
from mmlesion.visualization.overlays import Painter, sample_evenly
from mmlesion.visualization.panels import COLORS, Mark, Panel, make_outline
from mmlesion.visualization.plots.base import create_canvas, truncate_label

_EXAMPLE_COUNT = 4
_MAX_DETECTORS = 5


def plot_examples(detectors: Mapping[str, Scores], width: float) -> Figure | None:
    """Plot lesion crops with the annotated diameters and outline, and each detector's best hit."""
    detectors = dict(list(detectors.items())[:_MAX_DETECTORS])
    first = next(iter(detectors.values()))
    painter = Painter(first, np.inf)
    lesions = first.lesions
    rows = first.counted_lesions[painter.on_disk[lesions.image[first.counted_lesions]]]
    rows = sample_evenly(rows[lesions.ellipses[rows, 2].argsort(kind="stable")], _EXAMPLE_COUNT + 2)
    rows = rows[1:-1] if len(rows) > _EXAMPLE_COUNT else rows  # drop the extreme sizes
    if not len(rows):
        return None
    grid = 1 + len(detectors), _EXAMPLE_COUNT
    figure, panels = create_canvas(width, grid[0] * (width - 0.3) / _EXAMPLE_COUNT, *grid)
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for axes, name in zip(panels[:, 0], ["Annotation", *detectors], strict=True):
        is_single_detector = len(detectors) == 1 and axes is not panels[0, 0]
        axes.set_ylabel(
            "Best hit" if is_single_detector else truncate_label(name, round(3.6 * width)),
            fontsize=7,
        )
    shape = first.rule.shape
    for column, row in zip(panels.T, rows.tolist(), strict=False):
        lesion_mark = Mark(make_outline(lesions.ellipses[row], lesions.boxes[row], shape), "lesion")
        marks = [[lesion_mark, *_make_diameter_marks(lesions, row)]]
        for scores in detectors.values():
            best = scores.matches.best[row]
            detections = scores.detections
            marks.append([lesion_mark])
            if best >= 0:
                marks[-1].append(
                    Mark(
                        make_outline(detections.ellipses[best], detections.boxes[best], shape),
                        "hit",
                        scores.score[best],
                    )
                )
        display_image = painter.get_image(int(lesions.image[row]))
        for axes, panel_marks in zip(column, marks, strict=True):
            _draw_panel(axes, Panel.create(display_image, panel_marks, 192, lesions.boxes[row]))
        for axes, panel_marks in zip(column[1:], marks[1:], strict=True):
            text = "missed" if panel_marks[-1].score is None else f"{panel_marks[-1].score:.2f}"
            axes.text(4, 4, text, color="white", va="top", bbox={"fc": "black", "lw": 0, "pad": 1})
    return figure


def _make_diameter_marks(lesions: Lesions, row: int) -> list[Mark]:
    if lesions.diameters is None or np.isnan(lesions.diameters[row]).any():
        return []
    # The category only selects the color.
    return [
        Mark(endpoints, "false positive") for endpoints in lesions.diameters[row].reshape(2, 2, 2)
    ]


def _draw_panel(axes: Any, panel: Panel) -> None:
    width, height = panel.picture.size
    axes.imshow(panel.picture, "gray", vmin=0, vmax=255, extent=(0, width, height, 0))
    axes.autoscale(False)
    for mark in panel.marks:
        axes.plot(*np.vstack([mark.points, mark.points[:1]]).T, color=COLORS[mark.category], lw=0.9)
