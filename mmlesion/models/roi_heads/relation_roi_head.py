"""Faster R-CNN's second stage, with a cross-view relation after its shared layers."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from mmdet.models.layers import multiclass_nms
from mmdet.models.roi_heads import ConvFCBBoxHead, StandardRoIHead
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmlesion.geometry import box_to_ellipse
from mmlesion.models.options import RelationTestOptions
from mmlesion.models.relations.base import (
    DefaultType,
    Related,
    apply_relation,
    build_relation,
    get_key_count,
)
from mmlesion.models.relations.linking import compute_link_loss, link_views
from mmlesion.registry import MODELS
from mmlesion.structures import ViewPairs, find_partner_views

_DEFAULT_RELATION = DefaultType("CrossViewRelation")


@MODELS.register_module()
class RelationBBoxHead(ConvFCBBoxHead):
    """MMDetection's ``ConvFCBBoxHead``, split after its shared layers to insert a relation.

    It accepts that head's arguments, and uses only its fully connected layers.
    """

    def extract_shared_features(self, pooled: Tensor) -> Tensor:
        """Apply the shared fully connected layers to the ``pooled`` RoI features."""
        return self._apply_layers(self.shared_fcs, pooled.flatten(1))

    def forward(self, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return class logits and box deltas for the features ``regions`` ``[N, D]``."""
        logits = self.fc_cls(self._apply_layers(self.cls_fcs, regions))
        deltas = self.fc_reg(self._apply_layers(self.reg_fcs, regions))
        return logits, deltas

    @staticmethod
    def _apply_layers(layers: Any, x: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x).relu()
        return x


