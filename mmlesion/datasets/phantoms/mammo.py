"""CC and MLO phantoms projected from one 3D breast.

A point is (depth from the chest wall, u, v) in pixels. Each view projects the breast at a
different angle about the depth axis, so a point has the same depth in both and a different height.

A mass is compact, and visible in both views. A distractor is faint tissue aligned with one view's
rays: its projection equals that of a mass in that view, and is dispersed in the other.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from mmlesion.io import BOX, write_table
from mmlesion.io.files import StrPath, write_atomically

HEIGHT = 192
WIDTH = 128
SPACING_MM = 1.0

_X = np.arange(WIDTH, dtype=np.float32)[None] + 0.5
_Y = np.arange(HEIGHT, dtype=np.float32)[:, None] + 0.5 - HEIGHT / 2
_DISTRACTOR_LAYER_COUNT = 16  # per distractor

Rng = np.random.Generator
Box = tuple[float, float, float, float]


def write_mammo_phantoms(
    output_directory: StrPath, breasts: Mapping[str, int], *, seed: int = 0
) -> Path:
    """Write ``breasts[split]`` view pairs per split, and return the lesion table's path."""
    rows: list[dict[str, Any]] = []
    for breast_index, split in enumerate(
        name for name, count in breasts.items() for _ in range(count)
    ):
        patient = f"phantom_{breast_index:04d}"
        side = "LR"[breast_index % 2]
        for view, (pixels, boxes) in make_mammo_phantom(
            np.random.default_rng([seed, breast_index])
        ).items():
            if side == "R":
                pixels = pixels[:, ::-1]
                boxes = [(WIDTH - x2, y1, WIDTH - x1, y2) for x1, y1, x2, y2 in boxes]
            image = {"image": f"{patient}_{side}_{view}.png", "patient": patient, "split": split}
            image |= {"side": side, "view": view, "spacing_mm": str(SPACING_MM)}
            with write_atomically(Path(output_directory, image["image"])) as temporary_path:
                Image.fromarray(pixels).save(temporary_path, "PNG", compress_level=1)
            masses = [
                {"lesion_id": f"{patient}_{index}", **dict(zip(BOX, box, strict=True))}
                for index, box in enumerate(boxes)
            ]
            rows += [image | mass for mass in masses or [{}]]
    path = Path(output_directory, "lesions.csv")
    write_table(pd.DataFrame(rows).reindex(columns=[*image, "lesion_id", *BOX]).round(2), path)
    return path


def make_mammo_phantom(rng: Rng) -> dict[str, tuple[np.ndarray, list[Box]]]:
    """Return each view's 8-bit pixels, with the chest wall on the left, and its mass boxes."""
    depth = rng.uniform(96, 120)
    radius = rng.uniform(66, 82)
    angles = {"CC": 0.0, "MLO": np.radians(rng.uniform(48, 60))}
    tissue = _sample_tissue(rng, depth, radius)
    count = rng.choice(3, p=[0.3, 0.55, 0.15])
    distractor_views = [None] * count + [
        view for view in angles for _ in range(rng.choice(3, p=[0.25, 0.5, 0.25]))
    ]
    opacities = _sample_opacities(rng, distractor_views, angles, depth, radius)

    views = {}
    for view, angle in angles.items():
        thickness = np.sqrt((1 - (_X / depth) ** 2 - (_Y / radius) ** 2).clip(min=0))
        attenuation = sum(
            _splat_points(points, angle, blur) * weight for points, blur, weight in tissue
        )
        attenuation += 0.25 * _project_ellipsoid(depth, 0, 5, 6)  # the nipple
        if view == "MLO":
            edge = (rng.uniform(20, 34) * (0.25 - _Y / radius) / 1.25 - _X) / 3
            muscle = 0.5 + 0.5 * np.tanh(edge)
            thickness = np.maximum(thickness, 0.6 * muscle * (_Y < 0))
            attenuation = attenuation + 0.3 * muscle
        boxes = []
        for layers, a, b, contrast in opacities:
            heights = _project_height(layers, angle)
            for x, y in zip(layers[:, 0], heights, strict=True):
                attenuation += contrast / len(layers) * _project_ellipsoid(x, y, a, b)
            if len(layers) == 1:
                boxes.append(
                    (
                        layers[0, 0] - a,
                        heights[0] - b + HEIGHT / 2,
                        layers[0, 0] + a,
                        heights[0] + b + HEIGHT / 2,
                    )
                )
        brightness = 1 - np.exp(-1.15 * (0.36 * np.tanh(4 * thickness) + attenuation))
        brightness = cv2.GaussianBlur(brightness.astype(np.float32), (0, 0), 0.6)
        brightness += (brightness > 0.02) * rng.normal(0, 0.008, brightness.shape)
        views[view] = (brightness.clip(0, 1) * 255).round().astype(np.uint8), boxes
    return views


