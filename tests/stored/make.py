"""Writes the files that a release stores, for test_stored_files.py to open in later releases.

Run it in a checkout of that release, with the folder to fill: ``python make.py format_1``.
The folder ``format_1`` was written at commit 21ca1d5, whose configs are named here.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from mmengine.hooks import Hook
from PIL import Image

from mmlesion import apis
from mmlesion.cli import main
from mmlesion.registry import HOOKS

SHORT = """
train_cfg = dict(max_epochs=2, epoch_steps=40, val_interval=1, minutes=None)
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]
"""
CONFIGS = {
    "ct": """
_base_ = "mmlesion::gpn/gpn_r18_demo.py"
model = dict(
    amp=False,
    backbone=dict(widths=[8, 16, 16], blocks=[0, 0, 0]),
    neck=dict(in_channels=[16, 16], out_channels=8),
    bbox_head=dict(in_channels=8, feat_channels=8),
    roi_head=dict(pool=dict(size=8), convs=[(8, 2)], features=16),
    test_cfg=dict(max_per_img=4),
)
train_dataloader = dict(batch_size=4)
_base_.train_dataloader.dataset.pipeline[2].crop = 48
""",
    "mammo": """
_base_ = "mmlesion::cvr_rcnn/cvr_rcnn_r18_demo.py"
model = dict(
    amp=False,
    backbone=dict(widths=[8, 8, 8], blocks=[0, 0, 0]),
    neck=dict(in_channels=[8, 8], out_channels=8),
    bbox_head=dict(in_channels=8, feat_channels=8),
    roi_head=dict(in_channels=8, pool=dict(size=2), features=16),
    test_cfg=dict(max_per_img=4),
)
""",
    "cvr_rcnn": """
_base_ = "mmlesion::cvr_rcnn/cvr_rcnn_r18_small.py"
model = dict(
    amp=False,
    backbone=dict(_delete_=True, type="SlimResNet", widths=[8, 8], blocks=[0, 0]),
    neck=dict(in_channels=[8], out_channels=8),
    rpn_head=dict(in_channels=8, feat_channels=8),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=8),
        bbox_head=dict(in_channels=8, fc_out_channels=8),
        relation=dict(blocks=1, key_size=4),
    ),
    test_cfg=dict(rcnn=dict(max_per_img=4)),
)
""",
    "faster_rcnn": """
_base_ = "mmlesion::cvr_rcnn/faster_rcnn_r101_mixed_cbis.py"
model = dict(
    detector=dict(
        backbone=dict(_delete_=True, type="SlimResNet", widths=[8, 8, 8], blocks=[0, 0, 0]),
        neck=dict(in_channels=[8], out_channels=8),
        rpn_head=dict(in_channels=8, feat_channels=8),
        roi_head=dict(
            bbox_roi_extractor=dict(out_channels=8),
            bbox_head=dict(in_channels=8, fc_out_channels=8),
        ),
        test_cfg=dict(rcnn=dict(max_per_img=4)),
    )
)
_base_.train_dataloader.dataset.pipeline[1].size = 128
_base_.val_dataloader.dataset.pipeline[0].size = 128
_base_.test_dataloader.dataset.pipeline[0].size = 128
""",
}


@HOOKS.register_module()
class KeepHalfway(Hook):
    """Copies the work folder as a kill in the second epoch would leave it."""

    def before_train_epoch(self, runner):
        if runner.epoch == 1:
            folder = Path(runner.work_dir)
            shutil.copy(folder / "latest.pth", folder / "halfway.pth")


def write_data():
    """Discs on noise: three CT slices a patient, of which the middle one also serves as a view."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[:64, :64] + 0.5
    rows = []
    Path("images").mkdir()
    for patient in range(8):
        cx, cy, radius = random.integers([16, 16, 5], [40, 48, 9])
        for offset in range(3):
            disc = np.hypot(x - cx, y - cy) < radius - abs(offset - 1)
            pixels = (60 + 140 * disc + 8 * random.integers(2, size=disc.shape)) * (x < 56)
            Image.fromarray(pixels.astype(np.uint8)).save(f"images/{10 * patient + offset}.png")
        box = dict(x1=cx - radius, y1=cy - radius, x2=cx + radius, y2=cy + radius)
        rows.append(dict(image=f"images/{10 * patient + 1}.png", patient=f"P{patient}", **box))
    table = pd.DataFrame(rows)
    facts = dict(spacing_mm=1.25, slice_interval_mm=2.5, hu_min=-1000, hu_max=400, label="nodule")
    table.assign(**facts).to_csv("all.csv", index=False)
    assert main(["split", "all.csv", "--out", "ct.csv", "--folds", "4"]) == 0
    Path("all.csv").unlink()
    table = table.assign(side="L", view="CC", split=["train"] * 4 + ["val"] * 2 + ["test"] * 2)
    other = table.assign(view="MLO", image=[f"images/{10 * n}.png" for n in range(8)])
    pd.concat([table, other]).to_csv("mammo.csv", index=False)


def write_run(name):
    Path("config.py").write_text(CONFIGS[name] + SHORT)
    data, fold = ("ct.csv", 1) if name == "ct" else ("mammo.csv", None)
    cfg = apis.load_config("config.py", {"custom_hooks": [dict(type="KeepHalfway")]})
    model = apis.train(cfg, data, work_dir=name, fold=fold)
    apis.test("config.py", model, data)
    folder = Path(name)
    (folder / "halfway.pth").replace(folder / "latest.pth")
    Path("config.py").unlink()
    cfg = apis.load_config(folder / "config.py")
    cfg.pop("custom_hooks")
    cfg.dump(folder / "config.py")
    for extra in [
        *folder.glob("2*_*"),
        *folder.glob("test/2*_*"),
        folder / "test/config.py",
        folder / "best.safetensors",
    ]:
        shutil.rmtree(extra) if extra.is_dir() else extra.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_data()
    for run in CONFIGS:
        write_run(run)
    assert main(["detect", "ct/model.safetensors", "ct.csv", "--out", "detected"]) == 0
    shutil.rmtree("detected/.cases")
    Path("detected/report.html").unlink()