@MODELS.register_module()
class RelationRoIHead(StandardRoIHead):
    """The second stage of ``TwoViewRelationRCNN``.

    Args:
        bbox_roi_extractor: MMDetection's ``SingleRoIExtractor``.
        bbox_head: A ``RelationBBoxHead``.
        relation: A relation between two views, by default of type ``CrossViewRelation``.
        keys: The number of top proposals of the other view that a region attends to. Training also
            uses proposals as keys, because sampled regions include the annotations and would leak
            them.
        loss_weights: The weights of Eq. 6: the class and box losses of CC, then of MLO. Other views
            count as CC. Defaults to (1, 2, 1, 2).
        proposal_share: The first stage's weight in the geometric mean of the two stages' scores.
            Defaults to 0.
        train_cfg: The detector sets it.
        test_cfg: The detector sets it.
    """

    def __init__(
        self,
        *,
        bbox_roi_extractor: dict,
        bbox_head: dict,
        relation: Annotated[dict, _DEFAULT_RELATION],
        keys: int,
        loss_weights: Sequence[float] = (1, 2, 1, 2),
        proposal_share: float = 0,
        train_cfg: dict | None = None,
        test_cfg: RelationTestOptions | None = None,
    ) -> None:
        super().__init__(bbox_roi_extractor, bbox_head, train_cfg=train_cfg, test_cfg=test_cfg)
        self.relation = build_relation(
            relation, _DEFAULT_RELATION, self.bbox_head.shared_out_channels
        )
        self.keys = get_key_count(self.relation, keys)
        self.loss_weights = loss_weights
        self.proposal_share = proposal_share

    def forward(
        self,
        maps: Sequence[Tensor],
        boxes: list[Tensor],
        key_counts: list[int],
        samples: Sequence[DetDataSample],
    ) -> tuple[Related, ViewPairs]:
        """Apply the relation to each image's ``boxes``, whose first ``key_counts`` are keys."""
        levels = maps[: self.bbox_roi_extractor.num_inputs]
        pooled = self.bbox_roi_extractor(levels, bbox2roi(boxes))
        box_counts = [len(image_boxes) for image_boxes in boxes]
        features = pad_sequence(
            self.bbox_head.extract_shared_features(pooled).split(box_counts), batch_first=True
        )
        shapes = box_to_ellipse(pad_sequence(boxes, batch_first=True))
        row_count = max(1, *(len(sample.get("gt_instances", ())) for sample in samples))
        pairs = ViewPairs.create(samples, row_count, features.device).select_keys(
            _make_length_mask(key_counts, features.device)
        )
        return apply_relation(self.relation, features, shapes, pairs), pairs

    def loss(
        self,
        maps: Sequence[Tensor],
        proposals: list[InstanceData],
        samples: Sequence[DetDataSample],
    ) -> dict[str, Tensor]:
        """Compute the class and box losses per view, and the link loss if there are links."""
        sampled = []
        boxes = []
        lesion_indices = []  # per region, or -1 for background
        key_counts = [min(self.keys, len(image_proposals)) for image_proposals in proposals]
        for image_proposals, sample, key_count in zip(proposals, samples, key_counts, strict=True):
            priors = InstanceData(priors=image_proposals.bboxes)
            gt_instances = sample.gt_instances
            assigned = self.bbox_assigner.assign(
                priors, gt_instances, sample.get("ignored_instances")
            )
            key_lesion_indices = assigned.gt_inds[:key_count] - 1
            result = self.bbox_sampler.sample(assigned, priors, gt_instances)
            sampled.append(result)
            boxes.append(torch.cat([image_proposals.bboxes[:key_count], result.priors]))
            background = torch.full_like(result.neg_inds, -1)
            lesion_indices.append(
                torch.cat([key_lesion_indices, result.pos_assigned_gt_inds, background])
            )
        related, pairs = self(maps, boxes, key_counts, samples)

        losses = {}
        for view, weights in ("cc", self.loss_weights[:2]), ("mlo", self.loss_weights[2:]):
            image_indices = [
                index
                for index, image_sample in enumerate(samples)
                if (image_sample.get("view") == "MLO") == (view == "mlo")
            ]
            image_features = [
                related.features[index, key_counts[index] : len(boxes[index])]
                for index in image_indices
            ]
            features = torch.cat([related.features[0, :0], *image_features])
            view_losses = self._compute_box_losses(
                features, [sampled[index] for index in image_indices]
            )
            for name, weight in zip(("loss_cls", "loss_bbox"), weights, strict=True):
                losses[f"{view}_{name}"] = weight * view_losses[name]
        if related.links is not None:
            lesion_index = pad_sequence(lesion_indices, batch_first=True, padding_value=-1)
            is_valid = _make_length_mask(
                [len(image_boxes) for image_boxes in boxes], lesion_index.device
            )
            losses["loss_link"] = compute_link_loss(
                related.links, lesion_index >= 0, lesion_index.clamp(min=0), pairs, is_valid
            )
        return losses

    def predict(
        self,
        maps: Sequence[Tensor],
        proposals: list[InstanceData],
        samples: Sequence[DetDataSample],
    ) -> list[InstanceData]:
        """Return each image's detections in input pixels.

        If the relation returns attention, ``attended`` is the box of the other view's key with the
        largest contribution, and ``attention`` is its fraction of the total.
        """
        boxes = [image_proposals.bboxes for image_proposals in proposals]
        key_counts = [min(self.keys, len(image_boxes)) for image_boxes in boxes]
        related, pairs = self(maps, boxes, key_counts, samples)
        detections = []
        for image_index, partner_index in enumerate(find_partner_views(samples)):
            features = related.features[image_index, : len(boxes[image_index])]
            instances, region_indices = self._predict_single_image(
                features, proposals[image_index], samples[image_index]
            )
            if (
                related.attention is not None
                and partner_index is not None
                and key_counts[partner_index]
            ):
                instances.attention, key_indices = related.attention[
                    image_index, region_indices
                ].max(-1)
                instances.attended = boxes[partner_index][key_indices]
            detections.append((instances, region_indices))
        if related.links is not None:
            link_views(detections, related.links.sigmoid() * pairs.has_key[:, None], samples)
        return [instances for instances, _ in detections]

    def _compute_box_losses(self, features: Tensor, sampled: list[Any]) -> dict[str, Tensor]:
        logits, deltas = self.bbox_head(features)
        if not len(features):  # an empty sum is 0, and still gives every weight a gradient
            return {"loss_cls": logits.sum(), "loss_bbox": deltas.sum()}
        rois = bbox2roi([result.priors for result in sampled])
        result = self.bbox_head.loss_and_target(logits, deltas, rois, sampled, self.train_cfg)
        return result["loss_bbox"]

    def _predict_single_image(
        self, regions: Tensor, image_proposals: InstanceData, sample: DetDataSample
    ) -> tuple[InstanceData, Tensor]:
        """Return one image's detections after NMS, and their region indices."""
        logits, deltas = self.bbox_head(regions)
        if not len(regions):
            empty = regions.new_zeros(0, dtype=torch.long)
            return InstanceData(
                bboxes=image_proposals.bboxes, scores=image_proposals.scores, labels=empty
            ), empty
        decoded = self.bbox_head._predict_by_feat_single(
            bbox2roi([image_proposals.bboxes]), logits, deltas, sample.metainfo
        )
        proposal_weight = self.proposal_share
        scores = (
            decoded.scores ** (1 - proposal_weight)
            * image_proposals.scores[:, None] ** proposal_weight
        )
        scored_boxes, labels, index = multiclass_nms(
            decoded.bboxes,
            scores,
            -1,
            self.test_cfg.nms,
            self.test_cfg.max_per_img,
            return_inds=True,
        )
        instances = InstanceData(
            bboxes=scored_boxes[:, :4], scores=scored_boxes[:, 4], labels=labels
        )
        return instances, index // self.bbox_head.num_classes


def _make_length_mask(lengths: list[int], device: torch.device) -> Tensor:
    """Return a mask ``[B, max(lengths)]`` of the first ``lengths[i]`` entries of each row."""
    return torch.arange(max(lengths), device=device) < torch.tensor(lengths, device=device)[:, None]
