"""NMS, RoIAlign and the focal loss from torchvision, replacing MMCV's compiled operators."""

import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mmlesion.errors import InputError


class _TorchvisionOps(types.ModuleType):
    """A substitute for ``mmcv._ext``, which ``mmdet.models`` imports and mmcv-lite omits."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)

        def raise_missing_operator(*args: Any, **kwargs: Any) -> None:
            raise InputError(
                f"the operator `{name}` needs a compiled mmcv 2.1. Without one, only NMS, "
                "RoIAlign with average pooling, and sigmoid focal loss are available"
            )

        return raise_missing_operator

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        from torchvision.ops import nms

        offset_boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
        return nms(offset_boxes, scores.float(), iou_threshold)

    def roi_align_forward(
        self, input: Tensor, rois: Tensor, output: Tensor, *_: Any, **kwargs: Any
    ) -> None:
        if kwargs["pool_mode"] != 1:
            self.roi_align_with_max_pooling()
        size = kwargs["aligned_height"], kwargs["aligned_width"]
        pooled = _load_torchvision_ops().roi_align(
            input.float(),
            rois.float(),
            kwargs["spatial_scale"],
            *size,
            kwargs["sampling_ratio"],
            kwargs["aligned"],
        )
        output.copy_(pooled)

    @staticmethod
    def roi_align_backward(grad: Tensor, rois: Tensor, *buffers: Tensor, **kwargs: Any) -> None:
        grad_input = buffers[-1]
        sizes = kwargs["aligned_height"], kwargs["aligned_width"], *grad_input.shape
        input_gradient = _load_torchvision_ops()._roi_align_backward(
            grad.float(),
            rois.float(),
            kwargs["spatial_scale"],
            *sizes,
            kwargs["sampling_ratio"],
            kwargs["aligned"],
        )
        grad_input.copy_(input_gradient)

    @staticmethod
    def sigmoid_focal_loss_forward(
        logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
    ) -> None:
        output.copy_(_compute_focal_loss(logits, labels, weight, gamma, alpha))

    @staticmethod
    def sigmoid_focal_loss_backward(
        logits: Tensor, labels: Tensor, weight: Tensor, grad: Tensor, gamma: float, alpha: float
    ) -> None:
        with torch.enable_grad():
            leaf = logits.detach().requires_grad_()
            total_loss = _compute_focal_loss(leaf, labels, weight, gamma, alpha).sum()
            grad.copy_(torch.autograd.grad(total_loss, leaf)[0])


def _load_torchvision_ops() -> Any:
    import torchvision.extension  # noqa: F401  (registers the operators)

    return torch.ops.torchvision


def _compute_focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    from torchvision.ops import sigmoid_focal_loss

    classes = torch.arange(logits.shape[1], device=logits.device)
    loss = sigmoid_focal_loss(logits.float(), (labels[:, None] == classes).float(), alpha, gamma)
    return loss * weight[labels, None] if weight.numel() else loss


def provide_ops() -> None:
    """Install torchvision's operators as ``mmcv._ext`` if the compiled extension is missing."""
    if importlib.util.find_spec("mmcv._ext") is None:
        ops = _TorchvisionOps("mmcv._ext")
        ops.__spec__ = importlib.machinery.ModuleSpec(ops.__name__, None)
        sys.modules[ops.__name__] = ops
