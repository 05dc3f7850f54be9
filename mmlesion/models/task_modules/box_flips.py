"""Test-time augmentation by flips for MMDetection's box detectors.

``DetTTAModel`` keeps the best pass's box and score. Averaging them, as ``EllipseRCNN`` does, also
lowers the score of a false positive that only one pass detects.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_flip, bbox_overlaps, get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import batched_nms

FLIP_DIMS = {"horizontal": (-1,), "vertical": (-2,), "diagonal": (-2, -1)}
_DEFAULT_IOU_THRESHOLD = 0.5


def predict_flipped(
    detector: Any, inputs: Tensor, samples: Sequence[DetDataSample], direction: str
) -> list[InstanceData]:
    """Detect on flipped ``inputs`` ``[B, C, H, W]``, and return boxes in unflipped pixels."""
    flipped = inputs.clone()
    for image, sample in zip(flipped, samples, strict=True):
        # Heads clip boxes to img_shape, so the padding must stay at the bottom and the right.
        content = image[:, : sample.img_shape[0], : sample.img_shape[1]]
        content.copy_(content.flip(FLIP_DIMS[direction]))
    results = detector.predict(flipped, copy.deepcopy(samples), rescale=False)
    for result in results:
        boxes = get_box_tensor(result.pred_instances.bboxes)
        result.pred_instances.bboxes = bbox_flip(boxes, result.img_shape, direction)
    return [result.pred_instances for result in results]


def fuse_passes(passes: Sequence[InstanceData], test_cfg: Mapping[str, Any]) -> InstanceData:
    """Merge the detections of several passes over one image.

    NMS clusters the boxes. A cluster's box is the score-weighted mean of its members, and its score
    is the mean over the passes of their best member, or of 0 for a pass without one.

    Args:
        passes: Each pass's ``bboxes``, ``scores`` and ``labels``, in the same coordinates.
        test_cfg: The last stage's options. ``nms.iou_threshold`` and ``max_per_img`` are used.
    """
    boxes = torch.cat([get_box_tensor(instances.bboxes) for instances in passes])
    scores = torch.cat([instances.scores for instances in passes])
    labels = torch.cat([instances.labels for instances in passes])
    if not len(boxes):
        return passes[0]
    iou_threshold = (test_cfg.get("nms") or {}).get("iou_threshold", _DEFAULT_IOU_THRESHOLD)
    leaders = batched_nms(boxes, scores, labels, iou_threshold)
    overlaps = bbox_overlaps(boxes[leaders], boxes) * (labels[leaders, None] == labels)
    cluster_indices = torch.arange(len(leaders), device=boxes.device)
    # A box without area overlaps nothing, including itself.
    clusters = overlaps.argmax(0).index_put((leaders,), cluster_indices)
    weights = (clusters == cluster_indices[:, None]) * scores.clamp(min=1e-12)  # [clusters, boxes]
    pass_weights = weights.split([len(instances) for instances in passes], 1)
    fused = InstanceData(
        bboxes=weights @ boxes / weights.sum(1, keepdim=True),
        scores=sum(part.amax(1) for part in pass_weights if part.numel()) / len(passes),
        labels=labels[leaders],
    )
    max_count = test_cfg.get("max_per_img") or -1
    return fused[fused.scores.argsort(descending=True)[: max_count if max_count > 0 else None]]
