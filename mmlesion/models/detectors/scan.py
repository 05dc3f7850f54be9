"""``EllipseRCNN`` for full CT scans."""

from typing import Any

from mmlesion.models.detectors.ellipse_rcnn import EllipseRCNN
from mmlesion.models.options import ScanOptions
from mmlesion.registry import MODELS


@MODELS.register_module()
class ScanEllipseRCNN(EllipseRCNN):
    """An ``EllipseRCNN`` with multi-slice input, which searches a scan in two passes.

    The first stage screens the lungs. Then both stages evaluate a tile around each top candidate,
    on every neighboring slice. Both passes are repeated at half scale, for large masses. Training
    and arguments are those of ``EllipseRCNN``. Its test pipeline uses ``LoadScan``.

    Args:
        scan: See ``ScanOptions``.
    """

    inferer_type = "ScanInferer"

    def __init__(self, *, scan: ScanOptions, **ellipse_rcnn_kwargs: Any) -> None:
        super().__init__(**ellipse_rcnn_kwargs)
        self.scan = scan
