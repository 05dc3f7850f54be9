"""A second stage that samples each proposal in its local frame, scores it and refines it.

B  images       R  regions per image       G  lesion rows per image       C  classes

R is constant, so a step has static shapes and needs no device synchronization.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmlesion.errors import InputError
from mmlesion.geometry import canonicalize_ellipses, compute_squared_mahalanobis
from mmlesion.geometry.overlap import compute_dense_ellipse_iou
from mmlesion.models.backbones.slim_resnet import make_conv_block
from mmlesion.models.losses.shape_loss import compute_shape_loss, should_decode_ellipses
from mmlesion.models.options import EllipseRCNNTestOptions, PoolOptions
from mmlesion.models.relations.base import (
    DefaultType,
    apply_relation,
    build_relation,
    get_key_count,
)
from mmlesion.models.relations.linking import compute_link_loss
from mmlesion.models.roi_heads.base import AttributeHead, FeatureMaps, LesionRoIHead, Proposals
from mmlesion.models.roi_heads.ellipse_frame import compute_deltas, pool_ellipses, refine_ellipses
from mmlesion.models.roi_heads.malignancy import MalignancyHead
from mmlesion.models.task_modules.detections import Candidates, to_detections
from mmlesion.registry import MODELS
from mmlesion.structures import PaddedLesions, ViewPairs

_PRIOR_PROBABILITY = 0.1
_DEFAULT_RELATION = DefaultType("AnatomyRelation")


class RoIHeadOutput(NamedTuple):
    """The per-region outputs of ``EllipseRoIHead``."""

    logits: Tensor  # [B, R, C]
    deltas: Tensor  # [B, R, 5]
    ellipses: Tensor  # [B, R, 5]
    links: Tensor | None  # [B, R, keys] logits that a key of the other view is the same lesion
    attributes: Mapping[str, Tensor] = {}  # [B, R] for each AttributeHead


@MODELS.register_module()
class EllipseRoIHead(LesionRoIHead):
    """The second stage of ``EllipseRCNN``.

    It samples a patch around each proposal, and applies convolutions, one hidden layer and, for two
    views, a relation.

    Args:
        in_channels: The channel count of the pooled input: the image, or the finest feature map.
        pool: The patch; see ``PoolOptions``.
        convs: The (width, stride) of each convolution on a patch.
        features: The size of the hidden layer.
        loss_cls: A sigmoid loss that takes soft targets, such as ``SoftFocalLoss``.
        loss_bbox: The shape loss, averaged over the positive regions.
        reg_decoded_bbox: Pass decoded ellipses to ``loss_bbox`` instead of deltas from the
            proposal. Defaults to None, which follows the loss's ``takes_ellipses``.
        num_classes: Training sets it from the data. Defaults to 1.
        from_pixels: Pool the image instead of the finest feature map, so that the first stage can
            be coarse and cheap. Defaults to False.
        relation: A relation between two views, by default of type ``AnatomyRelation``. Defaults to
            None, for single images.
        keys: The number of top proposals of the other view that the relation attends to. Defaults
            to 8.
        jittered: The number of training regions per image made by adding noise to its lesions.
            Defaults to 2.
        noise: The standard deviation of that noise, as deltas. Defaults to 0.15.
        min_iou: A proposal with a lower exact IoU is background. Defaults to 0.2.
        quality: The IoU range of a refined ellipse over which its target score rises from 0 to 1.
            With None, every positive region has the target 1. Defaults to (0.2, 0.8).
        malignancy_weight: The weight of the loss that trains each finding's ``malignancy`` on the
            column ``pathology``. It requires a ``relation``. Defaults to 0, which disables that
            output.
        test_cfg: The detector sets it.
    """

    manages_precision = True
    takes_padded_lesions = True

    def __init__(
        self,
        *,
        in_channels: int,
        pool: PoolOptions,
        convs: Sequence[Sequence[int]],
        features: int,
        loss_cls: dict,
        loss_bbox: dict,
        reg_decoded_bbox: bool | None = None,
        num_classes: int = 1,
        from_pixels: bool = False,
        relation: Annotated[dict | None, _DEFAULT_RELATION] = None,
        keys: int = 8,
        jittered: int = 2,
        noise: float = 0.15,
        min_iou: float = 0.2,
        quality: Sequence[float] | None = (0.2, 0.8),
        malignancy_weight: float = 0,
        test_cfg: EllipseRCNNTestOptions | None = None,
    ) -> None:
        super().__init__()
        self.pool = pool
        self.num_classes = num_classes
        self.from_pixels = from_pixels
        self.jittered = jittered
        self.noise = noise
        self.min_iou = min_iou
        self.quality = quality
        self.test_cfg = test_cfg or {}
        self.loss_cls = MODELS.build(loss_cls)
        self.loss_bbox = MODELS.build(loss_bbox)
        self.reg_decoded_bbox = should_decode_ellipses(self.loss_bbox, reg_decoded_bbox)

        widths = [in_channels, *(width for width, _ in convs)]
        strides = [stride for _, stride in convs]
        layers = zip(pairwise(widths), strides, strict=True)
        self.convs = nn.Sequential(
            *(make_conv_block(*channels, stride) for channels, stride in layers)
        )
        side = pool["size"] // math.prod(strides)
        self.fc = nn.Linear(widths[-1] * side**2, features)
        self.fc_size = nn.Linear(2, features, bias=False)  # a patch does not encode region size
        self.norm = nn.LayerNorm(features)
        self.relation = build_relation(relation, _DEFAULT_RELATION, features) if relation else None
        self.keys = get_key_count(self.relation, keys)
        self.fc_cls = nn.Linear(features, num_classes)
        self.fc_reg = nn.Linear(features, 5)
        for layer, bias in (
            (self.fc_cls, math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))),
            (self.fc_reg, 0),
        ):
            nn.init.normal_(layer.weight, std=0.001)
            nn.init.constant_(layer.bias, bias)
        if malignancy_weight and self.relation is None:
            raise InputError(
                "roi_head.malignancy_weight needs roi_head.relation, "
                "because malignancy is predicted from both views"
            )
        self.malignancy_weight = malignancy_weight
        self.malignancy = MalignancyHead(features) if malignancy_weight else None

        self.reads_feature_maps = not from_pixels
        self.relates_views = self.relation is not None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "loss" in vars(cls) and "takes_padded_lesions" not in vars(cls):
            cls.takes_padded_lesions = False  # an overridden loss expects samples by default

    @property
    def attribute_heads(self) -> dict[str, AttributeHead]:
        """The ``AttributeHead`` children, by name."""
        children = self.named_children()
        return {name: child for name, child in children if isinstance(child, AttributeHead)}

    def forward(
        self, images: Tensor, maps: Sequence[Tensor], regions: Tensor, pairs: ViewPairs | None
    ) -> RoIHeadOutput:
        """Score and refine ``regions`` ``[B, R, 5]``."""
        source = images if self.from_pixels else maps[0]
        stride = images.shape[-1] / source.shape[-1]
        patches = self.convs(pool_ellipses(source, stride, regions, **self.pool))
        hidden = self.fc(patches.permute(0, 2, 3, 1).flatten(1)).unflatten(0, regions.shape[:2])
        with torch.autocast(images.device.type, enabled=False):
            size = self.fc_size(regions[..., 2:4].log() - 2)
            hidden = self.norm(hidden.float() + size).relu()
            links = None
            if self.relation is not None and pairs is not None:
                hidden, links, _ = apply_relation(self.relation, hidden, regions, pairs)
            logits = self.fc_cls(hidden)
            deltas = self.fc_reg(hidden) / 4
            attributes = {name: head(hidden) for name, head in self.attribute_heads.items()}
            return RoIHeadOutput(
                logits, deltas, refine_ellipses(regions, deltas), links, attributes
            )

    def loss(
        self,
        x: FeatureMaps,
        rpn_results_list: Proposals,
        batch_data_samples: list[DetDataSample] | Tensor,
    ) -> dict[str, Tensor]:
        """Compute the losses. ``batch_data_samples`` may be the tensor of a ``PaddedLesions``."""
        lesions = PaddedLesions.create(batch_data_samples)
        pairs = self.make_view_pairs(batch_data_samples, lesions.table.shape[1], x.images.device)
        return self.compute_loss_from_tensors(x, rpn_results_list, lesions, pairs)

    def compute_loss_from_tensors(
        self, x: FeatureMaps, proposals: Proposals, lesions: PaddedLesions, pairs: ViewPairs | None
    ) -> dict[str, Tensor]:
        """Run the head on ``proposals`` and jittered ``lesions``, and compute the losses."""
        device = x.images.device.type
        with torch.autocast(device, enabled=False):
            regions = self.insert_jittered_lesions(proposals.ellipses, lesions)
        pairs = self.add_keys(pairs, regions)
        refined = self(x.images, x, regions, pairs)
        with torch.autocast(device, enabled=False):
            return self.loss_by_feat(refined, regions, lesions, pairs)

    def predict(
        self,
        x: FeatureMaps,
        rpn_results_list: Proposals,
        batch_data_samples: list[DetDataSample],
        rescale: bool = False,
    ) -> list[InstanceData]:
        """Predict in one pass. ``EllipseRCNNInferer`` adds flips and iterative refinement."""
        regions = rpn_results_list.ellipses
        pairs = self.make_view_pairs(batch_data_samples, 0, x.images.device)
        output = self(x.images, x, regions, self.add_keys(pairs, regions))
        output = output._replace(ellipses=canonicalize_ellipses(output.ellipses))
        candidates = self.make_candidates(output, rpn_results_list.scores, self.test_cfg)
        return to_detections(candidates, batch_data_samples, self.test_cfg, self.attribute_heads)

    @staticmethod
    def make_candidates(
        output: RoIHeadOutput, proposal_scores: Tensor, options: EllipseRCNNTestOptions
    ) -> Candidates:
        """Score each region by the weighted geometric mean of the two stages' scores."""
        weight = options["proposal_share"]
        scores = proposal_scores[..., None] ** weight * output.logits.sigmoid() ** (1 - weight)
        logits, labels = scores.logit().max(-1)
        return Candidates(logits, labels, output.ellipses, output.links, output.attributes)

    def make_view_pairs(
        self, samples: list[DetDataSample] | Tensor, row_count: int, device: torch.device
    ) -> ViewPairs | None:
        """Return the view pairs of ``samples``, or None without a relation or for a tensor."""
        if self.relation is None or isinstance(samples, Tensor):
            return None
        return ViewPairs.create(samples, row_count, device)

    def insert_jittered_lesions(self, proposals: Tensor, lesions: PaddedLesions) -> Tensor:
        """Replace each image's last proposals with jittered lesions.

        The first proposals are the relation's keys, which must not leak annotations.
        """
        top_proposals, last_proposals = proposals.split(
            [proposals.shape[1] - self.jittered, self.jittered], 1
        )
        target_count = lesions.is_target.sum(1, keepdim=True)
        sampled_index = (
            torch.rand_like(last_proposals[..., 0]) * target_count
        ).long()  # targets come first
        gt_ellipses = lesions.ellipses.take_along_dim(sampled_index[..., None], 1)
        gt_ellipses[..., 2:4].clamp_(min=0.5)
        jittered_ellipses = canonicalize_ellipses(
            refine_ellipses(gt_ellipses, torch.randn_like(gt_ellipses) * self.noise)
        )
        return torch.cat(
            [top_proposals, jittered_ellipses.where(target_count[..., None] > 0, last_proposals)], 1
        )

    def loss_by_feat(
        self,
        refined: RoIHeadOutput,
        regions: Tensor,
        lesions: PaddedLesions,
        pairs: ViewPairs | None,
    ) -> dict[str, Tensor]:
        """Assign ``lesions`` to ``regions``, and compute the losses of the output ``refined``."""
        stacked_ellipses = torch.stack([regions, refined.ellipses.detach()])[:, :, :, None]
        iou_before, iou_after = compute_dense_ellipse_iou(
            stacked_ellipses, lesions.ellipses[:, None]
        ).float()  # [B, R, G]
        max_iou, lesion_index = (iou_before * lesions.is_target[:, None]).max(-1)
        positive = max_iou >= self.min_iou
        is_inside = (
            compute_squared_mahalanobis(regions[:, :, None, :2], lesions.ellipses[:, None]) <= 1
        )
        overlaps_lesion = is_inside | (iou_before >= self.min_iou)
        is_on_ignored = (overlaps_lesion & lesions.is_ignored[:, None]).any(-1)

        target_score = positive.float()
        if self.quality:
            low, high = self.quality
            refined_iou = iou_after.gather(2, lesion_index[..., None])[..., 0]
            target_score = target_score * ((refined_iou - low) / (high - low)).clamp(0, 1)
        labels = lesions.labels.gather(1, lesion_index)[..., None]
        cls_targets = torch.zeros_like(refined.logits).scatter_(2, labels, target_score[..., None])
        loss_cls = self.loss_cls(
            refined.logits.flatten(0, 1), cls_targets.flatten(0, 1), reduction_override="none"
        )
        loss_cls = (
            loss_cls.view(positive.numel(), -1).sum(-1) * (positive | ~is_on_ignored).flatten()
        )

        pred = refined.ellipses
        target = lesions.ellipses.take_along_dim(lesion_index[..., None], 1)
        if not self.reg_decoded_bbox:
            pred = refined.deltas
            target = compute_deltas(regions, target)
        loss_arguments = pred.flatten(0, 1), target.flatten(0, 1), positive.flatten().float()
        loss_bbox = compute_shape_loss(self.loss_bbox, *loss_arguments) / positive.sum().clamp(
            min=1
        )

        losses = {"roi_loss_cls": loss_cls.mean(), "roi_loss_bbox": loss_bbox}
        if refined.links is not None and pairs is not None:
            losses["loss_link"] = compute_link_loss(refined.links, positive, lesion_index, pairs)
        if self.malignancy is not None and pairs is not None:
            assert pairs.malignant is not None
            malignant = pairs.malignant.gather(1, lesion_index)
            loss = self.malignancy.loss(refined.attributes["malignancy"], malignant, positive)
            losses["loss_malignancy"] = self.malignancy_weight * loss
        return losses

    def add_keys(self, pairs: ViewPairs | None, regions: Tensor) -> ViewPairs | None:
        """Return ``pairs`` with each image's first ``keys`` regions selected as keys."""
        if pairs is None:
            return None
        return pairs.select_keys(torch.ones_like(regions[:, : self.keys, 0], dtype=torch.bool))
