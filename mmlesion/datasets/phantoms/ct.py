"""Chest CT phantoms: a few slices of body, bones, heart, lungs and vessels, with nodules.

Lengths are millimeters from the image's center, x to the right and y toward the table.
"""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from mmlesion.io import ELLIPSE, write_table
from mmlesion.io.files import StrPath, write_atomically
from mmlesion.io.images.raster import HU_OFFSET

SIZE = 288
SPACING_MM = 1.25
SLICES = 5
INTERVAL_MM = 2.5

_AXIS = ((np.arange(SIZE) + 0.5 - SIZE / 2) * SPACING_MM).astype(np.float32)
_X = _AXIS[None]
_Y = _AXIS[:, None]
_Z = (np.arange(SLICES) - SLICES // 2) * INTERVAL_MM
_FAT_HU = -100
_MUSCLE_HU = 45
_BLOOD_HU = 170
_MARROW_HU = 230
_BONE_HU = 800
_LUNG_HU = -850
_AIR_HU = -1000

Rng = np.random.Generator


def write_ct_phantoms(
    output_directory: StrPath,
    patients: Mapping[str, int],
    *,
    seed: int = 0,
    size: int = SIZE,
    tubes: bool = False,
) -> Path:
    """Write ``patients[split]`` phantoms per split as 16-bit slices, and return the table's path.

    ``size`` resizes the slices without changing the field of view. ``tubes`` adds about as many
    vessels as nodules, which resemble nodules on the middle slice and continue through the others.
    """
    rows = []
    zoom = size / SIZE
    for patient_index, split in enumerate(
        name for name, count in patients.items() for _ in range(count)
    ):
        volume, nodules = make_ct_phantom(np.random.default_rng([seed, patient_index]), tubes)
        patient = f"phantom_{patient_index:03d}"
        for index, hu in enumerate(volume):
            with write_atomically(
                Path(output_directory, patient, f"{index:03d}.png")
            ) as temporary_path:
                stored = (cv2.resize(hu, (size, size)).round() + HU_OFFSET).astype(np.uint16)
                Image.fromarray(stored).save(temporary_path, "PNG", compress_level=1)
        shapes = np.reshape(nodules, (-1, 5)) * [zoom, zoom, zoom, zoom, 1]
        image: dict[str, str | float] = {
            "image": f"{patient}/{SLICES // 2:03d}.png",
            "patient": patient,
            "split": split,
        }
        image |= {"spacing_mm": SPACING_MM / zoom, "slice_interval_mm": INTERVAL_MM}
        rows += [image | dict(zip(ELLIPSE, nodule, strict=True)) for nodule in shapes] or [image]
    path = Path(output_directory, "lesions.csv")
    write_table(pd.DataFrame(rows).reindex(columns=[*image, *ELLIPSE]).round(4), path)
    return path


def make_ct_phantom(rng: Rng, tubes: bool = False) -> tuple[np.ndarray, list[tuple[float, ...]]]:
    """Return HU ``[SLICES, SIZE, SIZE]``, and the middle slice's nodules as table ellipses."""
    anatomy, lungs, hila = _make_chest(rng)
    volume = np.repeat(anatomy[None], SLICES, 0)
    volume += _make_vessels(rng, hila) * lungs * (_MUSCLE_HU - _LUNG_HU)

    nodules: list[tuple[float, ...]] = []
    depth = cv2.distanceTransform((lungs > 0.5).astype(np.uint8), cv2.DIST_L2, 3) * SPACING_MM
    for _ in range(rng.choice(4, p=[0.15, 0.4, 0.3, 0.15]) * (1 + tubes)):
        a = np.exp(rng.uniform(np.log(4), np.log(9 if tubes else 15)))
        is_tube = tubes and rng.random() < 0.5
        b = max(3, a / rng.uniform(1, 2.2))
        angle = rng.uniform(-np.pi / 2, np.pi / 2)
        positions = np.argwhere(depth > 0.9 * a)  # so that some touch the chest wall
        if not len(positions):
            continue
        y, x = _AXIS[positions[rng.integers(len(positions))]] + rng.uniform(-0.6, 0.6, 2)
        depth[np.hypot(_X - x, _Y - y) < a + 17] = 0
        density = rng.normal(30, 25) if rng.random() < 0.75 else rng.uniform(-560, -330)
        for hu, z in zip(volume, _Z, strict=True):
            if (section_scale := 1 if is_tube else np.sqrt(max(0, 1 - (z / b) ** 2))) > 0:
                _paint_region(
                    hu,
                    _make_ellipse_mask(x, y, a * section_scale, b * section_scale, angle),
                    np.maximum(hu, density),
                )
        center = np.array([x, y]) / SPACING_MM + SIZE / 2
        if not is_tube:
            nodules.append((*center, a / SPACING_MM, b / SPACING_MM, np.degrees(angle)))

    noise = rng.uniform(14, 32)
    for hu in volume:
        hu[:] = cv2.GaussianBlur(hu, (0, 0), 0.55) + noise * _make_texture(rng, 0.6)
    return volume.clip(min=-1024), nodules


def _make_chest(rng: Rng) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return the HU of the anatomy common to all slices, the lung mask, and the vessel roots."""
    width = rng.uniform(140, 168)
    height = rng.uniform(102, 124)
    fat = rng.uniform(6, 18)
    hu = np.full((SIZE, SIZE), _AIR_HU, dtype=np.float32)
    table = _make_ellipse_mask(0, height - 420, 432, 432) - _make_ellipse_mask(
        0, height - 423, 432, 432
    )
    _paint_region(hu, table.clip(min=0) * (np.abs(_X) < 165), 250)

    def make_body_mask(inset: float) -> np.ndarray:
        return _make_ellipse_mask(0, 0, width - inset, height - inset * 0.8, power=2.5)

    _paint_region(hu, make_body_mask(0), _MUSCLE_HU)  # skin
    _paint_region(hu, make_body_mask(2), _FAT_HU + 12 * _make_texture(rng, 2))
    muscle_hu = _MUSCLE_HU - 130 * (_make_texture(rng, 2.5) - 1.3).clip(0, 1)
    _paint_region(
        hu, make_body_mask(fat) * (1 + 0.4 * _make_texture(rng, 9)).clip(0.8, 1), muscle_hu
    )
    wall = fat + 20
    cavity = make_body_mask(wall)
    inner = np.array([width - wall, height - wall * 0.8])
    spine = inner[1] - 24
    for angle in np.linspace(-1.05, 1.05, 6) + rng.normal(0, 0.06, 6):
        for side in (-1, 1):
            unit = np.array([side * np.cos(angle), np.sin(angle)])
            x, y = (inner + 5) * unit / (np.abs(unit) ** 2.5).sum() ** 0.4
            _paint_bone(hu, x, y, rng.uniform(8, 13), 4.2, np.arctan2(y * 1.4, x) + np.pi / 2)

    shift = rng.uniform(8, 24)
    heart = (
        shift,
        -inner[1] * 0.3,
        rng.uniform(46, 60),
        rng.uniform(36, 46),
        rng.uniform(-0.7, -0.2),
    )
    central_ellipses: list[tuple[float, ...]] = [
        (0, -inner[1], 14, 50),
        (0, 15, 24, 50),
        (0, spine, 27, 27),
        (0, inner[1] + 6, 36, 24),
    ]
    central_ellipses += [
        (22, spine - 22, 16, 16),
        (*heart[:2], heart[2] + 4, heart[3] + 4, heart[4]),
    ]
    # Blurring the union rounds the lungs' corners.
    solid = np.maximum.reduce(
        [1 - cavity, *(_make_ellipse_mask(*ellipse) for ellipse in central_ellipses)]
    )
    lungs = (8 * (0.5 - cv2.GaussianBlur(solid, (0, 0), 3.5)) + 0.5).clip(0, 1)
    _paint_region(hu, cavity, _FAT_HU / 2)
    _paint_region(hu, lungs, _LUNG_HU + 0.3 * _Y + 14 * _make_texture(rng, 1.2))
    _paint_region(hu, _make_ellipse_mask(*heart), _MUSCLE_HU + 20)
    for dx, dy, scale in ((0.4, -0.1, 0.42), (-0.42, -0.15, 0.45), (0, 0.62, 0.33)):  # chambers
        chamber = _make_ellipse_mask(
            heart[0] + dx * heart[2],
            heart[1] + dy * heart[3],
            scale * heart[2],
            scale * heart[3],
            heart[4],
        )
        _paint_region(hu, chamber, _BLOOD_HU + rng.normal(0, 20))
    _paint_region(hu, _make_ellipse_mask(22, spine - 22, 12, 12), _BLOOD_HU)  # aorta
    _paint_region(hu, _make_ellipse_mask(-2, spine - 27, 7, 5), _MUSCLE_HU)  # esophagus
    for side in (-1, 1):
        _paint_region(
            hu, _make_ellipse_mask(side * 15, 14, 6, 4.5, side * 0.5), _AIR_HU
        )  # main bronchi
        _paint_bone(hu, side * 20, spine + 31, 15, 4.5, side * 0.5)
    _paint_bone(hu, 0, spine + 40, 4, 13)
    _paint_bone(hu, 0, spine + 23, 13, 12)
    _paint_region(hu, _make_ellipse_mask(0, spine + 22, 8, 7.5), 15)  # spinal canal
    _paint_bone(hu, 0, spine, 18, 16)
    _paint_bone(hu, 0, -inner[1] - 6, 15, 5)  # sternum
    return hu, lungs, [np.array([side * 30.0, 14.0, 0.0]) for side in (-1, 1)]


def _make_vessels(rng: Rng, hila: list[np.ndarray]) -> np.ndarray:
    """Return each voxel's vessel fraction: trees from the hila, and tubes across slices."""
    supersampled = np.zeros((SLICES, 2 * SIZE, 2 * SIZE), np.uint8)
    scale = 2 / SPACING_MM
    strokes = []

    def draw_segment(start: np.ndarray, end: np.ndarray, radius: float) -> None:
        ends = [
            tuple((point[:2] * scale + SIZE).round().astype(int).tolist()) for point in (start, end)
        ]
        for index, z in enumerate(_Z):
            if (visibility := 1 - abs((start[2] + end[2]) / 2 - z) / (radius + INTERVAL_MM)) > 0:
                intensity = int(255 * min(1, 1.5 * visibility) * min(1, radius / 1.3))
                strokes.append(
                    (intensity, index, ends, max(1, round(2 * radius * scale * visibility**0.5)))
                )

    def grow_branch(point: np.ndarray, heading: float, slope: float, radius: float) -> None:
        for _ in range(rng.integers(2, 5)):
            heading += rng.normal(0, 0.14)
            end = point + 6 * np.array([np.cos(heading), np.sin(heading), slope])
            draw_segment(point, end, radius)
            point = end
        if radius > 0.6 and abs(point[2]) < 14:
            for side in (-1, 1):
                grow_branch(
                    point,
                    heading + side * rng.uniform(0.2, 0.6),
                    rng.normal(0, 0.16),
                    radius * rng.uniform(0.58, 0.8),
                )

    for hilum in hila:
        for fan_angle in np.linspace(-1.15, 1.25, 5):
            heading = np.arctan2(np.sin(fan_angle), np.sign(hilum[0]) * np.cos(fan_angle))
            grow_branch(
                hilum, heading + rng.normal(0, 0.15), rng.normal(0, 0.12), rng.uniform(1.8, 3.2)
            )
    for _ in range(150):
        center = rng.uniform(-1, 1, 2) * [135, 95]
        tilt = rng.normal(0, 0.45, 2)
        radius = 0.5 + rng.exponential(0.7) * np.exp(-(np.abs(center[0]) - 30) / 110)
        for z in _Z:
            draw_segment(
                np.append(center + tilt * (z - 1), z),
                np.append(center + tilt * (z + 1), z),
                min(radius, 3),
            )
    for intensity, index, (start, end), thickness in sorted(strokes):  # the brightest on top
        cv2.line(supersampled[index], start, end, intensity, thickness)
    return np.stack(
        [cv2.resize(plane, (SIZE, SIZE), interpolation=cv2.INTER_AREA) for plane in supersampled]
    ) / np.float32(255)


def _make_ellipse_mask(
    x: float, y: float, a: float, b: float, angle: float = 0, power: float = 2
) -> np.ndarray:
    """Return each pixel's coverage by an ellipse, or by a superellipse if ``power`` exceeds 2."""
    dx = _X - float(x)
    dy = _Y - float(y)
    cos = float(np.cos(angle))
    sin = float(np.sin(angle))
    u = (dx * cos + dy * sin) / float(a)
    v = (dy * cos - dx * sin) / float(b)
    radius = (np.abs(u) ** power + np.abs(v) ** power) ** (1 / power)
    return ((1 - radius) * float(np.sqrt(a * b) / SPACING_MM) + 0.5).clip(0, 1)


def _paint_bone(hu: np.ndarray, x: float, y: float, a: float, b: float, angle: float = 0) -> None:
    _paint_region(hu, _make_ellipse_mask(x, y, a, b, angle), _BONE_HU)
    _paint_region(hu, _make_ellipse_mask(x, y, a - 1.8, b - 1.8, angle), _MARROW_HU)


def _paint_region(hu: np.ndarray, coverage: np.ndarray, value: float | np.ndarray) -> None:
    hu += coverage * (value - hu)


def _make_texture(rng: Rng, sigma_px: float) -> np.ndarray:
    """Return smooth noise of unit variance."""
    noise = cv2.GaussianBlur(rng.standard_normal((SIZE, SIZE), dtype=np.float32), (0, 0), sigma_px)
    return noise / noise.std()
