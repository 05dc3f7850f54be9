"""The keys of the option dicts in a model's config. Unknown keys are rejected."""

from typing import Literal, TypedDict

FlipNames = list[Literal["horizontal", "vertical", "diagonal"]]


class NMSOptions(TypedDict):
    """Non-maximum suppression in ``GPN`` and ``EllipseRCNN``: ``test_cfg.nms``.

    Args:
        shape: Whether to use the exact IoU of the ellipses, or the IoU of their bounding boxes.
        iou_threshold: A detection is suppressed if its IoU with a higher-scoring one exceeds this.
    """

    shape: Literal["ellipse", "box"]
    iou_threshold: float


class GPNTrainOptions(TypedDict, total=False):
    """The ``train_cfg`` of ``GPN``, and the ``train_cfg.rpn`` of a ``GPNHead`` used as an RPN.

    Args:
        assigner: ``GaussianAssigner``, or one of MMDetection's assigners.
        sampler: An MMDetection sampler, for use with an MMDetection assigner. Defaults to all
            anchors.
        batched: Run ``MaxIoUAssigner`` and ``RandomSampler`` on the whole batch at once, which is
            faster. Defaults to True.
    """

    assigner: dict
    sampler: dict
    batched: bool


class GPNHeadTestOptions(TypedDict, total=False):
    """The ``test_cfg.rpn`` of a ``GPNHead`` used as an RPN.

    Args:
        nms_pre: The number of top-scoring anchors to decode.
        nms: See ``NMSOptions``.
        max_per_img: The maximum number of detections after NMS.
        keep_score_thr: Detections with at least this score are kept regardless of ``nms_pre``,
            ``proposals`` and ``max_per_img``. ``detect`` and ``test`` set it to their threshold.
            Defaults to 0.3 in ``EllipseRCNN``, and otherwise to None.
    """

    nms_pre: int
    nms: NMSOptions
    max_per_img: int
    keep_score_thr: float | None


class DetectionOptions(GPNHeadTestOptions, total=False):
    """The ``test_cfg`` keys common to ``GPN`` and ``EllipseRCNN``.

    Args:
        box_padding: Compute each detection's box as DeepLesion does: the bounding box of the two
            diameters, padded by this many pixels. Defaults to the ellipse's tight box.
    """

    box_padding: float | None


class GPNTestOptions(DetectionOptions, total=False):
    """The ``test_cfg`` of ``GPN``.

    Args:
        raw_angles: Add the column ``raw_angle_deg``: the predicted angle before canonicalization
            puts the major axis first. The angle plot then uses it. Defaults to False.
    """

    raw_angles: bool


class ProposalOptions(TypedDict, total=False):
    """Options for clustering the first-stage candidates of ``EllipseRCNN`` into proposals.

    Args:
        nms_pre: The number of top-scoring anchors to decode.
        proposals: The number of proposals per image.
        reach: The clustering radius. Two candidates are merged if each one's center is within this
            fraction of the other's semi-axes.
        size_ratio: The maximum size ratio of two merged candidates. Defaults to no limit.
    """

    nms_pre: int
    proposals: int
    reach: float
    size_ratio: float | None


class EllipseRCNNTrainOptions(GPNTrainOptions, ProposalOptions, total=False):
    """The ``train_cfg`` of ``EllipseRCNN``.

    Args:
        rcnn: The ``train_cfg`` of an MMDetection or custom RoI head.
    """

    rcnn: dict


class MatchingOptions(TypedDict):
    """Options for cross-view matching in ``EllipseRCNN``: ``test_cfg.matching``.

    Args:
        depth_scale: The difference in depth behind the nipple at which the similarity of two
            detections is 0.5, in pixels of the loaded image. It should correspond to about 8 mm.
        size_scale: The difference in log size at which the similarity is 0.5.
        weight: The weight of cross-view similarity in rescoring. With 0, detections are linked but
            not rescored.
        min_chance: The probability threshold for a link.
    """

    depth_scale: float
    size_scale: float
    weight: float
    min_chance: float


class EllipseRCNNTestOptions(DetectionOptions, ProposalOptions, total=False):
    """The ``test_cfg`` of ``EllipseRCNN``.

    Args:
        flips: Test-time augmentation. Each flip adds a forward pass, and the ellipses of all passes
            are fused as Gaussians. Defaults to none.
        rounds: The number of refinement iterations. Each runs ``EllipseRoIHead`` on the previous
            ellipses, and all are fused. Defaults to 1.
        proposal_share: The first stage's weight in the geometric mean of the two stages' scores.
        matching: Rescore and link the detections of two views by their depth and size; see
            ``MatchingOptions``. Defaults to None, which leaves both to the relation.
        rcnn: The ``test_cfg`` of an MMDetection or custom RoI head.
    """

    flips: FlipNames
    rounds: int
    proposal_share: float
    matching: MatchingOptions | None
    rcnn: dict


class ScanOptions(TypedDict):
    """Options for the two-pass search of ``ScanEllipseRCNN``: ``model.scan``.

    Args:
        step_mm: The maximum distance between the slices that the first pass samples.
        min_score: The minimum score of a candidate, in both passes.
        sure_score: The high-confidence threshold. The second pass evaluates every first-pass
            candidate with at least this score.
        unsure_seeds: The number of additional top-scoring candidates below ``sure_score`` that the
            second pass evaluates at each scale.
        coarse_from: The minimum long axis of a detection at half scale, in input pixels.
    """

    step_mm: float
    min_score: float
    sure_score: float
    unsure_seeds: int
    coarse_from: float


class PoolOptions(TypedDict):
    """The patch that ``EllipseRoIHead`` samples around a proposal: ``roi_head.pool``.

    Args:
        size: The side length of the patch, in samples.
        context: The extent of the patch from its center, in semi-axes.
        margin: The additional extent, in input pixels.
    """

    size: int
    context: float
    margin: float


class RelationTestOptions(TypedDict):
    """The ``test_cfg.rcnn`` of ``TwoViewRelationRCNN``.

    Args:
        nms: MMCV's options, such as ``dict(type="nms", iou_threshold=0.3)``.
        max_per_img: The maximum number of detections after NMS.
    """

    nms: dict
    max_per_img: int
