import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from torch.testing import assert_close

from mmlesion.apis import load_config
from mmlesion.config.loading import list_shipped_configs
from mmlesion.datasets import collate_lesions
from mmlesion.errors import InputError
from mmlesion.geometry import gaussian_kl
from mmlesion.models import EllipseOverlaps2D, ElongationCoder, TangentCoder, TimmBackbone
from mmlesion.models.task_modules.assigners import build_assigner
from mmlesion.registry import DATASETS, MODELS
from mmlesion.structures import EllipseBoxes, PaddedLesions

# isort: split
from mmdet.structures import DetDataSample

PAPER_CONFIG, BASELINE_CONFIG, FAST_CONFIG = (
    "gpn_vgg16_5anchor_deeplesion",
    "rpn_vgg16_1anchor_deeplesion",
    "gpn_r18_small",
)
ANCHOR = torch.tensor([[92.0, 92, 108, 108]])


@pytest.fixture(autouse=True)
def initialize_scope_and_seed():
    init_default_scope("mmlesion")
    torch.manual_seed(0)


def make_sample(lesions=(), ignored=(), labels=None, device="cpu"):
    def make_instances(rows, labels=None):
        labels = torch.tensor(labels or [0] * len(rows), dtype=torch.long)
        return InstanceData(bboxes=EllipseBoxes(list(rows), dtype=torch.float64), labels=labels)

    data_sample = DetDataSample(
        gt_instances=make_instances(lesions, labels), ignored_instances=make_instances(ignored)
    )
    data_sample.set_metainfo({"img_shape": (64, 64)})
    return data_sample.to(device)


def build_head_and_features(config, device="cpu", **changes):
    model = load_config(config).model
    base_options = {
        "in_channels": 8,
        "feat_channels": 8,
        "train_cfg": model.train_cfg,
        "test_cfg": model.test_cfg,
    }
    head = MODELS.build({**model.bbox_head, **base_options, **changes}).to(device)
    head.init_weights()
    side = 64 // head.prior_generator.strides[0][0]
    return head, [torch.randn(2, 8, side, side, device=device)]


@pytest.mark.parametrize(
    "name", [name for name, path in list_shipped_configs().items() if path.parent.name == "gpn"]
)
def test_shipped_configs_run_training_step(name, phantoms, device):
    cfg = load_config(
        name, {"model.backbone.pretrained": False, "model.data_preprocessor.pad_size_divisor": 32}
    )
    for loader in cfg.train_dataloader, cfg.test_dataloader:
        loader.dataset.data = phantoms
        for step in loader.dataset.pipeline:
            if step.type.endswith("Resample"):
                step.max_size = 96
    model = MODELS.build(cfg.model).to(device)
    model.init_weights()
    before = [weight.clone() for weight in model.parameters()]
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    batch = collate_lesions([dataset[0], dataset[1]])
    losses = model.train_step(batch, build_optim_wrapper(model, cfg.optim_wrapper))
    assert 0 < losses["loss_bbox"] < 100
    is_updated = [not old.equal(new) for old, new in zip(before, model.parameters(), strict=True)]
    assert is_updated[0] and is_updated[-1]

    with torch.no_grad():
        (result,) = model.eval().test_step(
            pseudo_collate([DATASETS.build(cfg.test_dataloader.dataset)[0]])
        )
    predictions = result.pred_instances
    assert predictions.bboxes.tensor.dtype == predictions.scores.dtype == torch.float32
    assert 96 < predictions.bboxes.centers.max() <= 288.01  # in original image coordinates


