"""``resolve_config`` is pure, and training uses its result."""

import copy

import pytest
from helpers import write_disc_table, write_tiny_config
from mmengine.config import Config

from mmlesion import CONFIG_DIR, apis
from mmlesion.config.loading import translate_config_errors
from mmlesion.config.resolving import DataSummary, Machine, RunOptions, resolve_config
from mmlesion.errors import InputError
from mmlesion.io.table.splits import select_split

OPTIONS = RunOptions(stages=["train", "val"], data="absent.csv", fold=2, seed=3)
SUMMARY = DataSummary(["cyst", "mass"], has_val=False)
MACHINE = Machine(worker_count=5, needs_loss_scaler=True, steps_per_epoch=7)


@pytest.mark.parametrize(
    ("name", "collate"),
    [("ellipse_rcnn_slim_ct", "collate_lesions"), ("retinanet_r18_ct", "pseudo_collate")],
)
def test_result_is_complete_and_argument_is_unchanged(name, collate):
    config = apis.load_config(name, {"train_cfg.max_epochs": 10, "train_cfg.epoch_steps": None})
    before = copy.deepcopy(config.to_dict())
    cfg = resolve_config(config, OPTIONS, SUMMARY, MACHINE)
    assert config.to_dict() == before
    assert resolve_config(cfg, OPTIONS, SUMMARY, MACHINE).to_dict() == cfg.to_dict()
    loader = cfg.train_dataloader
    assert (loader.num_workers, loader.collate_fn.type) == (5, collate)
    assert (loader.dataset.data, loader.dataset.classes) == ("absent.csv", ["cyst", "mass"])
    assert (cfg.model.bbox_head.num_classes, cfg.val_dataloader) == (2, None)
    assert (cfg.optim_wrapper.type, cfg.param_scheduler[0].end) == ("AmpOptimWrapper", 7)
    assert cfg.work_dir == f"work_dirs/{name}_fold2_seed3"


def test_saved_config_has_the_fitted_warmup_and_resumes(tmp_path):
    warmup = 'param_scheduler = [dict(type="LinearLR", by_epoch=False, end=200)]\n'
    config = write_tiny_config(tmp_path, f"{warmup}train_cfg.update(max_epochs=1, epoch_steps=20)")
    data = write_disc_table(tmp_path, ["train", "train", "val"])
    model = apis.train(config, data, work_dir=tmp_path / "run")
    assert Config.fromfile(saved := tmp_path / "run/tiny.py").param_scheduler[0].end == 2
    assert apis.train(saved, resume=True) == model


def test_third_party_config_keeps_preprocessing_key(tmp_path):
    loader = 'train_dataloader = dict(dataset=dict(pipeline=[dict(type="Resize", size=8)]))\n'
    (tmp_path / "other.py").write_text(f"{loader}preprocessing = dict(size=4)")
    cfg = Config.fromfile(tmp_path / "other.py")
    assert (cfg.preprocessing.size, cfg.train_dataloader.dataset.pipeline[0].size) == (4, 8)


def test_internal_error_is_not_reported_as_config_error():
    with pytest.raises(TypeError), translate_config_errors("the config"):
        select_split(None, "train")
    with (
        pytest.raises(InputError, match="the config: FileNotFoundError"),
        translate_config_errors("the config"),
    ):
        Config.fromfile(CONFIG_DIR / "absent.py")
