"""Assignment of training targets to the anchors of a batch.

B images, A anchors per image, G lesion rows per image, P positive anchors per image. The batched
assigners return static shapes and need no device synchronization.
"""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from mmengine.structures import InstanceData
from torch import Tensor

from mmlesion.geometry import compute_squared_mahalanobis
from mmlesion.models.options import GPNTrainOptions
from mmlesion.models.task_modules.ignoring import assign_with_ignored, get_centers
from mmlesion.registry import TASK_UTILS
from mmlesion.structures import EllipseBoxes, PaddedLesions

_IGNORE_RADIUS_SIGMAS = 2.5


@dataclass(frozen=True)
class Targets:
    """The training targets and loss weights of a batch's anchors."""

    lesion: Tensor  # [B, A] the assigned lesion's row; arbitrary where score is 0
    score: Tensor  # [B, A] 0 for background, up to 1 on a lesion
    score_weight: Tensor  # [B, A] normalized: the loss is the weighted sum
    positives: Tensor  # [B, P] anchor indices, padded with anchors of weight 0
    shape_weight: Tensor  # [B, P] sums to 1, or to 0 in a batch with no lesion
    sampled: Tensor | None = None  # [B, S] sampled anchor indices; all others have weight 0


class BatchAssigner(Protocol):
    """The interface of an assigner that processes a full batch."""

    def assign_batch(self, anchors: Tensor, lesions: PaddedLesions) -> Targets:
        """Assign ``lesions`` to ``anchors`` ``[A, 4]``."""
        ...


def build_assigner(train_cfg: GPNTrainOptions) -> BatchAssigner:
    """Build the assigner of ``train_cfg``, adapting an MMDetection assigner to batches."""
    assigner = TASK_UTILS.build(train_cfg["assigner"])
    if hasattr(assigner, "assign_batch"):
        return assigner
    sampler = TASK_UTILS.build(train_cfg.get("sampler", {"type": "PseudoSampler"}))
    if train_cfg.get("batched", True) and BatchedMaxIoU.can_replace(assigner, sampler):
        return BatchedMaxIoU(assigner, sampler)
    return PerImageAssigner(assigner, sampler)


@dataclass
class PerImageAssigner:
    """Hard targets from any of mmdet's assigners and samplers."""

    assigner: Any
    sampler: Any

    def assign_batch(self, anchors: Tensor, lesions: PaddedLesions) -> Targets:
        """Assign and sample ``anchors`` ``[A, 4]`` for each image separately."""
        priors = InstanceData(priors=anchors)
        lesion_index = anchors.new_zeros(len(lesions.table), len(anchors), dtype=torch.long)
        positive = lesion_index.bool()
        negative = lesion_index.bool()
        for image_index, ellipses in enumerate(lesions.ellipses):
            targets, ignored = (
                InstanceData(
                    bboxes=EllipseBoxes(ellipses[mask]), labels=lesions.labels[image_index, mask]
                )
                for mask in (lesions.is_target[image_index], lesions.is_ignored[image_index])
            )
            assigned = assign_with_ignored(self.assigner.assign, priors, targets, ignored)
            sampling_result = self.sampler.sample(assigned, priors, targets)
            lesion_index[image_index] = (assigned.gt_inds - 1).clamp(min=0)  # targets come first
            positive[image_index, sampling_result.pos_inds] = True
            negative[image_index, sampling_result.neg_inds] = True
        return _make_hard_targets(lesion_index, positive, negative, int(positive.sum(1).max()))


@dataclass
class BatchedMaxIoU:
    """A batched :class:`PerImageAssigner` for ``MaxIoUAssigner`` and ``RandomSampler``."""

    assigner: MaxIoUAssigner
    sampler: RandomSampler

    @staticmethod
    def can_replace(assigner: Any, sampler: Any) -> bool:
        """Return whether this class supports ``assigner`` and ``sampler`` as configured."""
        return (
            (type(assigner), type(sampler)) == (MaxIoUAssigner, RandomSampler)
            and isinstance(assigner.neg_iou_thr, float)
            and assigner.gt_max_assign_all
            and assigner.match_low_quality
            and sampler.neg_pos_ub < 0
        )

    def assign_batch(self, anchors: Tensor, lesions: PaddedLesions) -> Targets:
        """Assign and sample ``anchors`` ``[A, 4]`` for all images at once."""
        assigner = self.assigner
        lesion_shape = lesions.is_target.shape
        iou = assigner.iou_calculator(lesions.ellipses.flatten(0, 1), anchors).unflatten(
            0, lesion_shape
        )
        is_target = lesions.is_target[..., None]
        is_valid = (lesions.is_target | lesions.is_ignored)[..., None]
        max_iou_per_lesion = iou.amax(2, keepdim=True)
        is_best_anchor = (iou == max_iou_per_lesion) & (max_iou_per_lesion >= assigner.min_pos_iou)
        max_iou_per_anchor, lesion_index = iou.where(is_target, -1).max(1)
        # As in mmdet, a lesion's best anchors are assigned to it even if another lesion has a
        # higher IoU, and the last such lesion takes precedence.
        low_quality_match = (
            (is_best_anchor & is_target)
            * torch.arange(1, lesion_shape[1] + 1, device=anchors.device)[:, None]
        ).amax(1)
        lesion_index = lesion_index.where(low_quality_match == 0, low_quality_match - 1)
        positive = (low_quality_match > 0) | (max_iou_per_anchor >= assigner.pos_iou_thr)
        overlaps_lesion = ((is_best_anchor | (iou >= assigner.neg_iou_thr)) & is_valid).any(1)
        negative = ~(positive | overlaps_lesion | _is_inside_ignored(anchors, lesions))

        max_positives = int(self.sampler.num * self.sampler.pos_fraction)
        positive = _sample_anchors(positive, max_positives, max_positives)
        negative = _sample_anchors(
            negative, self.sampler.num - positive.sum(1, keepdim=True), self.sampler.num
        )
        targets = _make_hard_targets(lesion_index, positive, negative, max_positives)
        sampled = targets.score_weight.topk(min(self.sampler.num, len(anchors)), sorted=False)
        return replace(targets, sampled=sampled.indices)


