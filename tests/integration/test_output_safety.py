"""No command overwrites data that it cannot recompute."""

import json
import shutil

import pandas as pd
import pytest
from chests import write_chest_series, write_scan_table
from helpers import SLICE_MODEL, write_disc_table, write_edited_csv

from mmlesion import apis
from mmlesion.io import read_lesions

SPHERES = [(-110, -50, -12.5, 14)]


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def detector():
    return apis.LesionDetector("lung-nodule")


@pytest.mark.parametrize("name", ["typo", "unmounted"])
def test_detect_without_runnable_input_modifies_no_file(detector, mmlesion, tmp_path, name):
    output = tmp_path / "out"
    apis.detect(detector, [write_chest_series(tmp_path / "MUELLER_ERIKA", SPHERES)], output)
    (tmp_path / "unmounted").mkdir()
    expected = read_tree(output)
    mmlesion.expect_error("detect", "lung-nodule", tmp_path / name, "--out", output)
    assert read_tree(output) == expected and any(path.startswith("links") for path in expected)


def test_detect_on_other_inputs_keeps_links_and_backs_up_reports(detector, tmp_path):
    output = tmp_path / "out"
    apis.detect(detector, [write_chest_series(tmp_path / "MUELLER_ERIKA", SPHERES)], output)
    previous = read_tree(output)
    result = apis.detect(
        detector, [write_chest_series(tmp_path / "other", SPHERES, seed=1)], output
    )
    current, backup = read_tree(output), read_tree(result.backup_directory)
    for name, content in previous.items():
        assert (current if name.startswith("links") else backup)[name] == content
    assert len(list((output / "sr").iterdir())) == 1


def test_mine_overwrites_only_unedited_mine_output(mmlesion, tmp_path):
    arguments = "mine", "lung-nodule", write_scan_table(tmp_path), "--out", tmp_path / "mined.csv"
    mmlesion(*arguments)
    mmlesion(*arguments)
    user_text = "image,slice,negative_x,negative_y\ns0/1,1,20,30\n"
    (tmp_path / "mined.csv").write_text(user_text)
    assert "will not be overwritten" in mmlesion.expect_error(*arguments)
    assert (tmp_path / "mined.csv").read_text() == user_text


@pytest.mark.parametrize(
    "command", [["split"], ["convert"], ["test", "ellipse_rcnn_slim_ct", SLICE_MODEL, "--data"]]
)
def test_user_table_is_not_overwritten(mmlesion, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    data = write_disc_table(tmp_path, ["train"] * 8 + ["test"] * 2)
    (notes := tmp_path / "notes.csv").write_text("image,comment\n0.png,ask again\n")
    options = ["--work-dir", "work"] if command[0] == "test" else []
    assert "will not be overwritten" in mmlesion.expect_error(
        *command, data, "--out", notes, *options
    )
    assert notes.read_text() == "image,comment\n0.png,ask again\n"


def test_export_does_not_replace_trained_weights(mmlesion, tmp_path):
    from safetensors import safe_open
    from safetensors.torch import load_file, save_file

    with safe_open(SLICE_MODEL, "pt") as file:
        metadata = file.metadata()
    weights = {name: tensor.float() for name, tensor in load_file(SLICE_MODEL).items()}
    save_file(weights, trained := tmp_path / "trained.safetensors", metadata)
    assert "will not be overwritten" in mmlesion.expect_error(
        "export", "lung-nodule", "--out", trained
    )


def test_split_backs_up_edited_table(mmlesion, tmp_path):
    data = write_edited_csv(
        write_disc_table(tmp_path, ["train"] * 10), "all.csv", lambda t: t.drop(columns="split")
    )
    mmlesion("split", data, "--out", output := tmp_path / "split.csv")
    mmlesion("split", data, "--out", output, "--seed", 1)
    assert not list(tmp_path.glob("before_*"))
    write_edited_csv(output, "split.csv", lambda table: table.assign(a=6))
    mmlesion("split", data, "--out", output)
    (backup,) = tmp_path.glob("before_*/split.csv")
    assert set(read_lesions(backup)["a"]) == {6}


def test_eval_rerun_removes_stale_plots(mmlesion, tmp_path):
    data = write_disc_table(tmp_path, ["test"] * 4)
    hits = write_edited_csv(data, "hits.csv", lambda table: table.assign(score=0.9, a=6))
    misses = write_edited_csv(data, "misses.csv", lambda table: table.assign(score=0.9, a=1, b=1))
    mmlesion("eval", data, hits, "--out", tmp_path / "reused")
    shutil.copy(data, tmp_path / "reused/figures/mine.csv")
    assert (tmp_path / "reused/figures/bland_altman.svg").exists()
    for name in "reused", "fresh":
        mmlesion("eval", data, misses, "--out", tmp_path / name)
    reused_files, new_files = (set(read_tree(tmp_path / name)) for name in ("reused", "fresh"))
    assert (
        reused_files == new_files | {"figures/mine.csv"}
        and "figures/bland_altman.svg" not in new_files
    )
    assert json.loads((tmp_path / "reused/scores.json").read_text())["mean_sensitivity"] == 0
    assert len(pd.read_csv(tmp_path / "reused/errors.csv")) == 8
