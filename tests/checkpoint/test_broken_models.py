"""Diverged models and invalid model files are neither saved nor run."""

import json

import numpy as np
import pytest
import torch
from chests import write_chest_series
from helpers import write_disc_table, write_short_config
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from mmlesion import apis
from mmlesion.checkpoint.pretrained import resolve_model_path
from mmlesion.config.warmup import shorten_warmup
from mmlesion.registry import MODELS

PRETRAINED_PATH = resolve_model_path("lung-nodule")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_disc_table(tmp_path, ["train", "train", "test"])


def write_modified_model(edit_weights=lambda edit_weights: edit_weights, **entries):
    with safe_open(PRETRAINED_PATH, "pt") as file:
        metadata = file.metadata() | {name: json.dumps(x) for name, x in entries.items()}
    save_file(edit_weights(load_file(PRETRAINED_PATH)), "odd.safetensors", metadata)
    return "odd.safetensors"


def test_divergence_in_last_step_saves_no_model(mmlesion, data, tmp_path):
    options = ["train_cfg.max_epochs=1", "optim_wrapper.optimizer.lr=1e30"]
    command = ["train", write_short_config(tmp_path), "--data", data, "--work-dir", "run"]
    assert "not finite" in mmlesion.expect_error(*command, "--cfg-options", *options)
    assert not [*tmp_path.glob("run/*.safetensors"), *tmp_path.glob("run/*.pth")]


def test_commands_reject_non_finite_weights(mmlesion, data):
    model = write_modified_model(
        lambda weights: weights | {"roi_head.fc_cls.bias": torch.tensor([torch.nan])}
    )
    for command in (
        ["test", "ellipse_rcnn_slim_scan", model, "--data", data],
        ["train", "ellipse_rcnn_slim_scan", "--init", model, "--data", data],
        ["detect", model, data, "--out", "out"],
        ["export", model, "--out", "small.safetensors"],
    ):
        assert "not finite: roi_head.fc_cls.bias" in mmlesion.expect_error(*command)


@pytest.mark.parametrize("module_prefix", ["backbone", "roi_head.convs"])
def test_overflowing_weights_fail_instead_of_reporting_no_lesion(mmlesion, data, module_prefix):
    def scale_weights(weights):
        names = [
            name for name in weights if name.startswith(module_prefix) and "conv.weight" in name
        ]
        return weights | {name: weights[name].float() * 1e25 for name in names}

    model = write_modified_model(scale_weights)
    assert "not finite" in mmlesion.expect_error(
        "test", "ellipse_rcnn_slim_scan", model, "--data", data
    )
    detector = apis.LesionDetector(model)
    scan = write_chest_series(data.with_name("scan"), [(-110, -50, -12.5, 14)])
    assert set(apis.detect(detector, [data, scan], "out").inputs["status"]) == {"failed"}


@pytest.mark.parametrize(
    "entry",
    [
        {"thresholds": {"0.5": np.nan}},
        {"thresholds": {"0.5": 7}},
        {"thresholds": [1]},
        {"classes": [{"a": 1}]},
        {"classes": "ab"},
        {"classes": ["a", "b"]},
        {"config": {"model": {}, "pipeline": None}},
        {"val": {"froc/mean": "good"}},
    ],
    ids=str,
)
def test_invalid_model_metadata_raises_single_error(mmlesion, data, entry):
    assert "odd.safetensors" in mmlesion.expect_error(
        "detect", write_modified_model(**entry), data, "--out", "out"
    )


@pytest.mark.parametrize(
    "meta",
    [None, {"format_version": "1"}, {"dataset_meta": None}, {"fold": "x"}, {"schedule": {}}],
    ids=str,
)
def test_invalid_checkpoint_metadata_raises_single_error(mmlesion, data, meta):
    torch.save({"state_dict": load_file(PRETRAINED_PATH), "meta": meta}, "odd.pth")
    message = mmlesion.expect_error("test", "ellipse_rcnn_slim_scan", "odd.pth", "--data", data)
    assert "odd.pth is not a valid checkpoint" in message


def test_model_without_threshold_requires_threshold_option(mmlesion, data):
    command = ["detect", write_modified_model(thresholds={}), data, "--out", "out"]
    assert "give --threshold" in mmlesion.expect_error(*command)
    assert "3 done" in mmlesion(*command, "--threshold", 0.5)


def test_run_shorter_than_warmup_approaches_base_learning_rate(data, tmp_path):
    options = {"train_cfg.max_epochs": 1, "train_cfg.epoch_steps": 30}
    options |= {"train_dataloader.batch_size": 2, "default_hooks.logger.interval": 1}
    apis.train(apis.load_config("ellipse_rcnn_slim_scan", options), data, work_dir="run")
    (log,) = tmp_path.glob("run/*/vis_data/scalars.json")
    rates = [json.loads(line)["lr"] for line in log.read_text().splitlines()]
    assert rates[0] < 0.1 * 7e-3 < 0.95 * 7e-3 < max(rates)


def test_shortened_warmup_shifts_next_scheduler():
    warmup = {"type": "LinearLR", "by_epoch": False, "start_factor": 0.001, "end": 500}
    cosine = {"type": "CosineAnnealingLR", "by_epoch": False, "begin": 500}
    assert shorten_warmup([warmup, cosine], 10, 100) == [warmup, cosine]
    first, second = shorten_warmup([warmup, cosine], 2, 100)
    assert (first["end"], second["begin"]) == (20, 20)


def test_cvr_rcnn_scores_in_float32_under_float16_autocast():
    cfg = apis.load_config("cvr_rcnn_r18_small", {"model.backbone.pretrained": False})
    model = MODELS.build(cfg.model)
    types = set()
    for head in model.rpn_head.convs, model.roi_head.bbox_head.fc_cls:
        head.register_forward_hook(lambda _, inputs, output: types.add(output.dtype))
    sample = DetDataSample(metainfo={"img_shape": (64, 64), "view": "CC", "pair": 0})
    sample.gt_instances = InstanceData(
        bboxes=torch.tensor([[9.0, 9, 40, 40]]), labels=torch.tensor([0])
    )
    with torch.autocast("cpu", torch.float16):
        model(torch.randn(1, 1, 64, 64), [sample], mode="loss")
    assert types == {torch.float32}