def test_paper_configs_match_published_hyperparameters():
    cfg = load_config(PAPER_CONFIG, {"model.backbone.pretrained": False})
    model = MODELS.build(cfg.model)
    model.init_weights()
    head = model.bbox_head
    assert model.backbone(torch.zeros(1, 3, 64, 64))[0].shape == (1, 512, 8, 8)
    assert sum(weight.numel() for weight in model.backbone.parameters()) == 14_714_688  # 13 layers
    anchors = head.prior_generator.base_anchors[0]
    assert (anchors[:, 2:] - anchors[:, :2]).tolist() == [
        [side] * 2 for side in (16, 24, 32, 48, 96)
    ]
    assert head.conv_reg.weight.std().item() == pytest.approx(0.001, rel=0.05)
    assert cfg.optim_wrapper.optimizer == {
        "type": "SGD",
        "lr": 0.001,
        "momentum": 0.9,
        "weight_decay": 5e-4,
        "fused": True,
    }
    baseline = load_config(
        "rpn_vgg16_5anchor_deeplesion", {"model.backbone.pretrained": False}
    ).to_dict()
    baseline["model"]["bbox_head"]["loss_bbox"] = {"type": "KLDivGaussianLoss"}
    assert baseline == cfg.to_dict()


@pytest.mark.parametrize(
    ("config", "expected"),
    [(PAPER_CONFIG, 0.636294), (BASELINE_CONFIG, 2 * 0.5 * math.log(2) ** 2 / 5)],
)
def test_shape_loss_is_mean_over_positives(config, expected):
    anchors = {
        "type": "AnchorGenerator",
        "strides": [8],
        "scales": [2],
        "ratios": [1.0],
        "center_offset": 0.5,
    }
    head, maps = build_head_and_features(config, anchor_generator=anchors)
    samples = [make_sample([[12, 12, 8, 8, 0], [44, 44, 8, 8, 0]]), make_sample()]
    deltas = torch.tensor([0, 0, math.log(2), math.log(2), 0]).expand(2, 64, 5)  # twice the radius
    losses = head.loss_by_feat(
        torch.zeros(2, 64, 1), deltas, head.get_anchors(maps), PaddedLesions.create(samples)
    )
    assert losses["loss_bbox"].item() == pytest.approx(expected, abs=1e-6)
    assert losses["loss_cls"].item() == pytest.approx(math.log(2))


@pytest.mark.parametrize("config", [PAPER_CONFIG, BASELINE_CONFIG, FAST_CONFIG])
@pytest.mark.parametrize("size_delta", [0, 50, -50])
@pytest.mark.parametrize("lesions", [[], [[30, 30, 9, 0, math.pi / 2]], [[900, 900, 5, 5, 0]]])
def test_loss_and_gradients_are_finite_for_extreme_inputs(config, size_delta, lesions, device):
    head, maps = build_head_and_features(config, device)
    torch.nn.init.zeros_(head.conv_reg.weight)
    head.conv_reg.bias.data.view(-1, 5)[:, 2:4] = size_delta
    with torch.autocast(device, torch.bfloat16):
        losses = head.loss(maps, [make_sample(lesions, device=device), make_sample(device=device)])
    total = sum(losses.values())
    total.backward()
    assert total.dtype == torch.float32
    assert total.isfinite()
    assert all(
        weight.grad is not None and weight.grad.isfinite().all() for weight in head.parameters()
    )


