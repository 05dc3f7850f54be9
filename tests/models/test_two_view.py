import math
import re

import numpy as np
import pytest
import torch
from helpers import TINY_TWO_VIEW_CONFIG
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from torch.testing import assert_close

from mmlesion import apis
from mmlesion.checkpoint.model_file import ModelInfo, load_model, read_info, save_model
from mmlesion.cli import main
from mmlesion.config.loading import list_shipped_configs
from mmlesion.datasets import collate_breasts
from mmlesion.geometry import box_to_ellipse
from mmlesion.io import BOX, read_lesions
from mmlesion.models.detectors.base import attach_predictions
from mmlesion.models.relations.cross_view import CrossViewRelation
from mmlesion.registry import DATASETS, MODELS
from mmlesion.structures import ViewPairs

# isort: split
from mmdet.structures import DetDataSample

MASS = [[20.0, 20, 44, 40]]


@pytest.fixture(autouse=True)
def initialize_scope_and_seed():
    init_default_scope("mmlesion")
    torch.manual_seed(0)


def compute_reference_block(block, frequencies, f1, p1, f2, p2):
    """Compute Eq. 1 to 5 for the first view, looping over region pairs."""

    def to_xywh(box):
        x1, y1, x2, y2 = box.tolist()
        return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1

    w1, w2, w3, (v,) = (layer.weight for layer in (block.w1, block.w2, block.w3, block.v))
    out = []
    for fn, (xn, yn, wn, hn) in zip(f1, map(to_xywh, p1), strict=True):
        total, norm = 0, 0
        for fm, (xm, ym, wm, hm) in zip(f2, map(to_xywh, p2), strict=True):
            visual = (w1 @ fn) @ (w2 @ fm) / math.sqrt(len(w1))
            g = map(math.log, [abs(xn - xm) / wm, abs(yn - ym) / hm, wn / wm, hn / hm])
            embedded = [
                wave(x * f) for x in g for wave in (math.sin, math.cos) for f in frequencies
            ]
            weight = max(1e-6, v @ torch.tensor(embedded, dtype=v.dtype)) * visual.exp()
            total, norm = total + weight * (w3 @ fm), norm + weight
        out.append(fn + total / norm)
    return torch.stack(out)


def make_view_pairs(other, has_key):
    return ViewPairs(other, has_key.any(1), None, None, has_key)


def make_random_boxes(*shape):
    corner = torch.rand(*shape, 2, dtype=torch.float64) * 100
    return torch.cat([corner, corner + 5 + 30 * torch.rand_like(corner)], -1)


@torch.no_grad()
def test_stacked_blocks_match_loop_reference_in_both_directions(device):
    relation = CrossViewRelation(features=6, blocks=2, key_size=4, embedding=16).double()
    for weight in relation.parameters():
        weight.normal_(std=0.5)
    regions, boxes = torch.randn(3, 5, 6, dtype=torch.float64), make_random_boxes(3, 5)
    # Images 0 and 2 are a pair, with 4 and 3 attention keys. Image 1 is unpaired.
    expected, frequencies = list(regions), relation.frequencies.tolist()
    for block in relation.blocks:
        expected[0], expected[2] = (
            compute_reference_block(
                block,
                frequencies,
                expected[view_index],
                boxes[view_index],
                expected[other][:keys],
                boxes[other][:keys],
            )
            for view_index, other, keys in ((0, 2, 3), (2, 0, 4))
        )
    other = make_view_pairs(
        torch.tensor([2, 0, 0], device=device),
        torch.arange(4, device=device) < torch.tensor([[3], [0], [4]], device=device),
    )
    actual, _, attention = relation.to(device)(
        regions.to(device), box_to_ellipse(boxes).to(device), other
    )
    assert_close(actual.cpu(), torch.stack(expected))
    assert attention.sum(-1)[:, 0].tolist() == pytest.approx([1, 0, 1])