def _sample_half_ellipsoid(rng: Rng, count: int, depth: float, radius: float) -> np.ndarray:
    """Return ``count`` points uniformly distributed in half an ellipsoid."""
    points = rng.normal(size=(count, 3))
    points *= rng.random((count, 1)) ** (1 / 3) / np.linalg.norm(points, axis=1, keepdims=True)
    return np.column_stack([np.abs(points[:, 0]) * depth, points[:, 1:] * radius])


def _sample_tissue(rng: Rng, depth: float, radius: float) -> list[tuple[np.ndarray, float, float]]:
    """Return point clouds with their blur and weight: glands, and strands toward the nipple."""
    glands = _sample_half_ellipsoid(rng, 260, 0.72 * depth, 0.7 * radius) + np.array(
        [0.16 * depth, 0, 0]
    )
    starts = _sample_half_ellipsoid(rng, 130, 0.9 * depth, 0.92 * radius)[:, None]
    positions = np.linspace(0, 1, 60)[:, None]
    directions = ([depth, 0, 0] - starts) * rng.uniform(0.2, 0.7, (130, 1, 1))
    strands = (
        starts + directions * positions + rng.normal(0, 3, (130, 1, 3)) * np.sin(np.pi * positions)
    )
    density = rng.uniform(0.5, 1.4)
    return [
        (glands[:110], 7, 5 * density),
        (glands[110:], 2.2, 1.3 * density),
        (strands.reshape(-1, 3), 0.7, 0.05),
    ]


def _sample_opacities(
    rng: Rng,
    distractor_views: list[str | None],
    angles: Mapping[str, float],
    depth: float,
    radius: float,
) -> list[tuple[np.ndarray, float, float, float]]:
    """Return each opacity's layers, semi-axes and contrast.

    A None in ``distractor_views`` is a mass, which has one layer. In its own view a distractor has
    the position, size and contrast of a mass, so one view cannot distinguish them.
    """
    opacities: list[tuple[np.ndarray, float, float, float]] = []
    used_centers = np.empty((0, 3))
    for view in rng.permutation(np.array(distractor_views, dtype=object)):
        for center in _sample_half_ellipsoid(rng, 30, 0.8 * depth, 0.75 * radius) + np.array(
            [10, 0, 0]
        ):
            distances = [
                np.hypot(used_centers[:, 0] - center[0], _project_height(used_centers - center, a))
                for a in angles.values()
            ]
            if np.all(np.array(distances) > 20):
                break
        else:
            continue
        used_centers = np.vstack([used_centers, center])
        layers = center[None]
        if view is not None:
            ray = np.array([0, -np.sin(angles[view]), np.cos(angles[view])])
            half_chord = np.sqrt(
                max(
                    0,
                    radius**2 * (1 - (center[0] / depth) ** 2)
                    - _project_height(layers, angles[view])[0] ** 2,
                )
            )
            layers = (
                center
                + (
                    np.linspace(-0.9, 0.9, _DISTRACTOR_LAYER_COUNT)[:, None] * half_chord
                    - center @ ray
                )
                * ray
            )
        a, b = np.exp(rng.uniform(np.log(4), np.log(9.5))) * rng.uniform(0.85, 1.15, 2)
        opacities.append((layers, a, b, rng.uniform(0.3, 0.6)))
    return opacities


def _project_height(points: np.ndarray, angle: float) -> np.ndarray:
    return points[:, 1] * np.cos(angle) + points[:, 2] * np.sin(angle)


def _splat_points(points: np.ndarray, angle: float, blur: float) -> np.ndarray:
    rows = (_project_height(points, angle) + HEIGHT / 2).astype(int).clip(0, HEIGHT - 1)
    cells = rows * WIDTH + points[:, 0].astype(int).clip(0, WIDTH - 1)
    counts = np.bincount(cells, minlength=HEIGHT * WIDTH).reshape(HEIGHT, WIDTH)
    return cv2.GaussianBlur(counts.astype(np.float32), (0, 0), blur)


def _project_ellipsoid(x: float, y: float, a: float, b: float) -> np.ndarray:
    """Return each ray's path length through an ellipsoid, as a fraction of the maximum."""
    return np.sqrt(
        (1 - ((_X - float(x)) / float(a)) ** 2 - ((_Y - float(y)) / float(b)) ** 2).clip(min=0)
    )
