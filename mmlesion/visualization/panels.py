"""Image regions with outlines, rendered as SVG in reports and as pixels in image files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmlesion.geometry import ellipse_to_outline
from mmlesion.geometry.orientation import apply_orientation, make_orientation_matrix
from mmlesion.io.images.ct import CTSlice, read_plane
from mmlesion.io.images.grayscale import normalize_brightness
from mmlesion.io.images.patient_names import NameMask
from mmlesion.modalities import MODALITIES

# The colorblind-safe Okabe-Ito palette.
COLORS = {"lesion": "#F0E442", "hit": "#56B4E9", "false positive": "#E8590C", "ignored": "#BBBBBB"}

_SMALL_LESION_FRACTION = 0.05  # of the image's long side
_MIN_INSET_SIDE = 32
_SUPERSAMPLING = 2  # Pillow does not antialias lines


@dataclass(frozen=True)
class Mark:
    """An outline with an optional score and label."""

    points: np.ndarray  # [N, 2]
    category: str  # a key of COLORS
    score: float | None = None
    text: str = ""  # displayed above the outline in reports

    @property
    def label_position(self) -> tuple[float, float]:
        """The (x, y) position of the label, above the outline."""
        return self.points[:, 0].mean(), max(12, self.points[:, 1].min() - 3)


@dataclass(frozen=True)
class DisplayImage:
    """A grayscale image in display orientation.

    Attributes:
        orientation: The flips and axis swap ``[2, 2]`` that display a CT slice from the feet, with
            the patient's right on the left. None if the file has no patient orientation.
    """

    grayscale: Image.Image
    orientation: np.ndarray | None = None

    @classmethod
    def from_pixels_oriented(
        cls, pixels: np.ndarray, orientation: np.ndarray | None = None
    ) -> "DisplayImage":
        """Create an image from ``pixels`` in 0 to 255, and apply ``orientation`` to it."""
        if orientation is not None:
            pixels = apply_orientation(pixels, orientation)
        return cls(Image.fromarray(pixels.round().astype(np.uint8)), orientation)

    def to_display_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Transform ``points`` ``[N, 2]`` from stored to displayed pixel coordinates."""
        if self.orientation is None:
            return points
        matrix = make_orientation_matrix(self.orientation, self.grayscale.size)
        return points @ matrix[:2, :2].T + matrix[:2, 2]


@dataclass(frozen=True)
class Panel:
    """A resized image region (``picture``) with its marks."""

    picture: Image.Image
    marks: list[Mark]  # in panel pixel coordinates
    has_sides: bool = False  # whether to draw the R and L laterality labels
    title: str = ""  # displayed at the top in reports
    note: str = ""  # displayed at the center in reports

    @classmethod
    def create(
        cls,
        display_image: DisplayImage,
        marks: Sequence[Mark],
        side: int,
        crop_box: np.ndarray | None = None,
    ) -> "Panel":
        """Create a panel with a long side of ``side`` px: the full image or a square crop.

        The crop is centered on ``crop_box`` (x1, y1, x2, y2), in stored pixel coordinates.
        """
        grayscale = display_image.grayscale
        corner = np.zeros(2)
        extent = np.array(grayscale.size, dtype=float)
        if crop_box is not None:
            crop_box = np.sort(
                display_image.to_display_coordinates(crop_box.reshape(2, 2)), 0
            ).ravel()
            extent = np.full(
                2, max(48, min(2.5 * (crop_box[2:] - crop_box[:2]).max(), 1.1 * extent.max()))
            )
            corner = (crop_box[:2] + crop_box[2:] - extent) / 2
        return cls.from_region(display_image, marks, side, corner, extent)

    @classmethod
    def from_region(
        cls,
        display_image: DisplayImage,
        marks: Sequence[Mark],
        side: int,
        corner: np.ndarray,
        extent: np.ndarray,
    ) -> "Panel":
        """Create a panel of size ``extent`` at ``corner`` (x, y), which may exceed the image."""
        grayscale = display_image.grayscale
        scale = side / extent.max()
        width, height = (extent * scale).round().clip(min=1).astype(int).tolist()
        # transform() samples without averaging, so a full-size mammogram is reduced first.
        factor = min(max(1, round(1 / scale)), max(grayscale.size))
        bounds = (np.concatenate([corner, corner + extent]) / factor).tolist()
        image = grayscale.reduce(factor).transform(
            (width, height), Image.Transform.EXTENT, bounds, Image.Resampling.BICUBIC
        )
        transformed = (
            replace(
                mark, points=(display_image.to_display_coordinates(mark.points) - corner) * scale
            )
            for mark in marks
        )
        return cls(
            image,
            [mark for mark in transformed if _intersects_image(mark.points, image.size)],
            display_image.orientation is not None,
        )

    def add_title(self, title: str) -> "Panel":
        """Return a copy with ``title``."""
        return replace(self, title=title)

    def draw(self) -> Image.Image:
        """Render the panel and its marks as an RGB image."""
        canvas = self.picture.resize(
            (self.picture.width * _SUPERSAMPLING, self.picture.height * _SUPERSAMPLING)
        )
        draw = ImageDraw.Draw(canvas := canvas.convert("RGB"))
        font = ImageFont.load_default(13 * _SUPERSAMPLING)
        for mark in self.marks:
            points = (mark.points * _SUPERSAMPLING).tolist()
            color = COLORS[mark.category]
            draw.line([*points, points[0]], color, 3, "curve")
            if mark.score is not None:
                x, y = np.multiply(mark.label_position, _SUPERSAMPLING)
                draw.text(
                    (x, y),
                    f"{mark.score:.2f}",
                    color,
                    font,
                    "md",
                    stroke_width=2,
                    stroke_fill="black",
                )
        if self.has_sides:
            inset = 4 * _SUPERSAMPLING
            for x, label, anchor in (inset, "R", "lm"), (canvas.width - inset, "L", "rm"):
                position = x, canvas.height / 2
                draw.text(
                    position, label, "white", font, anchor, stroke_width=2, stroke_fill="black"
                )
        return canvas.reduce(_SUPERSAMPLING)


