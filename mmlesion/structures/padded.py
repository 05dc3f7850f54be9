"""The lesions of a batch as one padded tensor."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from mmdet.structures import DetDataSample
from torch import Tensor

from mmlesion.structures.ellipse_boxes import as_ellipses

_PADDING = 0
_TARGET = 1
_IGNORED = 2
# Fewer distinct tensor shapes require fewer CUDA graph captures.
_MIN_ROWS = 4


@dataclass(frozen=True)
class PaddedLesions:
    """``table`` is ``[B, G, 7]``: the ellipse, label and status (padding, target or ignored)."""

    table: Tensor

    @classmethod
    def create(cls, samples: "Sequence[DetDataSample] | Tensor") -> "PaddedLesions":
        """Pad the lesions of ``samples`` to a power-of-two row count, or wrap a padded tensor."""
        if isinstance(samples, Tensor):
            return cls(samples)
        fields_by_status = {_TARGET: "gt_instances", _IGNORED: "ignored_instances"}
        max_count = max(
            sum(len(sample.get(name, ())) for name in fields_by_status.values())
            for sample in samples
        )
        row_count = max(_MIN_ROWS, 1 << (max_count - 1).bit_length())
        table = torch.zeros(
            len(samples), row_count, 7, device=samples[0].gt_instances.labels.device
        )
        table[..., 2:4] = 1
        for image_rows, sample in zip(table, samples, strict=True):
            start = 0
            for status, name in fields_by_status.items():
                if count := len(lesions := sample.get(name, ())):
                    lesion_rows = image_rows[start : start + count]
                    start = start + count
                    lesion_rows[:, :5] = as_ellipses(lesions.bboxes)
                    lesion_rows[:, 5] = lesions.labels
                    lesion_rows[:, 6] = status
        return cls(table)

    @property
    def ellipses(self) -> Tensor:
        """The ellipses ``[B, G, 5]``."""
        return self.table[..., :5]

    @property
    def labels(self) -> Tensor:
        """The class indices ``[B, G]``."""
        return self.table[..., 5].long()

    @property
    def is_target(self) -> Tensor:
        """The mask ``[B, G]`` of target lesions."""
        return self.table[..., 6] == _TARGET

    @property
    def is_ignored(self) -> Tensor:
        """The mask ``[B, G]`` of ignored lesions."""
        return self.table[..., 6] == _IGNORED
