"""Cross-view matching of detections by depth and size, after NMS, without learned parameters.

M, N  detections in the first and the second view
"""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmlesion.geometry.gaussian import MIN_SEMI_AXIS
from mmlesion.models.options import MatchingOptions
from mmlesion.models.relations.linking import assign_distinct_lesions, link_pair, list_view_pairs
from mmlesion.structures import ViewPairs

# The support at which a detection's score is unchanged.
_NEUTRAL_SUPPORT = 0.15
_EPSILON = 1e-4


def match_views(
    detections: Sequence[InstanceData], samples: Sequence[DetDataSample], options: MatchingOptions
) -> None:
    """Link and rescore each pair's detections in place. An unpaired view keeps its scores."""
    assign_distinct_lesions(detections)
    for image_index, partner_index in list_view_pairs(samples):
        first = detections[image_index]
        second = detections[partner_index]
        similarity = compute_similarity(
            first, second, (samples[image_index], samples[partner_index]), options
        )
        probabilities = compute_link_probabilities(similarity, first.scores, second.scores)
        link_pair(
            first, second, probabilities, probabilities * (probabilities > options["min_chance"])
        )
        first_scores = rescore_detections(
            similarity, first.scores, second.scores, options["weight"]
        )
        second.scores = rescore_detections(
            similarity.T, second.scores, first.scores, options["weight"]
        )
        first.scores = first_scores


def compute_similarity(
    first: InstanceData,
    second: InstanceData,
    views: Sequence[DetDataSample],
    options: MatchingOptions,
) -> Tensor:
    """Compute the similarity ``[M, N]``, which is 1 for equal depth, size and class.

    It decays as a Cauchy density in each difference. The heavy tails tolerate an inaccurate nipple
    position, and a mass that is partly occluded in one view.
    """
    depths = []
    sizes = []
    for detections, view in zip((first, second), views, strict=True):
        ellipses = detections.bboxes.tensor
        depths.append(
            ViewPairs.create([view], 0, ellipses.device).depths_of(ellipses[None, :, :2])[0]
        )
        sizes.append(ellipses[:, 2:4].clamp(min=MIN_SEMI_AXIS).log().mean(1))
    depth_difference = (depths[0][:, None] - depths[1]) / options["depth_scale"]
    size_difference = (sizes[0][:, None] - sizes[1]) / options["size_scale"]
    is_same_class = first.labels[:, None] == second.labels
    return is_same_class / ((1 + depth_difference**2) * (1 + size_difference**2))


def compute_link_probabilities(
    similarity: Tensor, scores: Tensor, partner_scores: Tensor
) -> Tensor:
    """Compute link probabilities ``[M, N]``, normalized over no link and all competing links."""
    odds = 2 * similarity * _to_odds(scores)[:, None] * _to_odds(partner_scores)
    return odds / (1 + odds.sum(0) + odds.sum(1, keepdim=True) - odds)


def rescore_detections(
    similarity: Tensor, scores: Tensor, partner_scores: Tensor, weight: float
) -> Tensor:
    """Return ``scores`` ``[M]``, raised if high-scoring partners are similar, otherwise lowered.

    The change is bounded, because a true mass may be visible in only one view.
    """
    partner_odds = _to_odds(partner_scores)
    support = similarity @ partner_odds / (1 + partner_odds.sum())
    odds = _to_odds(scores) * (1 + weight * support) / (1 + weight * _NEUTRAL_SUPPORT)
    return odds / (1 + odds)


def get_min_score_before_matching(min_score: float, weight: float) -> float:
    """Return the lowest score that :func:`rescore_detections` can raise to ``min_score``."""
    max_gain = (1 + weight) / (1 + weight * _NEUTRAL_SUPPORT)
    return min_score / (min_score + max_gain * (1 - min_score))


def _to_odds(scores: Tensor) -> Tensor:
    return scores / torch.clamp(1 - scores, min=_EPSILON)
