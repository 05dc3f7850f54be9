"""Training throughput from files to optimizer step, through ``train`` with random weights."""

from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from benchmarks import get_synchronized_time
from mmlesion.apis import train
from mmlesion.config.resolving import drop_stage
from mmlesion.registry import HOOKS


@HOOKS.register_module()
class _Stopwatch(Hook):
    """A hook that times the second of two epochs. The first is warmup."""

    images_per_second = 0.0
    loss = 0.0

    def before_train_epoch(self, runner: Runner) -> None:
        self.start = get_synchronized_time()
        self.image_count = 0

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self.image_count += len(data_batch["inputs"])

    def after_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        # The epoch itself ends later, with a check of the model's outputs.
        if batch_idx + 1 == runner.cfg.train_cfg.epoch_steps:
            _Stopwatch.images_per_second = self.image_count / (get_synchronized_time() - self.start)

    def after_train_epoch(self, runner: Runner) -> None:
        _Stopwatch.loss = runner.message_hub.get_scalar("train/loss").mean(runner.iter // 2)


def get_last_loss() -> float:
    """Return the mean loss over the most recently timed epoch."""
    return _Stopwatch.loss


def measure_throughput(cfg: Config, steps: int, *, data: Path, directory: Path) -> float:
    """Return the training images per second over ``steps``. Writes a model to ``directory/run``."""
    cfg.train_cfg.update(max_epochs=2, epoch_steps=steps)
    if (backbone := cfg.model.get("detector", cfg.model).backbone).type == "TimmBackbone":
        backbone.pretrained = False
    cfg.update(param_scheduler=None, custom_hooks=[{"type": "_Stopwatch"}], log_level="ERROR")
    cfg.default_hooks.pop("progress")
    cfg.default_hooks.checkpoint.interval = 2
    drop_stage(cfg, "val")
    train(cfg, data, work_dir=directory / "run")
    return _Stopwatch.images_per_second
