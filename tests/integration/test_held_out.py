"""No command silently scores a model on training patients or with mismatched settings."""

import json
import shutil

import pandas as pd
import pytest
from helpers import write_disc_table, write_edited_csv, write_short_config

from mmlesion import apis

SPLITS = ["train"] * 4 + ["val"] * 2 + ["test"] * 2


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("held_out")
    config = write_short_config(directory, "_base_.test_evaluator[0].update(shape='box', iou=0.1)")
    model = apis.train(config, write_disc_table(directory, SPLITS), work_dir=directory / "run")
    apis.test(config, model, directory / "lesions.csv", split="all")
    return directory


@pytest.fixture
def run_copy(trained_run, tmp_path, monkeypatch):
    """Copy the run and its data to ``tmp_path``."""
    shutil.copytree(trained_run, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def make_test_command(data, model="run/model.safetensors"):
    return ["test", "tiny.py", model, "--data", data, "--out", "found.csv"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: rows.assign(split=["test", *SPLITS[1:]]),
        lambda rows: rows.assign(split=["test", *SPLITS[1:]], patient=list("ABCDEFGH")),
        lambda rows: rows.drop(columns="split"),
        lambda rows: rows.drop(columns=["split", "patient"]),
    ],
    ids=["split again", "renamed patients", "no splits", "no patients"],
)
def test_training_patients_are_not_scored_as_held_out(mmlesion, run_copy, edit):
    data = write_edited_csv(run_copy / "lesions.csv", "new.csv", edit)
    for command in make_test_command(data), ["eval", data, "run"], ["compare", data, "run"]:
        assert "not held out" in mmlesion.expect_error(*command)
    assert not (run_copy / "found.csv").exists()


def test_new_image_of_training_patient_is_not_held_out(mmlesion, run_copy):
    def add_new_image(rows):
        return rows[1:].assign(patient=[*rows["patient"][1:-1], "p0"])

    data = write_edited_csv(run_copy / "lesions.csv", "new.csv", add_new_image)
    assert "1 of the 2 patients of split 'test' (p0)" in mmlesion.expect_error(
        *make_test_command(data)
    )


def test_different_dataset_with_same_ids_and_file_names_is_held_out(mmlesion, run_copy):
    data = write_disc_table(run_copy, ["test"] * 8, seed=1)
    assert mmlesion(*make_test_command(data)).startswith("8 images, 8 lesions (")


def test_explicit_training_split_is_scored_and_marked_not_held_out(mmlesion, run_copy):
    assert "NOT HELD OUT, as the model trained on 4" in mmlesion(
        *make_test_command("lesions.csv"), "--split", "train"
    )
    result = json.loads(mmlesion("eval", "lesions.csv", "run", "--split", "all", "--json"))
    assert (result["patients_trained_on"], result["patients_validated_on"]) == (4, 2)
    assert "NOT HELD OUT" in mmlesion("compare", "lesions.csv", "run", "--split", "all")
    assert mmlesion("eval", "lesions.csv", "run").startswith("2 images, 2 lesions (")


def test_leakage_is_detected_without_images_or_run_directory(mmlesion, run_copy):
    data = write_edited_csv(
        run_copy / "lesions.csv", "new.csv", lambda rows: rows.assign(split=SPLITS[::-1])
    )
    for image in run_copy.glob("*.png"):
        image.unlink()
    shutil.copy("run/test/predictions.csv", "sent.csv")
    assert "not held out" in mmlesion.expect_error("eval", data, "sent.csv")
    write_edited_csv(
        run_copy / "run/test/predictions.csv",
        "other.csv",
        lambda rows: rows.drop(columns="trained_on"),
    )
    assert "not held out" in mmlesion.expect_error("eval", data, "run/test/other.csv")


def test_model_without_run_record_is_scored_without_leakage_check(mmlesion, run_copy):
    data = write_edited_csv(
        run_copy / "lesions.csv", "new.csv", lambda rows: rows.assign(split="test")
    )
    assert mmlesion(*make_test_command(data, shutil.copy("run/model.safetensors", "."))).startswith(
        "8 images, 8 lesions ("
    )


def test_fine_tuned_model_inherits_parent_training_patients(mmlesion, run_copy):
    data = write_edited_csv(
        run_copy / "lesions.csv", "new.csv", lambda rows: rows.assign(split=SPLITS[::-1])
    )
    mmlesion(
        "train", "tiny.py", "--data", data, "--init", "run/model.safetensors", "--work-dir", "tuned"
    )
    assert "(P0, P1)" in mmlesion.expect_error(*make_test_command(data, "tuned/model.safetensors"))


def test_eval_and_compare_read_hit_rule_from_run(mmlesion, run_copy):
    for command in "eval", "compare":
        assert "box IoU >= 0.1;" in mmlesion(command, "lesions.csv", "run/test/predictions.csv")
    assert "(box IoU >= 0.3;" in mmlesion("eval", "lesions.csv", "run", "--iou", 0.3)
    assert "(ellipse IoU >= 0.5;" in mmlesion("eval", "lesions.csv", "run", "--protocol", "gpn")
    other = shutil.copytree(run_copy / "run", run_copy / "other")
    (other / "run.json").write_text(
        (other / "run.json").read_text().replace('"iou": 0.1', '"iou": 0.2')
    )
    assert "different hit rules" in mmlesion.expect_error("compare", "lesions.csv", "run", "other")
    assert "IoU >= 0.4" in mmlesion("compare", "lesions.csv", "run", "other", "--iou", 0.4)


@pytest.mark.parametrize("model", ["model.safetensors", "latest.pth"])
@pytest.mark.parametrize(
    ("option", "message"),
    [
        (
            "test_dataloader.dataset.pipeline.2.windows=[[-160,240]]",
            "HUWindow.windows was [[-1000, 400]]",
        ),
        ("model.data_preprocessor.mean=0", "mean was 114 and is now 0"),
        ("model.roi_head.pool.context=2", "context was 1.4 and is now 2"),
    ],
)
def test_config_contradicting_model_is_rejected(mmlesion, run_copy, model, option, message):
    assert message in mmlesion.expect_error(
        *make_test_command("lesions.csv", f"run/{model}"), "--cfg-options", option
    )


def test_test_time_options_can_be_overridden(mmlesion, run_copy):
    options = [
        "model.test_cfg.max_per_img=1",
        "test_evaluator.0.iou=0.3",
        "model.roi_head.jittered=0",
    ]
    assert "IoU >= 0.3" in mmlesion(*make_test_command("lesions.csv"), "--cfg-options", *options)
    assert len(pd.read_csv("found.csv")) == 2
