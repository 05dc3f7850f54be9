import json
import math
import os

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import save_hu, write_tiny_config
from mmengine.hooks import Hook
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from mmlesion import apis
from mmlesion.checkpoint.model_file import read_info
from mmlesion.checkpoint.reading import read_checkpoint
from mmlesion.cli import main
from mmlesion.engine import loops
from mmlesion.errors import InputError
from mmlesion.io import BOX, ELLIPSE, read_lesions, read_predictions
from mmlesion.registry import HOOKS

STEPS = []


@HOOKS.register_module(force=True)
class Witness(Hook):
    """Record each step's learning rate and pixel sums, and optionally raise KeyboardInterrupt."""

    def __init__(self, die_at=None):
        self.die_at = die_at

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.die_at:
            raise KeyboardInterrupt
        pixels = [round(x.sum().item()) for x in data_batch["inputs"]]
        STEPS.append((runner.iter, runner.optim_wrapper.get_lr()["lr"][0], pixels))


def train_and_record_steps(config, data, work_dir, interrupt_at=None, options=None, **arguments):
    hooks = {"custom_hooks": [{"type": "Witness", "die_at": interrupt_at}]}
    STEPS.clear()
    apis.train(
        apis.load_config(config, hooks | (options or {})), data, work_dir=work_dir, **arguments
    )
    return list(STEPS)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_tiny_config(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="module")
