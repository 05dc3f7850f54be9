"""Initialization and failure under each launcher, with mock GPUs in a real gloo group."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, run_subprocess, write_disc_table, write_short_config

from mmlesion import apis
from mmlesion.config.loading import list_shipped_configs
from mmlesion.config.resolving import Machine, RunOptions, resolve_config
from mmlesion.engine import LesionRunner, MuonAdamW, distributed, hardware
from mmlesion.engine.preparation import start_run
from mmlesion.errors import InputError

CPU_ENV = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHON": sys.executable}
# Mock srun: starts the tasks locally with Slurm's environment variables and waits for them.
SRUN = """#!/usr/bin/env bash
echo "$@" > "$(dirname "$0")/arguments"
while [[ $1 == -* ]]; do [[ $1 == -p ]] && shift; shift; done
export SLURM_NTASKS=2 SLURM_STEP_NODELIST=node1 SLURM_CPUS_PER_TASK=1
SLURM_PROCID=1 SLURM_LOCALID=1 "$@" & other=$!
SLURM_PROCID=0 SLURM_LOCALID=0 "$@"; first=$?
wait $other; echo "statuses $first $?"
"""
FAILING_HOOK = """
from mmengine.hooks import Hook
from mmlesion.errors import InputError
from mmlesion.registry import HOOKS

