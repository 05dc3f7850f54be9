"""Exact IoU of ellipses and of boxes.

Map ellipse A to the unit disk. B becomes p(t) = c + u cos t + v sin t, and the intersection area is
half the integral of min(|p|^2, 1) d(phi) around B, where phi is the angle of p. B crosses the
circle at the roots of a quartic in x = tan(t/2). Split B at the real parts of all four roots: a
redundant split does not change the result, so tangent, nested and disjoint pairs are not special
cases. The four arcs alternate between inside and outside the disk. An inside arc adds its Green's
integral, and an outside arc its angle.

All computation is in float64. It is memory-bound, so multiplications are fused with additions.
"""

import math
from typing import Literal

import numpy as np

from mmlesion.geometry.arrays import (
    Array,
    add_product,
    cast,
    get_array_library,
    make_constant,
    to_float32_or_wider,
    to_float64,
)
from mmlesion.geometry.quartic import solve_quartic_real

Mode = Literal["iou", "iof"]
Point = tuple[Array, Array]

# Pairs per chunk: large enough to use all CPU threads, or to saturate a GPU.
_CPU_CHUNK_SIZE = 65_536
_GPU_CHUNK_SIZE = 2_097_152
_POLE_COUNT = 5


def ellipse_iou(
    a: Array, b: Array, aligned: bool = False, mode: Mode = "iou", *, upper: bool = False
) -> Array:
    """Compute the exact IoU ``[N, M]`` of ellipses ``[N, 5]`` and ``[M, 5]``, without gradient.

    With ``aligned``, N equals M and the result is ``[N]``. ``mode="iof"`` divides by the area of
    ``a`` instead of the union. An ellipse with zero area has IoU 0. With ``upper``, only pairs
    above the diagonal are computed, and the rest are 0.
    """
    if a.shape[1:] != (5,) or b.shape[1:] != (5,) or (aligned and len(a) != len(b)):
        raise ValueError(
            "ellipse_iou expects shapes [N, 5] and [M, 5], with N == M if aligned, "
            f"got {tuple(a.shape)} and {tuple(b.shape)}"
        )
    xp = get_array_library(a)
    dtype = xp.promote_types(to_float32_or_wider(a).dtype, b.dtype)
    a = make_constant(a)
    b = make_constant(b)
    may_overlap = _has_circumcircle_overlap(a if aligned else a[:, None], b)
    may_overlap = xp.triu(may_overlap, 1) if upper else may_overlap
    on_gpu = str(a.device) != "cpu"
    chunk_size = _GPU_CHUNK_SIZE if on_gpu else _CPU_CHUNK_SIZE
    # Computing all pairs is faster than a device synchronization to select some.
    if on_gpu and math.prod(may_overlap.shape) <= chunk_size:
        return cast(
            compute_dense_ellipse_iou(a if aligned else a[:, None], b, mode) * may_overlap, dtype
        )
    overlaps = xp.zeros_like(may_overlap, dtype=dtype)
    pairs = xp.where(may_overlap)
    for start in range(0, len(pairs[0]), chunk_size):
        chunk_pairs = tuple(index[start : start + chunk_size] for index in pairs)
        overlaps[chunk_pairs] = cast(
            _compute_aligned_iou(a[chunk_pairs[0]].T, b[chunk_pairs[-1]].T, mode), dtype
        )
    return overlaps


def compute_dense_ellipse_iou(a: Array, b: Array, mode: Mode = "iou") -> Array:
    """Compute the exact float64 IoU of ellipses ``[..., 5]``. Leading dimensions broadcast.

    Distant pairs are computed too, which avoids a device synchronization.
    """
    xp = get_array_library(a)
    shape = np.broadcast_shapes(a.shape, b.shape)
    a, b = (xp.broadcast_to(make_constant(x), shape).reshape(-1, 5).T for x in (a, b))
    return _compute_aligned_iou(a, b, mode).reshape(shape[:-1])


