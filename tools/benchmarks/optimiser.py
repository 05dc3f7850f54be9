"""Step time of ``MuonAdamW`` and of timm's Muon, on the same weights."""

from collections.abc import Iterator

import torch

from benchmarks import measure_seconds
from mmlesion.apis import load_config
from mmlesion.models import build_detector
from mmlesion.registry import OPTIMIZERS

MUON_ADAMW_CONFIG = "short_ct"
TIMM_MUON_CONFIG = "short_ct_timm_muon"


def run_benchmark(device: str) -> Iterator[str]:
    """Yield the step time of both optimizers."""
    durations = []
    for name in MUON_ADAMW_CONFIG, TIMM_MUON_CONFIG:
        cfg = load_config(name)
        weights = list(build_detector(cfg.model).to(device).parameters())
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        optimizer = OPTIMIZERS.build(dict(cfg.optim_wrapper.optimizer, params=weights))
        durations.append(measure_seconds(optimizer.step, 25))
    step_seconds, timm_seconds = durations
    yield (
        f"Muon, a step: {step_seconds * 1e3:.1f} ms; "
        f"timm's {timm_seconds * 1e3:.1f} ({timm_seconds / step_seconds:.1f}x)"
    )
