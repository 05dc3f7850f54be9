"""CVR-RCNN (Ma et al. 2019): Faster R-CNN on both views of a breast, with a relation module."""

import torch
from mmdet.models.detectors import TwoStageDetector
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from mmlesion.models.detectors.base import (
    LesionDetectorBase,
    attach_predictions,
    check_strides,
    convert_to_boxes,
    get_memory_format,
)
from mmlesion.models.losses.shape_loss import decode_boxes_for_losses
from mmlesion.models.precision import enable_mixed_precision
from mmlesion.models.task_modules.ignoring import patch_assigners
from mmlesion.registry import MODELS, use_mmlesion_scope
from mmlesion.structures import as_boxes


@MODELS.register_module()
class TwoViewRelationRCNN(LesionDetectorBase, TwoStageDetector):
    """CVR-RCNN. Its two branches share all weights, so all views use one backbone pass.

    Args:
        backbone: Any registered backbone.
        rpn_head: MMDetection's ``RPNHead``, or a ``GPNHead``.
        roi_head: A ``RelationRoIHead``.
        train_cfg: ``rpn``, ``rpn_proposal`` and ``rcnn``, as for Faster R-CNN.
        test_cfg: ``rpn`` as for Faster R-CNN, and ``rcnn``; see ``RelationTestOptions``.
        neck: Any registered neck. Defaults to None.
        data_preprocessor: A ``LesionPreprocessor``.
        amp: Run the backbone and neck in 16 bits if the hardware supports it. The heads stay
            float32, because 16 bits would round anchors and regions. Defaults to True.
        channels_last: Use the channels-last memory format, which is faster. Defaults to True.
        init_cfg: MMEngine's initialization config. Defaults to None.
    """

    def __init__(
        self,
        *,
        backbone: dict,
        rpn_head: dict,
        roi_head: dict,
        train_cfg: dict,
        test_cfg: dict,
        neck: dict | None = None,
        data_preprocessor: dict | None = None,
        amp: bool = True,
        channels_last: bool = True,
        init_cfg: dict | None = None,
    ) -> None:
        heads_and_cfgs = map(ConfigDict, (rpn_head, roi_head, train_cfg, test_cfg))
        with use_mmlesion_scope():
            super().__init__(backbone, neck, *heads_and_cfgs, data_preprocessor, init_cfg)
        patch_assigners(self)
        decode_boxes_for_losses(self)
        self.amp = amp
        self.memory_format = get_memory_format(channels_last)
        self.to(memory_format=self.memory_format)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """Return float32 feature maps, computed in mixed precision if ``amp`` is set."""
        with enable_mixed_precision(batch_inputs.device, self.amp):
            maps = super().extract_feat(batch_inputs.contiguous(memory_format=self.memory_format))
        check_strides(batch_inputs, maps, self.rpn_head)
        return tuple(x.float() for x in maps)

    def loss(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]
    ) -> dict[str, Tensor]:
        """Compute the losses of the RPN and the RoI head."""
        maps = self.extract_feat(batch_inputs)
        samples = [convert_to_boxes(sample) for sample in batch_data_samples]
        class_agnostic_samples = [_to_class_agnostic(sample) for sample in samples]
        rpn_losses, proposals = self.rpn_head.loss_and_predict(
            maps, class_agnostic_samples, self.train_cfg.get("rpn_proposal", self.test_cfg.rpn)
        )
        roi_losses = self.roi_head.loss(maps, _as_box_proposals(proposals), samples)
        return {
            f"rpn_{name.replace('rpn_', '')}": loss for name, loss in rpn_losses.items()
        } | roi_losses

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        """Set each sample's ``pred_instances``; with ``rescale``, in original image pixels."""
        maps = self.extract_feat(batch_inputs)
        proposals = _as_box_proposals(self.rpn_head.predict(maps, batch_data_samples))
        detections = self.roi_head.predict(maps, proposals, batch_data_samples)
        return attach_predictions(batch_data_samples, detections, rescale)

    def _forward(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample] | None = None
    ) -> tuple:
        return self.rpn_head(self.extract_feat(batch_inputs))


def _to_class_agnostic(sample: DetDataSample) -> DetDataSample:
    gt_instances = sample.gt_instances
    return sample.new(
        gt_instances=InstanceData(
            bboxes=gt_instances.bboxes, labels=torch.zeros_like(gt_instances.labels)
        )
    )


def _as_box_proposals(proposals: list[InstanceData]) -> list[InstanceData]:
    return [
        InstanceData(bboxes=as_boxes(instances.bboxes), scores=instances.scores)
        for instances in proposals
    ]
