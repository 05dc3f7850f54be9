"""The one-stage ellipse detector."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.models.detectors import SingleStageDetector
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from torch import Tensor

from mmlesion.geometry import ellipse_to_outline
from mmlesion.models.detectors.base import (
    LesionDetectorBase,
    attach_predictions,
    check_strides,
    get_memory_format,
)
from mmlesion.models.options import GPNTestOptions, GPNTrainOptions
from mmlesion.models.precision import enable_mixed_precision
from mmlesion.registry import MODELS, use_mmlesion_scope
from mmlesion.structures import as_ellipses


@MODELS.register_module()
class GPN(LesionDetectorBase, SingleStageDetector):
    """The one-stage detector of Gaussian Proposal Networks.

    Args:
        backbone: Any registered backbone, such as ``TimmBackbone`` or ``SlimResNet``.
        bbox_head: A ``GPNHead``.
        neck: Any registered neck, such as ``TopDownNeck`` or ``FPN``. Defaults to None.
        fusion: A ``SliceFusion``, for 3D context in feature space. Defaults to None.
        train_cfg: See ``GPNTrainOptions``.
        test_cfg: See ``GPNTestOptions``.
        data_preprocessor: A ``LesionPreprocessor``.
        amp: Run convolutions in 16 bits if the hardware supports it, in both training and testing.
            Scores, geometry and losses stay float32. Defaults to True.
        channels_last: Use the channels-last memory format, which is faster. Defaults to True.
        init_cfg: MMEngine's initialization config. Defaults to None.
    """

    relates_views = False
    inferer_type = "GPNInferer"
    is_exportable = True

    def __init__(
        self,
        *,
        backbone: dict,
        bbox_head: dict,
        neck: dict | None = None,
        fusion: dict | None = None,
        train_cfg: GPNTrainOptions | None = None,
        test_cfg: GPNTestOptions | None = None,
        data_preprocessor: dict | None = None,
        amp: bool = True,
        channels_last: bool = True,
        init_cfg: dict | None = None,
    ) -> None:
        with use_mmlesion_scope():
            super().__init__(
                backbone,
                neck,
                ConfigDict(bbox_head),
                train_cfg,
                test_cfg,
                data_preprocessor,
                init_cfg,
            )
            self.fusion = MODELS.build(fusion) if fusion else None
        self.amp = amp
        self.memory_format = get_memory_format(channels_last)
        self.to(memory_format=self.memory_format)

    @classmethod
    def accepts_padded_lesions(cls, config: Mapping[str, Any]) -> bool:
        """Return True, because ``GPNHead`` accepts the tensor of ``PaddedLesions``."""
        return True

    def forward(
        self, inputs: Tensor, data_samples: list[DetDataSample] | None = None, mode: str = "tensor"
    ) -> Any:
        """Convert ``inputs`` to the model's memory format, and run the forward pass."""
        return super().forward(
            inputs.contiguous(memory_format=self.memory_format), data_samples, mode
        )

    def get_autocast_context(self, device: torch.device) -> Any:
        """Return the autocast context, which is enabled by ``amp``."""
        return enable_mixed_precision(device, self.amp)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the feature maps, fused across slices if ``fusion`` is set."""
        extract_slice_features = super().extract_feat
        maps = (
            self.fusion(batch_inputs, extract_slice_features)
            if self.fusion
            else extract_slice_features(batch_inputs)
        )
        check_strides(batch_inputs, maps, self.bbox_head)
        return maps

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        """Set each sample's ``pred_instances``; with ``rescale``, in original image pixels."""
        detections = self.inferer.detect(batch_inputs, batch_data_samples)
        samples = attach_predictions(batch_data_samples, detections, rescale)
        if (padding := self.test_cfg.get("box_padding")) is not None:
            for sample in samples:
                endpoints = ellipse_to_outline(as_ellipses(sample.pred_instances.bboxes), 4)
                top_left, bottom_right = endpoints.aminmax(dim=-2)
                sample.pred_instances.boxes = torch.cat(
                    [top_left - padding, bottom_right + padding], -1
                )
        return samples
