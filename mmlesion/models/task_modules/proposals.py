"""Proposal clustering with a fixed output size, without loops or device synchronization."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from mmlesion.geometry import compute_squared_mahalanobis, fuse_ellipses
from mmlesion.models.options import ProposalOptions
from mmlesion.models.roi_heads.base import Proposals

_NON_MAXIMUM_PENALTY = 4.0
_MIN_SCORE = 1e-12


def filter_local_maxima(logits: Tensor, maps: Sequence[Tensor]) -> Tensor:
    """Penalize logits ``[B, A, C]`` that are not local maxima among anchors of their size.

    Otherwise the many cells of one large lesion would displace every small lesion from the top k.
    """
    cell_counts = [x.shape[2] * x.shape[3] for x in maps]
    levels = (
        logits.detach()
        .view(len(logits), sum(cell_counts), -1, logits.shape[2])
        .split(cell_counts, 1)
    )
    penalized_levels = []
    for level, x in zip(levels, maps, strict=True):
        max_logits = level.amax(-1).mT.unflatten(2, x.shape[2:])
        is_non_maximum = max_logits < max_pool2d(max_logits, 3, 1, 1)
        penalized_levels.append(
            level - _NON_MAXIMUM_PENALTY * is_non_maximum.flatten(2).mT[..., None]
        )
    return torch.cat(penalized_levels, 1).flatten(1, 2)


def cluster_proposals(
    ellipses: Tensor, logits: Tensor, count: int, radius: float, size_ratio: float | None = None
) -> tuple[Tensor, Tensor]:
    """Fuse similar candidates into a fixed number of proposals.

    A candidate that is similar to no higher-scoring one seeds a cluster, whose members are fused
    with score weights. The cluster's score is the mean over passes of its highest score.

    Args:
        ellipses: ``[F, B, N, 5]``, from F passes over B images.
        logits: ``[F, B, N]``.
        count: The number of proposals per image.
        radius: Two candidates are similar if each one's center is within this fraction of the
            other's semi-axes.
        size_ratio: The maximum size ratio of similar candidates.

    Returns:
        Ellipses ``[B, count, 5]`` and their scores ``[B, count]``, by descending score.
    """
    pass_count = len(logits)
    ellipses = torch.cat(list(ellipses), 1)
    scores = torch.cat(list(logits), 1).sigmoid().clamp(min=_MIN_SCORE)
    contains_center = (
        compute_squared_mahalanobis(ellipses[:, :, None, :2], ellipses[:, None]) <= radius**2
    )
    if size_ratio:
        areas = ellipses[..., 2] * ellipses[..., 3]
        contains_center = contains_center & (areas[..., None] <= areas[:, None] * size_ratio**2)
    is_similar = contains_center & contains_center.mT
    is_suppressed = (is_similar & (scores[:, None] > scores[..., None])).any(-1)
    seed_indices = (
        (scores - is_suppressed.float()).topk(torch.sym_min(count, scores.shape[1])).indices
    )
    member_scores = is_similar.take_along_dim(seed_indices[..., None], 1) * scores[:, None]
    cluster_scores = member_scores.unflatten(-1, (pass_count, -1)).amax(-1).mean(-1)
    # With fewer than ``count`` seeds, the remaining proposals are duplicates with a negligible
    # score.
    cluster_scores = cluster_scores.where(~is_suppressed.gather(1, seed_indices), _MIN_SCORE)
    weights = (member_scores / member_scores.amax(-1, keepdim=True)) ** 2
    return fuse_ellipses(ellipses[:, None], weights), cluster_scores


def make_proposals(ellipses: Tensor, logits: Tensor, options: ProposalOptions) -> Proposals:
    """Run :func:`cluster_proposals` with a config's options."""
    arguments = options["proposals"], options["reach"], options.get("size_ratio")
    return Proposals(*cluster_proposals(ellipses, logits, *arguments))
