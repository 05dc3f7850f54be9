"""Ellipse geometry as plain tensor functions, on any device.

Coordinates are continuous pixels, x right and y down; the first pixel covers [0, 1] x [0, 1].

ellipse    (cx, cy, a, b, theta): semi-axes, and the angle of ``a`` in radians from +x toward +y.
           Inputs may have any a, b > 0 and any angle. Outputs are canonical: a >= b, and theta
           in [-pi/2, pi/2).
box        (x1, y1, x2, y2)
diameters  (x1, y1, x2, y2) of the long RECIST diameter, then of the short one
Gaussian   a mean and a covariance whose one-sigma contour is the ellipse

Results are float32 or wider, also under autocast. All but NMS also take NumPy arrays,
and then need no torch.
"""

from mmlesion.geometry.affine import (
    scale_ellipses,
    transform_boxes,
    transform_ellipses,
    transform_points,
)
from mmlesion.geometry.convert import (
    box_to_ellipse,
    canonicalize_ellipses,
    diameters_to_ellipse,
    ellipse_to_box,
    ellipse_to_diameters,
    ellipse_to_gaussian,
    ellipse_to_outline,
    gaussian_to_ellipse,
    mask_to_ellipse,
    outline_to_ellipse,
)
from mmlesion.geometry.fusion import fuse_ellipses
from mmlesion.geometry.gaussian import compute_squared_mahalanobis, gaussian_kl
from mmlesion.geometry.nms import ellipse_nms
from mmlesion.geometry.overlap import box_iou, ellipse_iou

__all__ = [
    "box_iou",
    "box_to_ellipse",
    "canonicalize_ellipses",
    "compute_squared_mahalanobis",
    "diameters_to_ellipse",
    "ellipse_iou",
    "ellipse_nms",
    "ellipse_to_box",
    "ellipse_to_diameters",
    "ellipse_to_gaussian",
    "ellipse_to_outline",
    "fuse_ellipses",
    "gaussian_kl",
    "gaussian_to_ellipse",
    "mask_to_ellipse",
    "outline_to_ellipse",
    "scale_ellipses",
    "transform_boxes",
    "transform_ellipses",
    "transform_points",
]
