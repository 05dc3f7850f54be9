import os
import socket
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
import torch
from helpers import (
    ROOT,
    TINY_TWO_VIEW_CONFIG,
    run_subprocess,
    write_disc_table,
    write_short_config,
    write_tiny_config,
)

from mmlesion.checkpoint.reading import read_checkpoint

CPU_ENV = os.environ | {
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHON": sys.executable,
    "OMP_NUM_THREADS": "1",
}
TRAIN, TEST = ROOT / "tools/dist_train.sh", ROOT / "tools/dist_test.sh"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_tiny_config(
        tmp_path_factory.mktemp("config"), "_base_.test_evaluator[0].iou = 0.05"
    )


def assert_same_output_across_world_sizes(config, data, directory):
    """Test on 1, 2 and 3 ranks. The five test items need padding on 2 and 3 ranks."""
    model, out, outputs = directory / "model.safetensors", directory / "found.csv", set()
    for ranks in 1, 2, 3:
        output = run_subprocess(
            TEST, config, model, ranks, "--data", data, "--out", out, env=CPU_ENV
        )
        outputs.add((output, out.read_text()))
    assert len(outputs) == 1
    return output


def test_killed_ranks_resume_and_scores_are_independent_of_world_size(config, phantoms, tmp_path):
    # Only one image has lesions, so in most steps at least one rank has no target.
    rows = pd.read_csv(phantoms).assign(image=lambda rows: f"{phantoms.parent}/" + rows["image"])
    rows.loc[
        (rows["split"] == "train") & (rows["patient"] != rows.dropna()["patient"].iloc[0]), "cx":
    ] = None
    rows.to_csv(data := tmp_path / "lesions.csv")
    command = [
        TRAIN,
        config,
        "2",
        "--data",
        data,
        "--work-dir",
        tmp_path,
        "--cfg-options",
        "train_cfg.epoch_steps=10",
    ]

    with subprocess.Popen(command, env=CPU_ENV, stderr=subprocess.DEVNULL) as launcher:
        while launcher.poll() is None and not (tmp_path / "latest.pth").exists():
            time.sleep(0.02)
        for process in [*psutil.Process(launcher.pid).children(recursive=True), launcher]:
            process.kill()
    assert read_checkpoint(tmp_path / "latest.pth")["meta"]["iter"] < 40
    run_subprocess(*command, "--resume", env=CPU_ENV)
    finished = read_checkpoint(tmp_path / "latest.pth")
    assert finished["meta"]["iter"] == finished["param_schedulers"][0]["_global_step"] == 40

    assert assert_same_output_across_world_sizes(config, data, tmp_path).startswith("5 images")


def test_two_nodes_use_common_time_budget(config, phantoms, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = {"NNODES": "2", "MASTER_ADDR": "127.0.0.1", "PORT": str(probe.getsockname()[1])}
    command = [TRAIN, config, "1", "--data", phantoms, "--minutes", "0.05", "--work-dir"]
    with subprocess.Popen(
        [*command, tmp_path / "other"], env=CPU_ENV | cluster | {"NODE_RANK": "1"}
    ) as other:
        try:
            run_subprocess(*command, tmp_path, env=CPU_ENV | cluster | {"NODE_RANK": "0"})
            assert other.wait(60) == 0
        finally:
            other.terminate()
    assert read_checkpoint(tmp_path / "latest.pth")["meta"]["schedule"] == {
        "position": 12,
        "steps": 12,
        "minutes": 0.05,
    }
    assert (tmp_path / "model.safetensors").exists()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", ["ellipse_rcnn_slim_ct", "ellipse_rcnn_slim_mammo"])
def test_shipped_configs_train_resume_and_test_on_gpus(name, phantoms, mammo_phantoms, tmp_path):
    ranks = min(2, torch.cuda.device_count())
    data = ["--data", mammo_phantoms if "mammo" in name else phantoms]
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHON": sys.executable}}
    config = ROOT / f"configs/ellipse_rcnn/{name}.py"
    run_subprocess(TRAIN, config, ranks, *data, "--minutes", 0.1, **options)
    run_subprocess(TRAIN, config, ranks, *data, "--resume", **options)
    model = tmp_path / f"work_dirs/{name}/model.safetensors"
    assert "Mean sensitivity" in run_subprocess(TEST, config, model, ranks, *data, **options)


def test_rank_with_only_empty_single_views_finishes_and_scores_match_across_world_sizes(
    mammo_phantoms, tmp_path
):
    # Two breasts, never shuffled: rank 1 always gets the one with one view and no mass.
    rows = pd.read_csv(mammo_phantoms).assign(
        image=lambda rows: f"{mammo_phantoms.parent}/" + rows["image"]
    )
    train = rows[rows["split"] == "train"]
    with_mass, without_mass = (
        train[train["x1"].notna() == has_mass]["patient"].iloc[0] for has_mass in (True, False)
    )
    train_rows = [train[train["patient"] == with_mass], train[train["patient"] == without_mass][:1]]
    pd.concat([*train_rows, rows[rows["split"] != "train"]]).to_csv(
        data := tmp_path / "lesions.csv"
    )
    sampler_config = "train_dataloader['sampler'] = dict(type='InfiniteSampler', shuffle=False)"
    (config := tmp_path / "tiny.py").write_text(TINY_TWO_VIEW_CONFIG + sampler_config)
    run_subprocess(TRAIN, config, 2, "--data", data, "--work-dir", tmp_path, env=CPU_ENV)
    assert assert_same_output_across_world_sizes(config, data, tmp_path).startswith("10 images")


@pytest.mark.parametrize(
    ("name", "channels", "stride"),
    [("swin_tiny_patch4_window7_224", 192, 8), ("vit_tiny_patch16_224", 192, 16)],
)
def test_transformer_backbone_trains_on_two_ranks(name, channels, stride, tmp_path):
    backbone = dict(
        type="TimmBackbone", name=name, out_indices=[1], in_channels=1, pretrained=False
    )
    head = dict(in_channels=channels, anchor_generator=dict(strides=[stride]))
    model = dict(backbone=dict(_delete_=True, **backbone), neck=None, bbox_head=head)
    config = write_short_config(tmp_path, f"model.update({model})")
    data = write_disc_table(tmp_path, ["train"] * 4)
    run_subprocess(TRAIN, config, 2, "--data", data, "--work-dir", tmp_path / "run", env=CPU_ENV)
    assert read_checkpoint(tmp_path / "run/latest.pth")["meta"]["iter"] == 2
