"""Small synthetic chest CT scans with spherical nodules."""

import numpy as np
import pandas as pd
from hospital import make_ct_series, save_series

PIXEL_MM = 2.0
IMAGE_SIZE = 128
ORIGIN = np.array([-180.0, -170, 0])

TINY_SCAN_CONFIG = """
_base_ = "mmlesion::ellipse_rcnn/ellipse_rcnn_slim_scan.py"
preprocessing = dict(spacing_mm=2.0, crop=48)
model = dict(amp=False, scan=dict(min_score=0.0, unsure_seeds=3))
train_cfg = dict(max_epochs=1, epoch_steps=2)
train_dataloader = dict(batch_size=2, num_workers=0)
val_dataloader = test_dataloader = dict(num_workers=0)
"""


def make_chest_volume(spheres=(), slices=12, interval=2.5, seed=0):
    """Return HU ``[Z, H, W]``, head first. ``spheres`` are (x, y, z, diameter) in patient mm."""
    k, j, i = np.mgrid[:slices, :IMAGE_SIZE, :IMAGE_SIZE]
    x = ORIGIN[0] + i * PIXEL_MM
    y = ORIGIN[1] + j * PIXEL_MM
    hu = np.where(np.hypot((i - 64) / 60, (j - 60) / 46) < 1, 40.0, -1000)
    for lung_center_x in 36, 92:
        hu[np.hypot((i - lung_center_x) / 22, (j - 60) / 34) < 1] = -850
    for cx, cy, cz, diameter in spheres:
        hu[(x - cx) ** 2 + (y - cy) ** 2 + (-interval * k - cz) ** 2 < (diameter / 2) ** 2] = 30
    return hu + np.random.default_rng(seed).normal(0, 5, hu.shape).clip(-15, 15)


def write_chest_series(directory, spheres=(), seed=0, **tags):
    series = make_ct_series(make_chest_volume(spheres, seed=seed), (PIXEL_MM, PIXEL_MM))
    for dataset in series:
        dataset.update(tags)
    return save_series(series, directory)


def write_scan_table(directory):
    """Write a table of four series. The last series has no lesion."""
    rows = []
    for index, split in enumerate(["train", "val", "test", "test"]):
        spheres = [(-110 + 4 * index, -50, -12.5, 12)] if index < 3 else []
        write_chest_series(
            directory / f"s{index}", spheres, index, PatientName="", PatientID=f"P{index}"
        )
        rows += [[f"s{index}", f"P{index}", split, *sphere] for sphere in spheres or [[None] * 4]]
    columns = ["image", "patient", "split", "x_mm", "y_mm", "z_mm", "diameter_mm"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "lesions.csv", index=False)
    return directory / "lesions.csv"
