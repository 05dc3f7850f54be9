"""Lesions and detections drawn on their images."""

import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from mmlesion.errors import InputError, notify
from mmlesion.evaluation import Scores
from mmlesion.io.files import StrPath, write_atomically
from mmlesion.io.table.schema import compute_image_indices
from mmlesion.io.table.shapes import get_boxes, get_ellipses
from mmlesion.modalities import get_modality, make_image_records
from mmlesion.visualization.panels import (
    DisplayImage,
    Mark,
    Panel,
    draw_with_insets,
    format_image_name,
    make_name_mask,
    make_outline,
    read_display_image,
)

DISPLAY_FP_PER_IMAGE = 0.5
_MAX_MARKS = 20
GRID_CELL_SIDE = 300
_GRID_COLUMNS = 6
_GRID_ROWS = 4
_MAX_JPEG_HEIGHT = 65_500


class Painter:
    """Draws the lesions of ``scores``, and the detections with a score of ``min_score`` or more."""

    def __init__(self, scores: Scores, min_score: float) -> None:
        assert scores.tables is not None
        self.scores = scores
        self.records = make_image_records(scores.tables.images)
        self.on_disk = np.array([Path(record["img_path"]).is_file() for record in self.records])
        self.on_disk &= not scores.is_in_3d
        self.names = make_name_mask(self.records)
        visible = np.flatnonzero(scores.score >= min_score)
        self._visible_detections = visible[np.argsort(-scores.score[visible], kind="stable")]
        self.get_image = lru_cache(8)(self._read_image)
        self.get_marks = cache(self._make_image_marks)

    def get_image_name(self, image: int) -> str:
        """Return the display name of the image at index ``image``."""
        return format_image_name(self.records[image], self.names)

    def get_visible_detections(self, image: int, max_count: int | None = _MAX_MARKS) -> list[int]:
        """Return the indices of up to ``max_count`` detections on ``image``, best first."""
        return self._visible_detections[
            self.scores.detections.image[self._visible_detections] == image
        ][:max_count].tolist()

    def make_panel(self, image: int, side: int, crop_box: np.ndarray | None = None) -> Panel:
        """Return a panel of ``image`` with a long side of ``side`` px, cropped to ``crop_box``."""
        return Panel.create(self.get_image(image), self.get_marks(image), side, crop_box)

    def get_outcome(self, row: int) -> str:
        """Return the ``COLORS`` key for the match outcome of detection ``row``."""
        matches = self.scores.matches
        if matches.is_false_positive[row]:
            return "false positive"
        return "hit" if matches.lesion[row] >= 0 else "ignored"

    def _make_image_marks(self, image: int) -> list[Mark]:
        lesions = self.scores.lesions
        detections = self.scores.detections
        shape = self.scores.rule.shape
        marks = [
            Mark(
                make_outline(lesions.ellipses[row], lesions.boxes[row], shape),
                "ignored" if lesions.ignore[row] else "lesion",
            )
            for row in np.flatnonzero(lesions.image == image).tolist()
        ]
        return marks + [
            Mark(
                make_outline(detections.ellipses[row], detections.boxes[row], shape),
                self.get_outcome(row),
                float(self.scores.score[row]),
            )
            for row in self.get_visible_detections(image)
        ]

    def _read_image(self, image: int) -> DisplayImage:
        try:
            return read_display_image(self.records[image])
        except InputError as error:  # the scores do not depend on it
            reason = self.names.mask_text(str(error), [self.records[image]["img_path"]])
            notify(f"Drawn as gray: {reason}")
            return DisplayImage(Image.new("L", (512, 512), 90))


def get_display_threshold(scores: Scores) -> float:
    """Return the threshold for 0.5 FP per image.

    If there is no hit at that rate, return the threshold at which the curve reaches the rate.
    """
    froc = scores.froc
    rate = [DISPLAY_FP_PER_IMAGE]
    return float(froc.threshold[froc.find_rate_points(rate)[0] or int(froc.locate_rates(rate)[0])])


def write_overlays(scores: Scores, output_directory: StrPath) -> None:
    """Write an overlay of each evaluated image to ``output_directory/overlays``."""
    painter = Painter(scores, get_display_threshold(scores))
    for image in np.flatnonzero(painter.on_disk).tolist():
        # The index prefix keeps file names unique after this substitution.
        name = re.sub(r"[^\w-]+", "_", painter.get_image_name(image))[-100:]
        _save_jpeg(
            draw_with_insets(painter.get_image(image), painter.get_marks(image), 1024),
            Path(output_directory, "overlays", f"{image:05d}_{name}.jpg"),
        )


def make_marks(rows: pd.DataFrame, category: str | None = None) -> list[Mark]:
    """Return marks for ``rows``, which must have shapes. ``category`` overrides their color."""
    shape = get_modality(rows).outline_shape
    lesions = zip(get_ellipses(rows), get_boxes(rows), rows["ignore"], strict=True)
    return [
        Mark(make_outline(ellipse, box, shape), category or ("ignored" if ignore else "lesion"))
        for ellipse, box, ignore in lesions
    ]


def write_overlay_grid(table: pd.DataFrame, path: StrPath) -> None:
    """Write a grid of evenly sampled images of ``table``, with annotations, to ``path``."""
    records = make_image_records(table)
    image_indices = np.where(table["cx"].notna(), compute_image_indices(table), -1)
    max_count = _GRID_COLUMNS * _GRID_ROWS
    # Prefer images with lesions, because most slices of a full scan have none.
    images = np.unique(image_indices[image_indices >= 0])
    if len(images) < max_count:
        images = np.union1d(
            images,
            sample_evenly(np.setdiff1d(range(len(records)), images), max_count - len(images)),
        )
    cells = []
    for image in sample_evenly(images, max_count).tolist():
        record = records[image]
        marks = make_marks(table[image_indices == image])
        overlay = draw_with_insets(read_display_image(record), marks, GRID_CELL_SIDE)
        cells.append((overlay, format_image_name(record, make_name_mask([record]))))
    save_image_grid(cells, path)


def sample_evenly(items: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to ``max_count`` evenly spaced ``items``, from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(len(items), max_count)).round().astype(int)]


def save_image_grid(cells: Sequence[tuple[Image.Image, str]], path: StrPath) -> None:
    """Save ``cells`` of (image, caption) as a grid. Images are at most ``GRID_CELL_SIDE`` px."""
    width = GRID_CELL_SIDE + 4
    height = GRID_CELL_SIDE + 20
    row_count = math.ceil(len(cells) / _GRID_COLUMNS)
    if row_count * height > _MAX_JPEG_HEIGHT:
        raise InputError(
            f"{len(cells):,} images are too many for one grid: "
            f"its height of {row_count * height:,} px "
            f"exceeds the JPEG limit of {_MAX_JPEG_HEIGHT:,} px. Give a lower --count"
        )
    grid = Image.new("RGB", (width * min(len(cells), _GRID_COLUMNS), height * row_count))
    draw = ImageDraw.Draw(grid)
    for index, (image, caption) in enumerate(cells):
        row, column = divmod(index, _GRID_COLUMNS)
        grid.paste(image, (column * width, row * height))
        draw.text(
            (column * width + 2, row * height + GRID_CELL_SIDE + 2), caption[-44:], font_size=12
        )
    _save_jpeg(grid, path)


def _save_jpeg(image: Image.Image, path: StrPath) -> None:
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "JPEG", quality=90, subsampling=0)
