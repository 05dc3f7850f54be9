"""Options and helpers common to all plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.figure import Figure

PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
# Widths in inches: one column of a two-column page, and the text width of Springer's LNCS.
COLUMN_WIDTH = 3.5
TEXT_WIDTH = 4.8


@dataclass(frozen=True)
class PlotOptions:
    """Plot settings.

    Attributes:
        rates: The FP rates to mark on a curve.
        resamples: The number of bootstrap resamples.
        seed: The bootstrap seed.
        width: The plot width in inches. It does not affect the font size.
        iou_at: The FP rate of the IoU plot. By default it shows the mean sensitivity.
        quoted: Published points, as (rate, sensitivity), by name.
    """

    rates: Sequence[float]
    resamples: int
    seed: int
    width: float | None = None
    iou_at: float | None = None
    quoted: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)


def create_canvas(
    width: float, height: float, *grid: int, **subplot_options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure of ``width`` by ``height`` inches, and its 2D array of axes."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(*grid, squeeze=False, **subplot_options)


def truncate_label(name: str, max_length: int) -> str:
    """Truncate ``name`` from the left to ``max_length`` characters."""
    return name if len(name) <= max_length else f"…{name[1 - max_length :]}"
