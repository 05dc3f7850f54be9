"""A checkpoint resumes only with the settings and data of its original run."""

import json
import shutil

import pytest
import torch
from helpers import write_disc_table, write_edited_csv, write_short_config
from safetensors.torch import load_file

from mmlesion import apis
from mmlesion.checkpoint.model_file import read_info


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("resuming")
    data = write_disc_table(directory, ["train"] * 6)
    data = write_edited_csv(
        data, data.name, lambda rows: rows.assign(fold=[0, 1, 2] * 2, label="nodule")
    )
    apis.train(write_short_config(directory), data, work_dir=directory / "run", fold=1, seed=3)
    return directory


@pytest.fixture
def resume_command(trained_run, tmp_path):
    """Return the arguments that resume a copy of the run."""
    shutil.copytree(trained_run, tmp_path, dirs_exist_ok=True)
    options = ["--data", tmp_path / "lesions.csv", "--fold", 1, "--seed", 3]
    return ["train", tmp_path / "tiny.py", *options, "--work-dir", tmp_path / "run", "--resume"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_patient_ids_are_in_run_record_but_not_in_model_files(trained_run):
    record = json.loads((trained_run / "run/run.json").read_text())
    assert (record["fold"], record["seed"], record["labels"]) == (1, 3, ["nodule"])
    assert [file["patient"] for file in record["trained_on"]] == ["P0", "P3"]
    assert [file["patient"] for file in record["validated_on"]] == ["P2", "P5"]
    assert record["settings"]["train_dataloader"]["batch_size"] == 4
    assert "P3" not in repr(read_info(trained_run / "run/model.safetensors"))
    assert b'"P3"' not in (trained_run / "run/latest.pth").read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--fold", 2], "the fold was 1 and is now 2"),
        (["--seed", 0], "the seed was 3 and is now 0"),
        (["--cfg-options", "optim_wrapper.optimizer.lr=1e-5"], "lr was 0.007 and is now 1e-05"),
        (["--cfg-options", "model.roi_head.noise=0.3"], "noise was 0.15 and is now 0.3"),
        (lambda rows: rows.assign(label="mass"), "labels were [nodule] and are now [mass]"),
        (lambda rows: rows[1:], "different training images (2 files before, 1 now)"),
        (lambda rows: rows.assign(a=6), "different annotations for its training images"),
    ],
)
def test_resume_with_changed_run_names_difference_and_modifies_no_file(
    mmlesion, resume_command, tmp_path, change, message
):
    if callable(change):
        write_edited_csv(tmp_path / "lesions.csv", "lesions.csv", change)
        change = []
    before = read_files(tmp_path / "run")
    assert message in mmlesion.expect_error(*resume_command, *change)
    assert read_files(tmp_path / "run") == before


def test_resume_accepts_extra_column_logging_change_and_explicit_defaults(
    mmlesion, resume_command, tmp_path
):
    write_edited_csv(tmp_path / "lesions.csv", "lesions.csv", lambda rows: rows.assign(note="x"))
    record = (tmp_path / "run/run.json").read_text()
    options = ["model.roi_head.noise=0.15", "default_hooks.logger.interval=7"]
    mmlesion(*resume_command, "--cfg-options", *options)
    assert (tmp_path / "run/run.json").read_text() == record


@pytest.mark.parametrize("is_copied", [False, True])
def test_resume_into_existing_directory_saves_resumed_weights(
    mmlesion, resume_command, tmp_path, is_copied
):
    existing_directory = tmp_path / "used"
    apis.train(tmp_path / "tiny.py", tmp_path / "lesions.csv", work_dir=existing_directory)
    previous = (existing_directory / "model.safetensors").read_bytes()
    checkpoint = tmp_path / "run/latest.pth"
    mmlesion(
        *resume_command,
        shutil.copy(checkpoint, existing_directory) if is_copied else checkpoint,
        "--work-dir",
        existing_directory,
    )
    torch.testing.assert_close(
        *(load_file(f / "model.safetensors") for f in (existing_directory, tmp_path / "run"))
    )
    assert [
        path.read_bytes() for path in existing_directory.glob("before_*/model.safetensors")
    ] == [previous]
    assert json.loads((existing_directory / "run.json").read_text())["seed"] == 3


def test_folds_and_seeds_get_separate_work_directories(trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = [
        apis.train(trained_run / "tiny.py", trained_run / "lesions.csv", fold=fold, seed=seed)
        for fold, seed in [(0, 0), (2, 1)]
    ]
    assert [str(model.parent) for model in models] == [
        "work_dirs/tiny",
        "work_dirs/tiny_fold2_seed1",
    ]


def test_config_inside_work_directory_is_not_overwritten(tmp_path):
    config = write_short_config(tmp_path)
    text = config.read_text()
    apis.train(config, write_disc_table(tmp_path, ["train"]), work_dir=tmp_path)
    assert config.read_text() == text


def test_equal_int_and_float_options_give_same_config_hash(trained_run, tmp_path):
    def train_and_get_config_hash(decay):
        config = apis.load_config(
            trained_run / "tiny.py", {"optim_wrapper.optimizer.weight_decay": decay}
        )
        directory = tmp_path / str(decay)
        apis.train(config, trained_run / "lesions.csv", work_dir=directory, fold=1)
        return json.loads((directory / "run.json").read_text())["config"]

    assert (
        train_and_get_config_hash(1)
        == train_and_get_config_hash(1.0)
        != train_and_get_config_hash(0.5)
    )
