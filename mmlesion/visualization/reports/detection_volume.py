"""The report images of a scan: each finding's slices, and a coronal overview."""

import base64
import io
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from mmlesion.io.images.ct import CTSlice
from mmlesion.io.table.shapes import get_boxes, get_ellipses
from mmlesion.structures.study import Study
from mmlesion.visualization.panels import (
    DisplayImage,
    Mark,
    Panel,
    make_outline,
    read_display_image,
)
from mmlesion.visualization.reports.page import format_svg_points, make_jpeg_url

VIEW_SIDE = 160
_LOCATOR_SIDE = 176
_OVERVIEW_WIDTH = 360
_OVERVIEW_SLICES = 120
_MAX_STRIP_BYTES = 1_400_000  # per scan; later findings show only their key slices
_MAX_SLICES = 25
_CONTEXT_MM = 7
_MIN_FIELD_MM = 70
_MIN_BODY_FIELD_MM = 200
_TISSUE_THRESHOLD = 110  # of 255 in the lung window

ImageLoader = Callable[[int], DisplayImage]


def make_scan_images(
    study: Study, findings: pd.DataFrame, sections: pd.DataFrame
) -> dict[str, Any]:
    """Render the images of ``findings``, which are sorted by descending score.

    ``lesion_id`` in ``sections`` is the 1-based rank of a finding.

    Returns:
        JSON data: the ``overview`` if the geometry is available, and for each finding its ``sides``
        and its ``close_ups``.
    """
    records = study.images
    get_image = lru_cache(64)(lambda index: read_display_image(records[index]))
    key_slices = study.get_image_indices(findings)
    centers = findings[["cx", "cy"]].to_numpy(float)
    crops = []
    total_bytes = 0
    for index, key_slice in enumerate(key_slices, 1):
        finding_sections = sections[sections["lesion_id"] == index]
        crops.append(
            _render_crop(
                study, get_image, key_slice, finding_sections, total_bytes < _MAX_STRIP_BYTES
            )
        )
        total_bytes += len(str(crops[-1]))
    return {
        "close_ups": crops,
        "sides": [
            _get_laterality(study, get_image(key_slice), center)
            for key_slice, center in zip(key_slices, centers, strict=True)
        ],
        "overview": _render_overview(study, get_image, key_slices, centers),
    }


def crop_to_key_slice(crop: dict[str, Any]) -> dict[str, Any]:
    """Return a ``crop`` from :func:`make_scan_images` with only its key slice."""
    key_slice = crop["key"]
    strip = Image.open(io.BytesIO(base64.b64decode(crop["strip"].partition(",")[2])))
    image = strip.crop((0, key_slice * VIEW_SIDE, VIEW_SIDE, (key_slice + 1) * VIEW_SIDE))
    per_slice = {name: crop[name][key_slice : key_slice + 1] for name in ("images", "outlines")}
    return crop | per_slice | {"strip": make_jpeg_url(image), "key": 0}


