"""The top-level keys of a config, and the option dicts among them."""

from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from mmengine.registry import Registry

from mmlesion import registry
from mmlesion.config.preprocessing import PreprocessingOptions


class RandomnessOptions(TypedDict, total=False):
    """``randomness``.

    Args:
        seed: Set by ``--seed``. None selects a random seed. The shipped configs use 0.
        diff_rank_seed: Use a different seed for weight initialization on each rank. Defaults to
            False.
        deterministic: Use deterministic GPU kernels. Defaults to False.
    """

    seed: int | None
    diff_rank_seed: bool
    deterministic: bool


class ScaleLearningRateOptions(TypedDict, total=False):
    """``auto_scale_lr``.

    Args:
        enable: Scale the learning rate with the total batch size of all ranks. Set by
            ``--auto-scale-lr``. Defaults to False.
        base_batch_size: The batch size that the configured learning rate assumes.
    """

    enable: bool
    base_batch_size: int


class DistributedOptions(TypedDict, total=False):
    """``env_cfg.dist_cfg``.

    Args:
        backend: The backend on GPUs. CPUs always use gloo. Defaults to nccl.
        port: The rendezvous port under Slurm or MPI. Defaults to ``MASTER_PORT``, or else to a port
            derived from the Slurm job id.
        timeout: The timeout of each collective operation, in seconds. Defaults to torch's.
    """

    backend: Literal["nccl", "gloo"]
    port: int
    timeout: float


class ProcessOptions(TypedDict, total=False):
    """``env_cfg.mp_cfg``.

    Args:
        mp_start_method: The start method of dataloader workers. Defaults to fork.
        opencv_num_threads: The number of OpenCV threads per process. Defaults to 0, which disables
            threading.
    """

    mp_start_method: Literal["fork", "spawn", "forkserver"]
    opencv_num_threads: int


class EnvironmentOptions(TypedDict, total=False):
    """``env_cfg``.

    Args:
        cudnn_benchmark: Let cuDNN benchmark its algorithms for each input shape. Defaults to False.
        mp_cfg: See ``ProcessOptions``.
        dist_cfg: See ``DistributedOptions``.
        resource_limit: The minimum limit on open files per process. Defaults to 4096.
    """

    cudnn_benchmark: bool
    mp_cfg: ProcessOptions
    dist_cfg: DistributedOptions
    resource_limit: int


class ImportOptions(TypedDict, total=False):
    """``custom_imports``.

    Args:
        imports: Modules that register custom components. They are searched for in the config's
            directory, the current directory and the installed packages.
        allow_failed_imports: Continue if a module cannot be imported. Defaults to False.
    """

    imports: Any
    allow_failed_imports: bool


@dataclass(frozen=True)
class Section:
    """The schema of a top-level key: typed options, or components from ``registries``."""

    annotation: Any = Any
    registries: tuple[Registry, ...] = ()
    default_type: str | None = None


def _make_component_section(*registries: Registry, default_type: str | None = None) -> Section:
    return Section(Any, registries, default_type)


_LOADER = _make_component_section(registry.DATASETS, registry.DATA_SAMPLERS, registry.TRANSFORMS)
_EVALUATOR = _make_component_section(registry.METRICS, registry.EVALUATOR)

SECTIONS = {
    "model": _make_component_section(registry.MODELS, registry.TASK_UTILS),
    "preprocessing": Section(PreprocessingOptions),
    "train_dataloader": _LOADER,
    "val_dataloader": _LOADER,
    "test_dataloader": _LOADER,
    "train_cfg": _make_component_section(registry.LOOPS),
    "val_cfg": _make_component_section(registry.LOOPS, default_type="ValLoop"),
    "test_cfg": _make_component_section(registry.LOOPS, default_type="TestLoop"),
    "val_evaluator": _EVALUATOR,
    "test_evaluator": _EVALUATOR,
    "optim_wrapper": _make_component_section(
        registry.OPTIM_WRAPPERS, registry.OPTIMIZERS, default_type="OptimWrapper"
    ),
    "param_scheduler": _make_component_section(registry.PARAM_SCHEDULERS),
    "auto_scale_lr": Section(ScaleLearningRateOptions),
    "default_hooks": _make_component_section(registry.HOOKS),
    "custom_hooks": _make_component_section(registry.HOOKS),
    "visualizer": _make_component_section(
        registry.VISUALIZERS, registry.VISBACKENDS, default_type="Visualizer"
    ),
    "log_processor": _make_component_section(registry.LOG_PROCESSORS, default_type="LogProcessor"),
    "model_wrapper_cfg": _make_component_section(
        registry.MODEL_WRAPPERS, default_type="MMDistributedDataParallel"
    ),
    "randomness": Section(RandomnessOptions),
    "env_cfg": Section(EnvironmentOptions),
    "custom_imports": Section(ImportOptions),
    "launcher": Section(Literal["none", "pytorch", "slurm", "mpi"]),
    "find_unused_parameters": Section(bool),
    "log_level": Section(),
    "load_from": Section(),
    "resume": Section(),
    "work_dir": Section(),
    "sync_bn": Section(),
    "compile": Section(),
    "default_scope": Section(),
    "runner_type": Section(),
    "experiment_name": Section(),
}
