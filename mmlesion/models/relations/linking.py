"""Links between the findings of two views: the training loss and the assignment.

B  images       R  regions per image       K  keys: an image's first regions
"""

from collections.abc import Sequence

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from mmlesion.structures import ViewPairs, as_boxes, find_partner_views

_LINK_THRESHOLD = 0.5


def compute_link_loss(
    links: Tensor,
    positive: Tensor,
    lesion_index: Tensor,
    pairs: ViewPairs,
    is_valid: Tensor | None = None,
) -> Tensor:
    """Compute the cross entropy of link logits, excluding pairs of two negative regions.

    Args:
        links: Logits ``[B, R, K]``.
        positive: ``[B, R]``, the mask of regions assigned to a lesion.
        lesion_index: ``[B, R]``, the index of that lesion in ``pairs.identity``.
        pairs: The batch's view pairs.
        is_valid: ``[B, R]``, the mask of regions that are not padding. Defaults to all.
    """
    identity = pairs.identity.gather(1, lesion_index)
    key_positive = pairs.keys_of(positive)[:, None]
    key_identity = pairs.keys_of(identity)[:, None]
    positive = positive[..., None]
    identity = identity[..., None]
    is_known = positive & key_positive & (identity >= 0) & (key_identity >= 0)
    loss_mask = (is_known | (positive ^ key_positive)) & pairs.has_key[:, None]
    if is_valid is not None:
        loss_mask = loss_mask & is_valid[..., None]
    is_same = (is_known & (identity == key_identity)).float()
    loss = binary_cross_entropy_with_logits(links, is_same, reduction="none")
    return (loss * loss_mask).sum() / loss_mask.sum().clamp(min=1)


def link_views(
    detections: Sequence[tuple[InstanceData, Tensor]],
    link_probabilities: Tensor,
    samples: Sequence[DetDataSample],
) -> None:
    """Assign each detection a ``lesion`` ID, shared with at most one in the other view.

    Args:
        detections: For each image, its detections and their region indices.
        link_probabilities: ``[B, R, K]``. Only pairs above 0.5 are linked.
        samples: The batch, which defines the view pairs.
    """
    link_probabilities = pad(
        link_probabilities, (0, link_probabilities.shape[1] - link_probabilities.shape[2])
    )
    assign_distinct_lesions([instances for instances, _ in detections])
    for image_index, partner_index in list_view_pairs(samples):
        first, first_regions = detections[image_index]
        second, second_regions = detections[partner_index]
        symmetric = torch.maximum(
            link_probabilities[image_index], link_probabilities[partner_index].T
        )
        probabilities = symmetric[first_regions][:, second_regions]
        may_link = (probabilities > _LINK_THRESHOLD) & (first.labels[:, None] == second.labels)
        link_pair(
            first,
            second,
            probabilities,
            may_link * probabilities * first.scores[:, None] * second.scores,
        )


def list_view_pairs(samples: Sequence[DetDataSample]) -> list[tuple[int, int]]:
    """Return the batch indices of each breast's two views."""
    partners = enumerate(find_partner_views(samples))
    return [
        (image_index, partner_index)
        for image_index, partner_index in partners
        if partner_index is not None and image_index < partner_index
    ]


def assign_distinct_lesions(detections: Sequence[InstanceData]) -> None:
    """Assign each detection a ``lesion`` ID that is unique within its image."""
    for instances in detections:
        instances.lesion = torch.arange(len(instances), device=instances.scores.device)


def link_pair(
    first: InstanceData, second: InstanceData, probabilities: Tensor, priorities: Tensor
) -> None:
    """Assign linked detections the same ``lesion`` ID.

    Every detection, linked or not, also gets the box of its most probable match as ``attended``,
    and that probability as ``attention``.

    Args:
        first: The M detections of one view, with distinct ``lesion`` IDs.
        second: The N detections of the other view.
        probabilities: ``[M, N]``, the probability that two detections are the same lesion.
        priorities: ``[M, N]``. Pairs are linked in descending order, except those of priority 0.
    """
    for source, target, source_probabilities in (
        (first, second, probabilities),
        (second, first, probabilities.T),
    ):
        if len(target):
            source.attention, best_index = source_probabilities.max(1)
            source.attended = as_boxes(target.bboxes)[best_index]
    second.lesion = _match_greedily(priorities.T.cpu().clone()).to(priorities.device)


def _match_greedily(priorities: Tensor) -> Tensor:
    """Return each row's matched column, or ``column_count + row`` for an unmatched row."""
    row_count, column_count = priorities.shape
    matches = torch.arange(row_count) + column_count
    while priorities.numel() and priorities.max() > 0:
        row, column = divmod(int(priorities.argmax()), column_count)
        matches[row] = column
        priorities[row] = 0
        priorities[:, column] = 0
    return matches
