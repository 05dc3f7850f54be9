import math
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from PIL import Image

from mmlesion.cli import main

ROOT = Path(__file__).resolve().parents[1]
# The first released pretrained model: ellipse_rcnn_slim_ct, whose input is a single slice.
SLICE_MODEL = str(ROOT / "tests/stored/lung_nodule_by_slice.safetensors")

# ellipse_rcnn_slim_ct, reduced to a few steps on small crops.
TINY_CONFIG = """
_base_ = "mmlesion::ellipse_rcnn/ellipse_rcnn_slim_ct.py"
model = dict(amp=False, roi_head=dict(features=64))
train_cfg = dict(max_epochs=4, epoch_steps=3, val_interval=2)
train_dataloader = dict(batch_size=4, num_workers=0)
val_dataloader = test_dataloader = dict(num_workers=0)
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]
default_hooks = dict(logger=dict(interval=1))
_base_.train_dataloader.dataset.pipeline[2].update(spacing_mm=2.0, crop=48)
_base_.val_dataloader.dataset.pipeline[1].spacing_mm = 2.0
_base_.test_dataloader.dataset.pipeline[1].spacing_mm = 2.0
"""


def write_tiny_config(directory, extra=""):
    path = Path(directory) / "tiny.py"
    path.write_text(TINY_CONFIG + extra)
    return path


def write_short_config(directory, extra=""):
    """Write a config with two epochs of one step, for tests of the training infrastructure."""
    return write_tiny_config(directory, f"train_cfg.update(max_epochs=2, epoch_steps=1)\n{extra}")


def write_disc_table(directory, splits, seed=0):
    """Write a lesion table of patients P0, P1, ..., each with one image of a disc on noise."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:48, :48] + 0.5
    rows = []
    for index, split in enumerate(splits):
        cx, cy = rng.integers(12, 36, 2)
        disc = np.hypot(x - cx, y - cy) < 5
        save_hu(directory / f"{index}.png", rng.normal(-800, 30, disc.shape) + 800 * disc)
        rows.append([f"{index}.png", f"P{index}", split, 0.7, cx, cy, 5, 5, 0])
    columns = ["image", "patient", "split", "spacing_mm", "cx", "cy", "a", "b", "angle_deg"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "lesions.csv", index=False)
    return directory / "lesions.csv"


def write_edited_csv(table, name, edit):
    """Write ``edit(table)`` to the CSV file ``name`` in the directory of ``table``."""
    edit(pd.read_csv(table)).to_csv(table.with_name(name), index=False)
    return table.with_name(name)


class CommandRunner:
    """Run ``mmlesion`` commands in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments):
        """Run a command, assert exit status 0, and return its stdout."""
        return self._run_command(arguments, 0).out

    def expect_error(self, *arguments):
        """Run a command, assert exit status 2, and return its single error message."""
        errors = self._run_command(arguments, 2).err
        assert errors.count("mmlesion: error") == 1
        return errors[errors.index("mmlesion: error") :]

    def _run_command(self, arguments, expected):
        self.capsys.readouterr()
        status = main(list(map(str, arguments)))
        captured = self.capsys.readouterr()
        assert status == expected, captured.out + captured.err
        return captured


def make_polygon(ellipse, point_count=4096):
    """Return a shapely polygon with the area of ``ellipse``, independent of mmlesion.geometry."""
    cx, cy, a, b, theta = map(float, ellipse)
    step = 2 * math.pi / point_count
    t, area_correction = np.arange(point_count) * step, math.sqrt(step / math.sin(step))
    z = complex(cx, cy) + area_correction * (a * np.cos(t) + 1j * b * np.sin(t)) * np.exp(
        1j * theta
    )
    return shapely.Polygon(np.column_stack([z.real, z.imag]))


def compute_shapely_iou(first, second):
    intersection = first.intersection(second).area
    return intersection / (first.area + second.area - intersection)


def save_hu(path, hu):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((np.asarray(hu) + 32768).astype(np.uint16)).save(path)
    return path


def run_subprocess(*command, **options):
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=400, **options
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


TINY_TWO_VIEW_CONFIG = """
_base_ = "mmlesion::ellipse_rcnn/ellipse_rcnn_slim_mammo_demo.py"
model = dict(amp=False)
train_cfg = dict(max_epochs=2, epoch_steps=10, minutes=None)
train_dataloader = dict(batch_size=1, num_workers=0)
val_dataloader = test_dataloader = dict(num_workers=0)
param_scheduler = []
"""


def save_dicom(path, pixels, **tags):
    import pydicom

    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    pixels = np.asarray(pixels)
    pixels = pixels if pixels.dtype == np.uint8 else pixels.astype(np.uint16)
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    for name, value in tags.items():
        setattr(dataset, name, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path
