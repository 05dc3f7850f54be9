"""An IoU calculator for mmdet's assigners. Their default reads an ellipse as a scored box."""

from typing import Literal

from mmdet.structures.bbox import BaseBoxes
from torch import Tensor

from mmlesion.geometry import box_iou, ellipse_iou
from mmlesion.geometry.overlap import Mode
from mmlesion.registry import TASK_UTILS
from mmlesion.structures import as_boxes, as_ellipses


@TASK_UTILS.register_module()
class EllipseOverlaps2D:
    """Exact IoU of ellipses, or of their tight boxes. A box represents its inscribed ellipse.

    Args:
        shape: Whether to compute the IoU of ellipses or of boxes. Defaults to ellipse.
    """

    def __init__(self, *, shape: Literal["ellipse", "box"] = "ellipse") -> None:
        functions_by_shape = {"ellipse": (as_ellipses, ellipse_iou), "box": (as_boxes, box_iou)}
        self.convert_shapes, self.compute_iou = functions_by_shape[shape]

    def __call__(
        self,
        first: Tensor | BaseBoxes,
        second: Tensor | BaseBoxes,
        mode: Mode = "iou",
        is_aligned: bool = False,
    ) -> Tensor:
        """Return the IoU or IoF ``[N, M]`` of the shapes, or ``[N]`` with ``is_aligned``."""
        return self.compute_iou(
            self.convert_shapes(first), self.convert_shapes(second), is_aligned, mode
        )
