import pytest
import torch
from torch.testing import assert_close

from mmlesion.apis import load_config
from mmlesion.errors import InputError

# isort: split
from mmcv import ops
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss


def test_nms_suppresses_overlapping_box(device):
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [8, 0, 18, 10]], device=device)
    assert ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7], device=device), 0.5)[1].tolist() == [1, 2]


def test_roi_align_samples_ramp_and_is_differentiable(device):
    ramp = (torch.arange(8.0, device=device) + 0.5).expand(1, 1, 8, 8).clone().requires_grad_()
    pooled = ops.RoIAlign(2, spatial_scale=0.5)(
        ramp, torch.tensor([[0.0, 4, 4, 12, 12]], device=device)
    )
    pooled.sum().backward()
    assert pooled.flatten().tolist() == [3, 5, 3, 5]
    assert_close(ramp.grad[0, 0, 2:6, 2:6], torch.full((4, 4), 0.25, device=device))


def test_focal_loss_matches_mmdet_python_implementation(device):
    logits, labels = (
        torch.randn(6, 2, device=device, requires_grad=True),
        torch.arange(6, device=device) % 3,
    )
    actual = ops.sigmoid_focal_loss(logits, labels)
    expected = py_sigmoid_focal_loss(logits, torch.eye(3, device=device)[labels, :2], avg_factor=6)
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


def test_unpatched_op_raises_error_naming_compiled_mmcv():
    with pytest.raises(InputError, match="needs a compiled mmcv"):
        ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))


def test_configs_can_inherit_from_mmdet(tmp_path):
    (tmp_path / "mine.py").write_text("_base_ = 'mmdet::_base_/models/faster-rcnn_r50_fpn.py'")
    assert load_config(tmp_path / "mine.py").model.backbone.depth == 50


def test_inherited_mmdet_config_contributes_model_without_coco_pipeline(tmp_path):
    (tmp_path / "mine.py").write_text(
        "_base_ = ['mmdet::yolox/yolox_tiny_8xb8-300e_coco.py',"
        " 'mmlesion::_base_/datasets/ct_crops.py']"
    )
    cfg = load_config(tmp_path / "mine.py")
    assert cfg.model.type == "YOLOX"
    assert cfg.train_dataloader.dataset.type == "LesionDataset"
    assert "batch_augments" not in cfg.model.data_preprocessor


@pytest.mark.parametrize(
    "name",
    [
        "atss/atss_r50_fpn_1x_coco.py",
        "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
        "centernet/centernet_r18_8xb16-crop512-140e_coco.py",
        "dynamic_rcnn/dynamic-rcnn_r50_fpn_1x_coco.py",
        "pisa/retinanet-r50_fpn_pisa_1x_coco.py",
        "reppoints/reppoints-moment_r50_fpn_1x_coco.py",
        "ssd/ssd300_coco.py",
        "tood/tood_r50_fpn_1x_coco.py",
        "yolo/yolov3_d53_8xb8-320-273e_coco.py",
    ],
)
def test_declared_head_options_cover_mmdetection_configs(tmp_path, name):
    bases = [f"mmdet::{name}", "mmlesion::_base_/datasets/ct_crops.py"]
    (tmp_path / "stock.py").write_text(f"_base_ = {bases}")
    assert load_config(tmp_path / "stock.py").model.test_cfg
    with pytest.raises(InputError, match="unknown config key"):
        load_config(tmp_path / "stock.py", {"model.test_cfg.window_size": 3})
