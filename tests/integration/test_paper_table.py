"""tools/paper_table.py trains missing rows and compares them at thresholds from the val split."""

import importlib.util
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, write_disc_table

from mmlesion.apis import load_config
from mmlesion.cli import main
from mmlesion.io import read_predictions


def test_seeds_are_scored_at_individual_best_val_thresholds(write_csv, mmlesion):
    annotations = write_csv(
        "image,split,x1,y1,x2,y2\nv,val,0,0,9,9\na,test,0,0,9,9\nb,test,0,0,9,9"
    )
    files = []
    for seed, val_score in enumerate([0.8, 0.3]):
        rows = (
            f"v,{val_score},0,0,9,9\nv,.1,50,50,60,60\na,.9,0,0,9,9\na,.5,50,50,60,60\nb,.4,0,0,9,9"
        )
        files.append(write_csv(f"image,score,x1,y1,x2,y2\n{rows}", f"ours_seed{seed}.csv"))
    files.append(write_csv(files[0].read_text(), "theirs.csv"))
    result, _ = json.loads(
        mmlesion("compare", annotations, *files, "--threshold", "val", "--json")
    )["rows"]
    # The first seed keeps one hit. The second keeps both, and one false positive.
    expected = {
        "precision": (1 + 2 / 3) / 2,
        "recall": 0.75,
        "f1": (2 / 3 + 0.8) / 2,
        "fp_per_image": 0.25,
    }
    assert result["at_threshold"] == pytest.approx(expected)


@pytest.fixture
def tool(monkeypatch):
    """Load the script, patched to run commands in this process and record them in ``commands``."""
    spec = importlib.util.spec_from_file_location("paper_table", ROOT / "tools/paper_table.py")
    monkeypatch.setitem(sys.modules, "paper_table", tool := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(tool)
    tool.commands = []

    def run_in_process(python, script, *arguments):
        argv = [*arguments[1:]] if script == "-m" else [Path(script).stem, *arguments]
        tool.commands.append(argv[0])
        assert main(list(map(str, argv))) == 0

    monkeypatch.setattr(tool, "_run", run_in_process)
    return tool


def test_gpn_table_trains_and_scores_on_grown_axes(tool, tmp_path, monkeypatch):
    data = write_disc_table(tmp_path, ["train", "train", "val", "test"])
    options = [
        "train_cfg.max_epochs=1",
        "train_cfg.epoch_steps=1",
        "model.backbone.pretrained=False",
    ]
    command = ["tool", "gpn", "--data", str(data), "--out", str(tmp_path), "--seeds", "0"]
    rows = ["--rows", "rpn_1anchor_fair", "gpn_5anchor"]
    monkeypatch.setattr(sys, "argv", [*command, *rows, "--cfg-options", *options])
    tool.main()
    assert "gpn protocol" in (tmp_path / "table/comparison.md").read_text()
    for row in tool.TABLES["gpn"].rows.values():
        overrides = dict(option.split("=") for option in row.runs[""])
        steps = load_config(row.config.format("vgg16"), overrides).train_dataloader.dataset.pipeline
        assert {"type": "LoadLesions", "shape": "grown"} in steps


def test_paper_table_runs_only_missing_steps(tool, mammo_phantoms, tmp_path, monkeypatch):
    # Such a short run has no val detections, and therefore no val threshold.
    table = replace(tool.TABLES["cvr_rcnn"], scoring=["--threshold", "0"])
    monkeypatch.setitem(tool.TABLES, "cvr_rcnn", table)
    options = ["train_cfg.max_epochs=1", "train_cfg.epoch_steps=1", "preprocessing.size=64"]
    options += [f"{stage}_dataloader.num_workers=0" for stage in ("train", "val", "test")]
    options += ["model.detector.backbone.pretrained=False"]
    command = [
        "tool",
        "cvr_rcnn",
        "--data",
        str(mammo_phantoms),
        "--out",
        str(tmp_path),
        "--seeds",
        "0",
    ]
    monkeypatch.setattr(
        sys, "argv", [*command, "--rows", "ssd_per_view", "--cfg-options", *options]
    )
    tool.main()
    (tmp_path / "ssd_per_view_seed0/MLO/test/val.csv").unlink()
    tool.main()
    assert tool.commands == ["train", "test", "test"] * 2 + ["compare", "test", "compare"]
    for view in "CC", "MLO":
        images = read_predictions(tmp_path / f"ssd_per_view_seed0/{view}/test/test.csv")["image"]
        assert images.str.contains(view, case=False).all()
    assert "Precision" in (tmp_path / "table/comparison.md").read_text()
