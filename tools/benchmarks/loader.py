"""Throughput of the GPN paper's data loader, on one core."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import torch

from benchmarks import measure_seconds
from benchmarks.gpn import PAPER_CONFIG
from mmlesion.apis import load_config
from mmlesion.datasets import collate_lesions
from mmlesion.datasets.phantoms import write_ct_phantoms
from mmlesion.registry import DATASETS


def run_benchmark(directory: Path, data: str | None) -> Iterator[str]:
    """Yield samples per second on the images of ``data`` that are on disk, or on phantoms."""
    source = data or write_ct_phantoms(directory / "slices", {"train": 12}, size=512)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    for cache in None, "disk":
        cfg = load_config(PAPER_CONFIG, {"train_pipeline.LoadCT.cache": cache})
        overrides = {"data": source, "split": "all", "skip_missing": True}
        dataset = DATASETS.build(cfg.train_dataloader.dataset | overrides)
        sample_count = min(len(dataset), 64)
        rate = sample_count / measure_seconds(partial(_load_samples, dataset, sample_count), 3)
        yield f"{PAPER_CONFIG}, loader on one core, cache={cache}: {rate:.0f} samples/s"
    torch.set_num_threads(thread_count)


def _load_samples(dataset: torch.utils.data.Dataset, sample_count: int) -> None:
    for index in range(sample_count):
        collate_lesions([dataset[index]])
