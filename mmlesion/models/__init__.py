"""Detectors and their components. Importing this package registers them."""

from mmlesion import compat  # must come before mmdet

# isort: split
from mmlesion.models.backbones.slim_resnet import SlimResNet
from mmlesion.models.backbones.timm_backbone import TimmBackbone
from mmlesion.models.builder import build_detector
from mmlesion.models.dense_heads.gpn_head import GPNHead
from mmlesion.models.detectors.ellipse_rcnn import EllipseRCNN
from mmlesion.models.detectors.gpn import GPN
from mmlesion.models.detectors.scan import ScanEllipseRCNN
from mmlesion.models.detectors.single_view import SingleViewDetector
from mmlesion.models.detectors.two_view import TwoViewRelationRCNN
from mmlesion.models.losses.kl_loss import KLDivGaussianLoss
from mmlesion.models.losses.soft_focal_loss import SoftFocalLoss
from mmlesion.models.necks.slice_fusion import SliceFusion
from mmlesion.models.necks.top_down import TopDownNeck
from mmlesion.models.preprocessor import LesionPreprocessor
from mmlesion.models.relations.anatomy import AnatomyRelation
from mmlesion.models.relations.base import Related, Relation
from mmlesion.models.relations.cross_view import CrossViewRelation
from mmlesion.models.roi_heads.base import AttributeHead, LesionRoIHead
from mmlesion.models.roi_heads.ellipse_roi_head import EllipseRoIHead
from mmlesion.models.roi_heads.relation_roi_head import RelationBBoxHead, RelationRoIHead
from mmlesion.models.task_modules.assigners import GaussianAssigner
from mmlesion.models.task_modules.coders import ElongationCoder, TangentCoder
from mmlesion.models.task_modules.ignoring import LesionMaxIoUAssigner
from mmlesion.models.task_modules.overlaps import EllipseOverlaps2D

compat.patches.complete_ssd_head()

__all__ = [
    "GPN",
    "AnatomyRelation",
    "AttributeHead",
    "CrossViewRelation",
    "EllipseOverlaps2D",
    "EllipseRCNN",
    "EllipseRoIHead",
    "ElongationCoder",
    "GPNHead",
    "GaussianAssigner",
    "KLDivGaussianLoss",
    "LesionMaxIoUAssigner",
    "LesionPreprocessor",
    "LesionRoIHead",
    "Related",
    "Relation",
    "RelationBBoxHead",
    "RelationRoIHead",
    "ScanEllipseRCNN",
    "SingleViewDetector",
    "SliceFusion",
    "SlimResNet",
    "SoftFocalLoss",
    "TangentCoder",
    "TimmBackbone",
    "TopDownNeck",
    "TwoViewRelationRCNN",
    "build_detector",
]
