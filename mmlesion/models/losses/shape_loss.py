"""The interface of a shape loss, common to both stages.

A loss is a registered module with MMDetection's signature::

    forward(pred, target, weight=None, avg_factor=None, reduction_override=None)

``pred`` and ``target`` are ``[N, 5]``. With the head's ``reg_decoded_bbox`` they are ellipses
``(cx, cy, a, b, theta)`` in input pixels; without it they are the head's five raw outputs and their
encoded targets. If ``reg_decoded_bbox`` is None, the loss's ``takes_ellipses`` attribute applies,
which defaults to False.
"""

import inspect
from collections.abc import Callable
from functools import cache

from torch import Tensor, nn

from mmlesion.errors import InputError


def should_decode_ellipses(loss: nn.Module, reg_decoded_bbox: bool | None) -> bool:
    """Return whether a head must pass decoded ellipses to ``loss``."""
    needs_ellipses = getattr(loss, "takes_ellipses", False)
    if needs_ellipses and reg_decoded_bbox is False:
        raise InputError(
            f"reg_decoded_bbox must be True because {type(loss).__name__} takes ellipses, got False"
        )
    return bool(needs_ellipses or reg_decoded_bbox)


def decode_boxes_for_losses(model: nn.Module) -> None:
    """Set ``reg_decoded_bbox`` on each head whose ``loss_bbox`` compares shapes, not offsets."""
    for head in model.modules():
        needs_shapes = getattr(getattr(head, "loss_bbox", None), "takes_ellipses", False)
        if needs_shapes and hasattr(head, "reg_decoded_bbox"):
            setattr(head, "reg_decoded_bbox", True)  # noqa: B010  (mypy infers a tensor)


def compute_shape_loss(loss: nn.Module, pred: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Compute the sum of the row losses, weighted by ``weight`` ``[N]``.

    A loss that returns one value per column is averaged over the five columns.
    """
    none_arguments = dict.fromkeys(_get_weighting_parameters(type(loss).forward))
    values = loss(pred, target, **none_arguments, reduction_override="none")
    if values.dim() == 0:  # the loss always reduces, so pass it the weights
        column_count = pred.shape[1]
        return loss(
            pred, target, weight=weight[:, None].expand(-1, column_count), avg_factor=column_count
        )
    row_losses = values.mean(-1) if values.dim() > 1 else values
    return (row_losses * weight).sum()


@cache
def _get_weighting_parameters(forward: Callable) -> list[str]:
    parameters = inspect.signature(forward).parameters
    return [name for name in ("weight", "avg_factor") if name in parameters]
