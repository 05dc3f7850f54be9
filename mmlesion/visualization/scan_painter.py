"""Lesions and findings of full scans, drawn on the slices through their centers."""

from pathlib import Path

import numpy as np

from mmlesion.errors import InputError, notify
from mmlesion.evaluation import Scores
from mmlesion.io.table.scans import open_scan
from mmlesion.io.table.schema import SPHERE
from mmlesion.structures.volume import Volume
from mmlesion.visualization.overlays import Painter
from mmlesion.visualization.panels import Mark, Panel, make_outline, read_display_image

# A LUNA16 submission has no diameters.
_UNKNOWN_DIAMETER_MM = 10.0
_MIN_CROP_MM = 25


class ScanPainter(Painter):
    """Draws tables whose rows are spheres in patient coordinates."""

    def __init__(self, scores: Scores, min_score: float) -> None:
        super().__init__(scores, min_score)
        tables = scores.tables
        assert tables is not None
        self.on_disk = np.array([Path(record["img_path"]).exists() for record in self.records])
        self.lesion_spheres, self.finding_spheres = (
            table.reindex(columns=SPHERE).fillna(_UNKNOWN_DIAMETER_MM).to_numpy(float)[rows]
            for table, rows in [
                (tables.annotations, tables.lesion_rows),
                (tables.predictions, tables.detection_rows),
            ]
        )

    def draw_sphere(self, image: int, sphere: np.ndarray, side: int) -> tuple[str, list[Panel]]:
        """Return the name of the slice through ``sphere``, and its cropped and full panels."""
        record = self.records[image]
        try:
            volume = open_scan(Path(record["img_path"]))
            (index,), (center,), _ = volume.locate_points(sphere[None, :3])
            path, page = volume.locations[index]
            display_image = read_display_image(record | {"img_path": path, "slice": page or 0})
        except InputError as error:  # the scores do not depend on it
            notify(f"Not drawn: {self.names.mask_text(str(error), [record['img_path']])}")
            return self.get_image_name(image), []
        marks = self._make_marks(image, volume, index)
        half_side = max(_MIN_CROP_MM, sphere[3]) / 2 / np.array(volume.spacing)
        box = np.concatenate([center - half_side, center + half_side])
        panels = [
            Panel.create(display_image, marks, side, box),
            Panel.create(display_image, marks, side),
        ]
        return f"{self.get_image_name(image)} slice {index}", panels

    def _make_marks(self, image: int, volume: Volume, index: int) -> list[Mark]:
        lesions = self.scores.lesions
        candidates: list[tuple[np.ndarray, str, float | None]] = [
            (self.lesion_spheres[row], "ignored" if lesions.ignore[row] else "lesion", None)
            for row in np.flatnonzero(lesions.image == image)
        ]
        candidates += [
            (self.finding_spheres[row], self.get_outcome(row), float(self.scores.score[row]))
            for row in self.get_visible_detections(image, max_count=None)
        ]
        marks = []
        for sphere, category, score in candidates:
            distance = abs(sphere[:3] @ volume.normal - volume.depths[index])
            if distance < sphere[3] / 2 or volume.locate_points(sphere[None, :3])[0][0] == index:
                (center,) = volume.to_pixel_coordinates(index, sphere[None, :3])
                ellipse = np.array([*center, *sphere[3] / 2 / np.array(volume.spacing), 0])
                marks.append(Mark(make_outline(ellipse, np.empty(4), "ellipse"), category, score))
        return marks
