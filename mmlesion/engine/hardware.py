"""Hardware queries: CPU cores, dataloader workers and the machine description."""

import os
import platform
import re
import sys

import torch

_MAX_WORKER_COUNT = 12


def count_cores_per_rank() -> int:
    """Return the number of CPU cores for this rank, from the launcher's environment variables."""
    if hasattr(os, "sched_getaffinity"):
        available_core_count = len(os.sched_getaffinity(0))
    else:
        available_core_count = os.cpu_count() or 1
    # torchrun takes precedence, because it may itself be one task of a Slurm job.
    if "LOCAL_WORLD_SIZE" in os.environ:
        core_count = available_core_count // int(os.environ["LOCAL_WORLD_SIZE"])
    elif "SLURM_CPUS_PER_TASK" in os.environ:
        core_count = int(os.environ["SLURM_CPUS_PER_TASK"])
    elif "SLURM_PROCID" in os.environ:
        core_count = (
            int(os.environ.get("SLURM_CPUS_ON_NODE", available_core_count))
            // _count_slurm_node_tasks()
        )
    else:
        core_count = available_core_count // int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", 1))
    return max(1, min(core_count, available_core_count))


def _count_slurm_node_tasks() -> int:
    """Return the number of Slurm tasks on this node.

    Slurm lists them per node: ``2(x3),1`` is three nodes with two tasks and one with one task.
    """
    tasks_per_node = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get(
        "SLURM_TASKS_PER_NODE"
    )
    task_counts = []
    for task_count, node_count in re.findall(r"(\d+)(?:\(x(\d+)\))?", tasks_per_node or ""):
        task_counts += [int(task_count)] * int(node_count or 1)
    node_index = int(os.environ.get("SLURM_NODEID", 0))
    if node_index < len(task_counts):
        return task_counts[node_index]
    return int(os.environ.get("SLURM_NTASKS_PER_NODE") or os.environ.get("SLURM_NTASKS", "1"))


def count_loader_workers() -> int:
    """Return the worker count: up to 12 with a GPU, else 0, since the model needs the cores."""
    if not torch.cuda.is_available():
        return 0
    return min(_MAX_WORKER_COUNT, count_cores_per_rank() - 1)


def describe_machine() -> dict[str, object]:
    """Return the software and hardware details for a run's log.

    mmengine's ``collect_env`` runs compilers, and fails if none is installed.
    """
    gpu_names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return {
        "Python": sys.version,
        "Platform": platform.platform(),
        "PyTorch": torch.__version__,
        "CPU": torch.backends.cpu.get_cpu_capability(),
        "Threads": torch.get_num_threads(),
        "GPUs": ", ".join(gpu_names) or "none",
        "CUDA": torch.version.cuda,
    }
