"""Third-party components integrate. test_package.py runs the examples in docs/extending.md."""

import sys

import pytest
import torch
from helpers import write_disc_table, write_edited_csv, write_short_config
from mmdet.models.losses import weight_reduce_loss
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmlesion import apis
from mmlesion.apis import testing
from mmlesion.checkpoint.model_file import ModelInfo, load_model, read_info, save_model
from mmlesion.errors import InputError
from mmlesion.geometry import ellipse_iou
from mmlesion.io import read_lesions
from mmlesion.io.readers import lesion_table
from mmlesion.models import build_detector
from mmlesion.models.losses.shape_loss import compute_shape_loss
from mmlesion.models.roi_heads.ellipse_frame import compute_deltas, refine_ellipses
from mmlesion.registry import MODELS
from mmlesion.structures import EllipseBoxes

LESION = [30.0, 30, 9, 6, 0.4]


@MODELS.register_module(force=True)
class WitnessLoss(torch.nn.Module):
    def forward(self, pred, target, weight, avg_factor, reduction_override):
        self.rows = pred.detach(), target
        return weight_reduce_loss((pred - target).abs(), weight, reduction_override, avg_factor)


def make_batch(channels=1, views=("CC", "MLO")):
    samples = []
    for view in views:
        metainfo = {
            "img_shape": (64, 64),
            "view": view,
            "pair": 0,
            "nipple": (60, 30),
            "identity": [0],
        }
        sample = DetDataSample(metainfo=metainfo | {"pad_shape": (64, 64)})
        sample.gt_instances = InstanceData(bboxes=EllipseBoxes([LESION]), labels=torch.tensor([0]))
        samples.append(sample)
    return torch.randn(len(views), channels, 64, 64), samples


def has_finite_gradients(model, losses):
    model.parse_losses(losses)[0].backward()
    return all(w.grad is not None and w.grad.isfinite().all() for w in model.parameters())


@pytest.mark.parametrize("decoded", [False, True])
def test_loss_receives_ellipse_or_delta_rows_in_both_stages(decoded):
    options = {}
    for head in "bbox_head", "roi_head":
        options[f"model.{head}.loss_bbox"] = {"_delete_": True, "type": "WitnessLoss"}
        options[f"model.{head}.reg_decoded_bbox"] = decoded
    cfg = apis.load_config("ellipse_rcnn_slim_ct", options)
    model = build_detector(cfg.model)
    assert has_finite_gradients(model, model(*make_batch(), mode="loss"))
    for stage in model.bbox_head, model.roi_head:
        pred, target = stage.loss_bbox.rows
        assert pred.shape == target.shape == (len(pred), 5)
        assert torch.allclose(target, torch.tensor(LESION)) == decoded


def test_second_stage_target_deltas_decode_to_lesion():
    torch.manual_seed(0)
    regions, targets = torch.rand(2, 50, 5, dtype=torch.float64) * torch.tensor([9, 9, 9, 9, 6]) + 4
    decoded = refine_ellipses(regions, compute_deltas(regions, targets))
    assert ellipse_iou(decoded, targets, aligned=True).min() > 0.999


def test_loss_weighting_is_independent_of_loss_signature():
    class ByRow(torch.nn.Module):
        def forward(self, pred, target, reduction_override=None):
            return (pred - target).abs().mean(1)

    class AlwaysReduces(torch.nn.Module):
        def forward(self, pred, target, weight=None, avg_factor=None, reduction_override=None):
            return weight_reduce_loss((pred - target).abs(), weight, "mean", avg_factor)

    pred = torch.tensor([[1.0] * 5, [3.0] * 5, [100.0] * 5])
    for loss in ByRow(), AlwaysReduces(), MODELS.build({"type": "L1Loss"}):
        value = compute_shape_loss(loss, pred, torch.zeros(3, 5), torch.tensor([0.25, 0.75, 0]))
        assert value.item() == pytest.approx(2.5)


