"""Training and inference speed of the CT models, on 512 px phantoms."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config

from benchmarks import measure_seconds
from benchmarks.stopwatch import get_last_loss, measure_throughput
from mmlesion.apis import LesionDetector, load_config
from mmlesion.datasets.phantoms import write_ct_phantoms
from mmlesion.io import read_lesions

PAPER_CONFIG = "gpn_vgg16_5anchor_deeplesion"
FAST_CONFIG = "ellipse_rcnn_slim_ct"
_LOSS_STEPS = 50

UNTUNED_OPTIONS = {
    "model.amp": False,
    "model.channels_last": False,
    "model.train_cfg.batched": False,
    "optim_wrapper.optimizer.fused": False,
    "train_cfg.cuda_graph": False,
    "train_dataloader.collate_fn.type": "pseudo_collate",
}


def run_benchmark(directory: Path, device: str, name: str) -> Iterator[str]:
    """Yield the throughput, latency and loss of the config ``name``, with baselines."""
    data = write_ct_phantoms(directory / name, {"train": 24, "test": 1}, size=512)
    image = data.parent / read_lesions(data)["image"][0]

    measure_rate = partial(measure_throughput, data=data, directory=directory)
    steps = 100 if device == "cuda" else {PAPER_CONFIG: 3, FAST_CONFIG: 30}[name]
    untuned_rate = measure_rate(load_config(name, UNTUNED_OPTIONS), steps)
    baseline_rates = {"untuned": untuned_rate}
    if name == PAPER_CONFIG:
        baseline_rates["stock MMDetection RPN"] = measure_rate(_make_mmdet_rpn_config(), steps)
    tuned_rate = measure_rate(load_config(name), steps)
    if device == "cuda":  # repeat with far more steps than the loader prefetches
        tuned_rate = measure_rate(load_config(name), steps := 6 * steps)
    ratios = "".join(
        f"; {label} {rate:.4g} ({tuned_rate / rate:.2f}x)" for label, rate in baseline_rates.items()
    )
    yield f"{name}, training: {tuned_rate:.4g} images/s{ratios}"
    if name == PAPER_CONFIG and device == "cuda":
        cache_cfg = load_config(name, {"train_pipeline.LoadCT.cache": "disk"})
        yield f"{name}, training from the disk cache: {measure_rate(cache_cfg, steps):.4g} images/s"
    detector = LesionDetector(directory / "run" / "model.safetensors", threshold=0, device=device)
    latency = measure_seconds(partial(detector, image, spacing_mm=0.7, slice_interval_mm=2.5), 9)
    yield f"{name}, LesionDetector, file to table: {latency * 1e3:.1f} ms"
    yield _compare_losses(directory, name)


def _compare_losses(directory: Path, name: str) -> str:
    """Compare the tuned and untuned loss for one seed, on images small enough for a CPU."""
    data = write_ct_phantoms(directory / f"{name}_small", {"train": 24})
    losses = []
    size_options: dict[str, Any] = {}
    if name == PAPER_CONFIG:
        size_options["model.data_preprocessor.pad_size_divisor"] = 128
        size_options["train_dataloader.dataset.pipeline.2.max_size"] = 128
    for tuning_options in {}, UNTUNED_OPTIONS:
        measure_throughput(
            load_config(name, size_options | tuning_options),
            _LOSS_STEPS,
            data=data,
            directory=directory,
        )
        losses.append(f"{get_last_loss():.4f}")
    steps = f"{_LOSS_STEPS + 1} to {2 * _LOSS_STEPS}"
    return f"{name}, loss on steps {steps}: {'; untuned '.join(losses)}"


def _make_mmdet_rpn_config() -> Config:
    """Return MMDetection's box RPN with the paper's network, anchors, targets and loader.

    Like any MMDetection detector here, it runs in mixed precision.
    """
    cfg = load_config(
        PAPER_CONFIG, {key: value for key, value in UNTUNED_OPTIONS.items() if "model" not in key}
    )
    gpn_model = cfg.model
    head: dict[str, Any] = {
        key: gpn_model.bbox_head[key]
        for key in ("in_channels", "feat_channels", "anchor_generator", "loss_cls")
    }
    del gpn_model.train_cfg.assigner.iou_calculator
    cfg.model = {
        "type": "RPN",
        "data_preprocessor": {
            "type": "DetDataPreprocessor",
            "mean": [50.0],
            "std": [1.0],
            "pad_size_divisor": 512,
        },
        "backbone": gpn_model.backbone,
        "neck": None,
        "rpn_head": {"type": "RPNHead", **head},
        "train_cfg": {"rpn": {**gpn_model.train_cfg, "allowed_border": -1, "pos_weight": -1}},
        "test_cfg": {"rpn": {"nms_pre": 100, "max_per_img": 10, "nms": {"iou_threshold": 0.3}}},
    }
    return cfg
