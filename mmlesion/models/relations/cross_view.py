"""The cross-view relation network of Ma et al. 2019, Eq. 1-5.

B  images: every view of the batch       R  regions per image, padded
K  keys: an image's first regions        D  features per region       E  embedding size
"""

import math

import torch
from torch import Tensor, nn

from mmlesion.geometry import ellipse_to_box
from mmlesion.models.relations.base import Related
from mmlesion.registry import MODELS
from mmlesion.structures import ViewPairs

# Lower bounds from the original relation network: Eq. 2 takes log 0 for aligned boxes, and Eq. 4 is
# 0/0 if every gate is 0.
MIN_OFFSET = 1e-3
MIN_GATE = 1e-6


class RelationBlock(nn.Module):
    """Residual attention to the other view's keys, weighted by appearance and position."""

    def __init__(self, features: int, key_size: int, embedding: int) -> None:
        super().__init__()
        self.w1, self.w2 = (nn.Linear(features, key_size, bias=False) for _ in range(2))
        self.w3 = nn.Linear(features, features, bias=False)
        self.v = nn.Linear(embedding, 1, bias=False)
        for layer in self.w3, self.v:
            nn.init.normal_(layer.weight, std=0.01)
        # The lowest-frequency cosines are near 1 for any two boxes, so all gates start positive.
        self.v.weight.data.view(4, 2, -1)[:, 1, -1] = 0.25

    def forward(
        self, regions: Tensor, embedding: Tensor, pairs: ViewPairs
    ) -> tuple[Tensor, Tensor]:
        """Return the updated ``regions`` ``[B, R, D]`` and each key's contribution ``[B, R, K]``.

        ``embedding`` is ``[B, R, K, E]``.
        """
        keys = pairs.keys_of(regions)
        has_key = pairs.has_key[:, None]
        similarity = self.w1(regions) @ self.w2(keys).mT / math.sqrt(self.w1.out_features)  # Eq. 1
        gate = self.v(embedding).squeeze(-1).clamp(min=MIN_GATE)  # Eq. 3
        logits = (similarity + gate.log()).masked_fill(~has_key, torch.finfo(gate.dtype).min)
        weights = logits.softmax(-1) * has_key  # Eq. 4
        values = self.w3(keys)
        contribution = weights.detach() * values.detach().norm(dim=-1)[:, None]
        return regions + weights @ values, contribution  # Eq. 5


@MODELS.register_module()
class CrossViewRelation(nn.Module):
    """CVR-RCNN's relation blocks. Both views share their weights, and are updated together.

    Args:
        features: The feature size of a region. The head sets it.
        blocks: The number of relation blocks, N in the paper.
        key_size: The key dimension, d in Eq. 1. Defaults to 64.
        embedding: The size of the embedding of Eq. 2, a multiple of 8. Defaults to 64.
        frequency: The highest frequency of the embedding, in radians per unit of Eq. 2. The lowest
            is low enough to be nearly constant. Defaults to 100.
    """

    def __init__(
        self,
        *,
        features: int,
        blocks: int,
        key_size: int = 64,
        embedding: int = 64,
        frequency: float = 100,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            RelationBlock(features, key_size, embedding) for _ in range(blocks)
        )
        self.keys = None if blocks else 0  # without blocks, the head pools no keys
        self.frequencies: Tensor
        frequencies = torch.logspace(math.log10(frequency), -1, embedding // 8)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, features: Tensor, shapes: Tensor, pairs: ViewPairs) -> Related:
        """Return the updated features, and each key's fraction of the update as ``attention``.

        The softmax weights would be misleading: a block that makes no update puts its weight on a
        key whose value is near zero.
        """
        boxes = ellipse_to_box(shapes)
        embedding = self.embed_geometry(boxes, pairs.keys_of(boxes))
        attention = torch.zeros_like(embedding[..., 0])
        for block in self.blocks:
            features, contribution = block(features, embedding, pairs)
            attention += contribution
        total = attention.sum(-1, keepdim=True).clamp(min=1e-12)
        return Related(features, attention=attention / total)

    @torch.no_grad()
    def embed_geometry(self, boxes: Tensor, keys: Tensor) -> Tensor:
        """Embed Eq. 2 of ``boxes`` ``[B, R, 4]`` and ``keys`` ``[B, K, 4]`` as ``[B, R, K, E]``."""
        top_left, bottom_right = boxes[:, :, None].split(2, -1)
        key_top_left, key_bottom_right = keys[:, None].split(2, -1)
        size = (bottom_right - top_left).clamp(min=MIN_OFFSET)
        key_size = (key_bottom_right - key_top_left).clamp(min=MIN_OFFSET)
        offset = (
            (top_left + bottom_right - key_top_left - key_bottom_right).abs() / 2 / key_size
        ).clamp(min=MIN_OFFSET)
        phase = torch.cat([offset, size / key_size], -1).log()[..., None] * self.frequencies
        return torch.cat([phase.sin(), phase.cos()], -1).flatten(-2)
