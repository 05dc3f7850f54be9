"""The two-pass search of a whole scan.

A *slab* is a key slice with its neighbors as channels.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmlesion.errors import InputError
from mmlesion.geometry.slabs import COARSE_SCALE
from mmlesion.inference.inferers.base import Pipeline
from mmlesion.inference.inferers.ellipse_rcnn import EllipseRCNNInferer
from mmlesion.inference.inferers.scaled_scan import ScaledScan
from mmlesion.models.detectors.base import attach_predictions
from mmlesion.models.finite import check_outputs
from mmlesion.models.options import ScanOptions
from mmlesion.models.roi_heads.base import Proposals
from mmlesion.models.task_modules.detections import Candidates
from mmlesion.models.task_modules.limits import extend_limit, find_surplus
from mmlesion.models.task_modules.proposals import filter_local_maxima
from mmlesion.registry import INFERERS
from mmlesion.structures import Detections, EllipseBoxes, Study

_PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**24}
_SEEDS_PER_SLICE = 32
_TILE_PX = 96
_CELL_PX = 16
_PROPOSALS_PER_TILE = 2


class _SliceCandidates(NamedTuple):
    slices: np.ndarray  # [N] indices into the sample's slices
    ellipses: np.ndarray  # [N, 5] in input pixels
    scores: np.ndarray
    labels: np.ndarray

    def select_rows(self, indices: np.ndarray) -> "_SliceCandidates":
        return _SliceCandidates(*(values[indices] for values in self))


def _concatenate_candidates(chunks: list[_SliceCandidates]) -> _SliceCandidates:
    empty = _SliceCandidates(
        np.zeros(0, int), np.zeros((0, 5), "f4"), np.zeros(0, "f4"), np.zeros(0, int)
    )
    return _SliceCandidates(*map(np.concatenate, zip(empty, *chunks, strict=True)))


def _is_near_cell(ellipses: Tensor, cells: Tensor) -> Tensor:
    """Return which ``ellipses`` are near their tile's cell center in ``cells`` ``[B, 2]``.

    An ellipse that is farther away belongs to another tile.
    """
    return (ellipses[..., :2] - cells[:, None]).abs().amax(-1) <= _CELL_PX


@INFERERS.register_module()
class ScanInferer(EllipseRCNNInferer):
    """Screens a scan with the first stage, and examines tiles around its candidates with both."""

    @property
    def scan(self) -> ScanOptions:
        """The model's scan options, with score thresholds that drop nothing above ``min_score``."""
        options = dict(self.model.scan)
        if self.model.min_score is not None:
            seed_score = self.get_min_proposal_score(self.model.min_score)
            options |= {
                name: min(options[name], seed_score) for name in ("sure_score", "min_score")
            }
        return cast(ScanOptions, options)

    def predict_study(self, study: Study, pipeline: Pipeline) -> list[Detections]:
        """Return one result for a whole volume, which has each detection's slice."""
        first_record = study.images[0]
        if study.is_volume and (study.volume is not None or "slice_interval_mm" in first_record):
            return self.predict_records([first_record | {"is_whole_scan": True}], pipeline)
        if study.is_volume and len(study.images) > 1:
            pipeline(study.images[len(study.images) // 2])  # reports invalid values first
            raise InputError(
                f"{first_record['image']} has {len(study.images):,} slices and no slice interval, "
                "which this model needs to search a scan: "
                "set slice_interval_mm or --slice-interval-mm"
            )
        return super().predict_study(study, pipeline)

    def predict_batch(self, data: dict[str, Any]) -> list[DetDataSample]:
        """Run a batch of scans. They stay uint8: only slabs pass through the preprocessor."""
        device = self.model.data_preprocessor.device
        samples = data["data_samples"]
        if any("slices" not in sample for sample in samples):
            raise InputError("ScanEllipseRCNN requires LoadScan in its val and test pipelines")
        with self.model.get_autocast_context(device):
            detections = [
                self._detect_in_scan(planes.numpy(), sample)
                for planes, sample in zip(data["inputs"], samples, strict=True)
            ]
        return attach_predictions(samples, detections, rescale=True)

    def screen_slabs(self, inputs: Tensor) -> Candidates:
        """Run only the first stage on ``inputs`` ``[B, C, H, W]``, without flips."""
        head = self.model.bbox_head
        maps, logits, deltas = self.backend.run_first_stage(inputs)
        peaks = filter_local_maxima(logits, maps)
        count = extend_limit(_SEEDS_PER_SLICE, peaks, self.scan["sure_score"])
        return head.select_top_candidates(peaks, deltas, head.get_anchors(maps), count)

    def examine_tiles(self, tiles: Tensor, cells: Tensor) -> Candidates:
        """Run both stages on ``tiles``, refining only the top proposals near their ``cells``."""
        flips, maps, proposals = self.generate_proposals(tiles)
        near_scores = proposals.scores * _is_near_cell(proposals.ellipses, cells)
        count = extend_limit(_PROPOSALS_PER_TILE, near_scores.logit(), self.scan["sure_score"])
        scores, top_indices = near_scores.topk(count)
        if count > _PROPOSALS_PER_TILE:
            scores[find_surplus(scores, _PROPOSALS_PER_TILE, self.scan["sure_score"])] = 0
        central = Proposals(proposals.ellipses.take_along_dim(top_indices[..., None], 1), scores)
        return self.refine_proposals(flips, maps, central, None)

    def _detect_in_scan(self, planes: np.ndarray, sample: DetDataSample) -> InstanceData:
        scan = ScaledScan(planes, sample, 1)
        keys = scan.slices.keys
        if len(keys) == 1:
            slab = scan.extract_slabs(keys, np.zeros((1, 2), int), scan.size)
            (detections,) = self.detect(self._preprocess_slabs(slab), [sample])
            if sample.get("is_whole_scan"):
                detections.slices = torch.full_like(detections.labels, scan.slices.numbers[keys[0]])
            return detections
        coarse = ScaledScan(planes, sample, COARSE_SCALE)
        detections = _concatenate_candidates(
            [
                self._examine_seeds(scaled_scan, self._find_seeds(scaled_scan))
                for scaled_scan in (scan, coarse)
            ]
        )
        detections = detections.select_rows(np.argsort(-detections.scores, kind="stable"))
        return InstanceData(
            bboxes=EllipseBoxes(detections.ellipses),
            scores=torch.from_numpy(detections.scores),
            labels=torch.from_numpy(detections.labels),
            slices=torch.from_numpy(scan.slices.numbers[detections.slices]),
        )

    def _find_seeds(self, scan: ScaledScan) -> _SliceCandidates:
        keys = scan.select_keys(self.scan["step_mm"])
        chunks = []
        for batch in self._split_batches(keys, scan.planes[0].size):
            corner, size = scan.compute_search_window(batch)
            corners = np.tile(corner, (len(batch), 1))
            candidates = self.screen_slabs(
                self._preprocess_slabs(scan.extract_slabs(batch, corners, size))
            )
            chunks.append(self._filter_candidates(scan, candidates, batch, corners))
        seeds = _concatenate_candidates(chunks)
        count = (seeds.scores >= self.scan["sure_score"]).sum() + self.scan["unsure_seeds"]
        return seeds.select_rows(np.argsort(-seeds.scores, kind="stable")[:count])

    def _examine_seeds(self, scan: ScaledScan, seeds: _SliceCandidates) -> _SliceCandidates:
        """Examine tiles around ``seeds``, on a fixed grid so that nearby seeds share tiles."""
        depths = scan.slices.depths
        cells = (seeds.ellipses[:, :2] / scan.scale / _CELL_PX).round().astype(int)
        distances_mm = np.abs(depths[seeds.slices, None] - depths)
        seed, key = np.nonzero(distances_mm < self.scan["step_mm"] * scan.scale * 0.9)
        tiles = np.unique(np.column_stack([key, cells[seed]]), axis=0)
        size = np.full(2, _TILE_PX)
        chunks = []
        for batch in self._split_batches(tiles, _TILE_PX**2 * 2):
            corners = scan.clip_corners(batch[:, 1:] * _CELL_PX - _TILE_PX // 2, size)
            inputs = self._preprocess_slabs(scan.extract_slabs(batch[:, 0], corners, size))
            cell_centers = inputs.new_tensor(batch[:, 1:] * _CELL_PX - corners)
            candidates = self.examine_tiles(inputs, cell_centers)
            logits = candidates.logits.where(
                _is_near_cell(candidates.ellipses, cell_centers), -torch.inf
            )
            central = candidates._replace(logits=logits)
            chunks.append(self._filter_candidates(scan, central, batch[:, 0], corners))
        return _concatenate_candidates(chunks)

    def _filter_candidates(
        self, scan: ScaledScan, candidates: Candidates, keys: np.ndarray, corners: np.ndarray
    ) -> _SliceCandidates:
        """Return the ``candidates`` that reach ``min_score``, suit the scale and touch the lung."""
        scores = candidates.logits.sigmoid()
        check_outputs([scores, candidates.ellipses])
        ellipses = candidates.ellipses.cpu().numpy().copy()
        ellipses[..., :2] += corners[:, None]
        ellipses[..., :4] *= scan.scale
        detections = _SliceCandidates(
            keys.repeat(ellipses.shape[1]),
            ellipses.reshape(-1, 5),
            scores.flatten().cpu().numpy(),
            candidates.labels.flatten().cpu().numpy(),
        )
        is_valid = (detections.scores >= self.scan["min_score"]) & scan.is_near_lung(
            detections.slices, detections.ellipses
        )
        if scan.scale > 1:
            is_valid &= 2 * detections.ellipses[:, 2] >= self.scan["coarse_from"]
        return detections.select_rows(is_valid)

    def _split_batches(self, items: np.ndarray, pixels_per_item: int) -> Iterator[np.ndarray]:
        max_pixels = _PIXELS_PER_BATCH.get(
            self.model.data_preprocessor.device.type, _PIXELS_PER_BATCH["cpu"]
        )
        count = max(1, max_pixels // pixels_per_item)
        return (items[start : start + count] for start in range(0, len(items), count))

    def _preprocess_slabs(self, slabs: Tensor) -> Tensor:
        inputs = self.model.data_preprocessor({"inputs": slabs, "data_samples": []})["inputs"]
        return inputs.contiguous(memory_format=self.model.memory_format)
