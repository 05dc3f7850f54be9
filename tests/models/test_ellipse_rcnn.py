import math

import numpy as np
import pytest
import torch
from helpers import compute_shapely_iou, make_polygon, write_tiny_config
from hypothesis import given
from hypothesis import strategies as st
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from safetensors.torch import load_file
from scipy import fft
from torch.testing import assert_close

from mmlesion import apis
from mmlesion.checkpoint.model_file import ModelInfo, save_model
from mmlesion.checkpoint.reading import read_checkpoint
from mmlesion.datasets import collate_breasts
from mmlesion.engine.optimizers.muon import MuonAdamW, compute_orthogonalization
from mmlesion.geometry import fuse_ellipses
from mmlesion.io import BOX, ELLIPSE
from mmlesion.modalities.ct.body import find_body_bounds
from mmlesion.modalities.mammography.breast import reduce_to_breast
from mmlesion.models import SlimResNet, TimmBackbone
from mmlesion.models.folding import fold_batch_norm
from mmlesion.models.relations.linking import link_views
from mmlesion.models.roi_heads.ellipse_frame import pool_ellipses, refine_ellipses
from mmlesion.models.roi_heads.ellipse_roi_head import RoIHeadOutput
from mmlesion.models.task_modules.assigners import GaussianAssigner
from mmlesion.models.task_modules.proposals import cluster_proposals, filter_local_maxima
from mmlesion.registry import DATASETS, MODELS
from mmlesion.structures import EllipseBoxes, PaddedLesions

# isort: split
from mmdet.structures import DetDataSample

LESION = [[30.0, 28, 9, 5, 0.4]]


@pytest.fixture(autouse=True)
def initialize_scope_and_seed():
    init_default_scope("mmlesion")
    torch.manual_seed(0)


def build_model(name, device="cpu", **options):
    options = {f"model.{key.replace('__', '.')}": value for key, value in options.items()}
    return MODELS.build(apis.load_config(name, {"model.amp": False} | options).model).to(device)


def make_view(seed, lesions=(), identity=(), channels=2):
    annotations = InstanceData(
        bboxes=EllipseBoxes(list(lesions)), labels=torch.zeros(len(lesions), dtype=torch.long)
    )
    metainfo = {"img_shape": (64, 64), "nipple": (60, 32), "identity": identity}
    return {
        "inputs": 255 * torch.rand(channels, 64, 64, generator=torch.Generator().manual_seed(seed)),
        "data_samples": DetDataSample(gt_instances=annotations, metainfo=metainfo),
    }


