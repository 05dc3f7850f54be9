"""A reduced-width version of each detector overfits a small phantom dataset."""

import numpy as np
import pandas as pd
import pytest
from chests import write_scan_table
from helpers import write_disc_table
from PIL import Image

from mmlesion import apis

pytestmark = pytest.mark.slow

SCHEDULE = """
train_cfg = dict(max_epochs=1, epoch_steps=150, minutes=None)
train_dataloader = dict(batch_size=4, num_workers=0)
test_dataloader = dict(num_workers=0)
optim_wrapper = dict(optimizer=dict(lr=4e-3))
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False)]
"""
SLIM = """
model = dict(
    amp=False,
    backbone=dict(widths=[8, 16, 16], blocks=[0, 0, 0]),
    neck=dict(in_channels=[16, 16], out_channels=16),
    bbox_head=dict(in_channels=16, feat_channels=16),
    roi_head=dict(features=16, {}),
)
"""
CT_SLIM = SLIM.format("convs=[(8, 2), (8, 2)]") + "preprocessing = dict(crop=48)\n"
CONFIGS = {
    "gpn/gpn_r18_small": """
model = dict(amp=False, backbone=dict(name="test_resnet", pretrained=False, out_indices=[1, 2]))
model.update(neck=dict(in_channels=[32, 48]))
preprocessing = dict(crop=48)
""",
    "ellipse_rcnn/ellipse_rcnn_slim_ct": CT_SLIM,
    "ellipse_rcnn/ellipse_rcnn_slim_scan": CT_SLIM,
    "ellipse_rcnn/ellipse_rcnn_slim_mammo_demo": SLIM.format("in_channels=16")
    + "preprocessing = dict(size=64)\n",
    "cvr_rcnn/cvr_rcnn_r18_cbis": """
model = dict(amp=False, backbone=dict(name="test_resnet", pretrained=False))
model.update(neck=dict(in_channels=[48, 192]))
preprocessing = dict(size=64)
""",
    "baselines/faster_rcnn_r18_ct": """
model = dict(amp=False, backbone=dict(name="test_resnet", pretrained=False))
model.update(neck=dict(in_channels=[32, 48, 192]))
preprocessing = dict(crop=48)
""",
}


def write_breasts(directory):
    """Return a table of four breasts with one bright mass in each view."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:64, :64] + 0.5
    rows = []
    for index in range(8):
        cx, cy = rng.integers([12, 22], [34, 42])
        tissue = (80 + rng.integers(10, size=x.shape)) * (np.hypot(x / 56, (y - 32) / 31) < 1)
        pixels = tissue + 120 * (np.hypot(x - cx, y - cy) < 6)
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{index}.png")
        view = ["CC", "MLO"][index % 2]
        rows.append([f"{index}.png", f"P{index // 2}", "L", view, cx - 6, cy - 6, cx + 6, cy + 6])
    columns = ["image", "patient", "side", "view", "x1", "y1", "x2", "y2"]
    pd.DataFrame(rows, columns=columns).to_csv(directory / "lesions.csv", index=False)
    return directory / "lesions.csv"


@pytest.mark.parametrize("base", CONFIGS)
def test_detector_overfits_small_phantom_dataset(base, tmp_path):
    if "scan" in base:
        data = write_scan_table(tmp_path)
    elif "mammo" in base or "cbis" in base:
        data = write_breasts(tmp_path)
    else:
        data = write_disc_table(tmp_path, ["train"] * 8)
    config = tmp_path / "config.py"
    config.write_text(f'_base_ = "mmlesion::{base}.py"\n{SCHEDULE}{CONFIGS[base]}')
    model = apis.train(config, data, work_dir=tmp_path / "work")
    froc = apis.test(config, model, data, split="train").scores.froc
    assert froc.get_sensitivity([1])[0] >= 0.85
