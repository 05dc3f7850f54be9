"""Sensitivity against false positives, and against the IoU threshold.

Detectors differ in line and marker as well as in color.
"""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mmlesion.evaluation.analysis import IOUS, compute_sensitivity_by_iou
from mmlesion.evaluation.bootstrap import Bootstrap, compute_interval
from mmlesion.evaluation.comparison import Groups
from mmlesion.visualization.plots.base import (
    COLUMN_WIDTH,
    PALETTE,
    PlotOptions,
    create_canvas,
    truncate_label,
)


def _iterate_line_styles() -> Iterator[dict[str, Any]]:
    for color, line, marker in zip(cycle(PALETTE), cycle(["-", "--", "-.", ":"]), cycle("os^Dv")):
        yield {"color": color, "linestyle": line, "marker": marker, "clip_on": False}


def _create_curve_axes(
    groups: Groups, width: float | None, quoted_count: int = 0
) -> tuple[Figure, Any]:
    width = width or COLUMN_WIDTH
    entry_count = len(groups) + quoted_count
    figure, ((axes,),) = create_canvas(
        width, 0.6 + 0.63 * width + 0.17 * entry_count * (entry_count > 1)
    )
    axes.set_ylim(0, 1)
    axes.grid()
    first = next(iter(groups.values()))[0]
    seed_counts = sorted({len(group) for group in groups.values()})
    title = first.counts.partition(":")[0] + (", PARTIAL" if first.images_left_out else "")
    if len(groups) == 1 and seed_counts[0] > 1:
        title += f"; mean of {seed_counts[0]} seeds"
    axes.set_title(textwrap.fill(title, round(13 * width)), loc="left")
    return figure, axes


def _add_legend(figure: Figure, lines: list, groups: Groups, quoted: Iterable[str] = ()) -> None:
    max_length = round(13 * figure.get_figwidth())
    names = [
        truncate_label(name, max_length)
        if len(seeds) == 1
        else f"{truncate_label(name, max_length - 10)} ({len(seeds)} seeds)"
        for name, seeds in groups.items()
    ]
    names += [truncate_label(name, max_length) for name in quoted]
    if len(names) > 1:
        figure.legend(lines, names, loc="outside lower center")


def plot_froc(groups: Groups, options: PlotOptions) -> Figure:
    """Plot each group's FROC curve, averaged over its seeds, with a 95% interval band."""
    figure, axes = _create_curve_axes(groups, options.width, len(options.quoted))
    rates = options.rates
    all_rates = [*rates, *(rate for points in options.quoted.values() for rate, _ in points)]
    low = min(1 / 16, *all_rates)
    high = max(*all_rates, 1)
    styles = _iterate_line_styles()
    lines = []
    for seeds, style in zip(groups.values(), styles, strict=False):
        end = max(low, min(high, *(scores.froc.max_fp_rate for scores in seeds)))
        grid = np.unique([*np.geomspace(low, high, 97).round(6), *rates, end])
        grid = grid[grid <= end]
        mean = np.mean([scores.froc.get_sensitivity(grid.tolist()) for scores in seeds], 0)
        # A curve that ends before the axis starts would otherwise be invisible.
        has_marker = np.isin(grid, rates) | (len(grid) == 1)
        lines += axes.plot(grid, mean, markevery=has_marker.tolist(), **style)
        bootstraps = (Bootstrap(scores, options.resamples, options.seed) for scores in seeds)
        resampled = np.mean([bootstrap.sensitivity(grid.tolist()) for bootstrap in bootstraps], 0)
        is_reached = np.isfinite(mean)
        if is_reached.any() and (band := compute_interval(resampled[:, is_reached])):
            color = style["color"]
            axes.fill_between(grid[is_reached], *np.transpose(band), color=color, alpha=0.16, lw=0)
    for points, style in zip(options.quoted.values(), styles, strict=False):
        lines += axes.plot(*np.transpose(points), **style | {"linestyle": "", "mfc": "white"})
    axes.set_xscale("log", base=2)
    ticks = 2.0 ** np.arange(np.ceil(np.log2(low)), np.floor(np.log2(high)) + 1)
    axes.set_xticks(ticks, [f"{tick:g}" if tick >= 0.5 else f"1/{1 / tick:g}" for tick in ticks])
    axes.set(xlim=(low, high), xlabel=f"False positives per {seeds[0].unit}", ylabel="Sensitivity")
    _add_legend(figure, lines, groups, options.quoted)
    return figure


def plot_iou(groups: Groups, options: PlotOptions) -> Figure:
    """Plot each group's sensitivity against the IoU threshold."""
    figure, axes = _create_curve_axes(groups, options.width)
    rate = options.iou_at
    lines = []
    for seeds, style in zip(groups.values(), _iterate_line_styles(), strict=False):
        lines += axes.plot(
            IOUS,
            np.mean([compute_sensitivity_by_iou(scores, rate) for scores in seeds], 0),
            **style,
        )
    label = f"Sensitivity at {rate:g} FP per {seeds[0].unit}" if rate else "Mean sensitivity"
    axes.set(xticks=IOUS, xlabel=f"{seeds[0].rule.shape.capitalize()} IoU threshold", ylabel=label)
    _add_legend(figure, lines, groups)
    return figure
