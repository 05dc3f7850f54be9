"""Process group setup under torchrun, Slurm or MPI, on GPUs or CPUs.

mmengine's ``init_dist`` assumes one GPU per rank and does not expose its store. The CLI needs that
store to notify every rank of a failure, so the process group is initialized here.
"""

import gc
import os
import subprocess
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from mmlesion.engine.hardware import count_cores_per_rank
from mmlesion.errors import InputError

# Each launcher's environment variables for the rank, the world size and the local rank.
_LAUNCHER_VARIABLES = {
    "pytorch": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
}
_LAUNCHER_HINTS = {
    "pytorch": "torchrun: use tools/dist_train.sh or dist_test.sh",
    "slurm": "srun: use tools/slurm_train.sh or slurm_test.sh",
    "mpi": "Open MPI's mpirun",
}
_DEFAULT_PORT = 29500
# Below Linux's ephemeral port range, which other programs may use.
_SLURM_PORTS = range(20000, 29000)

_store: distributed.Store | None = None


def get_job_store() -> distributed.Store | None:
    """Return the key-value store that all ranks share, or None before the rendezvous."""
    if _store is None and distributed.is_initialized():
        return distributed.distributed_c10d._get_default_store()
    return _store


def init_store(launcher: str, port: int | None = None, timeout: timedelta | None = None) -> None:
    """Connect this rank to the job's store, which needs neither a GPU nor a config."""
    global _store
    if get_job_store() is not None:
        return
    _export_torch_variables(launcher, port)
    timeout = timeout or distributed.default_pg_timeout
    _store, _, _ = next(distributed.rendezvous("env://", timeout=timeout))


def init_process_group(launcher: str, dist_cfg: Mapping[str, Any] | None = None) -> None:
    """Initialize the process group: NCCL on GPUs, and gloo on CPUs.

    Args:
        launcher: ``none``, ``pytorch``, ``slurm`` or ``mpi``.
        dist_cfg: A config's ``env_cfg.dist_cfg``: the ``backend`` for GPUs, the ``port`` under
            Slurm or MPI, and a ``timeout`` in seconds.
    """
    if launcher == "none" or distributed.is_initialized():
        return
    dist_cfg = dist_cfg or {}
    timeout = timedelta(seconds=dist_cfg["timeout"]) if "timeout" in dist_cfg else None
    init_store(launcher, dist_cfg.get("port"), timeout)
    _set_thread_count()
    backend = "gloo"
    device = None
    if torch.cuda.is_available():
        backend = dist_cfg.get("backend", "nccl")
        device = _select_gpu(launcher)
    assert _store is not None
    distributed.init_process_group(
        backend,
        store=distributed.PrefixStore("default_pg", _store),
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
        timeout=timeout,
        # Without device_id, NCCL infers a barrier's GPU from the global rank, and may hang.
        device_id=device if backend == "nccl" else None,
    )


def destroy_process_group(*, after_failure: bool = False) -> None:
    """Destroy the process group, except an NCCL group after a failure, since that may hang."""
    global _store
    if distributed.is_initialized() and not (after_failure and distributed.get_backend() == "nccl"):
        # gloo's threads must exit before the interpreter: one that frees a tensor later aborts the
        # process. They exit with the group, which a runner in a reference cycle would keep alive.
        gc.collect()
        distributed.destroy_process_group()
    _store = None


def _export_torch_variables(launcher: str, port: int | None) -> None:
    if launcher not in _LAUNCHER_VARIABLES:
        raise InputError(
            f"--launcher must be one of none, {', '.join(_LAUNCHER_VARIABLES)}, got '{launcher}'"
        )
    rank_variable, world_size_variable, local_rank_variable = _LAUNCHER_VARIABLES[launcher]
    if rank_variable not in os.environ or world_size_variable not in os.environ:
        raise InputError(f"--launcher {launcher} requires {_LAUNCHER_HINTS[launcher]}")
    os.environ["RANK"] = os.environ[rank_variable]
    os.environ["WORLD_SIZE"] = os.environ[world_size_variable]
    os.environ["LOCAL_RANK"] = os.environ.get(local_rank_variable, "0")
    if launcher == "pytorch":
        return
    if port is not None:
        os.environ["MASTER_PORT"] = str(port)
    os.environ.setdefault("MASTER_PORT", str(_get_master_port(launcher)))
    if "MASTER_ADDR" not in os.environ:
        os.environ["MASTER_ADDR"] = _get_master_address(launcher)


def _get_master_port(launcher: str) -> int:
    """Return the default port, which under Slurm varies by job and step, as jobs share nodes."""
    if launcher != "slurm":
        return _DEFAULT_PORT
    job_id = int(os.environ.get("SLURM_JOB_ID", 0))
    step_id = int(os.environ.get("SLURM_STEP_ID", 0))
    return _SLURM_PORTS[(job_id + 997 * step_id) % len(_SLURM_PORTS)]


def _get_master_address(launcher: str) -> str:
    """Return the address of rank 0's node."""
    if launcher == "mpi":
        if os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == os.environ["WORLD_SIZE"]:
            return "127.0.0.1"
        raise InputError(
            "--launcher mpi on multiple nodes requires MASTER_ADDR, the address of rank 0's node"
        )
    # A step may use only some of its job's nodes.
    node_list = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_NODELIST", "")
    if "[" not in node_list and "," not in node_list:
        return "127.0.0.1"
    try:
        hosts = subprocess.check_output(["scontrol", "show", "hostnames", node_list], text=True)
        return hosts.split()[0]
    except (OSError, subprocess.CalledProcessError, IndexError):
        raise InputError(
            f"scontrol cannot expand the node list {node_list}: set MASTER_ADDR to its first node"
        ) from None


def _set_thread_count() -> None:
    """Divide the node's cores among its ranks; torch would use all cores, and mmengine one."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(count_cores_per_rank())
        os.environ["OMP_NUM_THREADS"] = str(count_cores_per_rank())
    os.environ.setdefault("MKL_NUM_THREADS", os.environ["OMP_NUM_THREADS"])


def _select_gpu(launcher: str) -> torch.device:
    gpu_count = torch.cuda.device_count()
    device_index = int(os.environ["LOCAL_RANK"])
    if launcher == "slurm" and gpu_count == 1 and _has_slurm_gpu(device_index):
        device_index = 0
    rank_count = max(device_index + 1, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    if rank_count > gpu_count:
        raise InputError(
            f"{rank_count} ranks need {rank_count} GPUs, and this machine has {gpu_count}. To run "
            "on the CPU, set CUDA_VISIBLE_DEVICES to an empty string"
        )
    os.environ["LOCAL_RANK"] = str(device_index)  # mmengine reads it as the device index
    torch.cuda.set_device(device_index)
    return torch.device("cuda", device_index)


def _has_slurm_gpu(local_rank: int) -> bool:
    """Return whether Slurm allocated a GPU for ``local_rank``.

    With ``--gpus-per-task`` or ``--gpu-bind``, each task sees only its own GPU.
    """
    node_gpu_count = int(os.environ.get("SLURM_GPUS_ON_NODE", 1))
    return "SLURM_GPUS_PER_TASK" in os.environ or node_gpu_count > local_rank
