"""Pooling and deltas in an ellipse's local frame, centered on it and aligned with its axes."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from mmlesion.geometry.gaussian import MIN_SEMI_AXIS
from mmlesion.models.task_modules.coders import ElongationCoder

_CODER = ElongationCoder()


def pool_ellipses(
    x: Tensor, stride: float, ellipses: Tensor, *, size: int, context: float, margin: float
) -> Tensor:
    """Sample patches ``[B * R, C, size, size]`` of ``x`` ``[B, C, H, W]`` around ``[B, R, 5]``.

    A patch extends ``context`` semi-axes plus ``margin`` pixels from the ellipse's center, with
    axis ``a`` along its rows. Each cell is one bilinear sample, which is much cheaper than
    RoIAlign.
    """
    steps = (torch.arange(size, device=x.device) + 0.5) * (2 / size) - 1
    extent = ellipses[..., 2:4] * context + margin
    axis_a, axis_b = (_compute_axis_vectors(ellipses) * extent[..., None])[:, :, None, None].unbind(
        -2
    )
    points = (
        ellipses[:, :, None, None, :2] + axis_a * steps[:, None] + axis_b * steps[:, None, None]
    )
    px, py = points.flatten(1, 2).unbind(-1)
    grid = torch.stack([px * (2 / stride / x.shape[3]), py * (2 / stride / x.shape[2])], -1) - 1
    patches = grid_sample(x.float(), grid, padding_mode="border", align_corners=False)
    return patches.permute(0, 2, 3, 1).reshape(-1, size, size, x.shape[1]).permute(0, 3, 1, 2)


def refine_ellipses(ellipses: Tensor, deltas: Tensor) -> Tensor:
    """Apply deltas ``[..., 5]``: a translation in semi-axes and an ``ElongationCoder`` offset.

    The result is not canonicalized, so that its gradient is smooth.
    """
    log_a, log_b = ellipses[..., 2:4].log().unbind(-1)
    log_scale, stretch, shear = deltas[..., 2:].clamp(-2, 2).unbind(-1)
    log_a, log_b, rotation = _CODER.decode_shape(
        (log_a + log_b) / 2 + log_scale, (log_a - log_b) / 2 + stretch, shear
    )
    translation = (
        _compute_axis_vectors(ellipses) * (deltas[..., :2] * ellipses[..., 2:4])[..., None]
    ).sum(-2)
    shape = torch.stack([log_a.exp(), log_b.exp(), ellipses[..., 4] + rotation], -1)
    return torch.cat([ellipses[..., :2] + translation, shape], -1)


def compute_deltas(ellipses: Tensor, targets: Tensor) -> Tensor:
    """Compute the deltas ``[..., 5]`` that refine ``ellipses`` into ``targets``."""
    offset = targets[..., :2] - ellipses[..., :2]
    translation = (_compute_axis_vectors(ellipses) * offset[..., None, :]).sum(-1) / ellipses[
        ..., 2:4
    ]

    def encode_shape(shapes: Tensor) -> Tensor:
        log_a, log_b = shapes[..., 2:4].clamp(min=MIN_SEMI_AXIS).log().unbind(-1)
        rotation = shapes[..., 4] - ellipses[..., 4]
        return torch.stack(_CODER.encode_shape(log_a, log_b, rotation), -1)

    return torch.cat([translation, encode_shape(targets) - encode_shape(ellipses)], -1)


def _compute_axis_vectors(ellipses: Tensor) -> Tensor:
    """Return the unit vectors along ``a`` and ``b``, ``[..., 2, 2]``."""
    cos = ellipses[..., 4].cos()
    sin = ellipses[..., 4].sin()
    return torch.stack([cos, sin, -sin, cos], -1).unflatten(-1, (2, 2))
