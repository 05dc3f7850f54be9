"""``mmlesion detect``."""

from mmlesion.inference.batch import DetectionResult, detect
from mmlesion.inference.detector import LesionDetector

__all__ = ["DetectionResult", "LesionDetector", "detect"]
