"""Benchmark mmlesion against its baselines and peers. Run it on an idle machine."""

import argparse
import os
import tempfile
from itertools import chain
from pathlib import Path

BENCHMARK_NAMES = [
    "geometry",
    "commands",
    "loader",
    "volumes",
    "scan",
    "cues",
    "optimiser",
    "gpn-paper",
    "gpn-fast",
    "two-view",
    "depth",
    "accuracy",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=BENCHMARK_NAMES, default=BENCHMARK_NAMES)
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add(
        "--deeplesion",
        metavar="DATA",
        help="dataset for timing eval and the loader (default: generated)",
    )
    add("--data", nargs="+", default=[], type=Path, help="datasets for the equal-time benchmark")
    add("--scan", nargs="+", default=[], type=Path, help="chest scans to time detect on")
    add("--minutes", type=float, default=10, help="training time of each equal-time run")
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], help="seeds of the equal-time runs")
    add("--yolo", metavar="PYTHON", help="interpreter of an environment that has ultralytics")
    add(
        "--work-dir",
        type=Path,
        default="work_dirs/benchmark",
        help="output directory of the equal-time runs",
    )
    args = parser.parse_args()
    if args.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    import torch

    from benchmarks import (
        accuracy,
        commands,
        cues,
        depth,
        geometry,
        gpn,
        loader,
        optimiser,
        scan,
        two_view,
        volumes,
    )
    from benchmarks.contestants import Task
    from mmlesion.errors import InputError

    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda requires a GPU, but none is available")
    if not args.data and "accuracy" in args.only:
        print("Without --data the equal-time benchmark is skipped.")
    gpu_name = f"{torch.cuda.get_device_name()}, " if args.device == "cuda" else ""
    print(f"{gpu_name}{torch.get_num_threads()} CPU threads, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["MMLESION_CACHE"] = temporary_directory
        accuracy_arguments = args.work_dir.resolve(), args.seeds, args.yolo
        benchmarks = {
            "geometry": geometry.run_benchmark(args.device),
            "commands": commands.run_benchmark(Path(temporary_directory), args.deeplesion),
            "loader": loader.run_benchmark(Path(temporary_directory), args.deeplesion),
            "volumes": volumes.run_benchmark(Path(temporary_directory)),
            "scan": chain.from_iterable(
                scan.run_benchmark(Path(temporary_directory), scan_path, args.device)
                for scan_path in args.scan
            ),
            "cues": chain.from_iterable(map(cues.run_benchmark, args.data)),
            "depth": chain.from_iterable(map(depth.run_benchmark, args.data)),
            "optimiser": optimiser.run_benchmark(args.device),
            "gpn-paper": gpn.run_benchmark(
                Path(temporary_directory), args.device, gpn.PAPER_CONFIG
            ),
            "gpn-fast": gpn.run_benchmark(Path(temporary_directory), args.device, gpn.FAST_CONFIG),
            "two-view": two_view.run_benchmark(Path(temporary_directory), args.device),
            "accuracy": chain.from_iterable(
                accuracy.run_benchmark(
                    Task(data.resolve(), args.minutes, args.device), *accuracy_arguments
                )
                for data in args.data
            ),
        }
        try:
            for line in chain.from_iterable(benchmarks[name] for name in args.only):
                print(line, flush=True)
        except InputError as error:
            parser.exit(2, f"error: {error}\n")
