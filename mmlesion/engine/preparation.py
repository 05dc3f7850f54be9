"""Initialization of a run's process group and runner."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import barrier, is_main_process

from mmlesion.config.loading import load_config, translate_config_errors
from mmlesion.datasets import iterate_datasets
from mmlesion.engine import LesionRunner, ProgressHook
from mmlesion.engine.distributed import init_process_group
from mmlesion.io.files import StrPath

_RUN_COUNTER = count()


def start_run(config: Config | StrPath) -> Config:
    """Load ``config`` if it is not a ``Config``, and initialize its launcher's process group."""
    cfg = config if isinstance(config, Config) else load_config(config)
    init_process_group(cfg.get("launcher", "none"), cfg.get("env_cfg", {}).get("dist_cfg"))
    return cfg


def use_on_main_rank(context: AbstractContextManager) -> AbstractContextManager:
    """Return ``context`` on rank 0, which writes the results, and a null context on other ranks."""
    return context if is_main_process() else nullcontext()


@contextmanager
def open_runner(cfg: Config, datasets: Mapping[str, Any]) -> Iterator[LesionRunner]:
    """Yield a runner for ``cfg`` that uses the prebuilt ``datasets``, keyed by stage."""
    # mmengine would reuse the logger of another run that started within the same second.
    cfg.experiment_name = f"{Path(cfg.filename or 'run').stem}_{next(_RUN_COUNTER)}"
    with translate_config_errors(cfg.filename or "the config"):
        runner = LesionRunner.from_cfg(cfg, datasets)
    for stage, dataset in datasets.items():
        if missing_count := sum(
            getattr(leaf, "images_missing", 0) for leaf in iterate_datasets(dataset)
        ):
            runner.logger.warning(f"{stage}: {missing_count:,} images are missing and are skipped")
    try:
        yield runner
        barrier()  # no rank exits while another is still in the last collective operation
    finally:
        for hook in runner.hooks:
            if isinstance(hook, ProgressHook):
                hook.close()
