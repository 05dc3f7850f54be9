"""The runner, training loop, hooks and optimizer."""

from mmlesion import registry  # noqa: F401  (must come before mmdet)

# isort: split
from mmlesion.engine.hooks.checkpoint_hook import LesionCheckpointHook
from mmlesion.engine.hooks.progress_hook import ProgressHook
from mmlesion.engine.hooks.schedule_hook import ScheduleHook
from mmlesion.engine.loops import ScheduleLoop
from mmlesion.engine.optimizers.muon import MuonAdamW
from mmlesion.engine.runner import LesionRunner

__all__ = [
    "LesionCheckpointHook",
    "LesionRunner",
    "MuonAdamW",
    "ProgressHook",
    "ScheduleHook",
    "ScheduleLoop",
]