def _render_crop(
    study: Study, get_image: ImageLoader, key_slice: int, sections: pd.DataFrame, has_context: bool
) -> dict[str, Any]:
    """Render a finding's slices as one strip, superior to inferior, with its outlines."""
    boxes = get_boxes(sections)
    shapes = zip(sections["slice"], get_ellipses(sections), boxes, strict=True)
    marks = {
        index: [Mark(make_outline(ellipse, box, "ellipse"), "hit")]
        for index, ellipse, box in shapes
    }
    corners = get_image(key_slice).to_display_coordinates(boxes.reshape(-1, 2))
    min_extent = _MIN_FIELD_MM / np.nan_to_num(study.images[0]["spacing"][0], nan=0.7)
    extent = np.full(2, max(min_extent, 1.8 * np.ptp(corners, axis=0).max()))
    corner = (corners.min(0) + corners.max(0) - extent) / 2

    slice_indices = (
        _select_slices(study, min(marks), max(marks), key_slice) if has_context else [key_slice]
    )
    strip = Image.new("L", (VIEW_SIDE, VIEW_SIDE * len(slice_indices)))
    outlines = []
    for strip_index, index in enumerate(slice_indices):
        panel = Panel.from_region(get_image(index), marks.get(index, []), VIEW_SIDE, corner, extent)
        strip.paste(panel.picture, (0, strip_index * VIEW_SIDE))
        outlines.append([format_svg_points(mark.points) for mark in panel.marks])
    locator = Panel.create(get_image(key_slice), marks[key_slice], _LOCATOR_SIDE)
    return {
        "strip": make_jpeg_url(strip),
        "outlines": outlines,
        "images": [
            CTSlice.from_row(study.images[index]).image_number or index + 1
            for index in slice_indices
        ],
        "key": slice_indices.index(key_slice),
        "locator": {
            "picture": make_jpeg_url(locator.picture),
            "size": locator.picture.size,
            "outlines": [format_svg_points(mark.points) for mark in locator.marks],
            "has_sides": locator.has_sides,
        },
    }


def _select_slices(study: Study, first: int, last: int, key_slice: int) -> list[int]:
    interval = study.volume.interval if study.volume else None
    margin = math.ceil(_CONTEXT_MM / (interval or 2.5))
    slice_indices = range(max(0, first - margin), min(len(study.images), last + margin + 1))
    step = math.ceil(len(slice_indices) / _MAX_SLICES)
    selected = [index for index in slice_indices if (index - key_slice) % step == 0]
    return sorted(selected, key=study.volume.depths.__getitem__) if study.volume else selected


def _get_laterality(study: Study, display_image: DisplayImage, center: np.ndarray) -> str:
    """Return the side of the body's midline at ``center``, or "" if the field of view is small."""
    if (
        study.volume is None
        or min(study.volume.shape) * min(study.volume.spacing) < _MIN_BODY_FIELD_MM
    ):
        return ""
    tissue = (np.asarray(display_image.grayscale) > _TISSUE_THRESHOLD).sum(0)
    if not tissue.any():
        return ""
    midline = np.average(np.arange(len(tissue)) + 0.5, weights=tissue)
    return "Right" if display_image.to_display_coordinates(center[None])[0, 0] < midline else "Left"


def _render_overview(
    study: Study, get_image: ImageLoader, key_slices: list[int], centers: np.ndarray
) -> dict[str, Any] | None:
    """Render the anteroposterior mean projection, with the position of each finding."""
    volume = study.volume
    if volume is None or volume.interval is None:
        return None
    first = get_image(key_slices[0])
    scale = _OVERVIEW_WIDTH / first.grayscale.width
    rows_per_mm = scale / (np.abs(volume.orientation) @ volume.spacing)[0]
    order = np.argsort(volume.depths)
    top = volume.depths[order[0]] - volume.interval / 2
    height = round((np.ptp(volume.depths) + volume.interval) * rows_per_mm)
    height = min(max(height, 1), 4 * _OVERVIEW_WIDTH)
    rows_per_mm = height / (np.ptp(volume.depths) + volume.interval)
    depths = top + (np.arange(_OVERVIEW_SLICES) + 0.5) / _OVERVIEW_SLICES * height / rows_per_mm
    nearest = np.abs(volume.depths - depths[:, None]).argmin(1)
    means = np.stack(
        [np.asarray(get_image(index).grayscale)[::4].mean(0) for index in nearest.tolist()]
    )
    pixels = 255 * (means - means.min()) / max(np.ptp(means), 1)
    image = Image.fromarray(pixels.astype(np.uint8)).resize((_OVERVIEW_WIDTH, height))
    x = first.to_display_coordinates(centers)[:, 0] * scale
    y = (volume.depths[key_slices] - top) * rows_per_mm
    positions = np.column_stack([x, y]).round(1).tolist()
    return {"picture": make_jpeg_url(image), "size": image.size, "places": positions}