@pytest.mark.parametrize("stride", [1, 4])
def test_patch_samples_along_ellipse_axes(stride, device):
    centers = (torch.arange(160 // stride) + 0.5) * stride
    ramps = torch.stack(torch.meshgrid(centers, centers[:-5], indexing="xy"))[None]
    ellipse = torch.tensor([[[70.0, 60, 12, 4, math.pi / 6]]])
    patch = pool_ellipses(ramps.to(device), stride, ellipse.to(device), size=4, context=2, margin=8)
    steps = np.array([-0.75, -0.25, 0.25, 0.75])
    expected = 70 + 60j + (32 * steps + 16j * steps[:, None]) * np.exp(1j * math.pi / 6)
    np.testing.assert_allclose(patch[0].cpu(), [expected.real, expected.imag], atol=1e-3)


@given(st.floats(-1.5, 1.5))
def test_deltas_apply_in_proposal_frame(theta):
    proposal = torch.tensor([10.0, 20, 8, 2, theta])
    assert_close(refine_ellipses(proposal, torch.zeros(5)), proposal)
    moved = refine_ellipses(proposal, torch.tensor([0.5, 1, math.log(3), math.log(2), 0]))
    center = 10 + 20j + (4 + 2j) * np.exp(1j * theta)
    assert moved.tolist() == pytest.approx([center.real, center.imag, 48, 3, theta], abs=1e-4)


def test_fusion_handles_angle_wraparound():
    ellipses = torch.tensor([[0.0, 0, 20, 10, 1.55], [4, 8, 20, 10, -1.55]])
    cx, cy, a, b, theta = fuse_ellipses(ellipses, torch.ones(2)).tolist()
    assert [cx, cy, a, b, abs(theta)] == pytest.approx([2, 4, 20, 10, math.pi / 2], abs=0.01)
    circles = torch.tensor([[0.0, 0, 3, 3, 0], [8, 0, 5, 5, 1]])
    expected = [6, 0, 21**0.5, 21**0.5]
    assert fuse_ellipses(circles, torch.tensor([1.0, 3]))[:4].tolist() == pytest.approx(expected)


def test_large_lesion_does_not_suppress_small_lesion():
    cells = torch.arange(16.0)
    logits = 3 - 0.05 * torch.hypot(cells - 5, cells[:, None] - 5)
    logits[10:], logits[14, 14] = -9, 1
    lowered = filter_local_maxima(logits.view(1, -1, 1), [torch.empty(1, 1, 16, 16)])
    assert lowered.flatten().topk(2).indices.tolist() == [5 * 16 + 5, 14 * 16 + 14]


def test_local_maxima_are_computed_per_anchor_size():
    logits = torch.tensor([[3.0, 0], [2, 1], [1, 2]]).view(1, 6, 1)  # three cells of two anchors
    lowered = filter_local_maxima(logits, [torch.empty(1, 1, 1, 3)])
    assert (lowered == logits).flatten().tolist() == [True, False, False, False, False, True]


@pytest.mark.parametrize(("ratio", "radii"), [(None, [13.478]), (1.4, [5.523, 22])])
def test_mass_is_not_fused_with_enclosing_region(ratio, radii):
    circles = torch.tensor([[[[30.0, 30, radius, radius, 0] for radius in (5, 6, 22)]]])
    ellipses, scores = cluster_proposals(circles, torch.tensor([[[2e-4, 1e-4, 0]]]), 3, 1, ratio)
    assert ellipses[scores > 0.1][:, 2].tolist() == pytest.approx(radii, abs=2e-3)


def assign_multiscale_targets(lesions, device="cpu"):
    """Return scores and weights for anchors of radius 16, 32 and 64 at stride 8 in 256 px."""
    cells = torch.cartesian_prod(*[torch.arange(4.0, 256, 8)] * 2).repeat(1, 2)
    anchors = cells[:, None] + torch.tensor([[16.0], [32], [64]]) * torch.tensor([-1, -1, 1, 1])
    table = PaddedLesions(torch.tensor([lesions], device=device))
    assigner = GaussianAssigner(spread=0.25, min_sigma=4, size_sigma=0.5, max_positives=256)
    targets = assigner.assign_batch(anchors.flatten(0, 1).to(device), table)
    return targets.score.view(32, 32, 3), targets.score_weight.view(32, 32, 3)


def test_nested_lesions_activate_anchors_of_matching_size(device):
    score, _ = assign_multiscale_targets(
        [[124.0, 124, radius, radius, 0, 0, 1] for radius in (16, 64)], device
    )
    between = math.exp(-((math.log(2) / 0.5) ** 2) / 2)
    assert score[15, 15].tolist() == pytest.approx([1, between, 1], abs=1e-5)
    assert score[17, 15, 2].item() == pytest.approx(math.exp(-0.5), abs=1e-5)  # one sigma away


def test_large_and_small_lesions_have_equal_weight():
    def compute_total_weight(radius, size):
        score, weights = assign_multiscale_targets([[124.0, 124, radius, radius, 0, 0, 1]])
        return (score * weights)[..., size].sum().item()

    gaussian_area = 2 * math.pi * 4**2 / 8**2
    assert [compute_total_weight(16, 0), compute_total_weight(64, 2)] == pytest.approx(
        [gaussian_area] * 2, rel=0.04
    )


def test_ignored_region_excludes_only_anchors_of_similar_size():
    _, weights = assign_multiscale_targets([[124.0, 124, 64, 64, 0, 0, 2]])
    assert (weights[15, 15] > 0).tolist() == [True, False, False]


@torch.no_grad()
def test_second_round_refines_first_and_both_are_fused():
    model = build_model("ellipse_rcnn_slim_ct", test_cfg__flips=[], test_cfg__rounds=1).eval()
    model.roi_head.fc_reg.weight.zero_()
    model.roi_head.fc_reg.bias[2] = 4 * math.log(2)  # each round doubles a region
    image = torch.randn(1, 1, 64, 64)
    once = model.inferer.find_candidates(image, None)[2]
    model.test_cfg["rounds"] = 2
    twice = model.inferer.find_candidates(image, None)[2]
    assert_close(twice[..., 2:4], once[..., 2:4] * math.sqrt((1 + 4) / 2), atol=1e-3, rtol=0)


def test_first_layer_initializes_to_lowest_dct_frequencies_with_both_signs():
    net = SlimResNet(widths=[8], blocks=[0], in_channels=3)
    net.init_weights()
    filters = net.stages[0][0].conv.weight.detach().numpy()
    np.testing.assert_allclose(filters[::2], -filters[1::2])
    np.testing.assert_allclose(filters[2:].sum((2, 3)), 0, atol=1e-5)
    strongest = [np.abs(fft.dctn(kernel, norm="ortho")).argmax() for kernel in filters[::2, 1]]
    assert [divmod(index, 8) for index in strongest] == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_proposal_missed_by_one_pass_scores_half():
    circles = torch.tensor(
        [[[[10.0, 10, 5, 5, 0], [50, 50, 5, 5, 0]]], [[[12, 10, 5, 5, 0], [12, 10, 5, 5, 0]]]]
    )
    scores = torch.tensor([[[0.6, 0.9]], [[0.6 - 1e-6, 1e-4]]])
    ellipses, fused = cluster_proposals(circles, scores.logit(), 3, 1)
    assert fused[0].tolist() == pytest.approx([0.45, 0.6, 0], abs=1e-5)
    assert ellipses[0, :2, 0].tolist() == pytest.approx([50, 11], abs=1e-4)


def test_target_score_equals_iou_and_ignored_lesions_have_zero_gradient(device):
    head = build_model(
        "ellipse_rcnn_slim_ct", device, roi_head__quality=(0, 1), roi_head__loss_cls__loss_weight=4
    ).roi_head
    table = torch.tensor([[[*LESION[0], 0, 1], [90, 90, 6, 6, 0, 0, 2]]], device=device)
    regions = torch.tensor(
        [[[31.0, 27, 8, 6, 0], [91, 90, 2, 2, 0], [60, 60, 5, 5, 0], [44, 28, 9, 5, 0]]],
        device=device,
    )
    logits = torch.zeros(1, 4, 1, device=device, requires_grad=True)
    head_output = RoIHeadOutput(logits, torch.zeros_like(regions), regions, None)
    head.loss_by_feat(head_output, regions, PaddedLesions(table), None)["roi_loss_cls"].backward()
    overlap = compute_shapely_iou(make_polygon(LESION[0]), make_polygon(regions[0, 0]))
    assert logits.grad.flatten().tolist() == pytest.approx([0.5 - overlap, 0, 0.5, 0.5], abs=1e-5)


@pytest.mark.parametrize("name", ["ellipse_rcnn_slim_ct", "ellipse_rcnn_slim_mammo"])
@pytest.mark.parametrize("lesions", [[], LESION, [[30.0, 28, 9, 0, 0]]])
def test_all_gradients_are_finite_for_any_batch(name, lesions, device):
    model = build_model(name, device)
    channels = model.backbone.in_channels
    batch = collate_breasts(
        [[make_view(0, lesions, channels=channels)], [make_view(1, channels=channels)]]
    )
    sum(model(**model.data_preprocessor(batch, True), mode="loss").values()).backward()
    assert all(w.grad is not None and w.grad.isfinite().all() for w in model.parameters())


@torch.no_grad()
def test_flip_tta_is_flip_equivariant():
    sizes = {"bbox_head__anchor_generator__scales": [1, 2]}
    model = build_model(
        "ellipse_rcnn_slim_mammo", test_cfg__nms_pre=4, test_cfg__proposals=4, **sizes
    )
    for layer in model.bbox_head.conv_reg, model.roi_head.fc_reg:
        layer.weight.normal_(std=0.02)
    upright, flipped = [make_view(0), make_view(1)], [make_view(0), make_view(1)]
    for flipped_view in flipped:
        flipped_view["inputs"] = flipped_view["inputs"].flip(1)
    model.train().extract_feat(torch.randn(4, 2, 64, 64))
    first, second = (
        model.eval().test_step(collate_breasts([views]))[0].pred_instances
        for views in (upright, flipped)
    )
    second.bboxes.flip_((64, 64), "vertical")
    assert len(first) > 1
    assert_close(first.bboxes.tensor, second.bboxes.tensor, atol=1e-2, rtol=0)
    assert_close(first.scores, second.scores)


@pytest.mark.parametrize("blocks", [0, 1])
@torch.no_grad()
def test_only_paired_view_affects_scores(blocks):
    model = build_model("ellipse_rcnn_slim_mammo_256", roi_head__relation__blocks=blocks).eval()
    model.roi_head.fc_cls.weight.normal_()

    def predict_scores(paired_seed, unrelated_seed):
        breasts = [
            [make_view(unrelated_seed)],
            [make_view(0), make_view(paired_seed)],
            [make_view(unrelated_seed), make_view(unrelated_seed)],
        ]
        return model.test_step(collate_breasts(breasts))[1].pred_instances.scores

    assert predict_scores(1, 3).equal(predict_scores(1, 2))
    assert predict_scores(4, 2).equal(predict_scores(1, 2)) == (blocks == 0)


def test_view_links_are_one_to_one():
    def make_findings(scores):
        boxes = EllipseBoxes([[10.0 * n, 9, 3, 3, 0] for n in range(len(scores))])
        labels = torch.zeros(len(scores), dtype=torch.long)
        return InstanceData(bboxes=boxes, scores=torch.tensor(scores), labels=labels), torch.arange(
            len(scores)
        )

    probabilities = torch.zeros(2, 3, 3)
    probabilities[0] = torch.tensor([[0.1, 0.8, 0], [0.1, 0.9, 0], [0.4, 0, 0]])
    results = [make_findings([0.9, 0.2, 0.5]), make_findings([0.5, 0.5])]
    link_views(results, probabilities, [DetDataSample(metainfo={"pair": 0})] * 2)
    assert [result.lesion.tolist() for result, _ in results] == [[0, 1, 2], [3, 0]]


def test_lesion_identity_comes_from_id_or_single_lesion_per_view(write_csv, tmp_path):
    rows = [
        "a1,a,CC,m",
        "a1,a,CC,n",
        "a2,a,MLO,n",
        "b1,b,CC,",
        "b2,b,MLO,",
        "c1,c,CC,",
        "c1,c,CC,",
        "c2,c,MLO,",
    ]
    for row in rows:
        (tmp_path / row[:2]).touch()
    lines = [f"{row},L,0,0,9,{9 + index}" for index, row in enumerate(rows)]
    data = write_csv("\n".join(["image,patient,view,lesion_id,side,x1,y1,x2,y2", *lines]))
    breasts = DATASETS.build({"type": "TwoViewDataset", "data": data, "split": "all"})
    identities = [[v["identity"] for v in breasts.get_data_info(n)["views"]] for n in range(3)]
    assert identities == [[[0, 1], [1]], [[0], [0]], [[-1, -1], [-1]]]


@pytest.mark.parametrize("direction", [1, -1])
def test_nipple_is_farthest_point_from_chest_wall(direction):
    y, x = np.mgrid[:400, :300]
    breast = reduce_to_breast(
        (np.hypot(x / 200, (y - 240) / 130) < 1)[:, ::direction].astype(np.float32), 200
    )
    actual = np.linalg.solve(breast["matrix"], [*breast["nipple"], 1])[:2]
    assert actual == pytest.approx([150 + direction * 50, 240], abs=4)


def test_body_bounds_keep_edge_lung_and_exclude_couch():
    hu = np.full((512, 512, 1), -1000.0)
    hu[100:300, 150:400], hu[100:300, :150], hu[450:455] = 40, -850, 300
    low, high = find_body_bounds(hu)
    assert (low[0], 80 < low[1] <= 100, 400 <= high[0] < 420, 300 <= high[1] < 320) == (
        0,
        True,
        True,
        True,
    )
    assert [side.tolist() for side in find_body_bounds(hu[:90])] == [[0, 0], [512, 90]]


@pytest.mark.parametrize("name", ["resnet18", "resnetv2_50", "slim"])
@torch.no_grad()
def test_batch_norm_folding_preserves_output(name):
    net = (
        build_model("ellipse_rcnn_slim_ct").backbone
        if name == "slim"
        else TimmBackbone(name=name, out_indices=[2], in_channels=1)
    )
    image = torch.randn(2, 1, 32, 32)
    net(3 * image + 1)
    before = net.eval()(image)
    fold_batch_norm(net)
    assert_close(net(image), before, atol=1e-4, rtol=1e-4)
    assert not any(type(module) is torch.nn.BatchNorm2d for module in net.modules())


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_muon_preserves_singular_vectors_and_matches_adamw_for_vectors(shape, device):
    matrix = torch.randn(shape, device=device)
    u, s, v = torch.linalg.svd(matrix, full_matrices=False)
    s = s / s.norm()
    for _ in range(3):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    assert_close(compute_orthogonalization(matrix[None], 3)[0], u * s @ v, atol=1e-3, rtol=0)

    weight, muon_vector, adamw_vector = (
        torch.ones(size, device=device, requires_grad=True) for size in (shape, 3, 3)
    )
    weight.grad, muon_vector.grad, adamw_vector.grad = (
        matrix,
        matrix[0, :3].clone(),
        matrix[0, :3].clone(),
    )
    MuonAdamW([weight, muon_vector], lr=0.1, weight_decay=0.5).step()
    torch.optim.AdamW([adamw_vector], lr=0.1, weight_decay=0.5).step()
    assert_close(muon_vector, adamw_vector)
    assert_close(weight.detach(), 0.95 - 0.1 * 0.2 * 40**0.5 * (u * s @ v), atol=1e-3, rtol=0)


def test_volume_inference_computes_slices_once_and_gives_deeplesion_boxes(tmp_path, device):
    cfg = apis.load_config("ellipse_rcnn_r50_deeplesion", {"model.amp": False})
    cfg.model.backbone.update(name="resnet10t", pretrained=False)
    cfg.model.neck.in_channels = [64, 128, 256, 512]
    model = MODELS.build(cfg.model)
    model.init_weights()
    model.bbox_head.conv_cls.weight.data *= 100
    stored = {
        "model": cfg.to_dict()["model"],
        "pipeline": cfg.to_dict()["test_dataloader"]["dataset"]["pipeline"],
    }
    save_model(tmp_path / "m.safetensors", model.state_dict(), ModelInfo(stored))
    detector, batch_sizes = (
        apis.LesionDetector(tmp_path / "m.safetensors", threshold=0, device=device),
        [],
    )
    detector.model.backbone.register_forward_pre_hook(lambda _, x: batch_sizes.append(len(x[0])))
    volume = np.random.default_rng(0).normal(0, 300, (6, 32, 32))

    findings = detector(volume, spacing_mm=0.8, slice_interval_mm=2)
    assert sum(batch_sizes) == 6 * 2  # original and flipped
    record = {
        "image": "",
        "img_path": "",
        "pixels": volume,
        "spacing": (0.8, 0.8),
        "slice_interval_mm": 2,
    }
    with torch.inference_mode():
        predict = detector.model.inferer.predict_records
        slice_scores = [
            predict([record | {"slice": n}], detector.pipeline)[0].scores[0] for n in range(6)
        ]
    best = findings.iloc[0]
    assert best["score"] == pytest.approx(max(slice_scores), rel=1e-2)
    cx, cy, a, b, angle = best[ELLIPSE]
    ends = cx + 1j * cy + np.array([a, -a, 1j * b, -1j * b]) * np.exp(1j * np.radians(angle))
    hull = [ends.real.min() - 5, ends.imag.min() - 5, ends.real.max() + 5, ends.imag.max() + 5]
    assert best[BOX].tolist() == pytest.approx(hull, abs=1e-3)


def test_model_file_stores_ema_weights(phantoms, tmp_path):
    config = write_tiny_config(
        tmp_path,
        "custom_hooks = [dict(type='EMAHook', momentum=0.1, update_buffers=True)]\n"
        "train_cfg['val_interval'] = 4",
    )
    model = apis.train(config, phantoms, work_dir=tmp_path)
    checkpoint, name = read_checkpoint(tmp_path / "latest.pth"), "roi_head.fc.weight"
    assert load_file(model)[name].equal(checkpoint["state_dict"][name])
    assert not load_file(model)[name].equal(checkpoint["ema_state_dict"][f"module.{name}"])
    results = [
        apis.test(config, path, phantoms).predictions for path in (model, tmp_path / "latest.pth")
    ]
    assert results[0].equals(results[1])