@pytest.mark.parametrize("scenario", ["identical boxes", "flat boxes", "gates shut", "no key"])
def test_relation_is_finite_at_singularities(scenario, device):
    relation = CrossViewRelation(features=6, blocks=3).to(device)
    boxes = make_random_boxes(1, 4).float().expand(2, -1, -1) * (scenario != "flat boxes")
    if scenario == "gates shut":
        for block in relation.blocks:
            block.v.weight.data *= -1
    regions = (100 * torch.randn(2, 4, 6, device=device)).requires_grad_()
    other = make_view_pairs(
        torch.tensor([1, 0], device=device), torch.full((2, 4), scenario != "no key", device=device)
    )
    actual = relation(regions, box_to_ellipse(boxes).to(device), other).features
    actual.sum().backward()
    assert all(
        x.isfinite().all() for x in (actual, regions.grad, *(w.grad for w in relation.parameters()))
    )
    assert actual.equal(regions) == (scenario == "no key")


def build_model(blocks=3, device="cpu", loss_weights=(1, 2, 1, 2)):
    cfg = apis.load_config("cvr_rcnn_r18_small", {"model.amp": False}).model
    cfg.backbone.update(name="resnet10t", pretrained=False, out_indices=[2, 3])
    cfg.neck.in_channels = [128, 256]
    cfg.roi_head.relation.blocks, cfg.roi_head.loss_weights = blocks, loss_weights
    model = MODELS.build(cfg)
    model.init_weights()
    return model.to(device)


def make_view(name, seed, boxes=()):
    boxes = torch.tensor(boxes).reshape(-1, 4)
    annotations = InstanceData(bboxes=boxes, labels=torch.zeros(len(boxes), dtype=torch.long))
    sample = DetDataSample(gt_instances=annotations, metainfo={"view": name, "img_shape": (64, 64)})
    return {
        "inputs": 255 * torch.rand(1, 64, 64, generator=torch.Generator().manual_seed(seed)),
        "data_samples": sample,
    }


def compute_losses(model, *breasts):
    return model(**model.data_preprocessor(collate_breasts(breasts), True), mode="loss")


@pytest.mark.parametrize("blocks", [0, 3])
@torch.no_grad()
def test_only_paired_view_affects_scores(blocks):
    model = build_model(blocks).eval()

    def predict_cc_scores(mlo, unrelated_seed):
        breasts = [
            [make_view("MLO", unrelated_seed)],
            [make_view("CC", 0), make_view("MLO", mlo)],
            [make_view("CC", unrelated_seed), make_view("MLO", unrelated_seed)],
        ]
        return model.test_step(collate_breasts(breasts))[1].pred_instances.scores

    baseline = predict_cc_scores(1, 2)
    assert len(baseline)
    assert predict_cc_scores(1, 3).equal(baseline)
    assert predict_cc_scores(4, 2).equal(baseline) == (blocks == 0)


@pytest.mark.parametrize(
    "breast",
    [[("CC", MASS)], [("MLO", [])], [("CC", []), ("MLO", [])], [("CC", []), ("MLO", MASS)]],
)
def test_all_gradients_are_finite_for_any_breast(breast, device):
    model = build_model(device=device)
    sum(
        compute_losses(
            model, [make_view(name, n, boxes) for n, (name, boxes) in enumerate(breast)]
        ).values()
    ).backward()
    assert all(w.grad is not None and w.grad.isfinite().all() for w in model.parameters())


@pytest.mark.parametrize("counts", [(0, 0), (2, 0)])
def test_views_without_proposals_train_and_predict(counts):
    model = build_model()
    batch = model.data_preprocessor(
        collate_breasts([[make_view("CC", 0), make_view("MLO", 1)]]), True
    )
    proposals = [
        InstanceData(bboxes=make_random_boxes(n).float(), scores=torch.ones(n)) for n in counts
    ]
    arguments = model.extract_feat(batch["inputs"]), proposals, batch["data_samples"]
    sum(model.roi_head.loss(*arguments).values()).backward()
    assert all(w.grad is not None and w.grad.isfinite().all() for w in model.roi_head.parameters())
    assert len(model.roi_head.predict(*arguments)[1]) == 0


def test_loss_weights_apply_and_other_view_annotations_do_not_leak():
    def compute_pair_losses(mlo_boxes, weights):
        torch.manual_seed(0)
        return compute_losses(
            build_model(loss_weights=weights),
            [make_view("CC", 0, MASS), make_view("MLO", 1, mlo_boxes)],
        )

    unweighted, weighted, without_mlo_boxes = (
        compute_pair_losses(MASS, [1] * 4),
        compute_pair_losses(MASS, [1, 2, 3, 4]),
        compute_pair_losses([], [1] * 4),
    )
    names = ["cc_loss_cls", "cc_loss_bbox", "mlo_loss_cls", "mlo_loss_bbox"]
    assert [weighted[name].item() for name in names] == pytest.approx(
        [n * unweighted[name].item() for n, name in enumerate(names, 1)]
    )
    assert_close(without_mlo_boxes["cc_loss_cls"], unweighted["cc_loss_cls"], atol=1e-7, rtol=0)


