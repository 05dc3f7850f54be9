"""The base inferer, which runs any detector on a batch or a study."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self

from mmdet.structures import DetDataSample
from torch import Tensor, nn

from mmlesion.datasets import collate_breasts
from mmlesion.evaluation.samples import read_detections
from mmlesion.inference.backends import TorchBackend
from mmlesion.io.files import track_progress
from mmlesion.models.task_modules.limits import iterate_test_cfgs
from mmlesion.registry import INFERERS
from mmlesion.structures import Detections, Study
from mmlesion.structures.study import ImageRecord

_LIMIT_KEYS = ("nms_pre", "max_per_img")


_LIMIT_FACTORS = (4, 16, 64, 256)

Pipeline = Callable[[ImageRecord], dict[str, Any]]


@INFERERS.register_module()
class Inferer:
    """Runs a detector through its own ``predict`` method.

    Args:
        backend: Computes the network's outputs.
    """

    def __init__(self, backend: TorchBackend) -> None:
        self.backend = backend
        self.model = backend.model

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """Return an inferer that runs ``model`` with a ``TorchBackend``."""
        return cls(TorchBackend(model))

    def predict_study(self, study: Study, pipeline: Pipeline) -> list[Detections]:
        """Return the detections on each image of ``study``, in original pixels."""
        batches: Any = study.batches
        if study.is_volume:
            batches = track_progress(batches, "Slices", len(batches))
        fusion = getattr(self.model, "fusion", None)
        with fusion.enable_feature_cache() if fusion else nullcontext():
            return [
                detections
                for batch in batches
                for detections in self.predict_records(batch, pipeline)
            ]

    def predict_records(self, records: list[ImageRecord], pipeline: Pipeline) -> list[Detections]:
        """Return the detections for ``records``: one image, or the views of one study."""
        samples = self.model.test_step(collate_breasts([list(map(pipeline, records))]))
        return [read_detections(sample.to_dict()) for sample in samples]

    def predict_batch(self, data: dict[str, Any]) -> list[DetDataSample]:
        """Run a data loader's batch, with higher count limits while the results are saturated."""
        samples = self._run_model(data)
        if (min_score := self.model.min_score) is None:
            return samples

        def count_high_scores(results: list[DetDataSample]) -> int:
            return sum(int((sample.pred_instances.scores >= min_score).sum()) for sample in results)

        for factor in _LIMIT_FACTORS:
            if not any(is_saturated(sample.pred_instances.scores, min_score) for sample in samples):
                break
            with scale_limits(self.model, factor):
                extended = self._run_model(copy.deepcopy(data))
            if count_high_scores(extended) <= count_high_scores(samples):
                break
            samples = extended
        return samples

    def _run_model(self, data: dict[str, Any]) -> list[DetDataSample]:
        return self.model._run_forward(self.model.data_preprocessor(data, False), mode="predict")


def is_saturated(scores: Tensor, min_score: float) -> bool:
    """Return whether over a third of one image's ``scores`` reach ``min_score``.

    A count limit may then have dropped others. This heuristic is for detectors whose dropped
    candidates cannot be inspected.
    """
    return 3 * int((scores >= min_score).sum()) > len(scores)


@contextmanager
def scale_limits(model: nn.Module, factor: int) -> Iterator[None]:
    """Multiply the count limits in a model's ``test_cfg`` for the duration of the block."""
    limits = [
        (options, key, options[key])
        for options in iterate_test_cfgs(model)
        for key in _LIMIT_KEYS
        if (options.get(key) or 0) > 0
    ]
    try:
        for options, key, limit in limits:
            options[key] = factor * limit
        yield
    finally:
        for options, key, limit in limits:
            options[key] = limit
