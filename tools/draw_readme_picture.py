"""Run both demos, and draw the README's image from their first test images."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageDraw

from mmlesion.apis.demo import demo
from mmlesion.visualization.overlays import get_display_threshold
from mmlesion.visualization.panels import COLORS
from mmlesion.visualization.reports.gallery import Tile, make_gallery

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs/phantoms.jpg"


def concatenate_images(images: list[Image.Image]) -> Image.Image:
    """Concatenate ``images`` from left to right."""
    row = Image.new("RGB", (sum(image.width for image in images), images[0].height))
    left = 0
    for image in images:
        row.paste(image, (left, 0))
        left += image.width
    return row


def draw_tile(tile: Tile, threshold: float) -> Image.Image:
    """Draw the panels and links of ``tile``, without detections below ``threshold``."""
    images = []
    for panel in tile.panels:
        marks = [mark for mark in panel.marks if mark.score is None or mark.score >= threshold]
        images.append(replace(panel, marks=marks).draw())
    row = concatenate_images(images)
    for *endpoints, score in tile.links:
        if score >= threshold:
            ImageDraw.Draw(row).line(endpoints, COLORS["hit"])
    return row


if __name__ == "__main__":
    images = []
    for modality, count in ("ct", 2), ("mammo", 1):
        with TemporaryDirectory() as temporary_directory:
            scores, _ = demo(modality, temporary_directory)
            tiles = make_gallery(scores)["overview"]
            lesion_tiles = [
                tile
                for tile in tiles
                if any(mark.kind == "lesion" for mark in tile.panels[0].marks)
            ]
            images += [
                draw_tile(tile, get_display_threshold(scores)) for tile in lesion_tiles[:count]
            ]
    concatenate_images(images).save(OUTPUT_PATH, quality=90, subsampling=0)
