"""Files from release 0.2.0 stay loadable. stored/make_0_2.py generated them."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from mmlesion import apis
from mmlesion.checkpoint.reading import read_checkpoint
from mmlesion.errors import InputError

pytestmark = pytest.mark.parametrize("run", ["ct", "scan"])
MEASUREMENT_COLUMNS = ["score", "x_mm", "y_mm", "z_mm", "diameter_mm"]


@pytest.fixture(autouse=True)
def copy_stored_files(tmp_path, monkeypatch):
    source = ROOT / "tests/stored/release_0_2"
    shutil.copytree(source, tmp_path, copy_function=shutil.copy, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx"])
def test_stored_model_reproduces_findings(run, name):
    expected = pd.read_csv(f"{run}/findings.csv")
    findings = apis.LesionDetector(f"{run}/{name}", threshold=0.3)("5.nii.gz")
    assert len(expected)
    np.testing.assert_allclose(
        findings[MEASUREMENT_COLUMNS], expected[MEASUREMENT_COLUMNS], atol=0.02
    )


def test_stored_checkpoint_resumes_with_optimizer_state(run):
    assert read_checkpoint(f"{run}/latest.pth")["meta"]["iter"] == 50
    apis.train(f"{run}/config.py", "scans.csv", work_dir=run, resume=True)
    states = read_checkpoint(f"{run}/latest.pth")["optimizer"]["state"].values()
    assert max(state["step"] for state in states if "step" in state) == 100


def test_stored_run_json_detects_patient_leakage(run):
    predictions = f"{run}/test/predictions.csv"
    assert apis.evaluate("scans.csv", predictions)["leak_checked"]
    pd.read_csv("scans.csv").assign(split="test").to_csv("resplit.csv", index=False)
    with pytest.raises(InputError, match="trained on 3 of the 6"):
        apis.test(f"{run}/config.py", f"{run}/model.safetensors", "resplit.csv")
