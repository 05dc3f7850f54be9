"""The interface of an RoI head in ``EllipseRCNN``.

B  images       R  proposals per image
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmlesion.structures import EllipseBoxes


class FeatureMaps(tuple[Tensor, ...]):
    """MMDetection's ``x``: a tuple of the neck's feature maps, finest first, and their input.

    Attributes:
        images: The network's input ``[B, C, H, W]``.
    """

    images: Tensor

    @classmethod
    def create(cls, maps: Iterable[Tensor], images: Tensor) -> "FeatureMaps":
        """Return ``maps`` as a tuple with the attribute ``images``."""
        features = cls(maps)
        features.images = images
        return features


@dataclass(frozen=True)
class Proposals(Sequence[InstanceData]):
    """MMDetection's ``rpn_results_list``, stored as two tensors with R proposals per image.

    Each item has one image's ``bboxes`` (``EllipseBoxes``), ``scores`` and ``labels`` (all 0).
    """

    ellipses: Tensor  # [B, R, 5] in input pixels, by descending score
    scores: Tensor  # [B, R]

    def __len__(self) -> int:
        return len(self.ellipses)

    def __getitem__(self, index: Any) -> Any:
        scores = self.scores[index]
        labels = torch.zeros_like(scores, dtype=torch.long)
        return InstanceData(bboxes=EllipseBoxes(self.ellipses[index]), scores=scores, labels=labels)


class LesionRoIHead(BaseModule):
    """The RoI head interface. A registered module with these two methods need not inherit it.

    The detector passes ``num_classes``, ``train_cfg`` and ``test_cfg`` if the head accepts them.

    Attributes:
        takes_ellipses: Whether proposals and lesions are passed as ellipses. MMDetection's heads
            receive tight boxes instead.
        takes_padded_lesions: Whether ``loss`` also accepts the tensor of ``PaddedLesions`` instead
            of samples, which lets a GPU replay the step as a CUDA graph. It is read from the class.
        reads_feature_maps: False if the head reads only ``x.images``. The detector then skips
            computing the feature maps of flipped images.
        manages_precision: Whether the head runs under the detector's autocast, and keeps its
            geometry in float32 itself. Otherwise it runs entirely in float32.
        relates_views: Whether it needs both views of a breast in one batch.
    """

    takes_ellipses = True
    takes_padded_lesions = False
    reads_feature_maps = True
    manages_precision = False
    relates_views = False

    def loss(
        self, x: FeatureMaps, rpn_results_list: Proposals, batch_data_samples: list[DetDataSample]
    ) -> dict[str, Tensor]:
        """Return named losses. As in MMDetection, names that contain ``loss`` are summed."""
        raise NotImplementedError

    def predict(
        self,
        x: FeatureMaps,
        rpn_results_list: Proposals,
        batch_data_samples: list[DetDataSample],
        rescale: bool = False,
    ) -> list[InstanceData]:
        """Return each image's final ``bboxes``, ``scores`` and ``labels``, in input pixels.

        ``bboxes`` may be ellipses or boxes. Any other field with one float per detection becomes a
        column of the lesion table. ``rescale`` is always False, because the detector maps the
        results back to the original image.
        """
        raise NotImplementedError


class AttributeHead(nn.Module):
    """An additional per-region output of an ``EllipseRoIHead``, from its hidden features.

    Assigning one to an attribute of that head declares the output. The attribute's name becomes a
    column of the lesion table and of the reports, and an output of the ONNX graph.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.fc = nn.Linear(features, 1)
        nn.init.normal_(self.fc.weight, std=0.001)
        nn.init.zeros_(self.fc.bias)

    def forward(self, features: Tensor) -> Tensor:
        """Return raw values ``[B, R]``, which are averaged over flips and linked views."""
        return self.fc(features)[..., 0]

    def activate(self, values: Tensor) -> Tensor:
        """Convert the averaged values to those of the table; by default to probabilities."""
        return values.sigmoid()
