"""Ellipse IoU and NMS."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import shapely
import torch
from torch import Tensor

from benchmarks import measure_seconds
from mmlesion.geometry import ellipse_iou, ellipse_nms, ellipse_to_outline


def run_benchmark(device: str) -> Iterator[str]:
    """Yield the error and time of ellipse IoU against shapely, and the time of NMS."""
    # The centers are so close that nearly every pair overlaps: no pair is skipped as distant.
    a = _make_random_ellipses(1_000_000, spread=16, seed=0)
    b = _make_random_ellipses(1_000_000, spread=16, seed=1)
    error = np.abs(
        ellipse_iou(a[:500].to(device), b[:500].to(device), True).cpu().numpy()
        - _compute_shapely_iou(_to_polygons(a[:500], 4096), _to_polygons(b[:500], 4096))
    )
    yield f"IoU, maximum difference from a shapely 4096-gon on 500 pairs: {error.max():.1e}"
    polygons = _to_polygons(a[:10_000], 64), _to_polygons(b[:10_000], 64)
    shapely_seconds = measure_seconds(partial(_compute_shapely_iou, *polygons), 3) / 10_000
    yield f"IoU, shapely precomputed 64-gons: {shapely_seconds * 1e6:.1f} us per pair"
    for count in 1_000, 20_000, 1_000_000:
        pair_seconds = (
            measure_seconds(
                partial(ellipse_iou, a[:count].to(device), b[:count].to(device), True), 9
            )
            / count
        )
        yield (
            f"IoU, {count:,} pairs: {pair_seconds * 1e6:.4f} us per pair, "
            f"{shapely_seconds / pair_seconds:,.0f}x shapely"
        )
    for count in 300, 6_000:
        ellipses = _make_random_ellipses(count, spread=512, seed=2).float().to(device)
        nms_seconds = measure_seconds(
            partial(ellipse_nms, ellipses, torch.rand(count, device=device), 0.3)
        )
        yield f"NMS, {count:,} ellipses: {nms_seconds * 1e3:.1f} ms"


def _make_random_ellipses(count: int, *, spread: float, seed: int) -> Tensor:
    low = [0, 0, 3, 3, -math.pi]
    high = [spread, spread, 20, 20, math.pi]
    return torch.from_numpy(np.random.default_rng(seed).uniform(low, high, (count, 5)))


def _to_polygons(ellipses: Tensor, point_count: int) -> np.ndarray:
    return shapely.polygons(ellipse_to_outline(ellipses, point_count).numpy())


def _compute_shapely_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    intersection = shapely.area(shapely.intersection(a, b))
    return intersection / (shapely.area(a) + shapely.area(b) - intersection)
