"""Ellipses as an mmdet box type."""

import math
from typing import Any, override

import cv2
import numpy as np
import torch
from torch import Tensor

from mmlesion import compat, geometry  # noqa: F401  (compat must come before mmdet)
from mmlesion.geometry.overlap import Mode

# isort: split
from mmdet.structures.bbox import (
    BaseBoxes,
    HorizontalBoxes,
    get_box_tensor,
    register_box,
    register_box_converter,
)

Shape = tuple[int, int]  # height, width


@register_box("ellipse")
class EllipseBoxes(BaseBoxes):
    """``Tensor[..., 5]`` of (cx, cy, a, b, theta) that mmdet's transforms map exactly.

    ``widths`` and ``heights`` are those of the tight box.
    """

    box_dim = 5
    tensor: Tensor

    @property
    @override
    def centers(self) -> Tensor:
        return self.tensor[..., :2]

    @property
    @override
    def areas(self) -> Tensor:
        return math.pi * self.tensor[..., 2] * self.tensor[..., 3]

    @property
    @override
    def widths(self) -> Tensor:
        return self.convert_to("hbox").widths

    @property
    @override
    def heights(self) -> Tensor:
        return self.convert_to("hbox").heights

    @override
    def project_(self, homography_matrix: Tensor | np.ndarray) -> None:
        if len(homography_matrix) == 3 and homography_matrix[2].tolist() != [0, 0, 1]:
            raise ValueError("homography_matrix must be affine to transform ellipses")
        self.tensor = geometry.transform_ellipses(self.tensor, homography_matrix)

    @override
    def flip_(self, img_shape: Shape, direction: str = "horizontal") -> None:
        x, y = {"horizontal": (1, 0), "vertical": (0, 1), "diagonal": (1, 1)}[direction]
        self.project_(
            np.array([[1 - 2 * x, 0, x * img_shape[1]], [0, 1 - 2 * y, y * img_shape[0]]])
        )

    @override
    def translate_(self, distances: tuple[float, float]) -> None:
        self.project_(np.array([[1, 0, distances[0]], [0, 1, distances[1]]]))

    @override
    def rescale_(self, scale_factor: tuple[float, float]) -> None:
        self.project_(np.array([[scale_factor[0], 0, 0], [0, scale_factor[1], 0]]))

    def rotate_(self, center: tuple[float, float], angle: float) -> None:
        """Rotate clockwise on screen by ``angle`` degrees about ``center``."""
        self.project_(cv2.getRotationMatrix2D(center, -angle, 1))

    def resize_(self, scale_factor: tuple[float, float]) -> None:
        """Scale each ellipse about its center."""
        centers = self.centers
        self.rescale_(scale_factor)
        self.tensor[..., :2] = centers

    def clip_(self, img_shape: Shape) -> None:
        """Do nothing: an ellipse keeps its shape where it crosses the image edge."""

    @override
    def is_inside(
        self, img_shape: Shape, all_inside: bool = False, allowed_border: int = 0
    ) -> Tensor:
        return self.convert_to("hbox").is_inside(img_shape, all_inside, allowed_border)

    def find_inside_points(self, points: Tensor, is_aligned: bool = False) -> Tensor:
        """Return the inside mask ``[points, ellipses]``, or one value per pair if aligned."""
        return (
            geometry.compute_squared_mahalanobis(
                points if is_aligned else points[:, None], self.tensor
            )
            <= 1
        )

    @staticmethod
    @override
    def overlaps(
        boxes1: BaseBoxes,
        boxes2: BaseBoxes,
        mode: Mode = "iou",
        is_aligned: bool = False,
        eps: float = 0,
    ) -> Tensor:
        return geometry.ellipse_iou(as_ellipses(boxes1), as_ellipses(boxes2), is_aligned, mode)

    @staticmethod
    def from_instance_masks(masks: Any) -> "EllipseBoxes":
        """Fit ellipses to the second moments of mmdet bitmap or polygon masks; zeros if empty."""
        ellipses = torch.zeros(len(masks), 5)
        for row, mask in zip(ellipses, torch.from_numpy(masks.to_ndarray()), strict=True):
            if mask.any():
                row.copy_(geometry.mask_to_ellipse(mask))
        return EllipseBoxes(ellipses)


register_box_converter(EllipseBoxes, HorizontalBoxes, geometry.ellipse_to_box)
register_box_converter(HorizontalBoxes, EllipseBoxes, geometry.box_to_ellipse)


def as_ellipses(shapes: Tensor | BaseBoxes) -> Tensor:
    """Return ``shapes`` as ellipses ``[..., 5]``; boxes become their inscribed ellipses."""
    tensor = get_box_tensor(shapes)
    return tensor if tensor.shape[-1] == 5 else geometry.box_to_ellipse(tensor)


def as_boxes(shapes: Tensor | BaseBoxes) -> Tensor:
    """Return ``shapes`` as boxes ``[..., 4]``; ellipses become their tight boxes."""
    tensor = get_box_tensor(shapes)
    return tensor if tensor.shape[-1] == 4 else geometry.ellipse_to_box(tensor)
