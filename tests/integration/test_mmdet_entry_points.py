"""MMDetection and MMEngine entry points, hooks, loops and checkpoints with mmlesion configs."""

import functools
import http.server
import json
import runpy
import sys
import threading

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, run_subprocess, write_disc_table, write_edited_csv, write_short_config
from mmengine.config import Config
from safetensors.torch import load_file

from mmlesion import apis
from mmlesion.config.loading import list_shipped_configs
from mmlesion.errors import InputError
from mmlesion.models.backbones.timm_backbone import TimmBackbone
from mmlesion.models.losses.kl_loss import KLDivGaussianLoss
from mmlesion.utils import register_all_modules

SHORT_OPTIONS = {
    "train_cfg.max_epochs": 1,
    "train_cfg.epoch_steps": 2,
    "train_dataloader.batch_size": 2,
}
OFFLINE_OPTIONS = {"model.backbone.pretrained": False}
CONFIGS = {
    "ellipse_rcnn_slim_ct": SHORT_OPTIONS,
    "faster_rcnn_r18_ct": SHORT_OPTIONS | OFFLINE_OPTIONS,
    "ellipse_rcnn_slim_mammo_demo": SHORT_OPTIONS | {"train_cfg.minutes": None},
}


@pytest.fixture
def data(tmp_path):
    return write_disc_table(tmp_path, ["train"] * 4 + ["val", "test"])


@pytest.fixture(scope="module", params=CONFIGS)
def trained_run(request, phantoms, mammo_phantoms, tmp_path_factory):
    """Return the resolved config, the model file and one image of a short run."""
    data = mammo_phantoms if "mammo" in request.param else phantoms
    work_dir = tmp_path_factory.mktemp("run")
    config = apis.load_config(request.param, CONFIGS[request.param])
    model = apis.train(config, data, work_dir=work_dir)
    return work_dir / f"{request.param}.py", model, min(data.parent.rglob("*.png"))


def test_mmengine_runner_reproduces_run_from_resolved_config(trained_run, tmp_path):
    config, model, _ = trained_run
    script = f"""
from mmlesion.utils import register_all_modules
register_all_modules()
from mmengine.config import Config
from mmengine.runner import Runner
config = Config.fromfile({str(config)!r})
config.work_dir = {str(tmp_path)!r}
runner = Runner.from_cfg(config)
runner.train()
assert "froc/mean" in runner.test()
"""
    run_subprocess(sys.executable, "-c", script, cwd=ROOT)
    assert load_file(tmp_path / "model.safetensors").keys() == load_file(model).keys()
    records = [json.loads((path / "run.json").read_text()) for path in (tmp_path, model.parent)]
    assert records[0]["data"] == records[1]["data"]


@pytest.mark.parametrize("name", ["model.safetensors", "latest.pth"])
def test_inference_detector_matches_lesion_detector(trained_run, name):
    register_all_modules()
    from mmdet.apis import inference_detector, init_detector

    config, model_path, image = trained_run
    model = init_detector(config, str(model_path.with_name(name)), device="cpu")
    assert model.dataset_meta["classes"] == ("lesion",)
    scores = inference_detector(model, str(image)).pred_instances.scores
    expected = apis.LesionDetector(model_path, threshold=0, device="cpu")
    expected.info.expects.__dict__["pixel_mm"] = None  # the image file has no pixel spacing
    assert float(scores.max()) == pytest.approx(expected(image)["score"].max(), rel=0.02)


def test_init_detector_accepts_shipped_config_and_pretrained_model():
    register_all_modules()
    from mmdet.apis import init_detector

    from mmlesion.checkpoint.pretrained import resolve_model_path

    config = ROOT / "configs/ellipse_rcnn/ellipse_rcnn_slim_scan.py"
    model = init_detector(config, str(path := resolve_model_path("lung-nodule")), device="cpu")
    for name, tensor in load_file(path).items():
        assert torch.equal(model.state_dict()[name], tensor.to(model.state_dict()[name].dtype))


def test_checkpoint_hook_saves_model_file_and_resumable_checkpoints(data, tmp_path):
    hook = 'default_hooks.update(checkpoint=dict(_delete_=True, type="CheckpointHook", interval=1))'
    config = write_short_config(tmp_path, hook)
    expected = load_file(apis.train(config, data, work_dir=tmp_path / "a"))
    assert (tmp_path / "a/run.json").is_file()
    model = apis.train(config, data, work_dir=tmp_path / "b", resume=tmp_path / "a/epoch_1.pth")
    torch.testing.assert_close(load_file(model), expected)


def test_iter_based_loop_trains_validates_and_resumes(data, tmp_path):
    loop = 'train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=3, val_interval=2)'
    config = write_short_config(tmp_path, loop)
    for _ in range(2):
        model = apis.train(config, data, work_dir=tmp_path / "work", resume=True)
    assert "froc/mean" in apis.LesionDetector(model, threshold=0).info.val
    assert apis.test(config, tmp_path / "work/latest.pth", data).scores.froc.images == 1
    with pytest.raises(InputError, match="ScheduleLoop"):
        apis.train(config, data, work_dir=tmp_path / "work", minutes=1)