@TASK_UTILS.register_module()
class GaussianAssigner:
    """Soft targets from a Gaussian with the shape of each lesion.

    The anchor nearest a lesion's center has the score 1. All lesions have equal weight in the shape
    loss, regardless of size.

    Args:
        spread: The Gaussian's sigma, as a fraction of each semi-axis. Defaults to 0.4.
        min_sigma: The minimum sigma in pixels. About half the stride gives a small lesion several
            anchors. Defaults to 2.
        min_score: Anchors with a lower target score are excluded from the shape loss. Defaults to
            0.1.
        max_positives: The maximum number of anchors per image in the shape loss. Defaults to 128.
        size_sigma: The Gaussian's sigma over the log ratio of anchor size to lesion size. Each
            anchor size then has its own scores, so a mass and the region around it can both be
            detected. Defaults to None, which distinguishes anchors only by their centers.
    """

    def __init__(
        self,
        *,
        spread: float = 0.4,
        min_sigma: float = 2,
        min_score: float = 0.1,
        max_positives: int = 128,
        size_sigma: float | None = None,
    ) -> None:
        self.spread = spread
        self.min_sigma = min_sigma
        self.size_sigma = size_sigma
        self.min_score = min_score
        self.max_positives = max_positives

    def assign_batch(self, anchors: Tensor, lesions: PaddedLesions) -> Targets:
        """Compute soft targets and loss weights for ``anchors`` ``[A, 4]``."""
        gaussians = lesions.ellipses.clone()
        gaussians[..., 2:4] = (gaussians[..., 2:4] * self.spread).clamp(min=self.min_sigma)
        distance = compute_squared_mahalanobis(
            get_centers(anchors), gaussians[:, :, None]
        )  # [B, G, A], in sigmas
        # Exclude anchors inside an ignored lesion or its Gaussian from the classification loss.
        is_near = distance < max(1 / self.spread, _IGNORE_RADIUS_SIGMAS) ** 2
        size_weight: Tensor | float = 1
        if self.size_sigma:
            radius = (anchors[:, 2:] - anchors[:, :2]).prod(1).sqrt() / 2
            lesion_radius = (
                lesions.ellipses[..., 2:4].prod(-1, keepdim=True).sqrt().clamp(*radius.aminmax())
            )
            size_penalty = ((lesion_radius / radius).log() / self.size_sigma).square()
            distance = distance + size_penalty
            is_near = is_near & (size_penalty < _IGNORE_RADIUS_SIGMAS**2)
            # A large lesion has many positive anchors: scale their total weight to a small one's.
            size_weight = (self.min_sigma / self.spread / radius).clamp(max=1).square()
        heatmap = ((distance.amin(-1, keepdim=True) - distance) / 2).clamp_(min=-30).exp_()
        score, lesion_index = (heatmap * lesions.is_target[..., None]).max(1)
        loss_mask = (score >= self.min_score) | ~(is_near & lesions.is_ignored[..., None]).any(1)
        score_weight = loss_mask * size_weight / lesions.is_target.sum().clamp(min=1)

        positive_scores = score * (score >= self.min_score)
        positives = (
            (positive_scores * size_weight)
            .topk(min(self.max_positives, len(anchors)), sorted=False)
            .indices
        )
        weight = positive_scores.gather(1, positives)
        positive_lesion_index = lesion_index.gather(1, positives)
        weight_sums = torch.zeros_like(gaussians[..., 0]).scatter_add_(
            1, positive_lesion_index, weight
        )
        weight = weight / weight_sums.gather(1, positive_lesion_index).clamp(min=1e-6)
        return Targets(lesion_index, score, score_weight, positives, _normalize_weights(weight))


def _normalize_weights(weight: Tensor) -> Tensor:
    return weight / weight.sum().clamp(min=1e-6)


def _is_inside_ignored(anchors: Tensor, lesions: PaddedLesions) -> Tensor:
    is_inside = compute_squared_mahalanobis(get_centers(anchors), lesions.ellipses[:, :, None]) <= 1
    return (is_inside & lesions.is_ignored[..., None]).any(1)


def _sample_anchors(eligible: Tensor, count: int | Tensor, max_count: int) -> Tensor:
    """Randomly select up to ``count`` (at most ``max_count``) eligible anchors per image."""
    random_keys = torch.rand(eligible.shape, device=eligible.device) + eligible
    indices = random_keys.topk(min(max_count, random_keys.shape[1])).indices
    is_within_count = (torch.arange(indices.shape[1], device=indices.device) < count).expand_as(
        indices
    )
    return torch.zeros_like(eligible).scatter_(1, indices, is_within_count) & eligible


def _make_hard_targets(
    lesion_index: Tensor, positive: Tensor, negative: Tensor, max_positives: int
) -> Targets:
    score = positive.float()
    weight, positives = score.topk(min(max_positives, score.shape[1]), sorted=False)
    return Targets(
        lesion_index,
        score,
        _normalize_weights(score + negative),
        positives,
        _normalize_weights(weight),
    )