def test_boxes_map_back_to_original_pixels():
    # A 2000 px wide crop at (1000, 200), flipped horizontally and scaled by 0.5.
    sample = DetDataSample(
        metainfo={"homography_matrix": np.array([[-0.5, 0, 1500], [0, 0.5, -100], [0, 0, 1]])}
    )
    attach_predictions([sample], [InstanceData(bboxes=torch.tensor([[100.0, 50, 200, 150]]))], True)
    assert sample.pred_instances.bboxes.tolist() == [[2600, 300, 2800, 500]]


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, path in list_shipped_configs().items()
        if path.parent.name == "cvr_rcnn" or "slim_mammo" in name
    ],
)
def test_shipped_configs_run_training_step_and_reload(name, mammo_phantoms, tmp_path, device):
    cfg = apis.load_config(name)
    if "name" in (backbone := cfg.model.get("detector", cfg.model).backbone):
        backbone.pretrained = False
    cfg.model.data_preprocessor.std *= 1000  # a random ResNet-101 with frozen BN would overflow
    cfg.train_dataloader.dataset.pipeline[1].size = 160
    cfg.train_dataloader.dataset.data = mammo_phantoms
    model = MODELS.build(cfg.model).to(device)
    model.init_weights()
    breast = next(
        views
        for views in DATASETS.build(cfg.train_dataloader.dataset)
        if len(views[0]["data_samples"].gt_instances)
    )
    optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
    optimizer.zero_grad = lambda: None
    assert 0 < model.train_step(collate_breasts([breast[:1]]), optimizer)["loss"] < 1e3
    assert all(w.grad is not None and w.grad.isfinite().all() for w in model.parameters())

    with torch.no_grad():
        results = model.eval().test_step(collate_breasts([breast]))
    assert [len(result.pred_instances) > 0 for result in results] == [True, True]
    if "_r101_n" not in name:
        save_model(
            tmp_path / "m.safetensors",
            model.state_dict(),
            ModelInfo({"model": cfg.to_dict()["model"], "pipeline": []}),
        )
        assert type(load_model(tmp_path / "m.safetensors")[0]) is type(model)


def test_val_threshold_is_consistent_across_interfaces(mammo_phantoms, tmp_path, capsys):
    (config := tmp_path / "tiny.py").write_text(
        TINY_TWO_VIEW_CONFIG + "train_cfg['epoch_steps'] = 40"
    )
    model, out = apis.train(config, mammo_phantoms, work_dir=tmp_path), tmp_path / "all.csv"
    result = apis.test(config, model, mammo_phantoms)
    assert result.scores.froc.images == 10
    assert result.metrics["point/threshold"] == read_info(model).thresholds["f1"]
    assert result.metrics["froc/mean"] == result.scores.froc.mean_sensitivity > 0
    assert "point/f1" not in apis.test(config, tmp_path / "latest.pth", mammo_phantoms).metrics

    apis.test(config, model, mammo_phantoms, split="all", out=out)
    assert (
        main(
            [
                "eval",
                str(mammo_phantoms),
                str(out),
                "--shape",
                "box",
                "--iou",
                "0.2",
                "--threshold",
                "val",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    assert re.search(rf"F1 +{result.metrics['point/f1']:.3f}", capsys.readouterr().out)
    assert "linked as one lesion" in (tmp_path / "report.html").read_text()

    names = read_lesions(mammo_phantoms)["image"].unique()[-2:]
    actual = apis.LesionDetector(model, threshold=0)(
        {"CC": mammo_phantoms.parent / names[0], "MLO": mammo_phantoms.parent / names[1]}
    )
    columns = [*BOX, "score", "attended_x1"]
    np.testing.assert_allclose(
        actual[columns],
        result.predictions.loc[result.predictions["image"].isin(names), columns],
        atol=1e-4,
    )
