"""Tests for ``plan`` and ``train auto``."""

import numpy as np
import pandas as pd
import pytest
import torch
from chests import write_scan_table
from helpers import save_hu

from mmlesion import apis
from mmlesion.config.diff import compare_training_settings, serialize_config


@pytest.fixture(autouse=True)
def disable_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def write_liver_table(directory, radii=(6, 8, 20, 50), has_neighbors=False):
    """Write a table of dark discs in soft tissue at 0.8 mm/px. The test image is missing."""
    y, x = np.mgrid[:160, :160] + 0.5
    rows = [["gone.png", "test", 1, 1]]
    for index, radius in enumerate(radii):
        hu = np.where(np.hypot(x - 80, y - 80) < radius, 30, 100 + index)
        for slice_number in (1, 2, 3) if has_neighbors else (2,):
            save_hu(directory / f"{index}/{slice_number}.png", hu)
        rows.append([f"{index}/2.png", "train", radius, radius])
    table = pd.DataFrame(rows, columns=["image", "split", "a", "b"])
    table = table.assign(cx=80, cy=80, angle_deg=0, spacing_mm=0.8, slice_interval_mm=5)
    table.to_csv(directory / "lesions.csv", index=False)
    return directory / "lesions.csv"


def plan_config(mmlesion, data, directory):
    mmlesion("plan", data, "--minutes", "10", "--out", directory / "planned.py")
    return apis.load_config(directory / "planned.py")


@pytest.mark.parametrize(("data", "tuned"), [("lidc", "slim_ct"), ("cbis800", "slim_mammo")])
def test_plan_reproduces_tuned_configs(get_real_dataset, mmlesion, tmp_path, data, tuned):
    expected = apis.load_config(f"ellipse_rcnn_{tuned}", {"train_cfg.minutes": 10})
    actual = plan_config(mmlesion, get_real_dataset(data), tmp_path)
    assert compare_training_settings(serialize_config(expected), serialize_config(actual)) == []


@pytest.mark.parametrize("has_neighbors", [False, True])
def test_large_soft_tissue_lesions_get_coarser_spacing_and_matching_window(
    mmlesion, tmp_path, has_neighbors
):
    cfg = plan_config(mmlesion, write_liver_table(tmp_path, has_neighbors=has_neighbors), tmp_path)
    load, _, resample, window, _ = cfg.train_dataloader.dataset.pipeline
    assert (resample.spacing_mm, resample.rotate) == (1.2, 30)
    assert window.windows == [(-160, 240), (-20, 80)]  # the second window is centered on 30 HU
    assert cfg.model.backbone.in_channels == (6 if has_neighbors else 2)
    assert load.offsets_mm == ([-5, 0, 5] if has_neighbors else [0])
    assert len(cfg.model.bbox_head.anchor_generator.scales) == 3


def test_chest_scan_table_selects_scan_model(mmlesion, tmp_path):
    assert (
        plan_config(mmlesion, write_scan_table(tmp_path), tmp_path).model.type == "ScanEllipseRCNN"
    )


def test_plan_warns_when_lesions_shrink_below_5_px(tmp_path):
    assert "shrink to under 5 px" in apis.plan(write_liver_table(tmp_path, radii=(2, 40, 40, 40)))
    assert "shrink" not in apis.plan(write_liver_table(tmp_path))


def test_edited_config_is_not_overwritten(mmlesion, tmp_path):
    (tmp_path / "mine.py").write_text("# mine")
    assert "will not be" in mmlesion.expect_error(
        "plan", write_liver_table(tmp_path), "--out", tmp_path / "mine.py"
    )


def test_train_auto_saves_config_usable_for_testing(mmlesion, tmp_path):
    data = "--data", write_liver_table(tmp_path, has_neighbors=True), "--skip-missing"
    short = "--cfg-options", "train_cfg.max_epochs=1", "train_cfg.epoch_steps=1"
    short += ("model.backbone.pretrained=False",)
    assert "soft tissue" in mmlesion("train", "auto", *data, *short, "--work-dir", tmp_path / "run")
    model = tmp_path / "run/model.safetensors"
    assert "4 images" in mmlesion(
        "test", model.with_name("auto.py"), model, *data, "--split", "train"
    )