def test_epoch_based_loop_with_infinite_sampler_raises(data, tmp_path):
    config = write_short_config(
        tmp_path, 'train_cfg = dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs=1)'
    )
    with pytest.raises(InputError, match="never finish"):
        apis.train(config, data, work_dir=tmp_path / "work")


def test_one_cycle_scheduler_resumes(data, tmp_path):
    scheduler = 'dict(type="OneCycleLR", eta_max=0.01, total_steps=4, by_epoch=False)'
    config = write_short_config(tmp_path, f"param_scheduler = [{scheduler}]")
    weights = [
        load_file(apis.train(config, data, work_dir=tmp_path / "a", resume=True)) for _ in range(2)
    ]
    torch.testing.assert_close(*weights)


def test_gradients_accumulate_under_time_budget(data, tmp_path):
    config = write_short_config(tmp_path, "optim_wrapper = dict(accumulative_counts=2)")
    apis.train(config, data, work_dir=tmp_path / "work", minutes=0.05)
    from mmlesion.checkpoint.reading import read_checkpoint

    assert read_checkpoint(tmp_path / "work/latest.pth")["meta"]["iter"] > 2


def test_coco_metric_scores_tight_boxes(phantoms, tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    from mmlesion.cli import main

    config = apis.load_config("ellipse_rcnn_slim_scan")
    config.test_evaluator = [{"type": "CocoMetric"}]
    result = apis.test(config, "lung-nodule", phantoms, work_dir=tmp_path)
    assert main(["eval", str(phantoms), str(result.file), "--coco", str(tmp_path / "coco")]) == 0
    annotations = COCO(tmp_path / "coco/annotations.json")
    expected = COCOeval(
        annotations, annotations.loadRes(str(tmp_path / "coco/results.json")), "bbox"
    )
    expected.evaluate()
    expected.accumulate()
    expected.summarize()
    assert result.metrics["coco/bbox_mAP_50"] == pytest.approx(expected.stats[1], abs=0.002)
    assert expected.stats[1] > 0.3


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve ``tmp_path`` on localhost and yield its URL."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    "setting",
    ['load_from = "{}"', 'model.update(init_cfg=dict(type="Pretrained", checkpoint="{}"))'],
)
def test_mmdet_checkpoints_initialize_run_without_executing_code(
    data, tmp_path, server, setting, is_remote
):
    weights = load_file(
        apis.train(write_short_config(tmp_path), data, work_dir=tmp_path / "first", seed=5)
    )
    meta = {"mmdet_version": "2.6.0", "CLASSES": ("person",), "seed": None, "epoch": 12}
    torch.save({"meta": meta, "state_dict": weights}, tmp_path / "zoo.pth")
    torch.save(
        {"meta": CreatesFile(tmp_path / "marker"), "state_dict": weights}, tmp_path / "bad.pth"
    )

    def train_from_checkpoint(name):
        source = f"{server if is_remote else tmp_path}/{name}"
        text = f"{setting.format(source)}\noptim_wrapper = dict(optimizer=dict(lr=1e-9))"
        return apis.train(write_short_config(tmp_path, text), data, work_dir=tmp_path / "second")

    name = "bbox_head.conv_cls.weight"
    torch.testing.assert_close(load_file(train_from_checkpoint("zoo.pth"))[name], weights[name])
    with pytest.raises(InputError, match="weights_only loading rejects"):
        train_from_checkpoint("bad.pth")
    assert not (tmp_path / "marker").exists()


def test_kl_loss_on_boxes_matches_equation_14():
    (xt, yt, wt, ht), (xp, yp, wp, hp) = (10, 20, 4, 7), (12, 19, 5, 3)
    expected = wt**2 / wp**2 + ht**2 / hp**2 + (xp - xt) ** 2 / wp**2 + (yp - yt) ** 2 / hp**2
    expected = (expected + np.log(wp**2 / wt**2) + np.log(hp**2 / ht**2) - 2) / 2
    prediction = torch.tensor(
        [[xp - wp, yp - hp, xp + wp, yp + hp], [0.0, 0, 8, 8]], requires_grad=True
    )
    target = torch.tensor([[xt - wt, yt - ht, xt + wt, yt + ht], [0.0, 0, 0, 0]])
    weight = torch.tensor([[1.0] * 4, [0.0] * 4])
    loss = KLDivGaussianLoss()(prediction, target, weight, avg_factor=1)
    loss.backward()
    assert loss.item() == pytest.approx(expected, rel=1e-5) and prediction.grad.isfinite().all()


def test_kl_loss_receives_decoded_boxes_in_mmdet_detector():
    from mmlesion.models import build_detector

    (detector,) = build_detector(apis.load_config("short_faster_rcnn_kl").model).detectors
    assert detector.rpn_head.reg_decoded_bbox and detector.roi_head.bbox_head.reg_decoded_bbox


