"""Regression tests for defaults that used to be unsafe."""

import numpy as np
import pytest
import torch
from chests import PIXEL_MM, make_chest_volume
from helpers import SLICE_MODEL, write_disc_table, write_short_config
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import nn

from mmlesion import apis
from mmlesion.checkpoint.model_file import load_model, save_model
from mmlesion.errors import InputError
from mmlesion.models import build_detector

MMDET_CONFIGS = {
    "fcos": "fcos/fcos_r18_fpn_gn-head-center-normbbox-centeronreg-giou_8xb8-amp-lsj-200e_coco.py",
    "atss": "atss/atss_r18_fpn_8xb8-amp-lsj-200e_coco.py",
    "retinanet": "retinanet/retinanet_r18_fpn_1x_coco.py",
}


def build_mmdet_detector(tmp_path, name):
    lines = [f'_base_ = "mmdet::{MMDET_CONFIGS[name]}"']
    lines.append("model = dict(backbone=dict(init_cfg=None), bbox_head=dict(stacked_convs=1))")
    (tmp_path / "stock.py").write_text("\n".join(lines))
    from mmengine.config import Config

    return build_detector(Config.fromfile(tmp_path / "stock.py").model)


@pytest.mark.parametrize("name", MMDET_CONFIGS)
def test_mmdet_detector_keeps_low_scores_and_excludes_ignored_lesions_from_loss(tmp_path, name):
    model = build_mmdet_detector(tmp_path, name)
    head = model.detectors[0].bbox_head
    assert head.test_cfg["score_thr"] == 0
    sample = DetDataSample(metainfo={"img_shape": (128, 128), "pad_shape": (128, 128)})
    for key, box in ("gt_instances", [8.0, 8, 40, 40]), ("ignored_instances", [72.0, 72, 120, 120]):
        setattr(sample, key, InstanceData(bboxes=torch.tensor([box]), labels=torch.tensor([0])))
    logits = []
    classifier = next(
        m for key, m in head.named_children() if key.endswith("_cls") and "loss" not in key
    )
    classifier.register_forward_hook(lambda _, inputs, output: logits.append(output))
    model.half_precision.enabled = False
    losses = model.loss(torch.randn(1, 3, 128, 128), [sample])
    (gradient,) = torch.autograd.grad(model.parse_losses(losses)[0], logits[0])
    assert gradient.shape[2:] == (16, 16)
    assert not gradient[..., 11:13, 11:13].any() and gradient[..., 1, 14].any()


def test_pixel_lengths_scale_with_image_size(tmp_path):
    def get_depth_scale(text):
        (tmp_path / "a.py").write_text(
            f'_base_ = "mmlesion::ellipse_rcnn/ellipse_rcnn_slim_mammo.py"\n{text}'
        )
        return apis.load_config(tmp_path / "a.py").model.test_cfg.matching.depth_scale

    halved = "preprocessing = dict(size=208)\n"
    assert get_depth_scale(halved) == pytest.approx(get_depth_scale("") / 2, abs=0.06)
    assert (
        get_depth_scale(halved + "model = dict(test_cfg=dict(matching=dict(depth_scale=7)))") == 7
    )


def test_per_image_threshold_is_not_applied_to_scan(tmp_path):
    hu = make_chest_volume([(-110, -50, -12.5, 14)])
    spacing = {"spacing_mm": PIXEL_MM, "slice_interval_mm": 2.5}
    with pytest.raises(InputError, match="no score threshold for a whole scan"):
        apis.LesionDetector(SLICE_MODEL)(hu, **spacing)
    network, _, info = load_model(SLICE_MODEL)
    info.thresholds["scan"] = 0.9999
    save_model(path := tmp_path / "model.safetensors", network.state_dict(), info)
    detector = apis.LesionDetector(path)
    assert len(detector(hu[5], spacing_mm=PIXEL_MM)) and detector(hu, **spacing).empty


def test_scan_model_requires_slice_interval():
    with pytest.raises(InputError, match="slice_interval_mm"):
        apis.LesionDetector("lung-nodule")(make_chest_volume(), spacing_mm=PIXEL_MM)


def test_resumed_optimizer_state_matches_parameter_memory_layout(tmp_path):
    from mmengine.hooks import Hook
    from mmengine.registry import HOOKS

    strides = []

    @HOOKS.register_module(force=True)
    class StrideRecorder(Hook):
        def before_train(self, runner):
            for parameter, state in runner.optim_wrapper.optimizer.state.items():
                tensors = [x for x in state.values() if getattr(x, "ndim", 0) == 4]
                strides.extend((parameter.stride(), tensor.stride()) for tensor in tensors)

    data = write_disc_table(tmp_path, ["train"] * 4)
    hook = 'custom_hooks = [dict(type="mmengine.StrideRecorder")]\n'
    for channels_last in True, False:
        config = write_short_config(tmp_path, f"{hook}model.update(channels_last={channels_last})")
        apis.train(config, data, work_dir=tmp_path / "work", resume=True)
    assert strides and all(expected == actual for expected, actual in strides)


@pytest.mark.parametrize("name", ["efficientnet_b0", "regnetx_002"])
def test_sync_bn_preserves_timm_activations(name):
    import timm

    from mmlesion.engine.runner import convert_to_sync_bn

    network = timm.create_model(name, features_only=True)
    images = torch.randn(2, 3, 64, 64)
    with torch.no_grad():
        expected = network.eval()(images)[1]
        converted = convert_to_sync_bn(network).eval()
        np.testing.assert_allclose(converted(images)[1], expected, atol=1e-5)
    assert any(isinstance(module, nn.SyncBatchNorm) for module in converted.modules())