@HOOKS.register_module()
class FailOnRank1(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.rank == 1 and runner.iter == 1:
            raise InputError("rank 1 cannot go on")
"""


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.fixture
def mock_gpus(monkeypatch):
    """Mock one torchrun rank on a machine with 32 cores and two GPUs."""
    selected_devices = []
    cuda = SimpleNamespace(
        is_available=lambda: True, device_count=lambda: 2, set_device=selected_devices.append
    )
    cuda.get_device_name = lambda index: "pretended"

    class TorchWithGPUs:
        def __getattr__(self, name):
            return cuda if name == "cuda" else getattr(torch, name)

    init_process_group = torch.distributed.init_process_group
    init_arguments = {}

    def init_gloo_group(backend, device_id, **options):
        init_arguments.update(backend=backend, device_id=device_id)
        init_process_group("gloo", **options)

    launcher = {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    launcher |= {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": find_free_port(),
        "OMP_NUM_THREADS": "1",
    }
    monkeypatch.setattr(os, "environ", os.environ | launcher)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    monkeypatch.setattr(torch.distributed, "init_process_group", init_gloo_group)
    for module in distributed, hardware:
        monkeypatch.setattr(module, "torch", TorchWithGPUs())
    yield SimpleNamespace(
        selected_devices=selected_devices, init_arguments=init_arguments, cuda=cuda
    )
    distributed.destroy_process_group()


def test_shipped_configs_get_gpu_and_workers_under_launcher(mock_gpus, phantoms, mammo_phantoms):
    for name in list_shipped_configs():
        cfg = apis.load_config(name, {"launcher": "pytorch"})
        has_views = any(
            step.type == "LoadMammogram" for step in cfg.test_dataloader.dataset.pipeline
        )
        options = RunOptions(stages=["train"], data=mammo_phantoms if has_views else phantoms)
        cfg = resolve_config(
            start_run(cfg), options, machine=Machine(hardware.count_loader_workers())
        )
        training = LesionRunner.build_dataloader(cfg.train_dataloader, seed=0)
        testing = LesionRunner.build_dataloader(cfg.test_dataloader)
        assert (training.num_workers, training.pin_memory) == (12, True)
        assert (testing.num_workers, testing.persistent_workers) == (12, True)
    assert mock_gpus.selected_devices == [0]
    assert mock_gpus.init_arguments == {"backend": "nccl", "device_id": torch.device("cuda", 0)}


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_shipped_config_trains_and_tests_through_gpu_initialization(mock_gpus, mmlesion, tmp_path):
    os.environ["LOCAL_WORLD_SIZE"] = "2"
    os.sched_getaffinity = lambda _: range(4)  # one loader worker for each of two ranks
    data = ["--data", write_disc_table(tmp_path, ["train", "val", "test"]), "--launcher", "pytorch"]
    mmlesion("train", "ellipse_rcnn_slim_ct", *data, "--work-dir", tmp_path, "--minutes", 1e-4)
    os.environ["MASTER_PORT"] = find_free_port()
    output = mmlesion("test", "ellipse_rcnn_slim_ct", tmp_path / "model.safetensors", *data)
    assert output.startswith("1 images")
    assert mock_gpus.selected_devices == [0, 0]


def test_more_ranks_than_gpus_raises(mock_gpus):
    os.environ["LOCAL_WORLD_SIZE"] = "3"
    with pytest.raises(InputError, match="3 ranks need 3 GPUs, and this machine has 2"):
        distributed.init_process_group("pytorch")


@pytest.mark.parametrize(
    ("visible", "bound", "gpu"), [(2, {}, 1), (1, {"SLURM_GPUS_PER_TASK": "1"}, 0)]
)
def test_slurm_task_selects_assigned_gpu(mock_gpus, visible, bound, gpu):
    del os.environ["LOCAL_WORLD_SIZE"]
    os.environ.update(bound, SLURM_PROCID="0", SLURM_NTASKS="1", SLURM_LOCALID="1")
    mock_gpus.cuda.device_count = lambda: visible
    distributed.init_process_group("slurm")
    assert (mock_gpus.selected_devices, os.environ["LOCAL_RANK"]) == ([gpu], str(gpu))


@pytest.mark.parametrize(
    ("variables", "cores"),
    [
        ({}, 32),
        ({"LOCAL_WORLD_SIZE": "4"}, 8),
        ({"LOCAL_WORLD_SIZE": "4", "SLURM_PROCID": "0", "SLURM_CPUS_PER_TASK": "32"}, 8),
        ({"SLURM_PROCID": "3", "SLURM_CPUS_PER_TASK": "5"}, 5),
        ({"SLURM_PROCID": "3", "SLURM_TASKS_PER_NODE": "8(x2),2", "SLURM_NODEID": "1"}, 4),
        ({"SLURM_PROCID": "17", "SLURM_TASKS_PER_NODE": "8(x2),2", "SLURM_NODEID": "2"}, 16),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "64"}, 1),
    ],
)
def test_node_cores_are_divided_among_ranks(monkeypatch, variables, cores):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    assert hardware.count_cores_per_rank() == cores


@pytest.fixture
def slurm_env(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/srun").write_text(SRUN)
    (tmp_path / "bin/srun").chmod(0o755)
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return CPU_ENV | {"PATH": path, "GPUS": "2", "MASTER_PORT": find_free_port()}


def test_slurm_scripts_train_and_test(slurm_env, tmp_path):
    config = write_short_config(tmp_path)
    data = ["--data", write_disc_table(tmp_path, ["train", "train", "val", "test"])]
    job = ["gpu", "my job", config]
    output = run_subprocess(
        ROOT / "tools/slurm_train.sh", *job, tmp_path / "run", *data, env=slurm_env
    )
    assert output.endswith("statuses 0 0\n")
    assert "--gres=gpu:2 --ntasks=2" in (tmp_path / "bin/arguments").read_text()
    assert '"ranks": 2' in (tmp_path / "run/run.json").read_text()
    model = tmp_path / "run/model.safetensors"
    output = run_subprocess(ROOT / "tools/slurm_test.sh", *job, model, *data, env=slurm_env)
    assert output.count("Mean sensitivity") == 1


def test_rank_failure_exits_all_ranks_with_single_message(slurm_env, tmp_path):
    """The mock srun kills no task, so rank 0 must abort its gradient all-reduce itself."""
    (tmp_path / "failing.py").write_text(FAILING_HOOK)
    hook = "custom_imports = dict(imports=['failing'])\ncustom_hooks = [dict(type='FailOnRank1')]"
    data = write_disc_table(tmp_path, ["train", "train", "val"])
    command = ["gpu", "job", write_short_config(tmp_path, hook), tmp_path / "run", "--data", data]
    process = subprocess.run(
        [ROOT / "tools/slurm_train.sh", *command],
        env=slurm_env,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert process.stdout == "statuses 2 2\n"
    assert process.stderr.splitlines()[1:] == ["mmlesion: error: rank 1 cannot go on"]


def test_error_on_all_ranks_is_printed_once(tmp_path):
    process = subprocess.run(
        [ROOT / "tools/dist_train.sh", "no_such_config", "2"],
        env=CPU_ENV,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2
    (line,) = process.stderr.splitlines()
    assert "no_such_config is neither a file nor a shipped config" in line


def test_training_needs_no_compiler(monkeypatch, tmp_path):
    """mmengine's ``collect_env`` fails on Windows without Visual Studio."""

    def raise_missing_compiler():
        raise OSError("Microsoft Visual C++ 14.0 or greater is required")

    monkeypatch.setattr("mmengine.runner.runner.collect_env", raise_missing_compiler)
    apis.train(
        write_short_config(tmp_path),
        write_disc_table(tmp_path, ["train"]),
        work_dir=tmp_path / "run",
    )
    (log,) = tmp_path.glob("run/*/*.log")
    assert f"PyTorch: {torch.__version__}" in log.read_text()


def test_muon_skips_step_on_float16_gradient_overflow():
    weight = torch.nn.Parameter(torch.ones(16, 16))
    optimizer = MuonAdamW([weight], lr=0.1, fused=True)
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(weight.sum() * torch.inf).backward()
    scaler.step(optimizer)
    assert weight.eq(1).all()