def box_iou(a: Array, b: Array, aligned: bool = False, mode: Mode = "iou") -> Array:
    """Compute the IoU of boxes ``[N, 4]`` and ``[M, 4]``; see :func:`ellipse_iou`."""
    xp = get_array_library(a)
    a = to_float32_or_wider(a if aligned else a[:, None])
    b = to_float32_or_wider(b)
    sides = xp.minimum(a[..., 2:], b[..., 2:]) - xp.maximum(a[..., :2], b[..., :2])
    intersection = sides.clip(min=0).prod(-1)
    denominator = (a[..., 2:] - a[..., :2]).prod(-1)
    if mode == "iou":
        denominator = denominator + (b[..., 2:] - b[..., :2]).prod(-1) - intersection
    return intersection / denominator.clip(min=1e-30)


def _has_circumcircle_overlap(a: Array, b: Array) -> Array:
    dx = a[..., 0] - b[..., 0]
    dy = a[..., 1] - b[..., 1]
    radius_sum = a[..., 2].clip(min=a[..., 3]) + b[..., 2].clip(min=b[..., 3])
    # In place, because these are by far the largest arrays in NMS.
    for length in dx, dy, radius_sum:
        length *= length
    dx += dy
    return dx < radius_sum


@np.errstate(all="ignore")  # degenerate pairs pass through infinities and NaN
def _compute_aligned_iou(a: Array, b: Array, mode: Mode) -> Array:
    """Compute the elementwise IoU or IoF of ellipses ``[5, N]``."""
    xp = get_array_library(a)
    angle = a[4] + 0  # a contiguous copy, in either library
    axis = xp.cos(angle), xp.sin(angle)
    offset = b[0] - a[0], b[1] - a[1]
    angle_difference = b[4] - angle
    cos = xp.cos(angle_difference)
    sin = xp.sin(angle_difference)
    inverse_a = xp.reciprocal(a[2])
    inverse_b = xp.reciprocal(a[3])
    c = _dot(axis, offset) * inverse_a, _cross(axis, offset) * inverse_b
    u = cos * b[2] * inverse_a, sin * b[2] * inverse_b
    v = -sin * b[3] * inverse_a, cos * b[3] * inverse_b
    area = _cross(u, v)  # of B, relative to the unit disk
    # B lies within a strip, which bounds the error for ellipses too thin for the root solver.
    strip_bound = 4 * math.sqrt(2) / math.pi * (_dot(u, u) + _dot(v, v)) ** -0.5
    max_intersection = (strip_bound.clip(max=1) * area).clip(max=1)
    u, v = _rotate_to_pole(c, u, v)
    intersection = (
        (_compute_double_intersection(c, u, v, area) / math.tau)
        .clip(min=0)
        .clip(max=max_intersection)
    )
    if mode == "iou":
        intersection /= area + 1 - intersection
    return xp.nan_to_num(intersection)  # NaN for an ellipse with zero area


def _rotate_to_pole(
    c: Point[Array], u: Point[Array], v: Point[Array]
) -> tuple[Point[Array], Point[Array]]:
    """Shift t so that the pole p(pi), where tan(t/2) is infinite, is far from the circle."""
    xp = get_array_library(c[0])
    index = xp.arange(_POLE_COUNT, device=c[0].device)
    t = to_float64(index) * (math.tau / _POLE_COUNT)
    cos = xp.cos(t)
    sin = xp.sin(t)
    basis = xp.stack([xp.ones_like(t), -2 * cos, -2 * sin, cos**2, sin**2, 2 * cos * sin], 1)
    terms = [_dot(c, c) - 1, _dot(c, u), _dot(c, v), _dot(u, u), _dot(v, v), _dot(u, v)]
    residuals = abs(basis @ xp.stack(terms)).view(xp.int64)
    # Pack the index into the lowest three bits, because amax is much faster than argmax.
    residuals &= ~7
    residuals += index[:, None]
    best_index = xp.amax(residuals, 0) & 7
    rotation = cos.take(best_index), sin.take(best_index)
    x = u[0], v[0]
    y = u[1], v[1]
    return (_dot(rotation, x), _dot(rotation, y)), (_cross(rotation, x), _cross(rotation, y))


