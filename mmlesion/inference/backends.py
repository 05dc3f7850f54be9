"""Backends that compute a network's stages for an inferer: torch and ONNX Runtime.

B  images       A  anchors       R  regions per image       C  classes
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, override

import torch
from torch import Tensor

from mmlesion.models.roi_heads.ellipse_roi_head import RoIHeadOutput
from mmlesion.models.task_modules.detections import Candidates, restore_outputs
from mmlesion.structures import ViewPairs


class FirstStageOutput(NamedTuple):
    """The feature maps, and each anchor's class logits and regression deltas."""

    maps: Sequence[Tensor]
    logits: Tensor  # [B, A, C]
    deltas: Tensor  # [B, A, 5]


class TorchBackend:
    """Runs the stages of a ``GPN`` or an ``EllipseRCNN`` with the model's own layers."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def run_first_stage(self, images: Tensor) -> FirstStageOutput:
        """Run the feature extractor and the dense head on ``images`` ``[B, channels, H, W]``."""
        maps = self.model.extract_feat(images.contiguous(memory_format=self.model.memory_format))
        return FirstStageOutput(maps, *self.model.bbox_head(maps))

    def run_second_stage(
        self, images: Tensor, maps: Sequence[Tensor], regions: Tensor, pairs: ViewPairs | None
    ) -> RoIHeadOutput:
        """Score and refine ``regions`` ``[B, R, 5]``."""
        head = self.model.roi_head
        return head(images, maps, regions, head.add_keys(pairs, regions))


class OnnxBackend(TorchBackend):
    """Runs the graphs of an ONNX file. The model supplies the config, and its weights are unused.

    Args:
        model: The detector that the file describes.
        sessions: The sessions for ``first_stage`` and ``second_stage``, or for ``graph``.
    """

    def __init__(self, model: Any, sessions: Mapping[str, Any]) -> None:
        super().__init__(model)
        self.sessions = sessions

    @override
    def run_first_stage(self, images: Tensor) -> FirstStageOutput:
        outputs = self._run_session("first_stage", {"images": images}, None)
        logits, deltas = outputs.pop("logits"), outputs.pop("deltas")
        return FirstStageOutput(list(outputs.values()), logits, deltas)

    @override
    def run_second_stage(
        self, images: Tensor, maps: Sequence[Tensor], regions: Tensor, pairs: ViewPairs | None
    ) -> RoIHeadOutput:
        inputs = {"images": images, "regions": regions} | label_feature_maps(maps)
        return restore_outputs(RoIHeadOutput, self._run_session("second_stage", inputs, pairs))

    def run_graph(self, images: Tensor, pairs: ViewPairs | None) -> Candidates:
        """Run the end-to-end graph on ``images``, whose views are matched by ``pairs``."""
        return restore_outputs(Candidates, self._run_session("graph", {"images": images}, pairs))

    def _run_session(
        self, name: str, inputs: dict[str, Any], pairs: ViewPairs | None
    ) -> dict[str, Tensor]:
        """Run session ``name`` once per image or pair. An unpaired view is paired with itself."""
        session = self.sessions[name]
        groups = [[index] for index in range(len(inputs["images"]))]
        if pairs is not None:
            inputs = inputs | {"nipples": pairs.nipple, "paired": pairs.paired, "axes": pairs.axis}
            partners = pairs.other.where(pairs.paired, torch.arange(len(groups))).tolist()
            groups = [
                [index, partner] for index, partner in enumerate(partners) if index <= partner
            ]
        arrays = {
            graph_input.name: inputs[graph_input.name].contiguous().numpy()
            for graph_input in session.get_inputs()
        }
        runs = [session.run(None, {key: x[group] for key, x in arrays.items()}) for group in groups]
        indices = [index for group in groups for index in group]
        order = [indices.index(index) for index in range(len(inputs["images"]))]
        outputs = zip(session.get_outputs(), zip(*runs, strict=True), strict=True)
        return {
            output.name: torch.cat(list(map(torch.from_numpy, chunks)))[order]
            for output, chunks in outputs
        }


def label_feature_maps(maps: Sequence[Tensor]) -> dict[str, Tensor]:
    """Return ``maps`` by their ONNX tensor names, ``map_<level>``."""
    return {f"map_{level}": x for level, x in enumerate(maps)}
