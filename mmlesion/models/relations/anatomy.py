"""A relation that compares regions by size and distance from the nipple and the chest wall.

B  images: every view of the batch       R  regions per image       K  keys: the first regions
D  features per region                   H  attention heads
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from mmlesion.geometry import ellipse_to_box
from mmlesion.geometry.gaussian import MIN_SEMI_AXIS
from mmlesion.models.relations.base import Related
from mmlesion.registry import MODELS
from mmlesion.structures import ViewPairs

_DESCRIPTOR_SIZE = 6
_HIDDEN_SIZE = 32
_MASKED_LOGIT = -1e4


class _AttentionBlock(nn.Module):
    """Attention to the other view's keys and a null key, biased by geometric similarity."""

    def __init__(self, features: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(features)
        self.query = nn.Linear(features, features)
        self.key_value = nn.Linear(features, 2 * features)
        self.bias = nn.Linear(_HIDDEN_SIZE, heads)
        self.out = nn.Linear(features, features)
        nn.init.normal_(self.out.weight, std=0.01)

    def forward(self, features: Tensor, pair_embedding: Tensor, pairs: ViewPairs) -> Tensor:
        def split_heads(x: Tensor) -> Tensor:
            return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

        normalized = self.norm(features)
        key_features = pairs.keys_of(normalized)
        query = split_heads(self.query(normalized))
        key, value = split_heads(self.key_value(key_features)).chunk(2, -1)
        similarity = query @ key.mT / math.sqrt(key.shape[-1])
        logits = similarity + self.bias(pair_embedding).permute(0, 3, 1, 2)  # [B, H, R, K]
        logits = logits.where(pairs.has_key[:, None, None], _MASKED_LOGIT)
        weights = pad(logits, (0, 1)).softmax(-1)[..., :-1]  # the last key is the null key
        residual = self.out((weights @ value).transpose(1, 2).flatten(2))
        return features + residual * pairs.paired[:, None, None]


@MODELS.register_module()
class AnatomyRelation(nn.Module):
    """Cross-view attention, and a logit for each pair of regions that they show the same lesion.

    Args:
        features: The feature size of a region. The head sets it.
        keys: The number of top proposals of the other view that a region attends to. Defaults to
            the head's ``keys``.
        blocks: The number of attention blocks. With 0 the views are only linked. Defaults to 1.
        heads: The number of attention heads per block. Defaults to 4.
        anatomy: Compare regions by their distance from the nipple and from the chest wall, and by
            their size. Without it they are compared by appearance alone. Defaults to True.
        depth_unit: Also compare depths along the nipple's axis, in units of this many pixels. It
            should correspond to about 6 mm. Defaults to None, which disables the comparison.
    """

    def __init__(
        self,
        *,
        features: int,
        keys: int | None = None,
        blocks: int = 1,
        heads: int = 4,
        anatomy: bool = True,
        depth_unit: float | None = None,
    ) -> None:
        super().__init__()
        self.keys = keys
        self.anatomy = anatomy
        self.depth_unit = depth_unit
        descriptor_size = _DESCRIPTOR_SIZE + (depth_unit is not None)
        self.agree = nn.Sequential(nn.Linear(2 * descriptor_size, _HIDDEN_SIZE), nn.ReLU())
        self.blocks = nn.ModuleList(_AttentionBlock(features, heads) for _ in range(blocks))
        self.link_look = nn.Linear(features, _HIDDEN_SIZE)
        self.link = nn.Sequential(
            nn.Linear(3 * _HIDDEN_SIZE, _HIDDEN_SIZE), nn.ReLU(), nn.Linear(_HIDDEN_SIZE, 1)
        )

    def forward(self, features: Tensor, shapes: Tensor, pairs: ViewPairs) -> Related:
        """Return the updated features and the link logits; see :class:`Relation`."""

        def broadcast_regions_and_keys(x: Tensor) -> tuple[Tensor, Tensor]:
            return x[:, :, None], pairs.keys_of(x)[:, None]

        descriptors = _compute_descriptors(shapes, pairs.nipple)
        if self.depth_unit is not None:
            depths = pairs.depths_of(shapes[..., :2]) / self.depth_unit
            descriptors = torch.cat([descriptors, depths[..., None]], -1)
        descriptors, key_descriptors = broadcast_regions_and_keys(descriptors * self.anatomy)
        difference = (descriptors - key_descriptors).abs()
        pair_embedding = self.agree(
            torch.cat([difference, (-difference).exp()], -1)
        )  # [B, R, K, hidden]
        appearance, key_appearance = broadcast_regions_and_keys(self.link_look(features))
        link_features = [
            pair_embedding,
            appearance + key_appearance,
            (appearance - key_appearance).abs(),
        ]
        links = self.link(torch.cat(link_features, -1))[..., 0]
        for block in self.blocks:
            features = block(features, pair_embedding, pairs)
        return Related(features, links=links)


def _compute_descriptors(ellipses: Tensor, nipple: Tensor) -> Tensor:
    """Return distances and log sizes ``[B, R, 6]``, scaled by typical cross-view differences."""
    box = ellipse_to_box(ellipses)
    nipple = nipple[:, None]
    unit = nipple[..., 0].clamp(min=16) / 10
    depth = ellipses[..., 0]
    offset = nipple - ellipses[..., :2]
    distances = torch.stack([depth, offset[..., 0], offset.norm(dim=-1)], -1) / unit[..., None]
    sizes = torch.stack([box[..., 2] - box[..., 0], *ellipses[..., 2:4].unbind(-1)], -1)
    return torch.cat([distances, 3 * sizes.clamp(min=MIN_SEMI_AXIS).log()], -1)
