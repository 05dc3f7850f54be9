from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from chests import make_chest_volume
from helpers import write_disc_table
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from mmlesion import apis
from mmlesion.checkpoint.model_file import ModelInfo, save_model
from mmlesion.checkpoint.pretrained import PRETRAINED_MODELS, resolve_model_path
from mmlesion.cli import main
from mmlesion.datasets.phantoms.ct import make_ct_phantom
from mmlesion.datasets.phantoms.mammo import make_mammo_phantom
from mmlesion.errors import InputError
from mmlesion.io import BOX
from mmlesion.models import AttributeHead, EllipseRoIHead
from mmlesion.registry import MODELS


def write_untrained_model(name, directory, options=None, negative_slope=0.5):
    options = options or {"model.backbone.pretrained": False}
    cfg = apis.load_config(name, options | {"model.data_preprocessor.pad_size_divisor": 32})
    torch.manual_seed(0)
    model, config_dict = MODELS.build(cfg.model), cfg.to_dict()
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, a=negative_slope)
    stored = {
        "model": config_dict["model"],
        "pipeline": config_dict["test_dataloader"]["dataset"]["pipeline"],
    }
    save_model(directory / "m.safetensors", model.state_dict(), ModelInfo(stored))
    return directory / "m.safetensors"


def assert_same_findings(actual, expected):
    """Assert equal findings in any order, since rounding can reorder near-equal scores."""
    assert list(actual) == list(expected)
    assert len(actual) == len(expected) > 0
    columns = expected.columns.intersection([*BOX, "slice", "first_slice", "last_slice"])
    distances = cdist(expected[columns].astype(float), actual[columns].astype(float), "chebyshev")
    rows, matches = linear_sum_assignment(distances)
    assert distances[rows, matches].max() < 0.05
    for name in expected.columns.intersection(["score", "malignancy"]):
        np.testing.assert_allclose(actual[name].iloc[matches], expected[name], atol=1e-3)
    if "lesion_id" in expected:
        links = (
            pd.factorize(ids)[0]
            for ids in (actual["lesion_id"].iloc[matches], expected["lesion_id"])
        )
        np.testing.assert_array_equal(*links)


@pytest.mark.parametrize("name", ["lung-nodule", "breast-mass", "gpn_r18_small"])
def test_onnx_runtime_findings_match_torch(name, tmp_path):
    model = name if name in PRETRAINED_MODELS else write_untrained_model(name, tmp_path)
    assert main(["export", str(model), "--out", str(tmp_path / "m.onnx")]) == 0
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()
    torch_detector, onnx_detector = (
        apis.LesionDetector(source, threshold=0, amp=False, device="cpu")
        for source in (model, tmp_path / "m.onnx")
    )
    rng = np.random.default_rng(5)
    if name == "breast-mass":
        views = {view: pixels for view, (pixels, _) in make_mammo_phantom(rng).items()}
        images, blank = [views, {"MLO": views["MLO"][30:150]}], np.zeros((90, 70), np.uint8)
    else:
        hu = make_ct_phantom(rng)[0][2]
        images, blank = (
            [hu, np.tile(hu, (2, 1))[:401, 20:], hu[90:110, 60:80]],
            np.full((64, 96), -1000.0),
        )
    if name != "breast-mass":
        torch_detector, onnx_detector = (
            partial(source, spacing_mm=0.7) for source in (torch_detector, onnx_detector)
        )
    if name == "lung-nodule":
        centers = [(x, y, z) for x in (-110, -70, 80) for y in (-50, 20) for z in (-25, 0, 22.5)]
        volume = make_chest_volume(
            [(*center, 5 + index % 5 * 3) for index, center in enumerate(centers)]
        )
        scan = {"source": volume, "spacing_mm": 2, "slice_interval_mm": 2.5}
        expected = torch_detector(**scan)
        assert len(expected) >= 14
        assert_same_findings(onnx_detector(**scan), expected)
    for image in images:
        assert_same_findings(onnx_detector(image), torch_detector(image))
    assert onnx_detector(blank)["score"][0] == pytest.approx(
        torch_detector(blank)["score"][0], abs=1e-4
    )


@MODELS.register_module()
class SpiculationRoIHead(EllipseRoIHead):
    def __init__(self, **options):
        super().__init__(**options)
        self.spiculation = AttributeHead(options["features"])
        torch.nn.init.zeros_(self.spiculation.fc.weight)
        torch.nn.init.constant_(self.spiculation.fc.bias, np.log(3))


def test_declared_attribute_reaches_table_report_and_onnx(tmp_path):
    # Small weights keep the untrained first stage from proposing degenerate ellipses.
    model = write_untrained_model(
        "ellipse_rcnn_slim_ct",
        tmp_path,
        {"model.roi_head.type": "SpiculationRoIHead"},
        negative_slope=5,
    )
    apis.export(model, exported := tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(exported)
    images = np.zeros((1, session.get_inputs()[0].shape[1], 64, 96), np.float32)
    assert [output.name for output in session.get_outputs()] == [
        "logits",
        "labels",
        "ellipses",
        "spiculation",
    ]
    np.testing.assert_allclose(
        session.run(["spiculation"], {"images": images})[0], np.log(3), rtol=1e-5
    )
    data = write_disc_table(tmp_path, ["test"])
    for path in model, exported:
        result = apis.detect(
            apis.LesionDetector(path, threshold=0), [data], tmp_path / path.suffix[1:]
        )
        np.testing.assert_allclose(result.lesions["spiculation"], 0.75, rtol=1e-5)
        assert "Spiculation" in result.report.read_text()


def test_cvr_rcnn_export_raises_with_reason(tmp_path):
    with pytest.raises(InputError, match="this one is a TwoViewRelationRCNN"):
        apis.export(write_untrained_model("cvr_rcnn_r18_small", tmp_path), tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


def test_pretrained_models_are_under_30_mb_and_have_threshold():
    assert sum(resolve_model_path(name).stat().st_size for name in PRETRAINED_MODELS) < 30e6
    for name in PRETRAINED_MODELS:
        detector = apis.LesionDetector(name)
        assert 0 < detector.threshold == detector.info.val["froc/threshold@0.5"] < 1
