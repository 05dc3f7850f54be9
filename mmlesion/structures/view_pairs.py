"""Pairing of the images in a batch that show the same breast.

B  images: every view of the batch       R  regions per image
K  keys: an image's first regions        G  lesion rows per image
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

_NO_AXIS = (0, 0), (1, 0)


def find_partner_views(samples: Sequence[DetDataSample]) -> list[int | None]:
    """Return the index of each sample's other view, which has an equal ``pair``, or None."""
    pairs = [sample.get("pair") for sample in samples]
    partners: list[int | None] = []
    for index, pair in enumerate(pairs):
        matches = [
            other_index
            for other_index, other_pair in enumerate(pairs)
            if other_index != index and other_pair == pair
        ]
        partners.append(matches[0] if matches and pair is not None else None)
    return partners


@dataclass(frozen=True)
class ViewPairs:
    """The pairing of a batch's images. The chest wall is each image's left edge.

    Attributes:
        other: ``[B]``, the index of each image's other view; arbitrary where there is none.
        paired: ``[B]``, whether there is another view.
        nipple: ``[B, 2]``, in input pixels.
        identity: ``[B, G]``, equal for one lesion in both views, and -1 where that is not known.
        has_key: ``[B, K]``, which keys of the other view exist; none does for a single view. The
            keys are that view's best proposals, and never an annotation.
        malignant: ``[B, G]``, 1 or 0 by each lesion's pathology, and -1 where that is not known.
        axis: ``[B, 2, 2]``, the two points of the nipple's axis that :meth:`depths_of` reads.
    """

    other: Tensor
    paired: Tensor
    nipple: Tensor
    identity: Tensor
    has_key: Tensor
    malignant: Tensor | None = None
    axis: Tensor | None = None

    @classmethod
    def create(
        cls, samples: Sequence[DetDataSample], row_count: int, device: torch.device
    ) -> "ViewPairs":
        """Pair ``samples``, with ``row_count`` as G and no keys selected."""
        partners = find_partner_views(samples)
        fields = (
            torch.tensor([partner or 0 for partner in partners]),
            torch.tensor([partner is not None for partner in partners]),
            torch.tensor([sample.get("nipple", (0, 0)) for sample in samples], dtype=torch.float32),
            _pad_field(samples, "identity", row_count),
            torch.zeros(len(samples), 0, dtype=torch.bool),
            _pad_field(samples, "malignant", row_count),
            torch.tensor([sample.get("axis", _NO_AXIS) for sample in samples], dtype=torch.float32),
        )
        return cls(*(field.to(device, non_blocking=True) for field in fields))

    def select_keys(self, is_key: Tensor) -> "ViewPairs":
        """Return a copy whose keys are the first regions marked in ``is_key`` ``[B, K]``."""
        return replace(self, has_key=is_key.index_select(0, self.other) & self.paired[:, None])

    def keys_of(self, values: Tensor) -> Tensor:
        """Gather the other view's key values ``[B, K, ...]`` from ``values`` ``[B, R, ...]``."""
        return values[:, : self.has_key.shape[1]].index_select(0, self.other)

    def depths_of(self, points: Tensor) -> Tensor:
        """Return the depths ``[B, R]`` of ``points`` ``[B, R, 2]`` along the nipple axis.

        Depth is positive behind the nipple, in pixels of the image as loaded, before augmentation.
        """
        assert self.axis is not None
        nipple, axis_point = self.axis[:, None].unbind(2)
        return ((nipple - points) * (axis_point - nipple)).sum(-1)

    def repeat_for_passes(self, transform_points: Callable[[Tensor], Tensor]) -> "ViewPairs":
        """Return the pairs of F concatenated copies of the batch.

        ``transform_points`` maps points ``[B, ...]`` into each copy, as ``[F, B, ...]``.
        """
        nipples = transform_points(self.nipple)
        copy_count, batch_size = nipples.shape[:2]
        return ViewPairs(
            other=torch.cat(
                [self.other + batch_size * copy_index for copy_index in range(copy_count)]
            ),
            paired=self.paired.repeat(copy_count),
            nipple=nipples.flatten(0, 1),
            identity=self.identity.repeat(copy_count, 1),
            has_key=self.has_key.repeat(copy_count, 1),
            axis=None if self.axis is None else transform_points(self.axis).flatten(0, 1),
        )


def _pad_field(samples: Sequence[DetDataSample], name: str, row_count: int) -> Tensor:
    """Return the per-target field ``name`` of ``samples`` as ``[B, G]``, padded with -1."""
    table = torch.full((len(samples), row_count), -1)
    for row, sample in zip(table, samples, strict=True):
        values = sample.get(name, ())[:row_count]
        row[: len(values)] = torch.as_tensor(values)
    return table
