"""Search regions and count limits never drop lesions silently."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from chests import PIXEL_MM, make_chest_volume
from formats import ELLIPSES, SPACING, make_label_map, write_nnunet
from helpers import SLICE_MODEL, write_disc_table, write_edited_csv, write_short_config
from hypothesis import given
from hypothesis import strategies as st

from mmlesion import apis
from mmlesion.errors import InputError
from mmlesion.evaluation import HitRule, score_tables
from mmlesion.io import read_lesions, read_predictions
from mmlesion.io.images.hounsfield import get_non_hu_reason
from mmlesion.modalities.ct.lungs import compute_lung_mask
from mmlesion.models.task_modules.limits import extend_limit


@pytest.mark.parametrize("padding_hu", [-3024, -2000, -1024, -1000])
@pytest.mark.parametrize("field_mm", [210, 250, 320])
def test_lungs_truncated_by_field_of_view_are_searched(field_mm, padding_hu):
    pixel_mm = 3
    y, x = (np.mgrid[:120, :120] - 59.5) * pixel_mm
    hu = np.where(np.hypot(x / 200, y / 130) < 1, 40.0, -1000)
    is_lung = np.hypot((np.abs(x) - 100) / 80, y / 95) < 1
    hu[is_lung] = -850
    hu = hu + np.random.default_rng(0).normal(0, 5, (6, *hu.shape))
    hu[:, np.hypot(x, y) > field_mm / 2] = padding_hu
    is_inside = is_lung & (np.hypot(x, y) < field_mm / 2 - 3 * pixel_mm)
    assert compute_lung_mask(hu.astype(np.float32), pixel_mm)[:, is_inside].mean() > 0.97


@pytest.mark.parametrize(
    ("model", "is_exported"), [("lung-nodule", False), (SLICE_MODEL, False), (SLICE_MODEL, True)]
)
def test_all_nodules_in_dense_slice_are_detected(model, is_exported, tmp_path):
    if is_exported:
        apis.export(model, model := tmp_path / "model.onnx")
    centers = np.mgrid[40:360:56, 40:360:56].reshape(2, -1).T
    y, x = np.mgrid[:360, :360] + 0.5
    hu = np.random.default_rng(0).normal(-850, 20, x.shape)
    for cx, cy in centers:
        hu[np.hypot(x - cx, y - cy) < 7] += 880
    findings = apis.LesionDetector(model, threshold=0.2)(hu, spacing_mm=0.7)
    distances = np.linalg.norm(findings[["cx", "cy"]].to_numpy()[:, None] - centers, axis=2)
    assert (distances.min(0) < 4).sum() == len(centers) == 36


@given(st.lists(st.floats(-8, 8), min_size=1, max_size=40), st.integers(1, 20), st.floats(0.01, 1))
def test_extended_limit_keeps_all_candidates_above_threshold(values, limit, threshold):
    logits = torch.tensor([values])
    count = extend_limit(limit, logits, threshold)
    dropped = logits[0].sort(descending=True).values[count:]
    assert count >= limit and (dropped.sigmoid() < threshold).all()


@pytest.fixture
def dense_scan(tmp_path):
    """Write annotations and predictions for 150 lesions in one scan."""
    table = pd.DataFrame({"image": "a.nii", "x_mm": 20.0 * np.arange(150), "y_mm": 0, "z_mm": 0})
    table.assign(diameter_mm=8).to_csv(tmp_path / "scans.csv", index=False)
    table.assign(score=np.linspace(0.9, 0.5, 150)).to_csv(tmp_path / "found.csv", index=False)
    return tmp_path / "scans.csv", tmp_path / "found.csv"


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], 150), (["--protocol", "luna16"], 100), (["--max-findings", 30], 30)],
)
def test_findings_are_limited_only_on_request(dense_scan, mmlesion, options, expected):
    result = json.loads(mmlesion("eval", *dense_scan, "--json", *options))
    assert result["true_positives"][-1] == expected


def test_dataset_max_findings_is_applied(dense_scan):
    annotations, predictions = read_lesions(dense_scan[0]), read_predictions(dense_scan[1])
    assert score_tables(annotations, predictions).froc.true_positives[-1] == 150
    limited = annotations.assign(max_findings=100)
    assert score_tables(limited, predictions).froc.true_positives[-1] == 100
    with pytest.raises(InputError, match="full scans"):
        HitRule(max_findings=5)


def test_spacing_only_adds_millimeters_for_model_trained_without_spacing(tmp_path):
    data = write_disc_table(tmp_path, ["train"] * 3 + ["val"])
    data = write_edited_csv(data, "plain.csv", lambda table: table.drop(columns="spacing_mm"))
    model = apis.train(write_short_config(tmp_path), data, work_dir=tmp_path / "work")
    detector = apis.LesionDetector(model, threshold=0)
    without_spacing, with_spacing = (
        detector(tmp_path / "0.png"),
        detector(tmp_path / "0.png", spacing_mm=0.1),
    )
    columns = ["cx", "cy", "a", "b", "score"]
    pd.testing.assert_frame_equal(without_spacing[columns], with_spacing[columns])
    np.testing.assert_allclose(with_spacing["long_mm"], 0.2 * without_spacing["a"], atol=0.01)


@pytest.fixture
def nnunet(tmp_path):
    cases = {f"case{index}": (make_label_map() > 0).astype(np.uint8) for index in range(10)}
    return write_nnunet(tmp_path / "nnunet", {"background": 0, "nodule": 1}, cases)


def test_nnunet_is_scored_in_millimeters(nnunet, mmlesion, tmp_path):
    table = read_lesions(nnunet)[["image", "slice", "cx", "cy", "a", "b", "angle_deg"]]
    scores = np.where(table["a"].notna(), 0.9, np.nan)
    table.assign(a=table["a"] + 1, score=scores).to_csv(tmp_path / "found.csv", index=False)
    result = json.loads(mmlesion("eval", nnunet, tmp_path / "found.csv", "--json"))
    assert result["measurement"]["long_error_mm"] == pytest.approx(2 * SPACING[0], abs=0.01)


def test_split_counts_lesions_instead_of_slices(nnunet, mmlesion, tmp_path):
    output = mmlesion("split", nnunet, "--out", tmp_path / "split.csv")
    lesion_count = len({ellipse.lesion for ellipse in ELLIPSES})
    assert sum(map(int, re.findall(r"(\d+) lesions", output))) == 10 * lesion_count


def test_metal_artifacts_pass_hu_check_and_double_intercept_fails():
    hu = make_chest_volume()[0]
    rng = np.random.default_rng(0)
    hu[56:64, 60:68] = 30_000
    hu[40:80, 56:60] = rng.uniform(-9000, -2100, (40, 4))
    hu[:6] = -2048
    assert get_non_hu_reason(hu.ravel(), PIXEL_MM * len(hu)) is None
    assert "twice" in get_non_hu_reason(make_chest_volume()[0].ravel() - 1024, PIXEL_MM * len(hu))
