"""Config options are applied or rejected, so an ablation never silently equals its baseline."""

import numpy as np
import pytest
import torch
from helpers import write_disc_table, write_short_config
from PIL import Image

from mmlesion import apis
from mmlesion.config.loading import list_shipped_configs
from mmlesion.errors import InputError
from mmlesion.models import build_detector

CT = "ellipse_rcnn_slim_ct"


@pytest.mark.parametrize(
    ("config", "option", "suggestion"),
    [
        (CT, "model.test_cfg.round=2", "'rounds'"),
        (CT, "model.train_cfg.proposal=2", "'proposals'"),
        (CT, "model.train_cfg.assigner.sprd=2", "'spread'"),
        (CT, "model.test_cfg.nms.iou_thr=0.3", "'iou_threshold'"),
        (CT, "model.roi_head.pool.contex=2", "'context'"),
        (CT, "model.test_cfg.nms.shape=boxes", "'box'"),
        (CT, "model.test_cfg.flips=[horizontl]", "'horizontal'"),
        (CT, "model.test_cfg.flips=horizontal", "must be a list"),
        (CT, "model.amp=off", "True or False"),
        (CT, "model.bbox_head.loss_bbox.type=SmoothL1", "'SmoothL1Loss'"),
        (CT, "model.bbox_head.num_classes=3", "classes come from the data"),
        (CT, "model.bbox_head.test_cfg.nms_pre=3", "model.test_cfg"),
        (CT, "modle.amp=False", "'model'"),
        (CT, "lr=0.1", "unknown config key"),
        (CT, "test_cfg.nms_pre=5", "unknown config key"),
        (CT, "train_cfg.max_epoch=3", "'max_epochs'"),
        (CT, "optim_wrapper.optimizer.weight_deacy=0", "'weight_decay'"),
        (CT, "optim_wrapper.clip_grad.max_nrom=1", "'max_norm'"),
        (CT, "param_scheduler.0.start_facter=1", "'start_factor'"),
        (CT, "train_dataloader.batchsize=2", "'batch_size'"),
        (CT, "train_dataloader.dataset.pipeline.1.shape=elipse", "'ellipse'"),
        (CT, "default_hooks.loger.interval=1", "'logger'"),
        (CT, "randomness.sead=1", "'seed'"),
        (CT, "test_evaluator.0.protocol=3DCEE", "'3dce'"),
        (CT, "preprocessing.spacing=1", "'spacing_mm'"),
        (CT, "preprocessing.size=256", "these pipelines support spacing_mm"),
        (CT, "preprocessing.windows=[0,100]", "must be a list"),
        ("ellipse_rcnn_slim_mammo", "model.roi_head.relation.block=0", "'blocks'"),
        ("gpn_r18_small", "model.test_cfg.flips=[vertical]", "unknown config key"),
        ("cvr_rcnn_r101_cbis", "model.test_cfg.max_per_img=5", "unknown config key"),
        ("cvr_rcnn_r101_cbis", "model.test_cfg.rcnn.score_thr=0.5", "unknown config key"),
        ("cvr_rcnn_r101_cbis", "model.train_cfg.rpn.sampler.nums=5", "'num'"),
        ("cvr_rcnn_r18_small", "model.test_cfg.rpn.nms.shape=circle", "ellipse, box"),
        ("faster_rcnn_r18_ct", "model.test_cfg.rcnn.score_threshold=0", "'score_thr'"),
        ("retinanet_r18_ct", "model.test_cfg.nms.iou=0.3", "unknown config key"),
        ("ssd_r101_mixed_cbis", "model.detector.train_cfg.neg_pos_ratoi=1", "'neg_pos_ratio'"),
    ],
)
def test_invalid_config_option_raises_before_loading_data(mmlesion, config, option, suggestion):
    assert suggestion in mmlesion.expect_error(
        "train", config, "--data", "nowhere", "--cfg-options", option
    )


