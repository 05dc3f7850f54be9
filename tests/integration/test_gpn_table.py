"""The GPN paper's table uses the same targets in training and scoring, and plots raw angles."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import save_hu

from mmlesion import apis
from mmlesion.datasets import LesionDataset
from mmlesion.evaluation import HitRule, score_tables
from mmlesion.io import ELLIPSE, read_lesions, read_predictions
from mmlesion.visualization.plots.measures import plot_angles


@pytest.fixture
def lesions(tmp_path):
    """Write one lesion with diameter vectors (20, 2) and (-1, 10) px, at 0.4 mm/px."""
    save_hu(tmp_path / "a.png", np.zeros((64, 64)))
    (tmp_path / "lesions.csv").write_text(
        "image,split,spacing_mm,long_x1,long_y1,long_x2,long_y2,short_x1,short_y1,short_x2,short_y2"
        "\na.png,train,0.4,20,30,40,32,30.5,26,29.5,36"
    )
    return tmp_path / "lesions.csv"


def score_ellipse(lesions, ellipse, rule, **columns):
    file = lesions.with_name("found.csv")
    pd.DataFrame([ellipse], columns=ELLIPSE).assign(image="a.png", score=1, **columns).to_csv(
        file, index=False
    )
    return score_tables(read_lesions(lesions), read_predictions(file), split="train", rule=rule)


def test_training_target_matches_gpn_protocol_target(lesions):
    pipeline = [{"type": "LoadCT"}, {"type": "LoadLesions", "shape": "grown"}]
    sample = LesionDataset(data=lesions, split="train", pipeline=pipeline)[0]
    (target,) = sample["gt_bboxes"].tensor.tolist()
    expected = [30, 31, math.hypot(22, 4) / 2, math.hypot(3, 12) / 2, math.atan2(4, 22)]
    assert target == pytest.approx(expected)
    target[4] = math.degrees(target[4])
    for protocol, sensitivity in ("gpn", 1), ("default", 0):
        scores = score_ellipse(lesions, target, HitRule(iou=0.99, protocol=protocol))
        assert scores.froc.mean_sensitivity == sensitivity


def test_raw_angle_is_preserved_when_axes_are_swapped(lesions, tmp_path):
    options = {"train_cfg.max_epochs": 1, "train_cfg.epoch_steps": 1}
    options["model.backbone.pretrained"] = False
    cfg = apis.load_config("gpn_r18_1anchor_deeplesion", options)
    detector = apis.LesionDetector(apis.train(cfg, lesions, work_dir=tmp_path / "run"), threshold=0)
    outputs = detector.model.bbox_head.conv_reg
    with torch.no_grad():  # the second axis is longer, and the first is at 20 degrees
        outputs.weight.zero_()
        outputs.bias.copy_(torch.tensor([0, 0, 0, 1, math.tan(math.radians(20))]))
    predictions = detector(tmp_path / "a.png", spacing_mm=0.4)
    assert len(predictions)
    np.testing.assert_allclose(predictions["raw_angle_deg"], 20, atol=1e-3)
    np.testing.assert_allclose(predictions["angle_deg"], -70, atol=1e-3)


@pytest.mark.parametrize(("columns", "expected"), [({}, 6), ({"raw_angle_deg": -84}, -84)])
def test_angle_plot_uses_raw_angles_when_available(lesions, columns, expected):
    scores = score_ellipse(lesions, [30, 31, 10, 5, 6], HitRule(), **columns)
    axes = plot_angles({"ours": [scores]}, 4.8).axes[0]
    assert axes.collections[0].get_offsets()[0, 1] == pytest.approx(expected)
    assert axes.get_ylabel().startswith("Raw") == bool(columns)
