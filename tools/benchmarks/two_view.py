"""Training throughput of the two-view models, on phantom pairs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.stopwatch import measure_throughput
from mmlesion.apis import load_config
from mmlesion.datasets.phantoms import write_mammo_phantoms

PAPER_CONFIG = "cvr_rcnn_r101_cbis"
NO_RELATION_CONFIG = "cvr_rcnn_r101_n0_cbis"
FAST_CONFIG = "ellipse_rcnn_slim_mammo_256"  # same input size as its baseline


def run_benchmark(directory: Path, device: str) -> Iterator[str]:
    """Yield the relation blocks' overhead, and the slim model's speed against its baseline."""
    data = write_mammo_phantoms(directory / "pairs", {"train": 9})
    measure_rate = partial(measure_throughput, data=data, directory=directory)
    paper_steps, fast_steps = (100, 100) if device == "cuda" else (5, 30)
    # Scale the input down: a random ResNet-101 would otherwise diverge and yield few proposals.
    overrides = {"model.data_preprocessor.std": 57_000, "optim_wrapper.optimizer.lr": 1e-6}
    # Use one input shape, or only the first run would include each shape's convolution setup.
    overrides["model.data_preprocessor.pad_size_divisor"] = 1024
    relation_rate, no_relation_rate = (
        measure_rate(load_config(name, overrides), paper_steps)
        for name in (PAPER_CONFIG, NO_RELATION_CONFIG)
    )
    overhead = f"the relation blocks add {no_relation_rate / relation_rate - 1:+.1%}"
    yield (
        f"{PAPER_CONFIG}, training: {relation_rate:.4g} images/s; "
        f"N = 0 {no_relation_rate:.4g} ({overhead})"
    )
    fast_rate = measure_rate(load_config(FAST_CONFIG), fast_steps)
    baseline_rate = measure_rate(load_config("faster_rcnn_r18_mammo"), fast_steps // 2)
    baseline = f"Faster R-CNN {baseline_rate:.4g} ({fast_rate / baseline_rate:.1f}x)"
    yield f"{FAST_CONFIG}, training: {fast_rate:.4g} images/s; {baseline}"
