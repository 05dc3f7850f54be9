"""The localization loss of Gaussian Proposal Networks."""

from typing import Literal

import torch
from mmdet.models.losses import weight_reduce_loss
from torch import Tensor, nn

from mmlesion.geometry import gaussian_kl
from mmlesion.registry import MODELS

# Anchors without a lesion have an empty box as their target, and a weight of 0.
_MIN_SEMI_AXIS = 0.01


@MODELS.register_module()
class KLDivGaussianLoss(nn.Module):
    """KL(target || prediction) between ellipses ``Tensor[N, 5]``, in float32 or wider.

    Boxes ``Tensor[N, 4]`` from MMDetection's heads are converted to their inscribed ellipses.

    Args:
        log1p: Use log(1 + KL), so that a few outliers cannot dominate a batch. Defaults to False.
        reduction: The reduction over rows. mmlesion's heads override it and apply their own
            weights. Defaults to mean.
        loss_weight: The weight of the loss. Defaults to 1.
    """

    # Tells a head to pass decoded ellipses, not offsets from the anchors.
    takes_ellipses = True

    def __init__(
        self,
        *,
        log1p: bool = False,
        reduction: Literal["mean", "sum", "none"] = "mean",
        loss_weight: float = 1,
    ) -> None:
        super().__init__()
        self.log1p = log1p
        self.reduction = reduction
        self.loss_weight = loss_weight

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        """Compute KL(``target`` || ``pred``), then apply ``weight`` and the reduction."""
        loss = gaussian_kl(_to_ellipses(target), _to_ellipses(pred))
        if self.log1p:
            loss = loss.log1p()
        if weight is not None and weight.dim() > loss.dim():
            weight = weight.mean(-1)  # mmdet's heads pass one weight per coordinate
        reduction = reduction_override or self.reduction
        return self.loss_weight * weight_reduce_loss(loss, weight, reduction, avg_factor)


def _to_ellipses(shapes: Tensor) -> Tensor:
    if shapes.shape[-1] != 4:
        return shapes
    top_left, bottom_right = shapes.float().split(2, -1)
    semi_axes = ((bottom_right - top_left) / 2).clamp(min=_MIN_SEMI_AXIS)
    return torch.cat(
        [(top_left + bottom_right) / 2, semi_axes, torch.zeros_like(top_left[..., :1])], -1
    )
