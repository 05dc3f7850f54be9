"""An image grid of a pipeline's outputs, with their lesions."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from mmlesion.io.files import StrPath
from mmlesion.io.images.patient_names import NameMask
from mmlesion.structures import as_boxes, as_ellipses
from mmlesion.visualization.overlays import GRID_CELL_SIDE, save_image_grid
from mmlesion.visualization.panels import DisplayImage, Mark, Panel, make_outline


def write_samples(samples: Sequence[dict[str, Any]], path: StrPath) -> None:
    """Write packed ``samples`` (``inputs`` in 0 to 255) to ``path``, one cell per channel."""
    save_image_grid([cell for sample in samples for cell in _iterate_cells(sample)], path)


def _iterate_cells(sample: dict[str, Any]) -> Iterator[tuple[Image.Image, str]]:
    data_sample = sample["data_samples"]
    marks = []
    for category, name in ("lesion", "gt_instances"), ("ignored", "ignored_instances"):
        if (lesions := data_sample.get(name)) is not None and "bboxes" in lesions:
            shape = "box" if lesions.bboxes.shape[-1] == 4 else "ellipse"
            ellipses = as_ellipses(lesions.bboxes).numpy()
            shapes = zip(ellipses, as_boxes(lesions.bboxes).numpy(), strict=True)
            marks += [Mark(make_outline(ellipse, box, shape), category) for ellipse, box in shapes]
    file = Path(data_sample.get("img_path", ""))
    caption = NameMask.from_files([file]).mask_path(file.name)
    channels = sample["inputs"].float().clamp(0, 255).numpy()
    for index, channel in enumerate(channels):
        suffix = f", channel {index}" if len(channels) > 1 else ""
        yield (
            Panel.create(DisplayImage.from_pixels_oriented(channel), marks, GRID_CELL_SIDE).draw(),
            caption + suffix,
        )