@pytest.mark.parametrize("config", [PAPER_CONFIG, FAST_CONFIG])
def test_ignored_lesion_is_not_background_but_overlapping_target_counts(config, device):
    head, maps = build_head_and_features(config, device)
    if config == PAPER_CONFIG:
        head.assigner.sampler.num = 10_000
    lesion = [28.4, 28.4, 3, 3, 0]
    samples = [make_sample(ignored=[lesion]), make_sample([lesion], [lesion]), make_sample()]
    anchors = head.get_anchors(maps)
    targets = head.assigner.assign_batch(
        anchors, PaddedLesions.create([data_sample.to(device) for data_sample in samples])
    )
    is_positive = targets.score[1] == 1
    assert is_positive.any()
    assert (targets.score_weight[0, is_positive] == 0).all()
    assert (targets.score_weight[1:, is_positive] > 0).all()
    assert targets.score_weight[0, 0] > 0
    assert targets.shape_weight[[0, 2]].sum() == 0


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", ["box", "ellipse"])
def test_batched_assignment_matches_mmdet(seed, shape, device):
    torch.manual_seed(seed)
    cfg = load_config(
        PAPER_CONFIG, {"model.train_cfg.assigner.iou_calculator.shape": shape}
    ).model.train_cfg
    head, maps = build_head_and_features(PAPER_CONFIG, device)

    def sample_ellipses(count):
        return (torch.rand(count, 5) * torch.tensor([64, 64, 20, 12, 3]) + 1).tolist()

    samples = [
        make_sample(sample_ellipses(n), sample_ellipses(m), device=device)
        for n, m in [(0, 0), (0, 2), (5, 1), (2, 0)]
    ]
    arguments = head.get_anchors(maps), PaddedLesions.create(samples)
    for num in 32, 10_000:
        cfg.sampler.num = num
        actual, expected = (
            build_assigner(cfg | {"batched": b}).assign_batch(*arguments) for b in (True, False)
        )
        for field in "score", "score_weight":
            assert_close(getattr(actual, field).sum(1), getattr(expected, field).sum(1))
    assert_close(
        (actual.score_weight, actual.lesion * actual.score),
        (expected.score_weight, expected.lesion * expected.score),
    )


@pytest.mark.parametrize("config", [PAPER_CONFIG, BASELINE_CONFIG])
@pytest.mark.parametrize(("size", "computed"), [((16, 21), (3, 3)), ((2, 3), (2, 3))])
def test_sparse_head_matches_dense_loss_and_gradients(config, size, computed, device):
    head, _ = build_head_and_features(config, device, num_classes=2)
    for weight in head.parameters():
        weight.data.normal_(std=0.1)
    maps = [torch.randn(2, 8, *size, device=device, requires_grad=True)]
    lesions = [[4.0, 4, 9, 7, 0.3], [20, 12, 12, 11, 1]]  # the first is in a corner
    samples = [make_sample(lesions, labels=[1, 0], device=device), make_sample(device=device)]
    input_sizes, results = [], []
    head.convs.register_forward_pre_hook(lambda _, x: input_sizes.append(x[0].shape[2:]))
    for loss in (
        lambda: head.loss(maps, samples),
        lambda: head.loss_by_feat(
            *head(maps), head.get_anchors(maps), PaddedLesions.create(samples)
        ),
    ):
        torch.manual_seed(1)
        with torch.backends.cudnn.flags(enabled=False):  # cuDNN's TF32 has three significant digits
            losses = loss()
            gradients = torch.autograd.grad(sum(losses.values()), [*maps, *head.parameters()])
        results.append((losses, gradients))
    assert input_sizes == [computed, size]  # dense evaluation is faster on a small map
    assert_close(*results, atol=1e-5, rtol=1e-4)


def test_soft_targets_weight_small_and_large_lesions_equally():
    head, maps = build_head_and_features(FAST_CONFIG, num_classes=2)
    samples = [make_sample([[12.5, 12.5, 2, 2, 0], [40.5, 40.5, 20, 10, 0]], labels=[1, 0])]
    targets = head.assigner.assign_batch(head.get_anchors(maps), PaddedLesions.create(samples))
    assert targets.shape_weight[
        targets.lesion.gather(1, targets.positives) == 0
    ].sum().item() == pytest.approx(0.5)
    sigma = 20 * head.assigner.spread
    assert targets.score.view(16, 16)[10, [10, 12]].tolist() == pytest.approx(
        [1, math.exp(-0.5 * (8 / sigma) ** 2)]
    )


@given(st.floats(2, 60), st.floats(2, 60), st.floats(-4, 4))
def test_coders_round_trip(a, b, theta):
    ellipse = torch.tensor([[103, 95, a, b, theta]])
    for coder in TangentCoder(max_tan=1e9), TangentCoder(swap_axes=True), ElongationCoder():
        assert gaussian_kl(ellipse, coder.decode(ANCHOR, coder.encode(ANCHOR, ellipse))) < 1e-4


