"""Postprocessing of a batch's candidates into each image's detections.

B  images       N  candidates per image       K  keys of the other view
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmlesion.geometry import ellipse_nms, ellipse_to_box
from mmlesion.models.finite import check_outputs
from mmlesion.models.options import EllipseRCNNTestOptions, GPNHeadTestOptions
from mmlesion.models.relations.linking import link_views
from mmlesion.models.relations.matching import match_views
from mmlesion.models.task_modules.limits import extend_limit, find_surplus
from mmlesion.structures import EllipseBoxes, find_partner_views


class Candidates(NamedTuple):
    """The model's tensor outputs before NMS, which are also the outputs of ``export``'s graph."""

    logits: Tensor  # [B, N]
    labels: Tensor  # [B, N]
    ellipses: Tensor  # [B, N, 5]
    links: Tensor | None = None  # [B, N, K]
    attributes: Mapping[str, Tensor] = {}  # [B, N] for each AttributeHead


def to_detections(
    candidates: Candidates,
    samples: Sequence[DetDataSample],
    options: EllipseRCNNTestOptions,
    attribute_heads: Mapping[str, Any] | None = None,
) -> list[InstanceData]:
    """Return each image's detections after NMS, by descending score, in input pixels.

    The detections of paired views are linked if there are matching options or link logits.
    """
    logits, labels, ellipses, links, attributes = candidates
    check_outputs([logits.sigmoid(), ellipses])  # a score of 0 has no finite logit
    if (keep_score_thr := options.get("keep_score_thr")) is not None:
        limit = options.get("proposals") or options["nms_pre"]
        is_surplus = find_surplus(logits.sigmoid(), limit, keep_score_thr)
        logits = logits.masked_fill(is_surplus, -torch.inf)
    detections = [
        apply_nms(ellipses[index], logits[index], labels[index], sample.img_shape, options)
        for index, sample in enumerate(samples)
    ]
    if matching := options.get("matching"):
        match_views([instances for instances, _ in detections], samples, matching)
    elif links is not None:
        link_views(detections, links.sigmoid(), samples)
    for name, head in (attribute_heads or {}).items():
        if not attributes[name].isnan().any():
            means = _average_linked(detections, attributes[name], samples)
            for (instances, _), mean in zip(detections, means, strict=True):
                instances.set_field(head.activate(mean), name)
    return [_sort_by_score(instances) if matching else instances for instances, _ in detections]


def _sort_by_score(instances: InstanceData) -> InstanceData:
    return instances[instances.scores.argsort(descending=True, stable=True)]


def _average_linked(
    detections: Sequence[tuple[InstanceData, Tensor]],
    logits: Tensor,
    samples: Sequence[DetDataSample],
) -> Iterator[Tensor]:
    """Yield each image's values, averaged over linked detections."""
    values_by_image = [
        row[candidate_indices]
        for row, (_, candidate_indices) in zip(logits, detections, strict=True)
    ]
    for image_index, partner_index in enumerate(find_partner_views(samples)):
        instances = detections[image_index][0]
        mean = values_by_image[image_index]
        if partner_index is not None:
            is_linked = (instances.lesion[:, None] == detections[partner_index][0].lesion).to(
                mean.dtype
            )
            mean = (mean + is_linked @ values_by_image[partner_index]) / (1 + is_linked.sum(1))
        yield mean


def apply_nms(
    ellipses: Tensor,
    logits: Tensor,
    labels: Tensor,
    image_shape: Sequence[int],
    options: GPNHeadTestOptions,
) -> tuple[InstanceData, Tensor]:
    """Return one image's detections after NMS, and their candidate indices."""
    height, width = image_shape[:2]
    x, y = ellipses[:, :2].unbind(1)
    is_inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
    valid_indices = (is_inside & ~logits.isneginf()).nonzero()[:, 0]  # -inf marks padding
    ellipses, logits, labels = (values[valid_indices] for values in (ellipses, logits, labels))
    iou_threshold = options["nms"]["iou_threshold"]
    max_count = extend_limit(options["max_per_img"], logits[None], options.get("keep_score_thr"))
    if options["nms"]["shape"] == "box":
        from torchvision.ops import batched_nms  # slow to import, and not needed for CT

        keep = batched_nms(ellipse_to_box(ellipses), logits, labels, iou_threshold)[:max_count]
    else:
        keep = ellipse_nms(ellipses, logits, iou_threshold, labels=labels, max_kept=max_count)
    instances = InstanceData(
        bboxes=EllipseBoxes(ellipses[keep]),
        scores=logits[keep].sigmoid(),
        labels=labels[keep],
    )
    return instances, valid_indices[keep]


def flatten_outputs(outputs: Any) -> dict[str, Tensor]:
    """Return the tensors of ``Candidates`` or an ``RoIHeadOutput`` by ONNX output name."""
    fields = outputs._asdict()
    attributes = fields.pop("attributes")
    return {name: x for name, x in (fields | attributes).items() if x is not None}


def restore_outputs(output_type: Any, tensors: Mapping[str, Tensor]) -> Any:
    """Invert :func:`flatten_outputs`."""
    attributes = dict(tensors)
    fields = [attributes.pop(name, None) for name in output_type._fields[:-1]]
    return output_type(*fields, attributes)
