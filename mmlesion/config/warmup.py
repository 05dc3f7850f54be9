"""Shortening of a config's warmup when the run is shorter than the warmup."""

from collections.abc import Mapping, Sequence
from typing import Any

_WARMUP_FRACTION = 0.1
_WARMUP_TYPES = ("LinearLR", "ConstantLR")


def shorten_warmup(schedulers: Sequence[Any], epochs: int, epoch_steps: int) -> list[Any]:
    """Shorten a warmup that would span the entire run to 10% of the run.

    The learning rate would otherwise never approach its configured value. A scheduler that begins
    at the end of the warmup is moved to the end of the shortened warmup.

    Args:
        schedulers: A config's ``param_scheduler``.
        epochs: The number of epochs in the run.
        epoch_steps: The number of steps per epoch.
    """
    total_steps = epochs * epoch_steps

    def convert_to_steps(scheduler: dict, key: str) -> int:
        return scheduler.get(key, 0) * (epoch_steps if scheduler.get("by_epoch", True) else 1)

    def is_too_long(scheduler: Any) -> bool:
        if not isinstance(scheduler, dict) or scheduler.get("type") not in _WARMUP_TYPES:
            return False
        start_factor = scheduler.get("start_factor", scheduler.get("factor", 1 / 3))
        is_increasing = start_factor < scheduler.get("end_factor", 1)
        return (
            is_increasing
            and not scheduler.get("begin")
            and convert_to_steps(scheduler, "end") >= total_steps
        )

    warmup = next(filter(is_too_long, schedulers), None)
    if warmup is None:
        return list(schedulers)
    warmup_steps = int(_WARMUP_FRACTION * total_steps)
    adjusted_schedulers = []
    for scheduler in schedulers:
        if scheduler is warmup:
            if warmup_steps > 1:  # a one-step warmup would stay at its start factor
                adjusted_schedulers.append(
                    dict(warmup, by_epoch=False, convert_to_iter_based=False, end=warmup_steps)
                )
        elif isinstance(scheduler, dict) and convert_to_steps(
            scheduler, "begin"
        ) == convert_to_steps(warmup, "end"):
            steps_per_unit = epoch_steps if scheduler.get("by_epoch", True) else 1
            adjusted_schedulers.append(dict(scheduler, begin=warmup_steps // steps_per_unit))
        else:
            adjusted_schedulers.append(scheduler)
    return adjusted_schedulers


def shorten_config_warmup(settings: Mapping[str, Any], steps_per_epoch: int | None) -> Any:
    """Return ``param_scheduler`` after :func:`shorten_warmup`, if the run length is known."""
    schedulers, loop = settings.get("param_scheduler"), settings.get("train_cfg") or {}
    epoch_steps = loop.get("max_iters") or loop.get("epoch_steps") or steps_per_epoch
    if not schedulers or not epoch_steps:
        return schedulers
    scheduler_list = list(schedulers) if isinstance(schedulers, Sequence) else [schedulers]
    adjusted_schedulers = shorten_warmup(scheduler_list, loop.get("max_epochs") or 1, epoch_steps)
    return schedulers if adjusted_schedulers == scheduler_list else adjusted_schedulers
