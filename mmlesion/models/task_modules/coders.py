"""Coders between ellipses ``[..., 5]`` and five outputs relative to anchors ``[..., 4]``."""

import math

import torch
from mmdet.models.task_modules.coders import BaseBBoxCoder
from torch import Tensor

from mmlesion.geometry import canonicalize_ellipses
from mmlesion.geometry.gaussian import MIN_SEMI_AXIS
from mmlesion.registry import TASK_UTILS

# Bounds the log ratio of a semi-axis to the anchor radius, so that losses stay finite.
_MAX_LOG_RATIO = 5.0


class _EllipseCoder(BaseBBoxCoder):
    """Center offsets relative to the anchor's side lengths, then three shape outputs."""

    encode_size = 5

    def encode(self, anchors: Tensor, ellipses: Tensor) -> Tensor:
        center, sides, radius = _get_anchor_frame(anchors)
        ellipses = canonicalize_ellipses(ellipses)
        log_axes = (
            (ellipses[..., 2:4].clamp(min=MIN_SEMI_AXIS) / radius)
            .log()
            .clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        )
        shape = self.encode_shape(log_axes[..., 0], log_axes[..., 1], ellipses[..., 4])
        return torch.cat([(ellipses[..., :2] - center) / sides, torch.stack(shape, -1)], -1)

    def decode(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        """Decode ``deltas`` to ellipses, without canonicalization to keep the gradient smooth."""
        center, sides, radius = _get_anchor_frame(anchors)
        log_a, log_b, theta = self.decode_shape(*deltas[..., 2:].unbind(-1))
        axes = torch.stack([log_a, log_b], -1).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp() * radius
        return torch.cat([center + deltas[..., :2] * sides, axes, theta[..., None]], -1)

    def encode_shape(self, log_a: Tensor, log_b: Tensor, theta: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def decode_shape(self, first: Tensor, second: Tensor, third: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError


@TASK_UTILS.register_module()
class TangentCoder(_EllipseCoder):
    """The paper's outputs: the log of each semi-axis, and tan(theta).

    The options affect only the targets of a loss on the outputs, such as smooth L1.

    Args:
        max_tan: The clamp on the target tangent, which is unbounded for a vertical lesion. Defaults
            to 10.
        swap_axes: Take the axis within 45 degrees of x as the first, so that the tangent is at
            most 1. Defaults to False.
    """

    def __init__(self, *, max_tan: float = 10, swap_axes: bool = False) -> None:
        super().__init__()
        self.max_tan = max_tan
        self.swap_axes = swap_axes

    def encode_shape(self, log_a: Tensor, log_b: Tensor, theta: Tensor) -> tuple[Tensor, ...]:
        """Return the log semi-axes and the clamped tangent of ``theta``."""
        if self.swap_axes:
            keep = theta.abs() <= math.pi / 4
            log_a, log_b = log_a.where(keep, log_b), log_b.where(keep, log_a)
            theta = theta.where(keep, theta + math.pi / 2)
        return log_a, log_b, theta.tan().clamp(-self.max_tan, self.max_tan)

    def decode_shape(self, first: Tensor, second: Tensor, third: Tensor) -> tuple[Tensor, ...]:
        """Return the log semi-axes and the angle in radians."""
        return first, second, third.atan()


@TASK_UTILS.register_module()
class ElongationCoder(_EllipseCoder):
    """A log size, and the vector log(a / b) / 2 * (cos 2 theta, sin 2 theta).

    Every ellipse has one code, and the encoding is continuous: there is no angle wraparound.
    """

    def __init__(self) -> None:
        super().__init__()

    def encode_shape(self, log_a: Tensor, log_b: Tensor, theta: Tensor) -> tuple[Tensor, ...]:
        """Return the log size and the two components of the elongation vector."""
        elongation = (log_a - log_b) / 2
        return (log_a + log_b) / 2, elongation * (2 * theta).cos(), elongation * (2 * theta).sin()

    def decode_shape(self, first: Tensor, second: Tensor, third: Tensor) -> tuple[Tensor, ...]:
        """Return the log semi-axes and the angle in radians."""
        # Perturb exact circles, where hypot and atan2 have no gradient.
        second = second + 1e-4 * (second.abs() + third.abs() < 1e-5)
        elongation = torch.hypot(second, third)
        return first + elongation, first - elongation, torch.atan2(third, second) / 2


def _get_anchor_frame(anchors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the center, side lengths and radius (half the side of an equal-area square)."""
    top_left, bottom_right = anchors.split(2, -1)
    sides = bottom_right - top_left
    return (top_left + bottom_right) / 2, sides, sides.prod(-1, keepdim=True).sqrt() / 2
