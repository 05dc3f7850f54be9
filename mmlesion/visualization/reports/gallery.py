"""The data of one detector's threshold slider and image gallery."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmlesion.evaluation import Scores
from mmlesion.evaluation.froc import RATES
from mmlesion.evaluation.matching import Regions
from mmlesion.io.table.findings import compute_long_axes
from mmlesion.modalities import get_modality
from mmlesion.visualization.overlays import Painter, get_display_threshold, sample_evenly
from mmlesion.visualization.panels import Panel
from mmlesion.visualization.scan_painter import ScanPainter

_MAX_OVERVIEWS = 6
_LESION_BUDGET = 150
_MIN_HITS = 30
_MAX_MISSES = 500
_MAX_FALSE_POSITIVES = 60
_MAMMOGRAM_FRACTION = 0.4  # each example decodes two large files and has three panels
_MAX_STOPS = 400


@dataclass(frozen=True)
class Tile:
    """A captioned row of panels."""

    caption: str
    panels: list[Panel]  # side by side
    score: float | None = None
    # Between two findings of one lesion: x1, y1, x2, y2 in the tile, and the lower score.
    links: list[tuple[float, ...]] = field(default_factory=list)


def make_gallery(scores: Scores, fraction: float = 1) -> dict[str, Any]:
    """Return the slider stops and gallery tiles of ``scores``.

    ``fraction`` scales the number of images, for a page with several galleries.
    """
    assert scores.tables is not None
    stops = _make_slider_stops(scores)
    painter = (ScanPainter if scores.is_in_3d else Painter)(scores, stops[-1][0])
    images = scores.tables.images
    modality = get_modality(images)
    is_paired = modality.assign_view_groups(images) is not None
    items = (
        modality.group_images(images) if is_paired else [(image,) for image in range(len(images))]
    )
    views = {
        image: [index for index in item if painter.on_disk[index]]
        for item in items
        for image in item
    }
    fraction *= _MAMMOGRAM_FRACTION if is_paired else 1

    def make_crop_tiles(
        regions: Regions, rows: np.ndarray, score: np.ndarray, captions: Sequence[str]
    ) -> list[Tile]:
        tiles = {}
        for index in np.argsort([views[image][0] for image in regions.image[rows]]).tolist():
            image = int(regions.image[rows[index]])
            if isinstance(painter, ScanPainter):
                is_lesion = regions is scores.lesions
                spheres = painter.lesion_spheres if is_lesion else painter.finding_spheres
                name, panels = painter.draw_sphere(image, spheres[rows[index]], 200)
            else:
                name = painter.get_image_name(image)
                panels = [painter.make_panel(image, 200, regions.boxes[rows[index]])]
                panels += [painter.make_panel(view, 200) for view in views[image] if is_paired]
            tile_score = float(score[index]) if np.isfinite(score[index]) else None
            tiles[index] = Tile(f"{name}: {captions[index]}", panels, tile_score)
        return [tiles[index] for index in range(len(rows)) if tiles[index].panels]

    lesions = scores.counted_lesions[painter.on_disk[scores.lesions.image[scores.counted_lesions]]]
    best = scores.best_score[lesions]
    initial_threshold = get_display_threshold(scores)
    sizes, unit = compute_long_axes(
        scores.tables.annotations.iloc[scores.tables.lesion_rows[lesions]]
    )
    order = np.lexsort((sizes, -best))  # the worst miss comes last: no hit, and largest
    misses = order[best[order] < initial_threshold]
    displayed_misses = misses[::-1][: round(_MAX_MISSES * fraction)][::-1]
    max_hits = max(_MIN_HITS, round(_LESION_BUDGET * fraction) - len(displayed_misses))
    if scores.is_in_3d:  # each may require decompressing a volume
        max_hits = _MIN_HITS
    displayed = np.concatenate(
        [sample_evenly(order[best[order] >= initial_threshold], max_hits), displayed_misses]
    )
    captions = [
        _format_caption(size, unit, score)
        for size, score in zip(sizes.iloc[displayed], best[displayed], strict=True)
    ]
    false_positives = scores.false_positive_indices[
        painter.on_disk[scores.detections.image[scores.false_positive_indices]]
    ]
    false_positives = false_positives[scores.score[false_positives] >= stops[-1][0]]
    false_positives = false_positives[
        np.argsort(-scores.score[false_positives], kind="stable")[
            : round(_MAX_FALSE_POSITIVES * fraction)
        ]
    ]
    complete_items = [item for item in items if painter.on_disk[list(item)].all()][:_MAX_OVERVIEWS]
    return {
        "stops": stops,
        "start": next(
            (index for index, stop in enumerate(stops) if stop[0] <= initial_threshold), 0
        ),
        "paired": is_paired,
        "on_disk": int(painter.on_disk.sum()),
        "overview": [
            _make_overview_tile(painter, item) for item in complete_items if not scores.is_in_3d
        ],
        "lesions": make_crop_tiles(scores.lesions, lesions[displayed], best[displayed], captions),
        "misses_shown": "every miss"
        if len(displayed_misses) == len(misses)
        else f"the {len(displayed_misses):,} worst misses",
        "false": make_crop_tiles(
            scores.detections,
            false_positives,
            scores.score[false_positives],
            [f"score {score:.2f}" for score in scores.score[false_positives]],
        ),
    }


def _format_caption(size: float, unit: str, score: float) -> str:
    best = f"best score {score:.2f}" if np.isfinite(score) else "never found"
    return f"{size:.0f} {unit}, {best}" if np.isfinite(size) else best


def _make_slider_stops(scores: Scores) -> list[tuple[float, int, int, str]]:
    """Return (threshold, true positives, false positives, text) by descending threshold."""
    froc = scores.froc
    last = max(1, int(froc.locate_rates([max(RATES)])[0]))
    if len(froc.threshold) == 1:
        return [(1.0, 0, 0, "1")]
    hits = np.unique(froc.hit_points[froc.hit_points <= last])
    steps = np.geomspace(1, last, _MAX_STOPS // 4).round().astype(int)
    rate_points = [
        *froc.find_rate_points([*RATES, *froc.mean_rates]),
        *froc.locate_rates(RATES).astype(int),
    ]
    points = np.unique([*sample_evenly(hits, _MAX_STOPS // 2), *steps, *rate_points])
    thresholds = np.unique(froc.threshold[points[points > 0]])[::-1]
    points = np.searchsorted(-froc.threshold, -thresholds, "right") - 1  # include all ties
    columns = thresholds, froc.true_positives[points], froc.false_positives[points]
    return list(
        zip(*(column.tolist() for column in columns), map(scores.as_text, thresholds), strict=True)
    )


def _make_overview_tile(painter: Painter, views: tuple[int, ...]) -> Tile:
    scores = painter.scores
    panels = [painter.make_panel(image, 360) for image in views]
    assert scores.tables is not None
    links: list[tuple[float, ...]] = []
    if len(views) == 2 and "lesion_id" in scores.tables.predictions:
        lesion_ids = scores.tables.predictions["lesion_id"].to_numpy()
        endpoints = []
        for image, panel, left in zip(views, panels, (0, panels[0].picture.width), strict=True):
            centers = {
                mark.score: mark.points.mean(0) + np.array([left, 0]) for mark in panel.marks
            }
            rows = [
                row for row in painter.get_visible_detections(image) if scores.score[row] in centers
            ]
            endpoints.append(
                {
                    lesion_ids[scores.tables.detection_rows[row]]: (
                        *centers[scores.score[row]],
                        scores.score[row],
                    )
                    for row in rows
                }
            )
        linked_ids = [
            name for name in endpoints[0] if isinstance(name, str) and name in endpoints[1]
        ]
        for (x1, y1, first_score), (x2, y2, second_score) in (
            (endpoints[0][name], endpoints[1][name]) for name in linked_ids
        ):
            links.append((x1, y1, x2, y2, float(min(first_score, second_score))))
    return Tile(", ".join(painter.get_image_name(image) for image in views), panels, links=links)
