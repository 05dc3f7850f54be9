"""3D context in feature space, as in 3DCE and MULAN.

B  images       S  slices per image, the key slice in the middle       W  windows per slice
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from mmcv.cnn import ConvModule
from mmengine.model import BaseModule
from torch import Tensor

from mmlesion.errors import InputError
from mmlesion.registry import MODELS

Maps = Sequence[Tensor]

# With a 16 mm context, a 0.5 mm slice is reused for 32 steps, and for each flip.
_MAX_CACHED_SLICES = 96


@MODELS.register_module()
class SliceFusion(BaseModule):
    """Fusion of per-slice backbone and neck features by a 1x1 convolution.

    Args:
        slices: The number of slices per image, with the key slice in the middle. ``preprocessing``
            sets it.
        channels: The number of output channels of the neck.
        norm_cfg: The normalization after the convolution. Defaults to None.
    """

    def __init__(self, *, slices: int, channels: int, norm_cfg: dict | None = None) -> None:
        super().__init__()
        self.slices = slices
        self.mix = ConvModule(slices * channels, channels, 1, norm_cfg=norm_cfg)
        self._cache: list[tuple[float, Tensor, Maps]] | None = None

    def forward(
        self, images: Tensor, extract_features: Callable[[Tensor], Maps]
    ) -> tuple[Tensor, ...]:
        """Return the fused feature maps of ``images`` ``[B, S * W, ...]``, in slice-major order."""
        if images.shape[1] % self.slices:
            raise InputError(
                "the pipeline's number of channels (slices times windows) must be a multiple of "
                f"model.fusion.slices = {self.slices}, got {images.shape[1]}"
            )
        planes = images.reshape(-1, images.shape[1] // self.slices, *images.shape[2:])
        maps = (
            extract_features(planes)
            if self._cache is None
            else self._extract_cached_features(planes, extract_features)
        )
        stacks = [x.unflatten(0, (-1, self.slices)) for x in maps]
        return tuple(x[:, self.slices // 2] + self.mix(torch.cat(x.unbind(1), 1)) for x in stacks)

    @contextmanager
    def enable_feature_cache(self) -> Iterator[None]:
        """Cache slice features in this context, so that a pass over a volume computes each once."""
        self._cache = []
        try:
            yield
        finally:
            self._cache = None

    def _extract_cached_features(
        self, planes: Tensor, extract_features: Callable[[Tensor], Maps]
    ) -> Maps:
        """Extract features through an LRU cache, keyed by pixel values to suit any pipeline."""
        cache = self._cache or []
        maps_by_plane = []
        for checksum, plane in zip(planes.sum((1, 2, 3)).tolist(), planes, strict=True):
            matches = (
                index
                for index, entry in enumerate(cache)
                if entry[0] == checksum and entry[1].equal(plane)
            )
            if (cache_index := next(matches, None)) is None:
                cache.append((checksum, plane.clone(), extract_features(plane[None])))
            else:
                cache.append(cache.pop(cache_index))
            maps_by_plane.append(cache[-1][2])
        self._cache = cache[-_MAX_CACHED_SLICES:]
        return [torch.cat(level) for level in zip(*maps_by_plane, strict=True)]
