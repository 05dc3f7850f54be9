"""Matching two views' detections by depth and size."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmlesion.models.relations.matching import compute_link_probabilities, match_views
from mmlesion.structures import EllipseBoxes

OPTIONS = dict(depth_scale=14, size_scale=0.17, weight=6, min_chance=0.25)


def make_detections(*rows):
    """Return detections from ``rows`` of (x, radius, score)."""
    ellipses = torch.tensor([[x, 50, radius, radius, 0] for x, radius, _ in rows]).view(-1, 5)
    scores = torch.tensor([score for *_, score in rows])
    return InstanceData(bboxes=EllipseBoxes(ellipses), scores=scores, labels=scores.long())


def make_sample(nipple, pair=0):
    return DetDataSample(metainfo={"pair": pair, "axis": [[nipple, 50], [nipple + 1, 50]]})


def test_equal_nipple_depth_links_detections_and_increases_score():
    cc = make_detections((100.0, 10, 0.6), (150, 10, 0.6), (100, 25, 0.6))
    mlo = make_detections((150.0, 10, 0.7))
    unpaired = make_detections((100.0, 10, 0.6))
    match_views(
        [cc, mlo, unpaired], [make_sample(200), make_sample(250), make_sample(200, pair=1)], OPTIONS
    )
    assert mlo.lesion.tolist() == [cc.lesion[0]] and len(set(cc.lesion.tolist())) == 3
    assert cc.scores[0] > 0.7 and (cc.scores[1:] < 0.6).all()
    assert unpaired.scores.item() == pytest.approx(0.6)


def test_single_view_mass_keeps_over_half_of_odds():
    cc = make_detections((100.0, 10, 0.8))
    match_views([cc, make_detections()], [make_sample(200), make_sample(200)], OPTIONS)
    assert cc.scores.item() == pytest.approx(4 / 1.9 / (1 + 4 / 1.9))


@given(st.integers(0, 1000))
def test_link_probabilities_sum_to_at_most_one(seed):
    affinity, first_scores, second_scores = torch.rand(
        3, 4, 4, generator=torch.Generator().manual_seed(seed)
    )
    probabilities = compute_link_probabilities(affinity, first_scores[0], second_scores[0])
    assert (
        probabilities.min() >= 0
        and max(probabilities.sum(0).max(), probabilities.sum(1).max()) <= 1
    )
