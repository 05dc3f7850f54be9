"""The classification loss for soft targets."""

from mmdet.models.losses import weight_reduce_loss
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from mmlesion.registry import MODELS


@MODELS.register_module()
class SoftFocalLoss(nn.Module):
    """Cross entropy times |target - score| ** beta.

    It equals mmdet's ``QualityFocalLoss``, but avoids the device synchronization of that loss's
    boolean indexing.

    Args:
        beta: The focusing exponent; 0 gives plain cross entropy. Defaults to 2.
        loss_weight: The weight of the loss. Defaults to 1.
    """

    def __init__(self, *, beta: float = 2, loss_weight: float = 1) -> None:
        super().__init__()
        self.beta = beta
        self.loss_weight = loss_weight

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        """Compute the loss of the logits ``pred`` against the soft ``target`` in [0, 1]."""
        loss = binary_cross_entropy_with_logits(pred, target, reduction="none")
        loss = loss * (target - pred.sigmoid()).abs().pow(self.beta)
        return self.loss_weight * weight_reduce_loss(
            loss, weight, reduction_override or "mean", avg_factor
        )
