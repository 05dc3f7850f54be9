"""Support for ignored lesions in mmdet's assigners and heads.

mmdet drops a target that overlaps an ignored lesion, and trains ignored lesions as background in an
image without targets. Most of its heads do not read them at all.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.task_modules import AssignResult, BaseAssigner, MaxIoUAssigner
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mmlesion.geometry import compute_squared_mahalanobis
from mmlesion.registry import TASK_UTILS
from mmlesion.structures import as_ellipses


def get_centers(boxes: Tensor) -> Tensor:
    """Return the centers ``[N, 2]`` of ``boxes`` ``[N, 4]``."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def assign_with_ignored(
    assign: Callable[[InstanceData, InstanceData], AssignResult],
    priors: InstanceData,
    targets: InstanceData,
    ignored: InstanceData | None,
) -> AssignResult:
    """Assign ``targets``, and ignore negative priors on ``ignored`` lesions.

    These are the priors that would be assigned to an ignored lesion, or are centered in one.
    """
    assigned = assign(priors, targets)
    if ignored is not None and len(ignored):
        is_ignored = assign(priors, ignored).gt_inds != 0
        boxes = get_box_tensor(priors.priors) if "priors" in priors else None
        # Anchor-free heads pass points with strides as priors, and Hungarian matching passes none.
        if boxes is not None and boxes.shape[1] == 4:
            is_inside = _is_inside(get_centers(boxes), ignored)
            is_ignored |= is_inside & (boxes[:, 2:] >= boxes[:, :2]).all()
        assigned.gt_inds[is_ignored & (assigned.gt_inds == 0)] = -1
    return assigned


@TASK_UTILS.register_module()
class LesionMaxIoUAssigner(MaxIoUAssigner):
    """MMDetection's ``MaxIoUAssigner``, for which an ignored lesion is never background.

    It accepts that class's arguments. In mmlesion's detectors, every assigner has this behavior.
    """

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
    ) -> AssignResult:
        """Assign priors by IoU, and ignore negative priors on ``gt_instances_ignore``."""
        return assign_with_ignored(
            super().assign, pred_instances, gt_instances, gt_instances_ignore
        )


def patch_assigners(model: nn.Module) -> None:
    """Wrap every mmdet assigner in ``model`` with :func:`assign_with_ignored`."""
    for module in model.modules():
        for value in vars(module).values():
            for assigner in value if isinstance(value, list) else [value]:  # one for each stage
                if isinstance(assigner, BaseAssigner) and not _supports_ignored(assigner):
                    assigner.assign = partial(_call_assigner, assigner)


@contextmanager
def detach_ignored(
    detector: nn.Module, inputs: Tensor, samples: Sequence[DetDataSample]
) -> Iterator[None]:
    """Stop the gradient of a detector's dense heads at the cells and queries on ignored lesions.

    Heads such as FCOS's, YOLOX's and DETR's weight their losses without an assigner.
    """
    with ExitStack() as stack:
        if any(len(sample.get("ignored_instances", ())) for sample in samples):
            for module in detector.children():
                is_head = isinstance(module, BaseDenseHead) or hasattr(module, "assigner")
                if is_head and not getattr(module, "takes_ellipses", False):  # GPNHead handles them
                    hook = partial(_detach_outputs, inputs.shape[2:], samples)
                    stack.enter_context(module.register_forward_hook(hook))
        yield


def _supports_ignored(assigner: BaseAssigner) -> bool:
    return isinstance(assigner, LesionMaxIoUAssigner) or "assign" in vars(assigner)


def _call_assigner(assigner: BaseAssigner, *args: Any, **kwargs: Any) -> AssignResult:
    """Call the unpatched ``assign`` method, whose other arguments vary by class."""
    method = partial(type(assigner).assign, assigner)
    bound_arguments = inspect.signature(method).bind(*args, **kwargs)
    if not {"pred_instances", "gt_instances"} <= bound_arguments.arguments.keys():
        return method(*args, **kwargs)
    ignored = bound_arguments.arguments.pop("gt_instances_ignore", None)

    def assign(_: InstanceData, lesions: InstanceData) -> AssignResult:
        bound_arguments.arguments["gt_instances"] = lesions
        return method(*bound_arguments.args, **bound_arguments.kwargs)

    priors, targets = (
        bound_arguments.arguments["pred_instances"],
        bound_arguments.arguments["gt_instances"],
    )
    return assign_with_ignored(assign, priors, targets, ignored)


def _detach_outputs(
    input_shape: Sequence[int],
    samples: Sequence[DetDataSample],
    head: nn.Module,
    inputs: Any,
    outputs: Any,
) -> Any:
    def detach_map(output: Tensor) -> Tensor:
        """Detach the cells of ``[B, C, H, W]`` on an ignored lesion or containing its center."""
        height, width = output.shape[2:]
        stride = output.new_tensor([input_shape[1] / width, input_shape[0] / height]).float()
        cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
        centers = (cells.to(stride) + 0.5) * stride
        masks = [_is_ignored(centers, sample, float(stride.max())) for sample in samples]
        return output.detach().where(torch.stack(masks).view(-1, 1, height, width), output)

    if isinstance(head, BaseDenseHead):
        return tree_map_only(
            Tensor,
            lambda x: detach_map(x) if x.dim() == 4 and len(x) == len(samples) else x,
            outputs,
        )
    # DETR variants: class logits [layers, B, Q, C], and boxes as relative (cx, cy, w, h).
    logits, boxes, *others = outputs
    masks = []
    for index, sample in enumerate(samples):
        centers = boxes[:, index, :, :2].detach() * boxes.new_tensor(sample.img_shape[1::-1])
        masks.append(_is_ignored(centers.flatten(0, 1), sample, 0).view(centers.shape[:2]))
    return logits.detach().where(torch.stack(masks, 1)[..., None], logits), boxes, *others


def _is_ignored(points: Tensor, sample: DetDataSample, min_radius: float) -> Tensor:
    """Return which ``points`` ``[N, 2]`` lie on an ignored lesion, and on no target."""
    if not len(sample.get("ignored_instances", ())):
        return torch.zeros_like(points[:, 0], dtype=torch.bool)
    is_on_target = _is_inside(points, sample.gt_instances, min_radius)
    return _is_inside(points, sample.ignored_instances, min_radius) & ~is_on_target


def _is_inside(points: Tensor, lesions: InstanceData, min_radius: float = 0) -> Tensor:
    ellipses = as_ellipses(lesions.bboxes).clone()
    ellipses[:, 2:4].clamp_(min=min_radius)
    return (compute_squared_mahalanobis(points[:, None], ellipses) <= 1).any(1)
