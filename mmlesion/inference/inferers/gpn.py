"""One-stage inference."""

from typing import Any, override

from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmlesion.inference.inferers.base import Inferer
from mmlesion.models.task_modules.detections import Candidates, to_detections
from mmlesion.models.task_modules.limits import extend_limit
from mmlesion.registry import INFERERS
from mmlesion.structures import ViewPairs


@INFERERS.register_module()
class GPNInferer(Inferer):
    """Decodes a ``GPN``'s top-scoring anchors, and suppresses the overlapping ones."""

    @property
    def options(self) -> Any:
        """The model's ``test_cfg``, with the ``keep_score_thr`` that applies."""
        return {**self.model.test_cfg, "keep_score_thr": self.get_keep_score_thr()}

    def get_keep_score_thr(self) -> float | None:
        """Return the score at or above which no count limit drops a candidate."""
        min_score = self.model.min_score
        return self.model.test_cfg.get("keep_score_thr") if min_score is None else min_score

    @override
    def predict_batch(self, data: dict[str, Any]) -> list[DetDataSample]:
        return self._run_model(data)  # keep_score_thr extends the limits in a single pass

    def detect(self, inputs: Tensor, samples: list[DetDataSample]) -> list[InstanceData]:
        """Return each image's detections, in the pixels of ``inputs`` ``[B, C, H, W]``."""
        detections = to_detections(self.find_candidates(inputs, None), samples, self.options)
        for instances in detections if self.options.get("raw_angles") else ():
            instances.raw_angle_deg = instances.bboxes.tensor[:, 4].rad2deg()
        return detections

    def find_candidates(self, inputs: Tensor, pairs: ViewPairs | None) -> Candidates:
        """Return the candidates before NMS for ``inputs`` ``[B, C, H, W]`` and their ``pairs``."""
        head, options = self.model.bbox_head, self.options
        maps, logits, deltas = self.backend.run_first_stage(inputs)
        count = extend_limit(options["nms_pre"], logits, options["keep_score_thr"])
        raw_angles = options.get("raw_angles", False)
        return head.select_top_candidates(logits, deltas, head.get_anchors(maps), count, raw_angles)
