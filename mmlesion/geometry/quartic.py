"""Vectorized closed-form roots of quartics (Ferrari's method)."""

from mmlesion.geometry.arrays import Array, add_product, get_array_library

_EPSILON = 1e-300


def solve_quartic_real(b: Array, c: Array, d: Array, e: Array) -> list[Array]:
    """Return the real parts of the four roots of x^4 + b x^3 + c x^2 + d x + e, ascending.

    Each coefficient and each root is ``[N]``.
    """
    xp = get_array_library(b)
    # x = y - shift leaves y^4 + p y^2 + q y + r.
    shift = b / 4
    square = shift * shift
    p = c - 6 * square
    q = add_product(d, shift, c - 4 * square, -2)
    r = add_product(add_product(e, shift, d, -1), square, c - 3 * square)

    # That is (y^2 + m)^2 - (s y - w)^2, where s^2 = 2m - p, w^2 = m^2 - r and 2 s w = q.
    m = _find_largest_resolvent_root(p, q, r)
    s2 = (2 * m - p).clip(min=0)
    w2 = (m * m - r).clip(min=0)
    s = xp.sqrt(s2)
    w = xp.copysign(xp.sqrt(w2), q)
    half_q = q / 2
    # The smaller square root has lost half its precision, so recover it from 2 s w = q.
    is_s_accurate = s2 * (abs(m) + abs(p)) > w2
    half_s = xp.nan_to_num(xp.where(is_s_accurate, s, half_q / w)) / 2
    w = xp.where(is_s_accurate, half_q / s, w)

    square = half_s * half_s - m
    radius1 = xp.sqrt((square + w).clip(min=0))
    radius2 = xp.sqrt((square - w).clip(min=0))
    center1 = -(half_s + shift)
    center2 = half_s - shift
    lower_roots = center1 - radius1, center2 - radius2
    upper_roots = center1 + radius1, center2 + radius2
    middle_roots = xp.maximum(*lower_roots), xp.minimum(*upper_roots)
    return [
        xp.minimum(*lower_roots),
        xp.minimum(*middle_roots),
        xp.maximum(*middle_roots),
        xp.maximum(*upper_roots),
    ]


def _find_largest_resolvent_root(p: Array, q: Array, r: Array) -> Array:
    """Return the largest real m with (2m - p)(m^2 - r) = q^2 / 4."""
    xp = get_array_library(p)
    # m = z + p/6 leaves z^3 - 3 g z - 2 h.
    sixth = p / 6
    square = sixth * sixth
    g = square + r / 3
    h = add_product((square - r) * sixth, q, q, 1 / 16)
    discriminant = add_product(h * h, g * g, g, -1)
    root = xp.sqrt(abs(discriminant))
    trigonometric_root = 2 * xp.sqrt(abs(g)) * xp.cos(xp.atan2(root, h) / 3)
    cube_root = xp.copysign(xp.exp(xp.log(abs(h) + root + _EPSILON) / 3), h)
    # With h < 0 and a zero discriminant the largest root is double, so allow for rounding error.
    has_three_real_roots = discriminant <= 1e-9 * h.clip(max=0) ** 2
    return xp.where(has_three_real_roots, trigonometric_root, cube_root + g / cube_root) + sixth
