"""Tests of test-time flips for MMDetection's box detectors."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmlesion import apis
from mmlesion.errors import InputError
from mmlesion.models.builder import build_detector
from mmlesion.models.task_modules.box_flips import FLIP_DIMS, fuse_passes, predict_flipped


def make_instances(*rows):
    values = torch.tensor(rows, dtype=torch.float32).reshape(-1, 6)
    return InstanceData(bboxes=values[:, :4], scores=values[:, 4], labels=values[:, 5].long())


class NonzeroRegionDetector:
    def predict(self, inputs, samples, rescale):
        for image, sample in zip(inputs, samples, strict=True):
            points = image[0].nonzero().flip(1)
            sample.pred_instances = make_instances([*points.amin(0), *points.amax(0) + 1, 1, 0])
        return samples


@given(st.sampled_from(list(FLIP_DIMS)), st.integers(0, 20), st.integers(0, 10))
def test_flipped_boxes_map_back_in_padded_batch(direction, x, y):
    inputs = torch.zeros(1, 1, 32, 32)
    inputs[..., y : y + 3, x : x + 5] = 1
    samples = [DetDataSample(metainfo={"img_shape": (14, 27)})]
    [instances] = predict_flipped(NonzeroRegionDetector(), inputs, samples, direction)
    assert instances.bboxes.tolist() == [[x, y, x + 5, y + 3]]


def test_fusion_matches_worked_example():
    passes = [
        make_instances([0, 0, 10, 10, 0.6, 0], [50, 50, 60, 60, 0.9, 0], [5, 5, 5, 5, 0.1, 0]),
        make_instances([2, 0, 12, 10, 0.6, 0], [50, 50, 60, 60, 0.3, 1]),
        make_instances(),
    ]
    fused = fuse_passes(passes, {"nms": {"iou_threshold": 0.5}, "max_per_img": 3})
    assert fused.bboxes.round(decimals=3).tolist() == [[1, 0, 11, 10]] + [[50, 50, 60, 60]] * 2
    assert fused.scores.tolist() == pytest.approx([0.4, 0.3, 0.1])
    assert fused.labels.tolist() == [0, 0, 1]
    assert len(fuse_passes([make_instances()] * 2, {})) == 0


@pytest.mark.parametrize("name", ["faster_rcnn_r18_ct", "retinanet_r18_ct"])
def test_scores_with_flips_are_flip_invariant(name):
    options = {"model.amp": False, "model.backbone.pretrained": False}
    config = apis.load_config(name, options | {"model.test_cfg.flips": ["horizontal"]})
    torch.manual_seed(0)
    model = build_detector(config.model).eval()
    image = 255 * torch.rand(1, 64, 64)
    scores = []
    for inputs in image, image.flip(-1):
        sample = DetDataSample(metainfo={"img_shape": (64, 64)})
        with torch.no_grad():
            [result] = model.test_step({"inputs": [inputs], "data_samples": [sample]})
        scores.append(result.pred_instances.scores[:5])
    assert len(scores[0]) == 5
    torch.testing.assert_close(*scores)
    with pytest.raises(InputError, match="'horizontal'"):
        apis.load_config(name, {"model.test_cfg.flips": ["horizontl"]})