@pytest.mark.parametrize("name", ["ellipse_rcnn_slim_mammo", "cvr_rcnn_r18_small"])
@pytest.mark.parametrize("relation", ["AnatomyRelation", "CrossViewRelation"])
def test_relations_work_in_all_two_view_detectors(name, relation):
    options = {"model.roi_head.relation": {"_delete_": True, "type": relation, "blocks": 1}}
    cfg = apis.load_config(name, options | {"model.amp": False})
    cfg.model.test_cfg.pop("matching", None)  # matching would link and rescore without the relation
    model = build_detector(cfg.model)
    images, samples = make_batch(cfg.model.backbone.in_channels)
    assert has_finite_gradients(model, model(images, samples, mode="loss"))

    def predict_cc_scores(images):
        with torch.no_grad():
            return model.eval()(images, samples, mode="predict")[0].pred_instances.scores

    assert not predict_cc_scores(images).equal(
        predict_cc_scores(torch.stack([images[0], -images[1]]))
    )
    assert ("lesion" in samples[0].pred_instances) == (relation == "AnatomyRelation")


def test_mmdet_roi_head_works_as_second_stage():
    mmdet_model = apis.load_config("faster_rcnn_r18_ct").to_dict()["model"]
    head = mmdet_model["roi_head"] | {"_delete_": True}
    head["bbox_roi_extractor"].update(out_channels=48, featmap_strides=[8])
    head["bbox_head"].update(in_channels=48, num_classes=1)
    options = {f"model.{key}.rcnn": mmdet_model[key]["rcnn"] for key in ("train_cfg", "test_cfg")}
    model = build_detector(
        apis.load_config("ellipse_rcnn_slim_ct", options | {"model.roi_head": head}).model
    )
    assert has_finite_gradients(model, model(*make_batch(), mode="loss"))
    with torch.no_grad():
        assert model.eval()(*make_batch(), mode="predict")[0].pred_instances.bboxes.shape[1] == 4


@pytest.mark.parametrize(
    "name", [f"{m}_r18_{d}" for m in ("faster_rcnn", "retinanet") for d in ("ct", "mammo")]
)
def test_baseline_trains_and_test_scores_match_detector(name, phantoms, mammo_phantoms, tmp_path):
    data = mammo_phantoms if "mammo" in name else phantoms
    options = {
        "model.backbone.pretrained": False,
        "train_cfg.max_epochs": 1,
        "train_cfg.epoch_steps": 2,
    }
    cfg = apis.load_config(name, options)
    model = apis.train(cfg, data, work_dir=tmp_path)
    test_predictions = apis.test(cfg, model, data).predictions
    image = test_predictions["image"][0]
    detector = apis.LesionDetector(model, threshold=0)
    spacing = {"spacing_mm": 1.25} if "ct" in name else {}
    detections = detector(data.parent / image, **spacing)
    assert detections["score"].max() == pytest.approx(
        test_predictions["score"][test_predictions["image"] == image].max(), rel=0.02
    )
    assert detector.model.amp


def test_mmdet_detector_convolves_in_bfloat16_and_scores_in_float32(monkeypatch):
    monkeypatch.setattr("mmlesion.models.precision.get_half_dtype", lambda device: torch.bfloat16)
    model = build_detector(apis.load_config("retinanet_r18_ct").model).eval()
    inner = model.detectors[0]
    types = []
    for layer in (
        inner.backbone.net.conv1,
        inner.bbox_head.cls_convs[0].conv,
        inner.bbox_head.retina_cls,
    ):
        layer.register_forward_hook(lambda _, inputs, output: types.append(output.dtype))
    with torch.no_grad():
        model(*make_batch(), mode="predict")
    assert types[:3] == [torch.bfloat16, torch.bfloat16, torch.float32]


@pytest.mark.parametrize(
    "model",
    [
        {"type": "KnowledgeDistillationSingleStageDetector", "teacher_config": "run_me.py"},
        {"type": "LAD", "teacher_ckpt": "https://example.org/teacher.pth"},
        {"type": "GLIP"},
        {"type": "GPN", "backbone": {"type": "BertModel"}},
    ],
    ids=lambda model: model["type"],
)
def test_model_file_rejects_mmdet_components_that_load_files(model, tmp_path):
    save_model(tmp_path / "m.safetensors", {}, ModelInfo({"model": model, "pipeline": []}))
    with pytest.raises(InputError, match="could read other files"):
        load_model(tmp_path / "m.safetensors")


