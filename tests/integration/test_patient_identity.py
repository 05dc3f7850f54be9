"""Patients stay in one split across a run's tables, and out of its messages and uploads."""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from chests import write_chest_series
from helpers import SLICE_MODEL, write_disc_table, write_edited_csv, write_short_config
from hospital import make_ct_series, save_series
from PIL import Image

from mmlesion import apis
from mmlesion.curation import check
from mmlesion.errors import InputError

SPLITS = ["train"] * 4 + ["val"] * 2 + ["test"] * 2


@pytest.fixture
def data(tmp_path):
    return write_disc_table(tmp_path / "main", SPLITS)


def copy_images(data, indices, directory, **columns):
    """Return a table of the rows at ``indices``, with new IDs and re-encoded images."""
    directory.mkdir()
    rows = pd.read_csv(data).iloc[indices].drop(columns="split")
    names = [f"copy{index}.png" for index in indices]
    for source, name in zip(rows["image"], names, strict=True):
        Image.open(data.parent / source).save(directory / name, compress_level=1)
    rows.assign(image=names, patient=names, **columns).to_csv(
        directory / "lesions.csv", index=False
    )
    return directory / "lesions.csv"


def train_and_list_files(tmp_path, data):
    apis.train(write_short_config(tmp_path), data, work_dir=tmp_path / "work")
    record = json.loads((tmp_path / "work/run.json").read_text())
    return [
        {Path(file["path"]).stem for file in record[key]} for key in ("trained_on", "validated_on")
    ]


def test_table_without_splits_inherits_splits_from_other_table(data, tmp_path):
    review_table = copy_images(data, [0, 4, 6], tmp_path / "verdicts")
    trained, validated = train_and_list_files(tmp_path, [data, review_table])
    assert trained == {"0", "1", "2", "3", "copy0"} and validated == {"4", "5"}
    assert "copy0.png" not in (tmp_path / "work/tiny.py").read_text()


def test_generated_val_split_is_consistent_across_tables(tmp_path):
    data = write_disc_table(tmp_path / "main", ["train"] * 20)
    copies = copy_images(data, list(range(20)), tmp_path / "copies")
    trained, validated = train_and_list_files(tmp_path, [data, copies])
    trained, validated = ({name.removeprefix("copy") for name in x} for x in (trained, validated))
    assert len(validated) == 2 and len(trained) == 18 and not trained & validated


@pytest.mark.parametrize(("index", "split"), [(4, "val"), (6, "test")])
def test_tables_with_conflicting_splits_are_rejected(data, tmp_path, index, split):
    other = copy_images(data, [index], tmp_path / "other", split="train")
    with pytest.raises(InputError, match=rf"{split} \(.*row {index + 2}\) and train"):
        train_and_list_files(tmp_path, [data, other])


def test_equal_ids_with_different_images_are_different_patients(data, tmp_path):
    other = write_disc_table(tmp_path / "other", SPLITS[::-1], seed=1)
    trained, _ = train_and_list_files(tmp_path, [data, other])
    assert len(trained) == 8


def write_series_table(directory, scan_count, **tags):
    """Return a table without patients, with three slices of each scan."""
    rows = []
    for index in range(scan_count):
        hu = np.random.default_rng(index).normal(-800, 30, (3, 48, 48))
        series = make_ct_series(hu, (0.7, 0.7))
        for dataset in series:
            dataset.update({"PatientID": f"ID{index}", "PatientName": ""} | tags)
        save_series(series, directory / f"s{index}")
        rows += [f"s{index}/{file.name}" for file in sorted((directory / f"s{index}").iterdir())]
    table = pd.DataFrame({"image": rows, "x1": 9, "y1": 9, "x2": 19, "y2": 19})
    table.to_csv(directory / "lesions.csv", index=False)
    return directory / "lesions.csv"


@pytest.mark.parametrize("tags", [{}, {"PatientID": ""}])
def test_split_groups_by_series_without_patient_column(mmlesion, tmp_path, tags):
    mmlesion("split", write_series_table(tmp_path, 10, **tags), "--out", tmp_path / "split.csv")
    table = pd.read_csv(tmp_path / "split.csv")
    by_scan = table.groupby(table["image"].str.split("/").str[0])["split"]
    assert set(by_scan.nunique()) == {1} and table["split"].nunique() == 3


def test_other_slices_of_val_patient_are_excluded_from_training(tmp_path):
    data = write_series_table(tmp_path, 3)
    main = write_edited_csv(data, "a.csv", lambda t: t[::3].assign(split=["train", "train", "val"]))
    extra = write_edited_csv(data, "b.csv", lambda t: t[1::3].assign(patient=["x", "y", "z"]))
    apis.train(write_short_config(tmp_path), [main, extra], work_dir=tmp_path / "work")
    files = json.loads((tmp_path / "work/run.json").read_text())["trained_on"]
    assert sorted(Path(file["path"]).parent.name for file in files) == ["s0", "s0", "s1", "s1"]


@pytest.mark.parametrize(("row", "column", "value"), [(1, "split", None), (7, "a", -1)])
def test_check_reports_leakage_despite_other_errors(data, row, column, value):
    table = pd.read_csv(data)
    table.loc[7, "patient"] = "P0"
    table.loc[row, column] = value
    table.to_csv(data, index=False)
    problems = check(data).problems
    assert problems["row"][problems["reason"].str.contains("one split")].tolist() == [2, 9]
    assert (problems["kind"] == "error").sum() == 3


def test_scan_row_error_masks_patient_name(mmlesion, write_csv, tmp_path):
    scan = write_chest_series(tmp_path / "MUELLER_ERIKA")
    next(scan.iterdir()).write_bytes(next(scan.iterdir()).read_bytes()[:-900])
    data = write_csv("image,x_mm,y_mm,z_mm,diameter_mm\nMUELLER_ERIKA,-110,-50,-12,9\n")
    message = mmlesion.expect_error(
        "train", write_short_config(tmp_path), "--data", data, "--work-dir", tmp_path / "work"
    )
    assert "***" in message and "MUELLER" not in message


def test_mlflow_gets_no_patient_id(data, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", mlflow := MagicMock())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))
    data = write_edited_csv(data, "named.csv", lambda t: t.assign(patient="SECRET" + t["patient"]))
    config = write_short_config(
        tmp_path, 'visualizer = dict(vis_backends=[dict(type="MLflowVisBackend")])'
    )
    apis.train(config, data, work_dir=tmp_path / "work")
    uploads = [Path(call.args[0]) for call in mlflow.log_artifact.call_args_list]
    assert "SECRET" in (tmp_path / "work/run.json").read_text()
    assert uploads and not any(b"SECRET" in path.read_bytes() for path in uploads)


def test_result_reports_skipped_leakage_check(data, mmlesion, tmp_path):
    config = write_short_config(tmp_path)
    model = apis.train(config, data, work_dir=tmp_path / "work")
    assert "was skipped" not in mmlesion("test", config, model, "--data", data)
    copy = shutil.copy(model, tmp_path)
    assert "leaks was skipped" in mmlesion("test", config, copy, "--data", data)
    for run, expected in (tmp_path / "work", True), (tmp_path / "test", False):
        output = mmlesion("eval", data, run, "--json", "--out", tmp_path / "report")
        assert json.loads(output)["leak_checked"] is expected
        for name in "report.html", "comparison.tex":
            assert ("leaks was skipped" in (tmp_path / "report" / name).read_text()) != expected
    tuned = apis.train(config, data, work_dir=tmp_path / "tuned", init=SLICE_MODEL)
    assert "leaks was skipped" in mmlesion("test", config, tuned, "--data", data)
