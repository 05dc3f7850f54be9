"""Inferers, which convert a network's outputs to detections on any backend."""

from mmlesion.inference.inferers.base import Inferer
from mmlesion.inference.inferers.ellipse_rcnn import EllipseRCNNInferer
from mmlesion.inference.inferers.gpn import GPNInferer
from mmlesion.inference.inferers.scan import ScanInferer

__all__ = ["EllipseRCNNInferer", "GPNInferer", "Inferer", "ScanInferer"]
