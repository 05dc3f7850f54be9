"""Test-time augmentation by flips.

B  images       F  passes: the original batch, then each flip of it
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmlesion.models.task_modules.box_flips import FLIP_DIMS


class Flips:
    """The passes over one batch ``[B, C, H, W]``, for the flips that ``names`` lists."""

    def __init__(self, names: Sequence[str], batch: Tensor) -> None:
        self.dims = [(), *(FLIP_DIMS[name] for name in names)]
        self.batch = batch
        planes = batch.flatten(0, 1)  # much faster to flip than a channels-last batch
        flipped = [planes.flip(dims) for dims in self.dims]
        self.images = torch.cat(flipped).view(-1, *batch.shape[1:])  # [F * B, C, H, W]

    def split_passes(self, values: Tensor) -> Tensor:
        """Reshape ``values`` from ``[F * B, ...]`` to ``[F, B, ...]``."""
        return values.unflatten(0, (-1, len(self.batch)))

    def map_to_passes(self, shapes: Tensor) -> Tensor:
        """Map points ``[B, ..., 2]`` or ellipses ``[B, ..., 5]`` to each pass: ``[F, B, ...]``."""
        return self.flip_shapes([shapes] * len(self.dims))

    def flip_shapes(self, passes: Sequence[Tensor] | Tensor) -> Tensor:
        """Apply each pass's flip to its shapes in ``passes``. This is its own inverse."""
        pairs = zip(passes, self.dims, strict=False)
        return torch.stack([self._flip_along_dims(shapes, dims) for shapes, dims in pairs])

    def _flip_along_dims(self, shapes: Tensor, dims: Sequence[int]) -> Tensor:
        for dim in dims:
            coordinate = -1 - dim  # x for the width, y for the height
            shapes = shapes.clone()
            shapes[..., coordinate] = self.batch.shape[dim] - shapes[..., coordinate]
            shapes[..., 4:] *= -1
        return shapes