@pytest.mark.parametrize("line", ["model = dict(test_cfg=dict(flip=[]))", "trian_cfg = dict(a=1)"])
def test_config_file_typo_raises_but_user_variables_are_allowed(tmp_path, line):
    apis.load_config(write_short_config(tmp_path, "scales = dict(small=1)"))
    with pytest.raises(InputError, match="Did you mean"):
        apis.load_config(write_short_config(tmp_path, line))


def test_config_modified_in_python_is_validated():
    cfg = apis.load_config(CT)
    cfg.model.test_cfg.round = 2
    with pytest.raises(InputError, match="rounds"):
        apis.train(cfg, "nowhere")


def get_pipeline_values(cfg, key):
    pipelines = [cfg[f"{stage}_dataloader"].dataset.pipeline for stage in ("train", "val", "test")]
    return [step[key] for pipeline in pipelines for step in pipeline if key in step]


@pytest.mark.parametrize("name", list_shipped_configs())
def test_preprocessing_option_sets_scale_of_all_pipelines(name):
    key = "size" if get_pipeline_values(apis.load_config(name), "size") else "spacing_mm"
    assert get_pipeline_values(apis.load_config(name, {f"preprocessing.{key}": 3}), key) == [
        3,
        3,
        3,
    ]


@pytest.mark.parametrize(
    "name", [CT, "gpn_r18_small", "retinanet_r18_ct", "ellipse_rcnn_r50_deeplesion"]
)
def test_input_channels_follow_windows_and_slice_offsets(name, tmp_path):
    options = {
        "preprocessing.windows": [[-1000, 0], [0, 400]],
        "preprocessing.offsets_mm": [-2, 0, 2],
    }
    cfg = apis.load_config(name, options)
    assert get_pipeline_values(cfg, "offsets_mm") == [[-2, 0, 2]] * 3
    with torch.no_grad():
        maps = build_detector(cfg.model).eval().extract_feat(torch.zeros(1, 6, 64, 64))
    assert len(maps[0]) == 1


def test_child_config_overrides_step_set_by_preprocessing(tmp_path):
    (tmp_path / "mine.py").write_text(
        f"_base_ = 'mmlesion::ellipse_rcnn/{CT}_demo.py'\n"
        "_base_.test_dataloader.dataset.pipeline[1].spacing_mm = 2"
    )
    assert get_pipeline_values(apis.load_config(tmp_path / "mine.py"), "spacing_mm") == [
        1.25,
        1.25,
        2,
    ]


def test_printed_config_round_trips(mmlesion, tmp_path):
    option = "preprocessing.windows=[[0,1],[2,3]]"
    (tmp_path / "printed.py").write_text(mmlesion("print-config", CT, "--cfg-options", option))
    assert apis.load_config(tmp_path / "printed.py").model.backbone.in_channels == 2


def test_browse_overlay_aligns_with_lesion_pixels(tmp_path):
    cfg = apis.load_config(CT, {"train_dataloader.dataset.pipeline.2.near_lesion": 1})
    montage_path = apis.browse(
        cfg, write_disc_table(tmp_path, ["train"]), tmp_path / "out", count=1
    )
    red, _, blue = np.asarray(Image.open(montage_path))[:300].astype(int).transpose(2, 0, 1)
    outline, disc = (np.argwhere(mask).mean(0) for mask in (red - blue > 100, blue > 150))
    assert outline == pytest.approx(disc, abs=3)


@pytest.mark.parametrize("baseline", ["faster_rcnn_r18", "retinanet_r18"])
@pytest.mark.parametrize(
    ("modality", "config_suffix"), [("ct", "slim_ct"), ("mammo", "slim_mammo_256")]
)
def test_equal_time_baselines_use_identical_dataloaders(baseline, modality, config_suffix):
    baseline_config = apis.load_config(f"{baseline}_{modality}_equal")
    expected = apis.load_config(f"ellipse_rcnn_{config_suffix}")
    assert baseline_config.train_dataloader == expected.train_dataloader
    assert baseline_config.test_dataloader == expected.test_dataloader
