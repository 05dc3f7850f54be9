"""The base class and common functions of mmlesion's detectors."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from mmlesion.errors import InputError
from mmlesion.geometry import transform_boxes
from mmlesion.registry import INFERERS
from mmlesion.structures import EllipseBoxes, as_boxes, find_partner_views

# Clipping to the image collapses a box that lies in the padding to zero width or height.
_MIN_BOX_SIZE = 0.01


class LesionDetectorBase(BaseDetector):
    """The base class of detectors that accept mmlesion's batches.

    ``predict`` maps detections back to the original image with :func:`attach_predictions`. Each
    step starts in float32, and the subclass selects the layers that run in 16 bits.

    Attributes:
        inferer_type: The name of the inferer that runs it in validation and testing.
        min_score: If set, detections with at least this score are exempt from count limits such as
            ``max_per_img``.
    """

    inferer_type = "Inferer"
    min_score: float | None = None

    @classmethod
    def accepts_padded_lesions(cls, config: Mapping[str, Any]) -> bool:
        """Return whether ``loss`` accepts the tensor of ``PaddedLesions`` instead of samples."""
        return False

    @cached_property
    def inferer(self) -> Any:
        """The inferer, by default on this model's own weights."""
        return INFERERS.get(self.inferer_type).from_model(self)

    def test_step(self, data: dict[str, Any]) -> list[DetDataSample]:
        """Predict the batch ``data`` with the inferer."""
        return self.inferer.predict_batch(data)

    val_step = test_step

    def forward(
        self, inputs: Tensor, data_samples: list[DetDataSample] | None = None, mode: str = "tensor"
    ) -> Any:
        """Run MMDetection's ``forward`` in the context of :meth:`get_autocast_context`."""
        with self.get_autocast_context(inputs.device):
            return super().forward(inputs, data_samples, mode)

    def get_autocast_context(self, device: torch.device) -> Any:
        """Return the autocast context of a forward pass.

        By default it disables autocast, even inside MMEngine's ``AmpOptimWrapper``, which float16
        needs for gradient scaling.
        """
        return torch.autocast(device.type, enabled=False)


def get_memory_format(channels_last: bool) -> torch.memory_format:
    """Return the memory format for ``channels_last``.

    Convert a model during construction: after DDP wraps it, conversion breaks the gradient buckets.
    """
    return torch.channels_last if channels_last else torch.contiguous_format


def check_strides(inputs: Tensor, maps: Sequence[Tensor], head: Any) -> None:
    """Raise ``InputError`` unless the strides of ``maps`` equal the anchor strides of ``head``."""
    if torch.compiler.is_compiling():  # sizes are symbolic during compilation
        return
    width = inputs.shape[-1]
    anchor_strides = [stride for stride, _ in head.prior_generator.strides]
    # Padding and pooling change a map's width by about one cell. A ViT's stride may be 14.
    feature_strides = [
        stride
        if abs(width / stride - x.shape[-1]) < 1
        else 2 ** round(math.log2(width / x.shape[-1]))
        for x, stride in zip(maps, chain(anchor_strides, repeat(1)), strict=False)
    ]
    if feature_strides != anchor_strides:
        raise InputError(
            f"the feature maps have strides {feature_strides}, "
            f"but anchor_generator.strides is {anchor_strides}"
        )


def convert_to_boxes(sample: DetDataSample) -> DetDataSample:
    """Return a copy of ``sample`` with its lesions converted to boxes."""
    boxes = {
        name: InstanceData(bboxes=as_boxes(lesions.bboxes).float(), labels=lesions.labels)
        for name in ("gt_instances", "ignored_instances")
        if (lesions := sample.get(name)) is not None and "bboxes" in lesions
    }
    return sample.new(**boxes)


def attach_predictions(
    samples: list[DetDataSample], detections: Sequence[InstanceData], rescale: bool
) -> list[DetDataSample]:
    """Set each sample's ``pred_instances``; with ``rescale``, in the original image's pixels."""
    inverse_transforms = [
        _get_inverse_transform(sample) if rescale else np.eye(3)[:2] for sample in samples
    ]
    for sample, instances, matrix, partner_index in zip(
        samples, detections, inverse_transforms, find_partner_views(samples), strict=True
    ):
        shapes = instances.bboxes
        if isinstance(shapes, Tensor) and shapes.shape[-1] == EllipseBoxes.box_dim:
            shapes = instances.bboxes = EllipseBoxes(shapes)
        if isinstance(shapes, EllipseBoxes):
            shapes.project_(matrix)
        else:
            boxes = instances.bboxes = transform_boxes(get_box_tensor(shapes), matrix)
            instances = instances[(boxes[:, 2:] - boxes[:, :2] > _MIN_BOX_SIZE).all(1)]
        if partner_index is not None and "attended" in instances:
            instances.attended = transform_boxes(
                instances.attended, inverse_transforms[partner_index]
            )
            sample.set_metainfo({"other_image": samples[partner_index].get("image")})
        sample.pred_instances = instances
    return samples


def _get_inverse_transform(sample: DetDataSample) -> np.ndarray:
    """Return the matrix ``[2, 3]`` from input pixels to original pixels.

    mmdet's ``PackDetInputs`` keeps only the scale of the pipeline's transform.
    """
    matrix = sample.get("homography_matrix")
    if matrix is None:
        matrix = np.diag([*sample.get("scale_factor", (1, 1)), 1])
    return np.linalg.inv(matrix)[:2]
