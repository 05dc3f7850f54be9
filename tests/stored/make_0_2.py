"""Write the files that release 0.2.0 stores, for test_stored_files_0_2.py to open later.

Run it with a checkout of commit 6e5a7c9 on the path: ``python make_0_2.py release_0_2``.
"""

import os
import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from make import KeepHalfway  # noqa: F401  (registers the hook)

from mmlesion import apis

CONFIG = """
_base_ = "mmlesion::ellipse_rcnn/ellipse_rcnn_slim_{}.py"
preprocessing = dict(crop=48)
model = dict(
    amp=False,
    backbone=dict(widths=[8, 16, 16], blocks=[0, 0, 0]),
    neck=dict(in_channels=[16, 16], out_channels=8),
    bbox_head=dict(in_channels=8, feat_channels=8),
    roi_head=dict(convs=[(8, 2), (8, 2)], features=16),
)
train_dataloader = dict(batch_size=4)
train_cfg = dict(max_epochs=2, epoch_steps=50, val_interval=1)
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]
"""


def write_scans():
    """Write six volumes of lung with one ball each, in voxels of 1 x 1 x 2.5 mm."""
    z, y, x = np.mgrid[:9, :64, :64]
    rows = []
    for index, split in enumerate(["train"] * 3 + ["val"] + ["test"] * 2):
        cx, cy, diameter = 20 + 4 * index, 44 - 5 * index, 9 + index % 3
        is_ball = (x - cx) ** 2 + (y - cy) ** 2 + (2.5 * z - 10) ** 2 < (diameter / 2) ** 2
        hu = np.where(is_ball, 30, -850 + index + (x + z) % 7).astype(np.int16)
        nibabel.save(nibabel.Nifti1Image(hu.T, np.diag([-1, -1, 2.5, 1])), f"{index}.nii.gz")
        rows.append([f"{index}.nii.gz", f"P{index}", split, cx, cy, 10, diameter])
    columns = ["image", "patient", "split", "x_mm", "y_mm", "z_mm", "diameter_mm"]
    pd.DataFrame(rows, columns=columns).to_csv("scans.csv", index=False)


def write_run(name):
    (source := Path("config.py")).write_text(CONFIG.format(name))
    config = apis.load_config(source, {"custom_hooks": [{"type": "KeepHalfway"}]})
    model = apis.train(config, "scans.csv", work_dir=name)
    apis.test(source, model, "scans.csv")
    apis.export(model, model.with_suffix(".onnx"))
    findings = apis.LesionDetector(model, threshold=0.3)("5.nii.gz")
    findings.to_csv(model.with_name("findings.csv"), index=False)
    model.with_name("halfway.pth").replace(model.with_name("latest.pth"))
    model.with_name("best.safetensors").unlink()
    source.replace(model.with_name("config.py"))
    for directory in [*model.parent.glob("2*_*"), *model.parent.glob("test/2*_*")]:
        shutil.rmtree(directory)
    record = model.with_name("run.json")  # its files are known by content, wherever they were
    record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_scans()
    for run in "ct", "scan":
        write_run(run)
