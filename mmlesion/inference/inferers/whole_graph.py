"""Inference with an ONNX file that has only the end-to-end graph, with a fixed candidate count.

Releases up to 0.2.0 wrote such files. If an image saturates that count, its quadrants are run too.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, override

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmlesion.geometry import compute_squared_mahalanobis
from mmlesion.inference.inferers.base import is_saturated
from mmlesion.inference.inferers.gpn import GPNInferer
from mmlesion.models.task_modules.detections import Candidates, flatten_outputs, restore_outputs
from mmlesion.structures import ViewPairs

_CONTEXT_PX = 24
_MIN_SIDE_PX = 48

Graph = Callable[[Tensor], Candidates]
Region = tuple[int, int, int, int]  # x1, y1, x2, y2


class WholeGraphInferer(GPNInferer):
    """Takes the candidates from ``OnnxBackend.run_graph``."""

    backend: Any

    @override
    def find_candidates(self, inputs: Tensor, pairs: ViewPairs | None) -> Candidates:
        min_score = self.model.min_score and self.get_keep_score_thr()
        graph = partial(self.backend.run_graph, pairs=pairs)
        if pairs is not None:
            return search_quadrants(graph, inputs, min_score)
        runs = [search_quadrants(graph, image, min_score)[:3] for image in inputs.split(1)]
        logits, labels, ellipses = (
            pad_sequence([row[0] for row in rows], batch_first=True, padding_value=padding)
            for rows, padding in zip(zip(*runs, strict=True), (-torch.inf, 0, 1), strict=True)
        )
        return Candidates(logits, labels, ellipses)

    def screen_slabs(self, inputs: Tensor, cells: Tensor | None = None) -> Candidates:
        """Return the graph's candidates for ``inputs``. ``cells`` is ignored."""
        return self.find_candidates(inputs, None)

    examine_tiles = screen_slabs  # both passes of a scan


def make_whole_graph_inferer(inferer_type: type[GPNInferer], backend: Any) -> GPNInferer:
    """Return an ``inferer_type`` whose candidates come from ``backend``'s end-to-end graph."""
    return type(inferer_type.__name__, (WholeGraphInferer, inferer_type), {})(backend)


def search_quadrants(graph: Graph, images: Tensor, min_score: float | None) -> Candidates:
    """Run ``graph`` on ``images`` ``[B, C, H, W]``, and on each quadrant of a saturated region.

    The rest of the image is blanked and not cropped, so that coordinates stay valid.
    Candidates that a run does not contribute have a logit of minus infinity.
    """
    runs = [graph(images)]
    if min_score is not None:
        region = 0, 0, images.shape[3], images.shape[2]
        runs += _subdivide_region(graph, images, region, runs[0], min_score)
        runs[1:] = (_drop_duplicates(run, runs[0], min_score) for run in runs[1:])
    run_outputs = list(map(flatten_outputs, runs))
    concatenated = {
        name: torch.cat([run[name] for run in run_outputs], 1) for name in run_outputs[0]
    }
    return restore_outputs(Candidates, concatenated)


def _subdivide_region(
    graph: Graph, images: Tensor, region: Region, parent: Candidates, min_score: float
) -> Iterator[Candidates]:
    x1, y1, x2, y2 = region
    is_region_saturated = any(is_saturated(logits.sigmoid(), min_score) for logits in parent.logits)
    if not is_region_saturated or max(x2 - x1, y2 - y1) <= _MIN_SIDE_PX:
        return
    x, y = (x1 + x2) // 2, (y1 + y2) // 2
    for (left, right), (top, bottom) in product([(x1, x), (x, x2)], [(y1, y), (y, y2)]):
        rows = slice(max(0, top - _CONTEXT_PX), bottom + _CONTEXT_PX)
        columns = slice(max(0, left - _CONTEXT_PX), right + _CONTEXT_PX)
        blanked = torch.full_like(images, float(images.min()))
        blanked[..., rows, columns] = images[..., rows, columns]
        candidates = graph(blanked)
        cx, cy = candidates.ellipses[..., :2].unbind(-1)
        is_selected = (cx >= left) & (cx < right) & (cy >= top) & (cy < bottom)
        is_selected &= candidates.logits.sigmoid() >= min_score
        # Links refer to the other view's candidates in the same run, and not in the first.
        links = None if candidates.links is None else torch.full_like(candidates.links, -torch.inf)
        selected = candidates._replace(
            logits=candidates.logits.where(is_selected, -torch.inf), links=links
        )
        yield selected
        if is_selected.any():
            yield from _subdivide_region(
                graph, images, (left, top, right, bottom), candidates, min_score
            )


def _drop_duplicates(
    candidates: Candidates, full_image: Candidates, min_score: float
) -> Candidates:
    """Drop duplicates of ``full_image`` candidates, whose scores had the full context."""
    distances = compute_squared_mahalanobis(
        candidates.ellipses[:, :, None, :2], full_image.ellipses[:, None]
    )
    is_duplicate = ((distances <= 1) & (full_image.logits.sigmoid() >= min_score)[:, None]).any(-1)
    return candidates._replace(logits=candidates.logits.masked_fill(is_duplicate, -torch.inf))
