"""Two-stage inference, with test-time augmentation by flips and by iterative refinement."""

from collections.abc import Sequence
from typing import override

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmlesion.geometry import canonicalize_ellipses, compute_squared_mahalanobis, fuse_ellipses
from mmlesion.inference.inferers.flips import Flips
from mmlesion.inference.inferers.gpn import GPNInferer
from mmlesion.models.relations.matching import get_min_score_before_matching
from mmlesion.models.roi_heads.base import FeatureMaps, Proposals
from mmlesion.models.task_modules.detections import Candidates, to_detections
from mmlesion.models.task_modules.limits import extend_limit, iterate_test_cfgs
from mmlesion.models.task_modules.proposals import filter_local_maxima, make_proposals
from mmlesion.registry import INFERERS
from mmlesion.structures import ViewPairs

_DUPLICATE_DISTANCE = 0.5  # in semi-axes
_KEEP_SCORE_THR = 0.3
_DEFAULT_PROPOSAL_WEIGHT = 0.25
_BACKGROUND_SCORE = 0.02  # anchors on normal tissue score below this
_MAX_CLUSTERED_CANDIDATES = 2048  # per image over all flips; clustering is quadratic


@INFERERS.register_module()
class EllipseRCNNInferer(GPNInferer):
    """Runs both stages of an ``EllipseRCNN`` on each flip, and fuses the results as Gaussians."""

    @override
    def get_keep_score_thr(self) -> float | None:
        test_cfg, min_score = self.model.test_cfg, self.model.min_score
        if min_score is None:
            return test_cfg.get("keep_score_thr", _KEEP_SCORE_THR)
        matching = test_cfg.get("matching")
        return (
            get_min_score_before_matching(min_score, matching["weight"]) if matching else min_score
        )

    def get_min_proposal_score(self, min_score: float) -> float:
        """Return the lowest first-stage score that can lead to a final one of ``min_score``."""
        # The second stage's score is at most 1. With no weight, the first stage's sets no bound.
        weight = self.model.test_cfg.get("proposal_share") or _DEFAULT_PROPOSAL_WEIGHT
        return max(min_score ** (1 / weight), _BACKGROUND_SCORE)

    @override
    def detect(self, inputs: Tensor, samples: list[DetDataSample]) -> list[InstanceData]:
        head = self.model.roi_head
        if self.model.is_exportable:
            candidates = self.find_candidates(
                inputs, head.make_view_pairs(samples, 0, inputs.device)
            )
            return to_detections(candidates, samples, self.options, head.attribute_heads)
        # A head with a custom predict receives the fused proposals, and runs once.
        for options in iterate_test_cfgs(head):
            if "nms_pre" in options:
                options["keep_score_thr"] = self.get_keep_score_thr()
        _, maps, proposals = self.generate_proposals(inputs)
        features = FeatureMaps.create((level[: len(inputs)] for level in maps), inputs)
        return self.model.run_roi_head(head.predict, features, proposals, samples)

    @override
    def find_candidates(self, inputs: Tensor, pairs: ViewPairs | None) -> Candidates:
        return self.refine_proposals(*self.generate_proposals(inputs), pairs)

    def generate_proposals(self, inputs: Tensor) -> tuple[Flips, Sequence[Tensor], Proposals]:
        """Run the first stage, and return the flips, their feature maps and the fused proposals."""
        head, options = self.model.bbox_head, self.options
        flips = Flips(options.get("flips", ()), inputs)
        images = flips.images if self.model.get_head_capability("reads_feature_maps") else inputs
        maps, logits, deltas = self.backend.run_first_stage(images)
        peaks = filter_local_maxima(logits, maps)
        anchors = head.get_anchors(maps)

        def cluster_candidates(candidate_count: int, proposal_count: int) -> Proposals:
            top_candidates = head.select_top_candidates(peaks, deltas, anchors, candidate_count)
            ellipses = flips.flip_shapes(flips.split_passes(top_candidates.ellipses))
            clustering = options | {"proposals": proposal_count}
            return make_proposals(ellipses, flips.split_passes(top_candidates.logits), clustering)

        nms_pre, limit = options["nms_pre"], options["proposals"]
        proposals = cluster_candidates(nms_pre, limit)
        if options["keep_score_thr"] is not None:
            min_score = self.get_min_proposal_score(options["keep_score_thr"])
            max_count = _MAX_CLUSTERED_CANDIDATES * len(inputs) // len(peaks)
            count = extend_limit(limit, peaks, min_score, max_count)
            is_limit_reached = count > limit and bool((proposals.scores[:, -1] >= min_score).any())
            if count > nms_pre or is_limit_reached:
                proposals = append_new_proposals(
                    proposals, cluster_candidates(count, count), min_score
                )
        return flips, maps, proposals

    def refine_proposals(
        self, flips: Flips, maps: Sequence[Tensor], proposals: Proposals, pairs: ViewPairs | None
    ) -> Candidates:
        """Run the second stage on each proposal in every flip and round, and fuse the results."""
        if pairs is not None:
            pairs = pairs.repeat_for_passes(flips.map_to_passes)
        regions = flips.map_to_passes(proposals.ellipses).flatten(0, 1)
        rounds = [self.backend.run_second_stage(flips.images, maps, regions, pairs)]
        for _ in range(self.options.get("rounds", 1) - 1):
            regions = canonicalize_ellipses(rounds[-1].ellipses)
            rounds.append(self.backend.run_second_stage(flips.images, maps, regions, pairs))

        def average_passes(values: Tensor) -> Tensor:
            return flips.split_passes(values).mean(0)

        estimates = [flips.flip_shapes(flips.split_passes(output.ellipses)) for output in rounds]
        stacked = torch.cat(estimates).movedim(0, -2)  # [B, R, estimates, 5]
        fused = rounds[0]._replace(
            logits=average_passes(torch.cat([output.logits for output in rounds])),
            ellipses=fuse_ellipses(stacked, torch.ones_like(stacked[..., 0])),
            links=None if rounds[0].links is None else average_passes(rounds[0].links),
            attributes={name: average_passes(x) for name, x in rounds[-1].attributes.items()},
        )
        return self.model.roi_head.make_candidates(fused, proposals.scores, self.options)


def append_new_proposals(
    proposals: Proposals, additional: Proposals, min_score: float
) -> Proposals:
    """Append the ``additional`` proposals that reach ``min_score`` and are not duplicates.

    ``proposals`` are unchanged, so their detections do not depend on the threshold. Images with
    fewer new proposals are padded with a score of 0.
    """
    new, existing = additional.ellipses[:, :, None], proposals.ellipses[:, None]
    distances = compute_squared_mahalanobis(new[..., :2], existing).maximum(
        compute_squared_mahalanobis(existing[..., :2], new)
    )
    is_new = (additional.scores >= min_score) & (distances > _DUPLICATE_DISTANCE**2).all(-1)
    scores, indices = (additional.scores * is_new).topk(int(is_new.sum(1).max()))
    ellipses = additional.ellipses.take_along_dim(indices[..., None], 1)
    return Proposals(
        torch.cat([proposals.ellipses, ellipses], 1), torch.cat([proposals.scores, scores], 1)
    )
