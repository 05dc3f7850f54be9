"""Distances between ellipses treated as Gaussians."""

from mmlesion.geometry.arrays import Array, get_array_library, split_components, to_float32_or_wider

# In pixels. Keeps losses finite for a lesion annotated with a zero-length short axis.
MIN_SEMI_AXIS = 1e-3


def compute_squared_mahalanobis(points: Array, ellipses: Array) -> Array:
    """Compute the squared Mahalanobis distance of points ``[..., 2]`` to ellipses ``[..., 5]``.

    It is 0 at the center and 1 on the boundary. Leading dimensions broadcast.
    """
    xp = get_array_library(ellipses)
    cx, cy, a, b, theta = split_components(to_float32_or_wider(ellipses))
    dx = points[..., 0] - cx
    dy = points[..., 1] - cy
    cos = xp.cos(theta)
    sin = xp.sin(theta)
    offset_a = (cos * dx + sin * dy) / a.clip(min=MIN_SEMI_AXIS)
    offset_b = (cos * dy - sin * dx) / b.clip(min=MIN_SEMI_AXIS)
    return offset_a**2 + offset_b**2


def gaussian_kl(target: Array, prediction: Array) -> Array:
    """Compute KL(target || prediction) of ellipses ``[..., 5]``: Eq. 9-13 of Li 2019.

    Leading dimensions broadcast. It is differentiable everywhere, including at circles.
    """
    xp = get_array_library(target)
    target = to_float32_or_wider(target)
    prediction = to_float32_or_wider(prediction)
    target_axes = target[..., 2:4].clip(min=MIN_SEMI_AXIS)
    predicted_axes = prediction[..., 2:4].clip(min=MIN_SEMI_AXIS)
    angle_difference = prediction[..., 4] - target[..., 4]
    axis_ratios = target_axes / predicted_axes
    cross_axis_ratios = target_axes / xp.flip(predicted_axes, [-1])
    trace = xp.cos(angle_difference) ** 2 * (axis_ratios**2).sum(-1)
    trace = trace + xp.sin(angle_difference) ** 2 * (cross_axis_ratios**2).sum(-1)
    offset = compute_squared_mahalanobis(target[..., :2], prediction)
    return ((trace + offset) / 2 - xp.log(axis_ratios).sum(-1) - 1).clip(min=0)
