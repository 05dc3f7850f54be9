"""The malignancy probability of a finding, trained on lesions with a pathology label."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mmlesion.models.roi_heads.base import AttributeHead

_MOMENTUM = 0.02
_MIN_LABELED_FRACTION = 0.05


class MalignancyHead(AttributeHead):
    """A head for the logit that a region's lesion is malignant."""

    labelled_share: Tensor  # moving average of the fraction of batches with a pathology label

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.register_buffer("labelled_share", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """Return logits; in eval mode NaN, unless recent training batches had pathology labels."""
        logits = super().forward(features)
        if self.training:
            return logits
        return logits.where(self.labelled_share > _MIN_LABELED_FRACTION, torch.nan)

    def loss(self, logits: Tensor, malignant: Tensor, positive: Tensor) -> Tensor:
        """Compute the cross entropy over positive regions with a pathology label.

        All arguments are ``[B, R]``. ``malignant`` is 1, 0 or -1 (unknown) for each region's
        lesion.
        """
        loss_mask = positive & (malignant >= 0)
        self.labelled_share.lerp_(loss_mask.any().float(), _MOMENTUM)
        loss = binary_cross_entropy_with_logits(logits, (malignant > 0).float(), reduction="none")
        return (loss * loss_mask).sum() / loss_mask.sum().clamp(min=1)
