"""Files from earlier releases stay loadable. stored/make.py generated them."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT

from mmlesion import apis
from mmlesion.checkpoint.reading import read_checkpoint
from mmlesion.io import read_lesions

RUNS = {"ct": "ct.csv", "mammo": "mammo.csv", "cvr_rcnn": "mammo.csv", "faster_rcnn": "mammo.csv"}
MEASUREMENT_COLUMNS = ["score", "x1", "y1", "x2", "y2"]


@pytest.fixture(autouse=True)
def copy_stored_files(tmp_path, monkeypatch):
    shutil.copytree(
        ROOT / "tests/stored/format_1", tmp_path, copy_function=shutil.copy, dirs_exist_ok=True
    )
    monkeypatch.chdir(tmp_path)


def assert_same_detections(actual, expected):
    actual, expected = (
        table.sort_values(["image", "score"]).dropna(subset="score") for table in (actual, expected)
    )
    assert actual["image"].tolist() == expected["image"].tolist()
    np.testing.assert_allclose(
        actual[MEASUREMENT_COLUMNS], expected[MEASUREMENT_COLUMNS], rtol=2e-3, atol=2e-3
    )


@pytest.mark.parametrize("run", RUNS)
def test_stored_model_reproduces_detections(run):
    expected = pd.read_csv(f"{run}/test/predictions.csv")
    test_result = apis.test(
        f"{run}/config.py", f"{run}/model.safetensors", RUNS[run], out="found.csv"
    )
    assert_same_detections(test_result.predictions, expected)
    detections = apis.LesionDetector(f"{run}/model.safetensors", threshold=0, amp=False)(RUNS[run])
    assert_same_detections(detections[detections["image"].isin(expected["image"])], expected)


@pytest.mark.parametrize("run", RUNS)
def test_stored_checkpoint_resumes(run):
    midpoint = read_checkpoint(f"{run}/latest.pth")
    midpoint_bytes = Path(run, "latest.pth").read_bytes()
    apis.train(f"{run}/config.py", RUNS[run], resume=True)
    finished = read_checkpoint(f"{run}/latest.pth")
    assert (midpoint["meta"]["iter"], finished["meta"]["iter"]) == (40, 80)
    # A reinitialized optimizer would count only the second half of the steps.
    if run == "faster_rcnn":  # SGD has no step counter, so compare with a run without momentum
        checkpoint = torch.load(io.BytesIO(midpoint_bytes), weights_only=False)
        checkpoint["optimizer"]["state"].clear()
        torch.save(checkpoint, "fresh.pth")
        apis.train(f"{run}/config.py", RUNS[run], resume="fresh.pth", work_dir="fresh")
        weights = read_checkpoint("fresh/latest.pth")["state_dict"]
        assert not all(map(torch.equal, weights.values(), finished["state_dict"].values()))
    else:
        states = finished["optimizer"]["state"].values()
        assert max(state["step"] for state in states if "step" in state) == 80


def test_old_checkpoint_rejects_changed_fold_or_learning_rate(mmlesion):
    resume = ["train", "ct/config.py", "--resume"]
    assert "the fold was 1 and is now 2" in mmlesion.expect_error(*resume, "--fold", 2)
    message = mmlesion.expect_error(*resume, "--cfg-options", "optim_wrapper.optimizer.lr=0.001")
    assert "the learning rate was 0.007 and is now 0.001" in message


def test_stored_tables_and_run_json_load(mmlesion):
    table = read_lesions("ct.csv")
    assert (len(table), sorted(set(table["fold"]))) == (8, ["0", "1", "2", "3"])
    result = json.loads(mmlesion("compare", "ct.csv", "ct/test/predictions.csv", "--json"))
    assert (
        result["images"],
        result["rows"][0]["folds"],
        result["rows"][0]["mean_sensitivity"],
    ) == (2, [1], 1)
    assert "not reached" in mmlesion("eval", "ct.csv", "detected/lesions.csv", "--split", "all")
    mmlesion("detect", "ct/model.safetensors", "ct.csv", "--out", "again")
    actual, expected = (
        pd.read_csv(f"{directory}/lesions.csv") for directory in ("again", "detected")
    )
    # The threshold equals one val detection's score, so rounding error can exclude that detection.
    safe_threshold = actual["score_threshold"][0] + 1e-5
    assert_same_detections(
        actual[actual["score"] > safe_threshold], expected[expected["score"] > safe_threshold]
    )
    assert (expected["score"] > safe_threshold).sum() == 5
