"""Helpers for functions that accept both tensors and NumPy arrays.

Tables are read and scored with NumPy, because importing torch takes longer than most of that work.
"""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", "Tensor", np.ndarray)


def get_array_library(x: Any) -> Any:
    """Return ``numpy`` or ``torch``, to match ``x``. Use only functions common to both."""
    if isinstance(x, np.ndarray | np.generic):
        return np
    import torch

    return torch


def cast(x: Array, dtype: Any) -> Array:
    """Convert ``x`` to ``dtype``, without a copy if it already has that type."""
    return x.astype(dtype, copy=False) if isinstance(x, np.ndarray) else x.to(dtype)


def to_float32_or_wider(x: Array) -> Array:
    """Convert ``x`` to float32, unless it is float64."""
    xp = get_array_library(x)
    return cast(x, xp.promote_types(x.dtype, xp.float32))


def to_float64(x: Array) -> Array:
    """Convert ``x`` to float64."""
    return cast(x, get_array_library(x).float64)


def split_components(x: Array) -> tuple[Array, ...]:
    """Split ``x`` along its last axis."""
    return np.unstack(x, axis=-1) if isinstance(x, np.ndarray) else x.unbind(-1)


def make_constant(x: Array) -> Array:
    """Return ``x`` in float64, detached from autograd."""
    return to_float64(x if isinstance(x, np.ndarray) else x.detach())


def add_product(x: Array, y: Array, z: Array, scale: float = 1) -> Array:
    """Compute ``x + scale * y * z``, as one fused operation in torch."""
    return x + scale * y * z if isinstance(x, np.ndarray) else x.addcmul(y, z, value=scale)
