"""Checks for non-finite model outputs. NMS would drop NaNs and report every image as negative."""

from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from mmlesion.errors import InputError


class NotFiniteError(InputError):
    """A model's output contains NaN or infinity."""


def check_outputs(outputs: Any) -> None:
    """Raise ``NotFiniteError`` unless every tensor in the nested ``outputs`` is finite."""
    tensors = [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor)]
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise NotFiniteError(
            "the model's outputs are not finite (NaN or infinity): training diverged"
        )


def guard_heads(model: nn.Module) -> None:
    """Register hooks that check each head's outputs in eval mode. Training checks the loss."""

    def check_head_outputs(head: nn.Module, inputs: Any, outputs: Any) -> None:
        if not head.training:
            # An attribute that was never trained is NaN by design.
            check_outputs(
                outputs._replace(attributes={}) if hasattr(outputs, "attributes") else outputs
            )

    for name, module in model.named_modules():
        if name.endswith("_head"):
            module.register_forward_hook(check_head_outputs)