def test_gpn_head_in_retinanet_trains_and_predicts_ellipses(phantoms, tmp_path):
    (tmp_path / "a.py").write_text("""
_base_ = "mmlesion::baselines/retinanet_r18_ct.py"
model = dict(
    backbone=dict(pretrained=False),
    bbox_head=dict(
        _delete_=True, type="GPNHead", in_channels=64, feat_channels=64,
        anchor_generator=dict(type="AnchorGenerator", scales=[2], ratios=[1], strides=[4, 8, 16]),
        bbox_coder=dict(type="ElongationCoder"),
        loss_cls=dict(type="SoftFocalLoss"), loss_bbox=dict(type="KLDivGaussianLoss"),
    ),
    train_cfg=dict(_delete_=True, assigner=dict(type="GaussianAssigner")),
    test_cfg=dict(_delete_=True),
)
""")
    config = apis.load_config(tmp_path / "a.py", SHORT_OPTIONS)
    model = apis.train(config, phantoms, work_dir=tmp_path / "work")
    angles = apis.test(config, model, phantoms).predictions["angle_deg"]
    assert (angles % 90).nunique() > 2


@pytest.mark.parametrize(
    ("name", "out_indices", "expected_sizes"),
    [
        ("swin_tiny_patch4_window7_224", [0, 1], [(24, 40), (12, 20)]),
        ("vit_tiny_patch16_224", [2], [(6, 10)]),
        ("mobilenetv3_small_100", [1, 2], [(24, 40), (12, 20)]),
    ],
)
def test_timm_backbones_accept_any_size_and_have_no_unused_trainable_parameters(
    name, out_indices, expected_sizes
):
    backbone = TimmBackbone(name=name, out_indices=out_indices, in_channels=1, pretrained=False)
    backbone.freeze_unused_parameters()
    maps = backbone(torch.randn(2, 1, 96, 160))
    assert [tuple(x.shape[2:]) for x in maps] == expected_sizes
    sum(x.sum() for x in maps).backward()
    assert all(
        (parameter.grad is not None) == parameter.requires_grad
        for parameter in backbone.parameters()
    )


def test_label_with_braces_round_trips_through_resolved_config(data, tmp_path):
    labels = ["{{ fileDirname }}", "{{_base_.model}}"]
    data = write_edited_csv(data, "labeled.csv", lambda table: table.assign(label=labels * 3))
    apis.train(write_short_config(tmp_path), data, work_dir=tmp_path / "work")
    assert Config.fromfile(tmp_path / "work/tiny.py").train_dataloader.dataset.classes == labels


def test_misspelled_top_level_key_raises(tmp_path):
    with pytest.raises(InputError, match=r"load_form\. Did you mean 'load_from'"):
        apis.load_config(write_short_config(tmp_path, 'load_form = "a.pth"'))


def test_child_config_extends_pipeline_variables_after_preprocessing(tmp_path):
    (tmp_path / "a.py").write_text("""
_base_ = "mmlesion::baselines/faster_rcnn_r18_ct.py"
*steps, packing = _base_.train_pipeline
train_pipeline = [*steps, dict(type="RandomFlip", prob=0.5), packing]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
del steps, packing
""")
    steps = apis.load_config(tmp_path / "a.py").train_dataloader.dataset.pipeline
    by_type = {step.type: step for step in steps}
    assert by_type["RandomResample"].crop == 96 and by_type["RandomFlip"].prob == 0.5


def test_option_addresses_pipeline_step_by_type():
    config = apis.load_config("ellipse_rcnn_slim_ct", {"test_pipeline.LoadCT.cache": "disk"})
    loaders = config.train_dataloader, config.val_dataloader, config.test_dataloader
    assert [loader.dataset.pipeline[0].cache for loader in loaders] == ["memory", "disk", "disk"]
    for key, message in ("LoadCt.cache", "one of LoadCT"), ("LoadCT.cahce", "mean 'cache'"):
        with pytest.raises(InputError, match=message):
            apis.load_config("ellipse_rcnn_slim_ct", {f"train_pipeline.{key}": "disk"})


@pytest.mark.parametrize("path", list_shipped_configs().values(), ids=list_shipped_configs())
def test_shipped_pipeline_variables_match_dataloader_pipelines(path):
    config = apis.load_config(path)
    assert config.train_pipeline == config.train_dataloader.dataset.pipeline
    assert config.test_pipeline == config.test_dataloader.dataset.pipeline


def test_model_index_lists_all_configs_with_documented_results():
    imports = yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]
    models = [m for name in imports for m in yaml.safe_load((ROOT / name).read_text())["Models"]]
    assert {model["Name"]: ROOT / model["Config"] for model in models} == list_shipped_configs()
    assert all((ROOT / model.get("Weights", "")).exists() for model in models)
    page = (ROOT / "docs/model_zoo.md").read_text()
    assert page == runpy.run_path(str(ROOT / "tools/write_model_zoo.py"))["make_page"]()
    assert all(model["Name"] in page for model in models if model["Results"])
