"""The two-stage ellipse detector, for one view or two."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, cast

import torch
from mmdet.models.roi_heads import BaseRoIHead
from mmdet.structures import DetDataSample
from torch import Tensor

from mmlesion.models.detectors.base import convert_to_boxes
from mmlesion.models.detectors.gpn import GPN
from mmlesion.models.options import (
    EllipseRCNNTestOptions,
    EllipseRCNNTrainOptions,
)
from mmlesion.models.roi_heads.base import FeatureMaps, LesionRoIHead, Proposals
from mmlesion.models.roi_heads.ellipse_roi_head import EllipseRoIHead
from mmlesion.models.task_modules.ignoring import patch_assigners
from mmlesion.models.task_modules.proposals import (
    filter_local_maxima,
    make_proposals,
)
from mmlesion.registry import MODELS, build_component, find_component, use_mmlesion_scope
from mmlesion.structures import PaddedLesions, as_boxes


@MODELS.register_module()
class EllipseRCNN(GPN):
    """A ``GPN`` with a second stage on its top proposals. It accepts all arguments of ``GPN``.

    Args:
        roi_head: ``EllipseRoIHead``, or any head that implements the interface of
            ``LesionRoIHead``.
        train_cfg: See ``EllipseRCNNTrainOptions``.
        test_cfg: See ``EllipseRCNNTestOptions``.
    """

    inferer_type = "EllipseRCNNInferer"

    def __init__(
        self,
        *,
        roi_head: dict,
        train_cfg: EllipseRCNNTrainOptions | None = None,
        test_cfg: EllipseRCNNTestOptions | None = None,
        **gpn_kwargs: Any,
    ) -> None:
        super().__init__(train_cfg=train_cfg, test_cfg=cast(Any, test_cfg), **gpn_kwargs)
        with use_mmlesion_scope():
            self.roi_head = build_component(
                MODELS,
                roi_head,
                num_classes=self.bbox_head.num_classes,
                train_cfg=train_cfg and train_cfg.get("rcnn", train_cfg),
                test_cfg=test_cfg and test_cfg.get("rcnn", test_cfg),
            )
        self.relates_views = self.get_head_capability("relates_views")
        self.is_exportable = getattr(type(self.roi_head), "predict", None) is EllipseRoIHead.predict
        self.to(memory_format=self.memory_format)
        patch_assigners(self.roi_head)

    @classmethod
    def accepts_padded_lesions(cls, config: Mapping[str, Any]) -> bool:
        """Return the ``takes_padded_lesions`` attribute of the RoI head class in ``config``."""
        return getattr(
            find_component(config["roi_head"].get("type")), "takes_padded_lesions", False
        )

    def loss(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample] | Tensor
    ) -> dict[str, Tensor]:
        """Compute the losses of both stages."""
        losses, x, proposals = self.compute_first_stage_loss(
            batch_inputs, PaddedLesions.create(batch_data_samples)
        )
        roi_losses = self.run_roi_head(self.roi_head.loss, x, proposals, batch_data_samples)
        for name, loss in roi_losses.items():
            losses[f"roi_{name}" if name in losses else name] = loss
        return losses

    def compute_first_stage_loss(
        self, inputs: Tensor, lesions: PaddedLesions
    ) -> tuple[dict[str, Tensor], FeatureMaps, Proposals]:
        """Return the first stage's losses, feature maps and proposals."""
        head = self.bbox_head
        maps = self.extract_feat(inputs)
        logits, deltas = head(maps)
        anchors = head.get_anchors(maps)
        with torch.autocast(inputs.device.type, enabled=False):
            losses = head.loss_by_feat(logits, deltas, anchors, lesions)
            peak_logits = filter_local_maxima(logits, maps)
            candidates = head.select_top_candidates(
                peak_logits, deltas, anchors, self.train_cfg["nms_pre"]
            )
            proposals = make_proposals(
                candidates.ellipses[None], candidates.logits[None], self.train_cfg
            )
        return losses, FeatureMaps.create(maps, inputs), proposals

    def get_head_capability(self, attribute: str) -> bool:
        """Return a ``LesionRoIHead`` attribute of the RoI head, or its default if undefined."""
        default = getattr(LesionRoIHead, attribute)
        if attribute == "takes_ellipses" and isinstance(self.roi_head, BaseRoIHead):
            default = False
        return getattr(self.roi_head, attribute, default)

    def run_roi_head(self, method: Any, x: FeatureMaps, proposals: Any, samples: Any) -> Any:
        """Call the head's ``loss`` or ``predict`` with the box type and precision it expects."""
        if not self.get_head_capability("takes_ellipses"):
            proposals = [
                image_proposals.new(bboxes=as_boxes(image_proposals.bboxes))
                for image_proposals in proposals
            ]
            samples = [convert_to_boxes(sample) for sample in samples]
        precision: Any = nullcontext()
        if not self.get_head_capability("manages_precision"):
            x = FeatureMaps.create((level.float() for level in x), x.images)
            precision = torch.autocast(x.images.device.type, enabled=False)
        with precision:
            return method(x, proposals, samples)