def _compute_double_intersection(
    c: Point[Array], u: Point[Array], v: Point[Array], area: Array
) -> Array:
    xp = get_array_library(area)
    # (1 + x^2) p = pole x^2 + 2 v x + start, so (1 + x^2)^2 (|p|^2 - 1) is a quartic in x.
    pole = c[0] - u[0], c[1] - u[1]
    start = c[0] + u[0], c[1] + u[1]
    leading_coefficient = _dot(pole, pole) - 1
    roots = solve_quartic_real(
        4 * _dot(pole, v) / leading_coefficient,
        2 * (_dot(pole, start) + 2 * _dot(v, v) - 1) / leading_coefficient,
        4 * _dot(start, v) / leading_coefficient,
        (_dot(start, start) - 1) / leading_coefficient,
    )
    # The quartic of identical ellipses vanishes. Any split points are then valid, because inside
    # and outside arcs contribute equally.
    x0, x1, x2, x3 = (xp.nan_to_num(x).clip(-1e3, 1e3) for x in roots)

    # The arcs from x0 to x1 and from x2 to x3 are on the other side of the circle than the pole.
    one = xp.ones_like(x0)
    half_length = abs(_add_angles((one, x0), (one, x1), (one, x2), (one, x3)))
    # The outside arcs then run 1-2 and 3-0, or, for a pole inside, backward 1-0 and 3-2.
    pole_inside = leading_coefficient < 0
    split_points = xp.where(pole_inside, x2, x0), x1, xp.where(pole_inside, x0, x2), x3
    p0, p1, p2, p3 = (_evaluate_point(pole, u, v, x) for x in split_points)
    chord_x, chord_y = (p1[k] - p0[k] + p3[k] - p2[k] for k in (0, 1))
    sweep = _add_angles(p1, p2, p3, p0)
    total = add_product(_cross(c, (chord_x, chord_y)), half_length, area, 2) + sweep

    # If B contains the origin, the angle increases monotonically, so a negative sweep has wrapped
    # past pi. A zero sweep that includes the pole is a full revolution.
    side = xp.copysign(one, leading_coefficient)  # 1 where the pole is outside the disk, else -1
    center_cross_axes = _cross(c, u), _cross(c, v)
    contains_origin = _dot(center_cross_axes, center_cross_axes) < area * area
    is_wrapped = contains_origin & ((sweep - 1e-9) * side < 0)
    return add_product(math.tau * (area * pole_inside + is_wrapped), total, side)


def _evaluate_point(pole: Point[Array], u: Point[Array], v: Point[Array], x: Array) -> Point[Array]:
    scale = get_array_library(x).reciprocal(x * x + 1)
    px, py = (add_product(pole[k], add_product(u[k], v[k], x), scale, 2) for k in (0, 1))
    return px, py


def _add_angles(p: Point[Array], q: Point[Array], r: Point[Array], s: Point[Array]) -> Array:
    """Add the angles from p to q and from r to s with one atan2. The result is in (-pi, pi]."""
    # The epsilon keeps an empty arc at the origin from zeroing the other angle.
    first_rotation = _dot(q, p) + 1e-60, _cross(q, p)
    second_rotation = _dot(r, s) + 1e-60, _cross(r, s)
    return get_array_library(p[0]).atan2(
        _cross(first_rotation, second_rotation), _dot(first_rotation, second_rotation)
    )


def _dot(p: Point[Array], q: Point[Array]) -> Array:
    return add_product(p[0] * q[0], p[1], q[1])


def _cross(p: Point[Array], q: Point[Array]) -> Array:
    return add_product(p[0] * q[1], p[1], q[0], -1)