def test_soft_focal_loss_matches_mmdet_quality_focal_loss():
    logits, targets = torch.randn(50, 1), torch.randn(50, 1).clamp(0, 1)
    actual, expected = (
        MODELS.build({"type": name}) for name in ("SoftFocalLoss", "QualityFocalLoss")
    )
    assert_close(actual(logits, targets), expected(logits, targets))


def test_tangent_coder_encodes_expected_targets():
    upright = torch.tensor([[104, 92, 16, 8, math.radians(89)]])
    assert_close(
        TangentCoder().encode(ANCHOR, upright), torch.tensor([[0.25, -0.5, math.log(2), 0, 10]])
    )
    swapped = torch.tensor([[0.25, -0.5, 0, math.log(2), math.tan(math.radians(-1))]])
    assert_close(TangentCoder(swap_axes=True).encode(ANCHOR, upright), swapped)


def test_head_runs_on_mmdet_fpn_with_other_backbone():
    options = {
        "model.backbone": {
            "name": "convnext_atto",
            "pretrained": False,
            "in_channels": 9,
            "out_indices": [0, 1, 2],
        },
        "model.neck": {
            "_delete_": True,
            "type": "FPN",
            "in_channels": [40, 80, 160],
            "out_channels": 64,
            "num_outs": 3,
        },
        "model.bbox_head.anchor_generator.strides": [4, 8, 16],
    }
    model = MODELS.build(load_config(FAST_CONFIG, options).model)
    logits, deltas = model(torch.randn(1, 9, 64, 64))
    assert (logits.shape, deltas.shape) == ((1, 256 + 64 + 16, 1), (1, 336, 5))
    batch = {"inputs": [torch.randn(9, 64, 64)], "data_samples": [make_sample([[30, 30, 9, 5, 0]])]}
    sum(model(**model.data_preprocessor(batch), mode="loss").values()).backward()
    assert all(weight.grad is not None for weight in model.parameters())

    mismatched_model = MODELS.build(
        load_config(
            FAST_CONFIG, options | {"model.bbox_head.anchor_generator.strides": [8, 16, 32]}
        ).model
    )
    with pytest.raises(InputError, match=r"strides \[4, 8, 16\]"):
        mismatched_model(**mismatched_model.data_preprocessor(batch), mode="loss")


def test_pretrained_weights_load_from_file_and_sum_to_one_channel(tmp_path):
    import timm
    from safetensors.torch import save_file

    weights = timm.create_model("resnet18").state_dict()
    save_file(weights, tmp_path / "r18.safetensors")
    backbone = TimmBackbone(
        name="resnet18.a1_in1k",
        out_indices=[1],
        in_channels=1,
        pretrained=str(tmp_path / "r18.safetensors"),
    )
    backbone.init_weights()
    assert_close(backbone.net.conv1.weight, weights["conv1.weight"].sum(1, keepdim=True))


def test_ellipse_boxes_implement_mmdet_box_interface():
    from mmdet.models.task_modules import MaxIoUAssigner

    boxes = EllipseBoxes([[100.0, 100, 20, 10, math.pi / 2]])
    assert_close(
        torch.cat([boxes.widths, boxes.heights, boxes.areas]), torch.tensor([20, 40, 200 * math.pi])
    )
    assert boxes.find_inside_points(torch.tensor([[100.0, 119], [111, 100]])).tolist() == [
        [True],
        [False],
    ]
    boxes.clip_((90, 90))
    boxes.resize_((2, 1))
    assert_close(boxes.tensor[0, :4], torch.tensor([100.0, 100, 20, 20]))
    assert EllipseOverlaps2D()(boxes, ANCHOR).item() == pytest.approx(64 / 400)
    assigner = MaxIoUAssigner(
        0.5, 0.3, match_low_quality=False, iou_calculator={"type": "EllipseOverlaps2D"}
    )
    priors = InstanceData(priors=torch.tensor([[92.0, 92, 108, 108], [80, 80, 120, 120]]))
    assert assigner.assign(
        priors, InstanceData(bboxes=boxes, labels=torch.tensor([0]))
    ).gt_inds.tolist() == [0, 1]
