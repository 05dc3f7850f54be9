"""The head of Gaussian Proposal Networks (Li 2019): a score and an ellipse for each anchor.

B  images                     A  anchors per image, over all levels
C  classes                    P  positive anchors per image, which have a shape loss
"""

import math
from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule
from mmdet.structures import DetDataSample
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn.functional import pad

from mmlesion.geometry import canonicalize_ellipses
from mmlesion.models.losses.shape_loss import compute_shape_loss, should_decode_ellipses
from mmlesion.models.options import GPNHeadTestOptions, GPNTrainOptions
from mmlesion.models.task_modules.assigners import Targets, build_assigner
from mmlesion.models.task_modules.detections import Candidates, apply_nms
from mmlesion.registry import MODELS, TASK_UTILS
from mmlesion.structures import PaddedLesions

_DEFAULT_TEST_CFG: GPNHeadTestOptions = {
    "nms_pre": 300,
    "nms": {"shape": "ellipse", "iou_threshold": 0.1},
    "max_per_img": 100,
}


@MODELS.register_module()
class GPNHead(BaseModule):
    """3x3 convolutions, then 1x1 convolutions for scores and shapes, shared by all feature maps.

    Args:
        in_channels: The channel count of each feature map.
        feat_channels: The channel count of the 3x3 convolutions.
        anchor_generator: An MMDetection anchor generator, with one stride per feature map.
        bbox_coder: The coder that decodes five outputs to an ellipse: ``TangentCoder`` or
            ``ElongationCoder``.
        loss_cls: ``SoftFocalLoss``, or one of MMDetection's sigmoid losses.
        loss_bbox: The shape loss, averaged over the positive anchors: ``KLDivGaussianLoss``, or for
            the RPN baseline one of MMDetection's losses on the five outputs.
        reg_decoded_bbox: Pass decoded ellipses to ``loss_bbox`` instead of the five outputs.
            Defaults to None, which follows the loss's ``takes_ellipses``.
        num_classes: Training sets it from the data. Defaults to 1.
        stacked_convs: The number of 3x3 convolutions. Defaults to 1.
        norm_cfg: Their normalization, such as ``dict(type="BN")``. Defaults to None.
        prior: The initial score of every anchor. Defaults to 0.5.
        train_cfg: The detector sets it.
        test_cfg: The detector sets it.
    """

    takes_ellipses = True  # SingleViewDetector then does not convert the lesions to boxes

    def __init__(
        self,
        *,
        in_channels: int,
        feat_channels: int,
        anchor_generator: dict,
        bbox_coder: dict,
        loss_cls: dict,
        loss_bbox: dict,
        reg_decoded_bbox: bool | None = None,
        num_classes: int = 1,
        stacked_convs: int = 1,
        norm_cfg: dict | None = None,
        prior: float = 0.5,
        train_cfg: GPNTrainOptions | None = None,
        test_cfg: GPNHeadTestOptions | None = None,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.prior = prior
        self.test_cfg = _DEFAULT_TEST_CFG | (test_cfg or {})
        self.prior_generator = TASK_UTILS.build(anchor_generator)
        self.bbox_coder = TASK_UTILS.build(bbox_coder)
        self.loss_cls = MODELS.build(loss_cls)
        self.loss_bbox = MODELS.build(loss_bbox)
        self.reg_decoded_bbox = should_decode_ellipses(self.loss_bbox, reg_decoded_bbox)
        if train_cfg:
            self.assigner = build_assigner(train_cfg)
        self._anchor_cache: dict[tuple, Tensor] = {}

        widths = [in_channels] + [feat_channels] * stacked_convs
        self.convs = nn.Sequential(
            *(
                ConvModule(width, feat_channels, 3, padding=1, norm_cfg=norm_cfg)
                for width in widths[:-1]
            )
        )
        anchors_per_cell = self.prior_generator.num_base_priors[0]
        self.conv_cls = nn.Conv2d(widths[-1], anchors_per_cell * num_classes, 1)
        self.conv_reg = nn.Conv2d(widths[-1], anchors_per_cell * 5, 1)

    def init_weights(self) -> None:
        """Initialize the convolutions so that every anchor has the score ``prior``."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                # As in the paper, small initial weights keep the first KL losses bounded.
                nn.init.normal_(layer.weight, std=0.001 if layer is self.conv_reg else 0.01)
                if layer.bias is not None:
                    initial_bias = (
                        math.log(self.prior / (1 - self.prior)) if layer is self.conv_cls else 0
                    )
                    nn.init.constant_(layer.bias, initial_bias)
        self._is_init = True

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return logits ``[B, A, C]`` and shape outputs ``[B, A, 5]``, in float32."""
        logits = []
        deltas = []
        for x in map(self.convs, maps):
            # The three significant digits of bfloat16 would tie scores and shift centers.
            with torch.autocast(x.device.type, enabled=False):
                x = x.float()
                logits.append(
                    self.conv_cls(x).permute(0, 2, 3, 1).reshape(len(x), -1, self.num_classes)
                )
                deltas.append(self.conv_reg(x).permute(0, 2, 3, 1).reshape(len(x), -1, 5))
        return torch.cat(logits, 1), torch.cat(deltas, 1)

    def get_anchors(self, maps: Sequence[Tensor]) -> Tensor:
        """Return the anchors ``[A, 4]`` of ``maps``, in the order of :meth:`forward`."""
        sizes = tuple(x.shape[-2:] for x in maps)
        device = maps[0].device
        if torch.compiler.is_compiling():  # sizes are symbolic during compilation
            return torch.cat(self.prior_generator.grid_priors(sizes, device=device))
        anchors = self._anchor_cache.get((sizes, device))
        if anchors is None:
            with torch.inference_mode(False):
                anchors = torch.cat(self.prior_generator.grid_priors(sizes, device=device))
            # CUDA graphs reference the cached anchors, so entries are never evicted. Test images
            # can have any size, and are not cached.
            if self.training and len(self._anchor_cache) < 64:
                self._anchor_cache[sizes, device] = anchors
        return anchors

    def loss(
        self, maps: Sequence[Tensor], samples: Sequence[DetDataSample] | Tensor
    ) -> dict[str, Tensor]:
        """Compute the losses. ``samples`` may be the tensor of a ``PaddedLesions``."""
        anchors = self.get_anchors(maps)
        lesions = PaddedLesions.create(samples)
        with torch.autocast(anchors.device.type, enabled=False):
            targets = self.assigner.assign_batch(anchors, lesions)
        # Without normalization, the output of a single 3x3 convolution depends only on a cell's
        # neighbors. Evaluating 9 cells per sampled anchor is faster if the map has more cells.
        has_local_receptive_field = (
            len(maps) == len(self.convs) == 1 and not self.convs[0].with_norm
        )
        sampled = targets.sampled
        if (
            has_local_receptive_field
            and sampled is not None
            and 9 * sampled.shape[1] < maps[0][0, 0].numel()
        ):
            logits, deltas = self._forward_sampled(maps[0], sampled)
        else:
            logits, deltas = self(maps)
        with torch.autocast(anchors.device.type, enabled=False):
            return self._compute_losses(logits, deltas, anchors, lesions, targets)

    def _forward_sampled(self, x: Tensor, sampled: Tensor) -> tuple[Tensor, Tensor]:
        """Run :meth:`forward` on the ``sampled`` anchors ``[B, S]`` of ``x``. Others output 0."""
        batch_size, channels, height, width = x.shape
        anchors_per_cell = self.prior_generator.num_base_priors[0]
        cell = sampled // anchors_per_cell
        # The 3x3 neighborhood of each sampled cell, as indices into the padded, flattened map.
        offsets = torch.arange(3, device=x.device)
        corner = cell // width * (width + 2) + cell % width
        index = corner[..., None, None] + offsets[:, None] * (width + 2) + offsets
        cells = pad(x, (1, 1, 1, 1)).flatten(2).mT
        patches = cells.gather(1, index.view(batch_size, -1, 1).expand(-1, -1, channels))
        center_index = 4 * anchors_per_cell + (sampled % anchors_per_cell).view(-1, 1, 1)

        def scatter_to_dense(outputs: Tensor) -> Tensor:
            values = outputs.take_along_dim(center_index, 1).view(*sampled.shape, -1)
            dense = values.new_zeros(
                batch_size, height * width * anchors_per_cell, values.shape[-1]
            )
            return dense.scatter(1, sampled[..., None].expand_as(values), values)

        logits, deltas = self([patches.view(-1, 3, 3, channels).permute(0, 3, 1, 2)])
        return scatter_to_dense(logits), scatter_to_dense(deltas)

    def loss_by_feat(
        self, logits: Tensor, deltas: Tensor, anchors: Tensor, lesions: PaddedLesions
    ) -> dict[str, Tensor]:
        """Assign ``lesions`` to ``anchors``, and compute the class and shape losses."""
        targets = self.assigner.assign_batch(anchors, lesions)
        return self._compute_losses(logits, deltas, anchors, lesions, targets)

    def _compute_losses(
        self,
        logits: Tensor,
        deltas: Tensor,
        anchors: Tensor,
        lesions: PaddedLesions,
        targets: Targets,
    ) -> dict[str, Tensor]:
        labels = lesions.labels.gather(1, targets.lesion)
        scores = torch.zeros_like(logits).scatter_(2, labels[..., None], targets.score[..., None])
        loss_cls = self.loss_cls(
            logits.flatten(0, 1), scores.flatten(0, 1), reduction_override="none"
        )
        loss_cls = loss_cls.view(*labels.shape, -1).sum(-1) * targets.score_weight

        priors = anchors[targets.positives.flatten()]
        pred = _gather_rows(deltas, targets.positives)
        target = _gather_rows(lesions.ellipses, targets.lesion.gather(1, targets.positives))
        if self.reg_decoded_bbox:
            pred = self.bbox_coder.decode(priors, pred)
        else:
            target = self.bbox_coder.encode(priors, target)
        # Without lesions the weights are 0, and every parameter still receives a gradient.
        loss_bbox = compute_shape_loss(self.loss_bbox, pred, target, targets.shape_weight.flatten())
        return {"loss_cls": loss_cls.sum(), "loss_bbox": loss_bbox}

    def predict(
        self, maps: Sequence[Tensor], samples: Sequence[DetDataSample], rescale: bool = False
    ) -> list[InstanceData]:
        """Return each image's detections after NMS, by descending score, in input pixels.

        MMDetection's detectors pass ``rescale``. It must be False, because their wrapper rescales.
        """
        if rescale:
            raise ValueError(
                "GPNHead.predict requires rescale=False: build its detector in the mmlesion scope"
            )
        logits, deltas = self(maps)
        return self._predict_by_feat(logits, deltas, self.get_anchors(maps), samples, self.test_cfg)

    def loss_and_predict(
        self,
        maps: Sequence[Tensor],
        samples: Sequence[DetDataSample],
        proposal_cfg: GPNHeadTestOptions,
    ) -> tuple[dict[str, Tensor], list[InstanceData]]:
        """Return the losses and the proposals, as the first stage of a two-stage detector."""
        (logits, deltas) = self(maps)
        anchors = self.get_anchors(maps)
        losses = self.loss_by_feat(logits, deltas, anchors, PaddedLesions.create(samples))
        return losses, self._predict_by_feat(logits, deltas, anchors, samples, proposal_cfg)

    @torch.no_grad()
    def _predict_by_feat(
        self,
        logits: Tensor,
        deltas: Tensor,
        anchors: Tensor,
        samples: Sequence[DetDataSample],
        options: GPNHeadTestOptions,
    ) -> list[InstanceData]:
        candidates = self.select_top_candidates(logits, deltas, anchors, options["nms_pre"])
        # No finiteness check: in float16 training, the gradient scaler skips steps that overflow.
        return [
            apply_nms(
                candidates.ellipses[index],
                candidates.logits[index],
                candidates.labels[index],
                sample.img_shape,
                options,
            )[0]
            for index, sample in enumerate(samples)
        ]

    @torch.no_grad()
    def select_top_candidates(
        self, logits: Tensor, deltas: Tensor, anchors: Tensor, count: int, raw: bool = False
    ) -> Candidates:
        """Return the ``count`` top-scoring ellipses of each image, canonical unless ``raw``."""
        top_logits, index = logits.flatten(1).topk(torch.sym_min(count, logits[0].numel()))
        anchor_indices = index // self.num_classes
        labels = index % self.num_classes
        ellipses = self.bbox_coder.decode(
            anchors[anchor_indices.flatten()], _gather_rows(deltas, anchor_indices)
        )
        ellipses = ellipses if raw else canonicalize_ellipses(ellipses)
        return Candidates(top_logits, labels, ellipses.view(*top_logits.shape, 5))


def _gather_rows(table: Tensor, index: Tensor) -> Tensor:
    """Gather the rows ``index`` ``[B, P]`` of ``table`` ``[B, N, 5]``, as ``[B * P, 5]``."""
    return table.gather(1, index[..., None].expand(-1, -1, 5)).flatten(0, 1)
