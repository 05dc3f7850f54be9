"""Scan-level tables in every command."""

import json

import numpy as np
import pandas as pd
import pytest
from chests import TINY_SCAN_CONFIG, write_scan_table
from helpers import write_edited_csv, write_short_config
from hypothesis import given
from hypothesis import strategies as st

from mmlesion import apis
from mmlesion.checkpoint.model_file import read_info
from mmlesion.datasets import LesionDataset, StreamSampler
from mmlesion.io import read_lesions
from mmlesion.io.table.scans import as_scan_table, as_slice_table
from mmlesion.io.table.schema import SPHERE


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_scan_table(tmp_path_factory.mktemp("scans"))


@pytest.fixture(scope="module", params=["scan", "slice"])
def trained_run(request, scans, tmp_path_factory):
    """Return the config and work directory of a trained scan-level or slice-level model."""
    directory = tmp_path_factory.mktemp("run")
    config = write_short_config(directory)
    if request.param == "scan":
        config.write_text(TINY_SCAN_CONFIG)
    return config, apis.train(config, scans, work_dir=directory / "work").parent


@given(st.floats(-130, -90), st.floats(-70, -30), st.floats(-17, -11), st.floats(3, 16))
def test_sphere_round_trips_through_slice_table(scans, x, y, z, diameter):
    table = read_lesions(scans)[:1].assign(x_mm=x, y_mm=y, z_mm=z, diameter_mm=diameter)
    slices = as_slice_table(table)
    assert len(slices) == 12 and (slices["ignore"][slices["cx"].notna()] == 0).any()
    (sphere,) = as_scan_table(slices)[SPHERE].to_numpy()
    assert sphere[[0, 1, 3]] == pytest.approx([x, y, diameter])
    assert sphere[2] == pytest.approx(z, abs=1.3)


def test_check_counts_lesions_and_reports_out_of_bounds_row(scans, mmlesion):
    assert "test: 2 patients, 24 images, 3 lesions (1 in 3D)" in mmlesion("check", scans)
    out_of_bounds = write_edited_csv(
        scans, "ras.csv", lambda table: table.assign(x_mm=-table["x_mm"])
    )
    assert "ras.csv, row 2: the lesion lies outside its scan" in mmlesion.expect_error(
        "check", out_of_bounds
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,x_mm,y_mm,z_mm\ns0,1,2,3", "no column diameter_mm"),
        ("image,x_mm,y_mm,z_mm,diameter_mm\ns0,1,,3,4", "row 2: y_mm is empty"),
        ("image,x_mm,y_mm,z_mm,diameter_mm\ns0,1,2,3,-1", "row 2: diameter_mm is '-1.0'"),
        ("image,slice,x_mm,y_mm,z_mm,diameter_mm\ns0,4,1,2,3,4", "row 2: a finding with only x_mm"),
    ],
)
def test_incomplete_or_invalid_sphere_raises(write_csv, text, message):
    with pytest.raises(Exception, match=message):
        read_lesions(write_csv(text))


def test_scans_without_findings_require_no_geometry_columns(scans):
    negative_table = write_edited_csv(
        scans, "clear.csv", lambda table: table[["image", "split"]][3:]
    )
    assert len(LesionDataset(data=negative_table, split="test")) == 12


def test_validation_and_test_are_per_scan(trained_run, scans, mmlesion, tmp_path):
    config, work_dir = trained_run
    val = read_info(work_dir / "model.safetensors").val
    assert val["froc/scans"] == 1 and "froc/sensitivity@0.125" in val
    file = tmp_path / "submission.csv"
    output = mmlesion(
        "test", config, work_dir / "model.safetensors", "--data", scans, "--submission", file
    )
    assert "2 scans, 1 lesions" in output and "luna16 protocol" in output
    result, submitted = (json.loads(mmlesion("eval", scans, x, "--json")) for x in (work_dir, file))
    assert result["per"] == "scan" and result["curve_ends_at"] > 0
    assert result["curve_ends_at"] == submitted["curve_ends_at"]
    assert "2 scans" in mmlesion("compare", scans, work_dir, file)


def test_detect_matches_test_and_eval_reads_output(trained_run, scans, mmlesion, tmp_path):
    config, work_dir = trained_run
    model = work_dir / "model.safetensors"
    test_predictions = apis.test(config, model, scans, out=tmp_path / "tested.csv").predictions
    detections = apis.LesionDetector(model, threshold=0)(scans.with_name("s2"))
    columns = ["score", *SPHERE, "volume_mm3"]
    expected = test_predictions[test_predictions["image"] == "s2"][columns].to_numpy(float)
    np.testing.assert_allclose(detections[columns].to_numpy(float), expected, rtol=1e-4)
    directories = scans.with_name("s2"), scans.with_name("s3")
    mmlesion("detect", model, *directories, "--threshold", "0", "--out", tmp_path / "out")
    assert "2 scans" in mmlesion("eval", scans, tmp_path / "out/lesions.csv")


def test_training_scan_is_not_scored_as_held_out(trained_run, scans, mmlesion):
    config, work_dir = trained_run
    mmlesion("test", config, work_dir / "model.safetensors", "--data", scans, "--split", "all")
    resplit = write_edited_csv(
        scans, "moved.csv", lambda table: table.assign(split="test", patient=list("abcd"))
    )
    assert "trained on 1 of the 4 patients" in mmlesion.expect_error("eval", resplit, work_dir)


def test_mined_negatives_avoid_lesions_and_are_oversampled(trained_run, scans, mmlesion, tmp_path):
    out = tmp_path / "mined.csv"
    mmlesion("mine", trained_run[1] / "model.safetensors", scans, "--threshold", "0", "--out", out)
    negatives = pd.read_csv(out).dropna(subset="negative_x")
    assert set(negatives["split"]) == {"train"}
    is_on_sphere = np.hypot(negatives["negative_x"] - 35.5, negatives["negative_y"] - 60.5) < 3
    assert not (is_on_sphere & (negatives["slice"] == 5)).any()
    np.testing.assert_allclose(
        as_scan_table(read_lesions(out))[SPHERE], read_lesions(scans)[SPHERE], atol=1e-3
    )

    single_negative = write_edited_csv(
        out, "one.csv", lambda table: table.drop(negatives.index[1:])
    )
    dataset = LesionDataset(data=single_negative, split="train")
    indices = [
        index for _, index in zip(range(120), StreamSampler(dataset=dataset, seed=0), strict=False)
    ]
    assert dataset.has_negative.sum() == 1 and dataset.has_negative[indices].mean() >= 0.25
