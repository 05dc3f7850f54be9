"""Conversions between ellipses and other representations of a lesion's shape."""

import math

from mmlesion.geometry.arrays import (
    Array,
    cast,
    get_array_library,
    split_components,
    to_float32_or_wider,
    to_float64,
)


def canonicalize_ellipses(ellipses: Array, period: float = math.pi) -> Array:
    """Return equivalent ``ellipses`` ``[..., 5]`` with a >= b and theta in [-pi/2, pi/2).

    Pass ``period=180`` for angles in degrees. Canonical input is returned unchanged.
    """
    xp = get_array_library(ellipses)
    cx, cy, a, b, theta = split_components(to_float32_or_wider(ellipses))
    right_angle = period / 2
    theta = xp.where(a < b, theta + right_angle, theta)
    theta = theta - period * xp.round(theta / period)
    theta = xp.where(abs(theta) >= right_angle, -right_angle, theta)
    return xp.stack([cx, cy, xp.maximum(a, b), xp.minimum(a, b), theta], -1)


def diameters_to_ellipse(diameters: Array) -> Array:
    """Convert ``[..., 8]`` to ellipses ``[..., 5]`` with the long diameter's center and angle."""
    xp = get_array_library(diameters)
    x1, y1, x2, y2, u1, v1, u2, v2 = split_components(to_float32_or_wider(diameters))
    a = xp.hypot(x2 - x1, y2 - y1) / 2
    b = xp.hypot(u2 - u1, v2 - v1) / 2
    theta = xp.atan2(y2 - y1, x2 - x1)
    return canonicalize_ellipses(xp.stack([(x1 + x2) / 2, (y1 + y2) / 2, a, b, theta], -1))


def ellipse_to_diameters(ellipses: Array) -> Array:
    """Convert ``[..., 5]`` to the endpoints of the major and then the minor axis, ``[..., 8]``."""
    endpoints = ellipse_to_outline(canonicalize_ellipses(ellipses), 4)[..., [2, 0, 3, 1], :]
    return endpoints.reshape(*endpoints.shape[:-2], 8)


def ellipse_to_gaussian(ellipses: Array) -> tuple[Array, Array]:
    """Convert ``ellipses`` ``[..., 5]`` to means ``[..., 2]`` and covariances ``[..., 2, 2]``."""
    xp = get_array_library(ellipses)
    ellipses = to_float32_or_wider(ellipses)
    a, b, theta = split_components(ellipses[..., 2:])
    cos = xp.cos(theta)
    sin = xp.sin(theta)
    xx = (a * cos) ** 2 + (b * sin) ** 2
    yy = (a * sin) ** 2 + (b * cos) ** 2
    xy = (a * a - b * b) * cos * sin
    return ellipses[..., :2], xp.stack([xx, xy, xy, yy], -1).reshape(*xx.shape, 2, 2)


def gaussian_to_ellipse(mean: Array, covariance: Array) -> Array:
    """Invert :func:`ellipse_to_gaussian`. A circle has the angle 0."""
    xp = get_array_library(mean)
    xx, xy, _, yy = split_components(
        to_float32_or_wider(covariance).reshape(*covariance.shape[:-2], 4)
    )
    mean_variance = (xx + yy) / 2
    eigenvalue_offset = xp.hypot((xx - yy) / 2, xy)
    a = xp.sqrt(mean_variance + eigenvalue_offset)
    b = xp.sqrt((mean_variance - eigenvalue_offset).clip(min=0))
    theta = xp.atan2(2 * xy, xx - yy) / 2
    return canonicalize_ellipses(
        xp.stack([*split_components(to_float32_or_wider(mean)), a, b, theta], -1)
    )


def ellipse_to_box(ellipses: Array) -> Array:
    """Convert ``ellipses`` ``[..., 5]`` to tight bounding boxes ``[..., 4]``."""
    xp = get_array_library(ellipses)
    mean, covariance = ellipse_to_gaussian(ellipses)
    half_size = xp.sqrt(covariance.diagonal(0, -2, -1))
    return xp.concat([mean - half_size, mean + half_size], -1)


def box_to_ellipse(boxes: Array) -> Array:
    """Convert ``boxes`` ``[..., 4]`` to their inscribed ellipses ``[..., 5]``."""
    xp = get_array_library(boxes)
    top_left = to_float32_or_wider(boxes)[..., :2]
    bottom_right = to_float32_or_wider(boxes)[..., 2:]
    zero_angle = xp.zeros_like(top_left[..., :1])
    return canonicalize_ellipses(
        xp.concat([(top_left + bottom_right) / 2, (bottom_right - top_left) / 2, zero_angle], -1)
    )


def ellipse_to_outline(ellipses: Array, point_count: int = 64) -> Array:
    """Convert ``ellipses`` ``[..., 5]`` to boundary points ``[..., point_count, 2]``."""
    xp = get_array_library(ellipses)
    cx, cy, a, b, theta = split_components(to_float32_or_wider(ellipses)[..., None, :])
    t = xp.arange(point_count, dtype=a.dtype, device=a.device) * (2 * math.pi / point_count)
    u = a * xp.cos(t)
    v = b * xp.sin(t)
    cos = xp.cos(theta)
    sin = xp.sin(theta)
    return xp.stack([cx + u * cos - v * sin, cy + u * sin + v * cos], -1)


def outline_to_ellipse(outline: Array) -> Array:
    """Return the ellipse with the second moments of the filled polygon ``[..., P, 2]``.

    The polygon may have either winding order, and must not self-intersect.
    """
    xp = get_array_library(outline)
    origin = to_float64(outline).mean(-2)
    p = to_float64(outline) - origin[..., None, :]
    q = xp.roll(p, -1, -2)
    # Each edge forms a triangle with the origin, whose moments are weighted by its signed area.
    area = p[..., 0] * q[..., 1] - p[..., 1] * q[..., 0]
    weight = area / area.sum(-1)[..., None]
    mean = (weight[..., None] * (p + q)).sum(-2) / 3
    moments = (
        weight[..., None, None]
        * (_compute_outer_product(p) + _compute_outer_product(q) + _compute_outer_product(p + q))
    ).sum(-3) / 12
    return cast(
        _moments_to_ellipse(origin + mean, moments - _compute_outer_product(mean)),
        to_float32_or_wider(outline).dtype,
    )


def mask_to_ellipse(mask: Array) -> Array:
    """Return the float64 ellipse with the second moments of the nonzero pixels of ``[H, W]``."""
    xp = get_array_library(mask)
    pixel_centers = to_float64(xp.argwhere(mask)[:, [1, 0]]) + 0.5
    mean = pixel_centers.mean(0)
    pixel_covariance = xp.eye(2, dtype=xp.float64, device=mask.device) / 12
    return _moments_to_ellipse(
        mean, _compute_outer_product(pixel_centers - mean).mean(0) + pixel_covariance
    )


def _compute_outer_product(v: Array) -> Array:
    return v[..., :, None] * v[..., None, :]


def _moments_to_ellipse(mean: Array, moments: Array) -> Array:
    # A filled ellipse has the variance a^2 / 4 along its axis a.
    return gaussian_to_ellipse(mean, 4 * moments)
