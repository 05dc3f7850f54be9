"""A wrapper that runs any MMDetection box detector on mmlesion's data, per view."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.model import ModuleList
from torch import Tensor, nn

from mmlesion.errors import InputError
from mmlesion.models.detectors.base import (
    LesionDetectorBase,
    attach_predictions,
    convert_to_boxes,
    get_memory_format,
)
from mmlesion.models.losses.shape_loss import decode_boxes_for_losses
from mmlesion.models.precision import HalfPrecisionLayers
from mmlesion.models.task_modules.box_flips import fuse_passes, predict_flipped
from mmlesion.models.task_modules.ignoring import detach_ignored, patch_assigners
from mmlesion.models.task_modules.limits import iterate_test_cfgs
from mmlesion.registry import MODELS, find_component, use_mmlesion_scope

_RGB_CHANNELS = 3
_SCORE_THRESHOLD_KEYS = {"score_thr", "conf_thr"}


@MODELS.register_module()
class SingleViewDetector(LesionDetectorBase):
    """A wrapper that runs an MMDetection detector on the lesions' boxes.

    It maps the detections back to the original image's pixels. A config need not name it:
    :func:`build_detector` wraps every MMDetection detector. The detector's ``score_thr`` is set to
    0, and ignored lesions are not trained as background.

    Args:
        detector: The config of an MMDetection detector, such as ``FasterRCNN``. For an RGB
            backbone, the channels of an image with fewer than 3 are repeated. Its ``test_cfg`` may
            have ``flips``, a list of ``horizontal``, ``vertical`` and ``diagonal``.
        per_view: Train two detectors with separate weights: one for MLO views, and one for all
            other views. Defaults to False.
        data_preprocessor: Pads and normalizes a batch. Defaults to None, which does neither.
        amp: Run the backbone, the neck and the heads' hidden layers in 16 bits if the hardware
            supports it. Scores, boxes and losses stay float32. Defaults to False.
        channels_last: Use the channels-last memory format, which is faster. Defaults to True.
    """

    def __init__(
        self,
        *,
        detector: dict,
        per_view: bool = False,
        data_preprocessor: dict | None = None,
        amp: bool = False,
        channels_last: bool = True,
    ) -> None:
        with use_mmlesion_scope():
            super().__init__(data_preprocessor)
            # Pass the class, because in this scope an MMDetection detector's name builds this
            # wrapper.
            detector = {**detector, "type": find_component(detector["type"]) or detector["type"]}
            configs = [ConfigDict(copy.deepcopy(detector)) for _ in range(2 if per_view else 1)]
            self.detectors = ModuleList(MODELS.build(config) for config in configs)
        if getattr(self.detectors[0], "with_mask", False):
            raise InputError(
                "mask_head must be None, because a lesion table provides shapes and no masks"
            )
        self.flips = (detector.get("test_cfg") or {}).get("flips") or []
        if self.flips and self._takes_ellipses:
            raise InputError(
                "model.test_cfg.flips requires a bbox_head that predicts boxes, got "
                f"{type(self.detectors[0].bbox_head).__name__}"
            )
        for options in iterate_test_cfgs(self):
            for key in options.keys() & _SCORE_THRESHOLD_KEYS:
                options[key] = min(options[key], 0)  # a threshold would truncate the FROC curve
        patch_assigners(self)
        decode_boxes_for_losses(self)
        self.half_precision = HalfPrecisionLayers(enabled=amp)
        for built_detector in self.detectors:
            self._add_half_precision_layers(built_detector)
        self.memory_format = get_memory_format(channels_last)
        self.to(memory_format=self.memory_format)

    @property
    def amp(self) -> bool:
        """Whether mixed precision is enabled."""
        return self.half_precision.enabled

    @amp.setter
    def amp(self, enabled: bool) -> None:
        self.half_precision.enabled = enabled

    @property
    def _takes_ellipses(self) -> bool:
        return getattr(getattr(self.detectors[0], "bbox_head", None), "takes_ellipses", False)

    def forward(
        self, inputs: Tensor, data_samples: list[DetDataSample] | None = None, mode: str = "tensor"
    ) -> Any:
        """Adapt the channels and memory format of ``inputs``, and run the forward pass."""
        inputs = self._adapt_channels(inputs).contiguous(memory_format=self.memory_format)
        return super().forward(inputs, data_samples, mode)

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict[str, Any]:
        """Compute each detector's losses on the images of its view."""
        samples = batch_data_samples
        if not self._takes_ellipses:
            samples = list(map(convert_to_boxes, samples))
        losses: dict[str, Any] = {}
        for prefix, detector, indices in self._split_by_view(samples):
            if indices:
                inputs, view_samples = batch_inputs[indices], [samples[index] for index in indices]
                with detach_ignored(detector, inputs, view_samples):
                    view_losses = detector.loss(inputs, view_samples)
                losses |= {prefix + name: loss for name, loss in view_losses.items()}
            else:  # DDP requires a gradient for every parameter on every rank
                losses[f"{prefix}loss_idle"] = 0 * sum(
                    parameter.sum() for parameter in detector.parameters()
                )
        return losses

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        """Set each sample's ``pred_instances``; with ``rescale``, in original image pixels."""
        for sample in batch_data_samples:
            if "border" not in sample:  # CenterNet's head reads it
                sample.set_metainfo({"border": [0.0] * 4})
        for _, detector, indices in self._split_by_view(batch_data_samples):
            if indices:
                samples = [batch_data_samples[index] for index in indices]
                self._predict_with_flips(detector, batch_inputs[indices], samples)
        detections = [sample.pred_instances for sample in batch_data_samples]
        return attach_predictions(batch_data_samples, detections, rescale)

    def extract_feat(self, batch_inputs: Tensor) -> Any:
        """Return the feature maps of the first detector."""
        return self.detectors[0].extract_feat(batch_inputs)

    def _forward(self, batch_inputs: Tensor, batch_data_samples: Any = None) -> Any:
        return self.detectors[0]._forward(batch_inputs, batch_data_samples)

    def _predict_with_flips(
        self, detector: Any, inputs: Tensor, samples: list[DetDataSample]
    ) -> None:
        flipped = [predict_flipped(detector, inputs, samples, name) for name in self.flips]
        detector.predict(inputs, samples, rescale=False)
        if flipped:
            options = detector.test_cfg.get("rcnn", detector.test_cfg)
            for sample, *passes in zip(samples, *flipped, strict=True):
                sample.pred_instances = fuse_passes([sample.pred_instances, *passes], options)

    def _add_half_precision_layers(self, detector: Any) -> None:
        neck = getattr(detector, "neck", None)
        has_neck = neck is not None and any(True for _ in neck.parameters())
        self.half_precision.add(detector.backbone, float_output=not has_neck)
        if neck is not None and has_neck:
            self.half_precision.add(neck)
        for name, layer in detector.named_modules():
            is_hidden = isinstance(layer, ConvModule) or name.endswith(".rpn_conv")
            is_hidden |= isinstance(layer, nn.Linear) and ".shared_fcs." in name
            if is_hidden and "_head." in name:
                self.half_precision.add(layer)

    def _adapt_channels(self, images: Tensor) -> Tensor:
        layers = self.detectors[0].backbone.modules()
        first_conv = next((layer for layer in layers if isinstance(layer, nn.Conv2d)), None)
        channel_count = images.shape[1]
        # A stem such as YOLOX's stacks neighboring RGB pixels before its first convolution.
        if (
            first_conv is not None
            and first_conv.in_channels % _RGB_CHANNELS == 0
            and channel_count < _RGB_CHANNELS
        ):
            return images[:, torch.arange(_RGB_CHANNELS) % channel_count]
        if first_conv is not None and first_conv.in_channels % channel_count:
            raise InputError(
                f"the pipeline outputs {channel_count} channels (slices times windows), "
                f"but model.backbone.in_channels is {first_conv.in_channels}"
            )
        return images

    def _split_by_view(self, samples: list[DetDataSample]) -> Iterator[tuple[str, Any, list[int]]]:
        """Yield the loss name prefix, the detector and the image indices for each detector."""
        if len(self.detectors) == 1:
            yield "", self.detectors[0], list(range(len(samples)))
            return
        is_mlo = [sample.get("view") == "MLO" for sample in samples]
        yield "cc_", self.detectors[0], [index for index, mlo in enumerate(is_mlo) if not mlo]
        yield "mlo_", self.detectors[1], [index for index, mlo in enumerate(is_mlo) if mlo]