def trained_run(config, phantoms, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    return directory, train_and_record_steps(config, phantoms, directory)


def test_resumed_run_equals_uninterrupted_run(config, phantoms, trained_run, tmp_path):
    directory, uninterrupted = trained_run
    with pytest.raises(KeyboardInterrupt):
        train_and_record_steps(config, phantoms, tmp_path, interrupt_at=7)
    assert not (tmp_path / "model.safetensors").exists()
    options = {"resume": True, "train_dataloader.num_workers": 1}
    assert train_and_record_steps(config, phantoms, tmp_path, options=options) == uninterrupted[6:]
    peak = uninterrupted[0][1]
    assert [lr for _, lr, _ in uninterrupted] == pytest.approx(
        [peak * (1 + math.cos(math.pi * n / 12)) / 2 for n in range(12)]
    )
    if not torch.cuda.is_available():  # GPU reductions are nondeterministic
        torch.testing.assert_close(
            *(read_checkpoint(f / "latest.pth")["state_dict"] for f in (directory, tmp_path))
        )
    with pytest.raises(InputError, match="schedule of 12 steps, and this one has 15"):
        train_and_record_steps(
            config, phantoms, tmp_path, options={"resume": True, "train_cfg.max_epochs": 5}
        )


def test_time_budget_scales_schedule_and_persists_across_resume(
    config, phantoms, tmp_path, monkeypatch
):
    class Clock:  # five seconds per step
        monotonic = staticmethod(lambda: 5.0 * len(STEPS))

    monkeypatch.setattr(loops, "time", Clock)
    options = {"train_cfg.epoch_steps": 300}
    with pytest.raises(KeyboardInterrupt):
        train_and_record_steps(
            config, phantoms, tmp_path, interrupt_at=8, options=options, minutes=1
        )
    steps = (
        STEPS[1:7]
        + train_and_record_steps(config, phantoms, tmp_path, options=options | {"resume": True})[1:]
    )
    peak = steps[0][1]
    assert [lr for _, lr, _ in steps] == pytest.approx(
        [peak * (1 + math.cos(math.pi * n / 12)) / 2 for n in range(12)], abs=peak / 200
    )


def test_model_file_stores_best_weights_and_val_thresholds(config, phantoms, tmp_path):
    options = {
        "train_cfg.val_interval": 1,
        "train_cfg.epoch_steps": 20,
        "val_evaluator.0.iou": 0.1,
        "test_evaluator.0.iou": 0.1,
    }
    cfg = apis.load_config(config, options)
    model = apis.train(cfg, phantoms, work_dir=tmp_path)
    (log,) = tmp_path.glob("*/vis_data/scalars.json")
    logged = [
        row["froc/mean"]
        for row in map(json.loads, log.read_text().splitlines())
        if "froc/mean" in row
    ]
    froc, info = apis.test(cfg, model, phantoms, split="val").scores.froc, read_info(model)
    assert len(logged) == 4
    assert info.val["froc/mean"] == max(logged) == froc.mean_sensitivity > 0
    assert info.thresholds["4"] == pytest.approx(froc.get_thresholds([4])[0], rel=1e-4)
    assert list(log.parent.glob("events.out.tfevents*"))


def test_test_eval_and_detector_outputs_match(config, phantoms, trained_run, tmp_path, capsys):
    model, out = trained_run[0] / "model.safetensors", tmp_path / "found.csv"
    rule = ["--cfg-options", "test_evaluator.0.iou=0.05"]
    assert (
        main(
            [
                "test",
                str(config),
                str(model),
                "--data",
                str(phantoms),
                "--out",
                str(out),
                "--show-dir",
                str(tmp_path),
                *rule,
            ]
        )
        == 0
    )
    output = capsys.readouterr().out
    assert main(["eval", str(phantoms), str(out), "--iou", "0.05"]) == 0
    assert capsys.readouterr().out in output
    assert len(list(tmp_path.glob("overlays/*.jpg"))) == 5

    saved = read_predictions(out)
    np.testing.assert_allclose(saved["long_mm"], 2 * 1.25 * saved["a"], rtol=1e-5)
    name, columns = saved["image"][0], [*ELLIPSE, *BOX, "score", "long_mm"]
    detector = apis.LesionDetector(model, threshold=0)
    from_file = detector(phantoms.parent / name, spacing_mm=1.25)
    np.testing.assert_allclose(
        from_file[columns], saved.loc[saved["image"] == name, columns], rtol=1e-5, atol=1e-4
    )
    from PIL import Image

    hu = np.asarray(Image.open(phantoms.parent / name)) - 32768.0
    pd.testing.assert_frame_equal(detector(hu, spacing_mm=1.25)[columns], from_file[columns])


def test_table_without_val_split_trains_and_learns_labels(config, write_csv, tmp_path):
    for name, hu in ("a", 400), ("b", -1000):
        save_hu(
            tmp_path / f"{name}.png", np.pad(np.full((15, 15), hu), (5, 44), constant_values=-300)
        )
    data = write_csv("image,label,x1,y1,x2,y2\na.png,mass,5,5,20,20\nb.png,cyst,5,5,20,20")
    cfg = apis.load_config(config, {"train_cfg.epoch_steps": 15})
    model = apis.train(cfg, data, work_dir=tmp_path / "run")
    assert (read_info(model).classes, read_info(model).thresholds) == (["cyst", "mass"], {})
    predictions = apis.test(cfg, model, data, split="all").predictions
    assert predictions.groupby("image")["label"].first().tolist() == ["mass", "cyst"]

    first = model.read_bytes()
    apis.train(config, data, work_dir=tmp_path / "run", seed=1)
    assert [path.read_bytes() for path in tmp_path.glob("run/before_*/model.safetensors")] == [
        first
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train gpn_r18_fats", "neither a file nor a shipped config"),
        ("train {config}", "--data is required"),
        (
            "train {config} --data {data} --cfg-options model.bbox_head.type=GPNHed",
            "GPNHed is not in",
        ),
        (
            "train {config} --data {data} --cfg-options model.backbone.in_channels=3",
            "outputs 1 channels",
        ),
        ("test ellipse_rcnn_slim_ct {model} --data {data}", "not a model of this config"),
        ("test {config} {data} --data {data}", "is not a checkpoint"),
        ("test {config} {model} --data {data} --out {data}", "will not be overwritten"),
        ("test {config} {model} --data {data} --split tset", "no split 'tset'"),
    ],
)
def test_usage_errors_print_message_without_traceback(
    config, phantoms, trained_run, tmp_path, capsys, arguments, message
):
    line = arguments.format(
        config=config, data=phantoms, model=trained_run[0] / "model.safetensors"
    )
    assert main([*line.split(), "--work-dir", str(tmp_path)]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert "Traceback" not in error


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_graph_training_matches_eager_training(config, phantoms, tmp_path, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    sgd = {
        "optim_wrapper.optimizer": {"_delete_": True, "type": "SGD", "lr": 1e-3, "momentum": 0.9}
    }
    sgd["model.roi_head.jittered"] = 0  # a CUDA graph uses a different random sequence
    weights = []
    for graphs in True, False:
        train_and_record_steps(
            config, phantoms, tmp_path / str(graphs), options=sgd | {"train_cfg.cuda_graph": graphs}
        )
        weights.append(read_checkpoint(tmp_path / str(graphs) / "latest.pth")["state_dict"])
    torch.testing.assert_close(*weights, atol=2e-3, rtol=1e-2)
    assert len(replays) == 12

    synchronizing_train_cfg = {
        "assigner": {
            "_delete_": True,
            "type": "MaxIoUAssigner",
            "pos_iou_thr": 0.5,
            "neg_iou_thr": 0.3,
            "iou_calculator": {"type": "EllipseOverlaps2D"},
        }
    }
    assert (
        len(
            train_and_record_steps(
                config, phantoms, tmp_path, options={"model.train_cfg": synchronizing_train_cfg}
            )
        )
        == 12
    )
    assert len(replays) == 12


def test_checkpoint_cannot_run_code(config, phantoms, trained_run, tmp_path):
    marker = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    class Lookup:
        def __reduce__(self):
            return getattr, (torch.Tensor, "__init__")

    for payload in Payload(), Lookup():
        torch.save({"state_dict": payload}, tmp_path / "bad.pth")
        with pytest.raises(InputError, match="not opened"):
            read_checkpoint(tmp_path / "bad.pth")
    checkpoint = read_checkpoint(trained_run[0] / "latest.pth")
    checkpoint["meta"]["config"] = f"import os; os.mkdir({str(marker)!r})"
    torch.save(checkpoint, tmp_path / "latest.pth")
    assert train_and_record_steps(config, phantoms, tmp_path, options={"resume": True}) == []
    assert not marker.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"TopDownNeck"', '"os.system"', "not a registered component"),
        ('"TopDownNeck"', '"CameraMotionCompensation"', "not a registered component"),
        ('"type": "GPNHead"', '"type": "GPNHead", "_scope_": "this"', "scope"),
        (
            '"SlimResNet", "widths": [32, 64, 96], "blocks": [1, 1, 1], "out_indices": [1, 2], '
            '"waves": false',
            '"TimmBackbone", "name": "hf-hub:timm/resnet10t", "out_indices": [1, 2]',
            "timm has no model",
        ),
        ('"format_version": "1"', '"format_version": "2"', "newer mmlesion"),
    ],
)
def test_model_file_cannot_import_or_download(trained_run, tmp_path, old, new, message):
    model = trained_run[0] / "model.safetensors"
    with safe_open(model, "pt") as file:
        metadata = file.metadata()
    metadata = json.loads(json.dumps(metadata).replace(old, new)) | {
        "config": metadata["config"].replace(old, new)
    }
    save_file(load_file(model), tmp_path / "edited.safetensors", metadata)
    with pytest.raises(InputError, match=message):
        apis.LesionDetector(tmp_path / "edited.safetensors")


def test_partial_deeplesion_download_trains_and_marks_score_partial(
    config, get_real_dataset, tmp_path
):
    data, cfg = (
        get_real_dataset("deeplesion"),
        apis.load_config(config, {"train_cfg.max_epochs": 1}),
    )
    with pytest.raises(InputError, match="--skip-missing"):
        apis.train(cfg, data, work_dir=tmp_path)
    result = apis.test(
        cfg, apis.train(cfg, data, work_dir=tmp_path, skip_missing=True), data, skip_missing=True
    )
    assert result.scores.froc.images + result.scores.images_left_out == 4817
    assert "PARTIAL" in result.scores.scope
    assert set(result.predictions["image"]) < set(read_lesions(data)["image"])