def draw_with_insets(display_image: DisplayImage, marks: Sequence[Mark], side: int) -> Image.Image:
    """Render the full image, with crops of the first small lesions in its empty corners."""
    image = Panel.create(display_image, marks, side).draw()
    inset = min(image.size) // 4
    lesions = (mark.points for mark in marks if mark.category == "lesion")
    boxes = [np.concatenate([points.min(0), points.max(0)]) for points in lesions]
    small_boxes = [
        box
        for box in boxes
        if (box[2:] - box[:2]).max() < _SMALL_LESION_FRACTION * max(display_image.grayscale.size)
    ]
    scale = side / max(display_image.grayscale.size)
    outline_points = np.concatenate(
        [
            np.zeros((0, 2)),
            *(display_image.to_display_coordinates(mark.points) * scale for mark in marks),
        ]
    )
    corners = product((0, image.width - inset), (0, image.height - inset))
    empty_corners = [
        position
        for position in corners
        if not ((outline_points >= position) & (outline_points <= np.add(position, inset)))
        .all(1)
        .any()
    ]
    for box, corner in zip(
        small_boxes if inset >= _MIN_INSET_SIDE else [], empty_corners, strict=False
    ):
        crop = Panel.create(display_image, marks, inset - 2, box)
        framed = ImageOps.expand(replace(crop, has_sides=False).draw(), 1, "white")
        image.paste(framed, corner)
    return image


def make_outline(ellipse: np.ndarray, box: np.ndarray, shape: str) -> np.ndarray:
    """Return the outline ``[N, 2]`` of ``ellipse`` or ``box``, according to ``shape``."""
    if shape == "box":
        return box[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    return ellipse_to_outline(ellipse, 40)


def format_image_name(record: dict[str, Any], names: NameMask) -> str:
    """Return the lesion table's name for ``record``, with the patient's name masked."""
    image = names.mask_path(record["image"])
    return f"{image} slice {record['slice']}" if "slice" in record else image


def make_name_mask(records: Sequence[dict[str, Any]]) -> NameMask:
    """Return the mask of the patient names in the files of ``records``."""
    return NameMask.from_files(Path(record["img_path"]) for record in records)


def read_raw_display_image(record: dict[str, Any]) -> DisplayImage:
    """Read an image that :func:`read_display_image` rejects, with min-max normalization."""
    source = CTSlice.from_row(record)
    return DisplayImage.from_pixels_oriented(
        255 * normalize_brightness(read_plane(source.path, source.page))
    )


def read_display_image(record: dict[str, Any]) -> DisplayImage:
    """Read the image of ``record`` with the display settings of its modality."""
    return DisplayImage.from_pixels_oriented(
        *MODALITIES.get(record["modality"]).read_for_display(record)
    )


def _intersects_image(points: np.ndarray, size: tuple[int, int]) -> bool:
    return bool((points.max(0) > 0).all() and (points.min(0) < size).all())