@pytest.fixture
def two_datasets(tmp_path):
    """Return two tables with patients P0 to P3, reversed splits and different labels."""
    splits = ["train", "train", "val", "test"]
    tables = [
        write_disc_table(tmp_path / "a", splits),
        write_disc_table(tmp_path / "b", splits[::-1], seed=1),
    ]
    write_edited_csv(tables[0], "lesions.csv", lambda rows: rows.assign(label="mass"))
    write_edited_csv(tables[1], "lesions.csv", lambda rows: rows.assign(label="cyst"))
    return tables


def test_multiple_datasets_train_jointly_and_are_scored_separately(
    mmlesion, two_datasets, tmp_path, monkeypatch
):
    reads = []
    read = lesion_table.read_table_file
    monkeypatch.setattr(lesion_table, "read_table_file", lambda *a: reads.append(a[0]) or read(*a))
    data = ["--data", two_datasets[0], "--data", two_datasets[1].parent]
    config = write_short_config(tmp_path)
    mmlesion("train", config, *data, "--work-dir", tmp_path / "run")
    assert reads == two_datasets
    assert read_info(tmp_path / "run/model.safetensors").classes == ["cyst", "mass"]

    scoring_calls = []
    score = testing.evaluate_predictions
    monkeypatch.setattr(
        testing, "evaluate_predictions", lambda *a, **k: scoring_calls.append(1) or score(*a, **k)
    )
    output = mmlesion("test", config, tmp_path / "run/model.safetensors", *data)
    assert (reads[2:], len(scoring_calls)) == (two_datasets, 2)
    assert [line[:8] for line in output.splitlines() if " images, " in line] == ["1 images"] * 2
    for name, image in ("a", "3.png"), ("b", "0.png"):
        assert f"\n{image}," in (tmp_path / f"run/test/predictions_{name}.csv").read_text()
    assert mmlesion("eval", two_datasets[0], tmp_path / "run/test/predictions_a.csv").startswith(
        "1 images"
    )


def test_concat_dataset_training_is_independent_of_worker_count(two_datasets, tmp_path):
    cfg = apis.load_config(write_short_config(tmp_path))
    single = cfg.train_dataloader.dataset
    datasets = [dict(single, data=str(table)) for table in two_datasets]
    cfg.train_dataloader.dataset = {"type": "ConcatDataset", "datasets": datasets}
    weights = []
    for workers in 0, 1:
        cfg.train_dataloader.num_workers = workers
        model = apis.train(cfg, two_datasets[0], work_dir=tmp_path / str(workers))
        weights.append(load_model(model)[0].state_dict())
    assert (tmp_path / "0/run.json").read_text().count('"fingerprint"') == 5
    if not torch.cuda.is_available():  # GPU reductions are nondeterministic
        torch.testing.assert_close(*weights)


def test_mixing_labeled_and_unlabeled_datasets_raises(two_datasets, tmp_path):
    unlabeled = write_disc_table(tmp_path / "c", ["train"], seed=2)
    with pytest.raises(
        InputError, match="has no `label` column, but the other tables have the labels cyst, mass"
    ):
        apis.train(
            write_short_config(tmp_path), [*two_datasets, unlabeled], work_dir=tmp_path / "run"
        )


def test_empty_view_column_is_ignored(mmlesion, tmp_path):
    data = write_edited_csv(
        write_disc_table(tmp_path, ["train"]),
        "views.csv",
        lambda rows: rows.assign(view=None, side="x"),
    )
    assert "CC/MLO" not in mmlesion("check", data)
    assert "1 done" in mmlesion("detect", "lung-nodule", data, "--out", tmp_path / "out")
    assert read_lesions(data)["resolved_path"].tolist() == [str(tmp_path / "0.png")]


def test_missing_onnx_dependency_error_names_extra(mmlesion, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "mmlesion[onnx]" in mmlesion.expect_error(
        "export", "lung-nodule", "--out", tmp_path / "m.onnx"
    )
