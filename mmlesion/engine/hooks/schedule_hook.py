"""The hook that steps the parameter schedulers of a ``ScheduleLoop``."""

from typing import Any, override

from mmengine.hooks import ParamSchedulerHook
from mmengine.runner import Runner

from mmlesion.registry import HOOKS


@HOOKS.register_module()
class ScheduleHook(ParamSchedulerHook):
    """A hook that steps the schedulers by as many steps as a :class:`ScheduleLoop` advanced."""

    @override
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        for _ in range(getattr(runner.train_loop, "position_delta", 1)):
            super().after_train_iter(runner, batch_idx)
