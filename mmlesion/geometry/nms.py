"""Non-maximum suppression by exact ellipse IoU."""

from typing import TYPE_CHECKING

import numpy as np

from mmlesion.geometry.overlap import ellipse_iou

if TYPE_CHECKING:
    from torch import Tensor

# Candidates are processed in blocks, so that time and memory scale with the kept count, not N^2.
_BLOCK_SIZE_BY_DEVICE = {"cpu": 128}
_GPU_BLOCK_SIZE = 2048


def ellipse_nms(
    ellipses: "Tensor",
    scores: "Tensor",
    iou_threshold: float,
    *,
    labels: "Tensor | None" = None,
    max_kept: int | None = None,
) -> "Tensor":
    """Return the indices of the ellipses ``[N, 5]`` that greedy NMS keeps, by descending score.

    An ellipse is suppressed if its IoU with a kept ellipse of the same label exceeds
    ``iou_threshold``. Ties are broken by the lower index.
    """
    import torch  # slow to import, and evaluation uses this package without it

    def compute_suppression_mask(first: "Tensor", second: "Tensor") -> "Tensor":
        exceeds_threshold = (
            ellipse_iou(ellipses[first], ellipses[second], upper=first is second) > iou_threshold
        )
        return (
            exceeds_threshold
            if labels is None
            else exceeds_threshold & (labels[first, None] == labels[second])
        )

    order = scores.argsort(descending=True, stable=True)
    keep = order[:0]
    for block in order.split(_BLOCK_SIZE_BY_DEVICE.get(scores.device.type, _GPU_BLOCK_SIZE)):
        if len(keep):
            block = block[~compute_suppression_mask(keep, block).any(0)]
        suppresses = compute_suppression_mask(block, block).cpu().numpy()
        keep_mask = np.ones(len(block), dtype=bool)
        for row in np.flatnonzero(suppresses.any(1)):
            if keep_mask[row]:
                keep_mask &= ~suppresses[row]
        keep = torch.cat([keep, block[torch.from_numpy(keep_mask).to(block.device)]])
        if max_kept is not None and len(keep) >= max_kept:
            break
    return keep[:max_kept]
