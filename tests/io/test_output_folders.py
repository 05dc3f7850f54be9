"""A command locks its output directory and removes its stale results."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import write_disc_table, write_short_config
from hospital import copy_with_tags, make_ct_series, save_series

# Locks a directory, and forks a child that outlives the parent, like a dataloader worker.
LOCK_OWNER_SCRIPT = """
import os, sys
from mmlesion.io.outputs import lock_directory
with lock_directory(sys.argv[1]):
    if os.fork():
        print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = write_disc_table(tmp_path, ["train", "test"])
    pd.read_csv(table).assign(score=0.9).to_csv("found.csv", index=False)
    return table


def list_files(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}


def test_directory_lock_rejects_second_command_until_owner_is_killed(mmlesion, data, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", LOCK_OWNER_SCRIPT, "out"], **pipes) as lock_owner:
        assert lock_owner.stdout.readline() == b"held\n"
        for command in (
            ["train", write_short_config(tmp_path), "--data", data, "--work-dir"],
            ["test", "ellipse_rcnn_slim_scan", "lung-nodule", "--data", data, "--work-dir"],
            ["test", "ellipse_rcnn_slim_scan", "lung-nodule", "--data", data, "--show-dir"],
            ["detect", "lung-nodule", data, "--out"],
            ["eval", data, "found.csv", "--out"],
            ["compare", data, "found.csv", "--out"],
            ["check", data, "--out"],
            ["demo", "--out"],
        ):
            assert "out is in use" in mmlesion.expect_error(*command, "out")
        lock_owner.kill()
        lock_owner.wait()
        mmlesion("detect", "lung-nodule", data, "--out", "out")
    assert ".mmlesion.lock" not in list_files(tmp_path / "out")


def test_rerun_keeps_only_current_results_and_user_files(mmlesion, tmp_path):
    series = make_ct_series(np.full((3, 32, 32), -800))
    out = tmp_path / "out"
    mmlesion("detect", "lung-nodule", save_series(series[:2], tmp_path / "arriving"), "--out", out)
    (previous_id,) = (path.stem for path in out.glob("sr/*"))
    user_files = {
        "notes.txt",
        ".notes.txt.12.part",
        f"sr/{previous_id}_signed.dcm",
        "sr/0123456789ab.dcm",
    }
    temporary_files = {
        ".lesions.csv.12.part",
        f"sr/.{previous_id}.dcm.12.part",
        f".cases/.{previous_id}.json.9.part",
    }
    for name in user_files | temporary_files:
        (out / name).touch()
    other = save_series(copy_with_tags(series, PatientID="other"), tmp_path / "other")
    mmlesion("detect", "lung-nodule", other, "--out", out)
    (study_id,) = set(pd.read_csv(out / "inputs.csv", dtype=str)["case"])
    result_files = {
        "lesions.csv",
        "inputs.csv",
        "report.html",
        f"sr/{study_id}.dcm",
        f".cases/{study_id}.json",
    }
    assert {
        name for name in list_files(out) if not name.startswith("before_")
    } == result_files | user_files


def test_training_removes_stale_temporary_file(mmlesion, data, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/.latest.pth.4321.part").touch()
    mmlesion("train", write_short_config(tmp_path), "--data", data, "--work-dir", "run")
    assert not list(tmp_path.glob("run/.*"))
    assert "result of mmlesion train" in mmlesion.expect_error(
        "export", "lung-nodule", "--out", "run/model.safetensors"
    )


def test_commands_do_not_overwrite_results_of_other_commands(mmlesion, data, tmp_path):
    detect = ["detect", "lung-nodule", data, "--out"]
    evaluate = ["eval", data, "found.csv", "--resamples", 0, "--out"]
    compare = ["compare", data, "found.csv", "--out"]
    test = ["test", "ellipse_rcnn_slim_scan", "lung-nodule", "--data", data]
    mmlesion(*detect, "detected")
    mmlesion(*evaluate, "scored")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for command in (
        [*evaluate, "detected"],
        [*compare, "detected"],
        [*test, "--show-dir", "detected"],
        [*test, "--out", "detected/lesions.csv"],
        ["split", data, "--folds", 2, "--out", "detected/lesions.csv"],
        ["split", data, "--folds", 2, "--out", "found.csv"],
        [*detect, "scored"],
        [*compare, "scored"],
    ):
        assert "will not be overwritten" in mmlesion.expect_error(*command)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_failed_command_creates_no_empty_directory(mmlesion, data, tmp_path):
    mmlesion.expect_error("eval", data, "absent.csv", "--out", "new/report")
    assert not (tmp_path / "new").exists()
