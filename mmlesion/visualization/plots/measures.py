"""Plots of lesion shapes and measurement errors."""

from itertools import cycle
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from mmlesion.evaluation import Scores
from mmlesion.evaluation.comparison import Groups
from mmlesion.io.table.findings import compute_long_axes
from mmlesion.io.table.schema import is_target
from mmlesion.visualization.plots.base import PALETTE, create_canvas, truncate_label

_MAX_POINTS = 5000
_MAX_ASPECT_RATIO = 5


def _plot_points(axes: Any, x: Any, y: Any, color: str) -> None:
    alpha = float(np.clip(12 / np.sqrt(len(x)), 0.12, 0.7))
    step = -(-len(x) // _MAX_POINTS)
    # Rasterize, because thousands of vector markers make the file large and slow.
    axes.scatter(
        x[::step], y[::step], 7, color, alpha=alpha, lw=0, rasterized=len(x) > 500, clip_on=False
    )


def _format_aspect_axis(axes: Any) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(
        [1, 1.5, 2, 3, _MAX_ASPECT_RATIO], ["1", "1.5", "2", "3", f"{_MAX_ASPECT_RATIO}+"]
    )
    axes.set(xlim=(0.97, _MAX_ASPECT_RATIO * 1.03), xlabel="True aspect ratio")


def _create_detector_rows(
    groups: Groups, width: float, sharey: Literal["all", "column"]
) -> tuple[Figure, list[tuple[Any, Scores, str]]]:
    """Create two axes for each detector's first seed, with scales shared between detectors."""
    height = (0.5 + 0.3 * width) * len(groups)
    figure = Figure(figsize=(width, height), layout="constrained")
    subfigures = figure.subfigures(len(groups), squeeze=False)[:, 0]
    grid = np.array([subfigure.subplots(1, 2) for subfigure in subfigures])
    for subfigure, row, (name, seeds) in zip(subfigures, grid, groups.items(), strict=True):
        title = f"n = {len(seeds[0].matched_pairs.annotated):,}"
        if len(seeds) > 1:
            title += f", first of {len(seeds)} seeds"
        if len(groups) > 1:
            title = f"{truncate_label(name, max(8, round(15 * width) - len(title)))}: {title}"
        subfigure.suptitle(title, fontsize="medium")
        for column, axes in enumerate(row):
            axes.sharex(grid[0, column])
            axes.sharey(grid[0, 0 if sharey == "all" else column])
    return figure, list(zip(grid, (seeds[0] for seeds in groups.values()), cycle(PALETTE)))


def _get_predicted_angles(scores: Scores) -> tuple[np.ndarray, str]:
    """Return the angles of the best hits (``raw_angle_deg`` if present), and the axis label."""
    tables = scores.tables
    if tables is None or "raw_angle_deg" not in tables.predictions:
        return np.degrees(scores.matched_pairs.predicted[:, 4]), "Predicted angle (°)"
    hits = scores.matches.best[scores.matches.best >= 0]
    angles = tables.predictions["raw_angle_deg"].to_numpy(float)
    return angles[tables.detection_rows[hits]], "Raw predicted angle (°)"


def plot_angles(groups: Groups, width: float) -> Figure:
    """Plot the predicted angle and its error against the annotated aspect ratio."""
    figure, rows = _create_detector_rows(groups, width, "column")
    for (left, right), scores, color in rows:
        measured = scores.matched_pairs
        error = scores.matched_pairs.angle_error
        aspect = measured.aspect.clip(max=_MAX_ASPECT_RATIO)
        angles, label = _get_predicted_angles(scores)
        _plot_points(left, aspect, angles, color)
        _plot_points(right, aspect, error, color)
        bins = pd.cut(aspect, np.geomspace(1, _MAX_ASPECT_RATIO + 1e-6, 11), include_lowest=True)
        grouped = pd.DataFrame({"aspect": aspect, "error": error}).groupby(bins, observed=True)
        if len(medians := grouped.median()[grouped.size() >= 5]):
            right.plot(medians["aspect"], medians["error"], "k.-", label="median")
            right.legend(loc="upper right")
        left.set(ylim=(-92, 92), yticks=range(-90, 91, 45), ylabel=label)
        right.set(ylim=(-1, 91), yticks=range(0, 91, 15), ylabel="Angle error (°)")
        _format_aspect_axis(left)
        _format_aspect_axis(right)
    return figure


def plot_bland_altman(groups: Groups, width: float) -> Figure:
    """Draw Bland-Altman plots of the long and short diameters."""
    figure, rows = _create_detector_rows(groups, width, "all")
    for row, scores, color in rows:
        unit = "mm" if "long_error_mm" in scores.measurement else "px"
        annotated, measured = (
            diameters[np.isfinite(diameters[:, 0])].T
            for diameters in scores.matched_pairs.get_diameters(unit)
        )
        for axes, name, true, predicted in zip(
            row, ("long", "short"), annotated, measured, strict=True
        ):
            difference = predicted - true
            _plot_points(axes, (true + predicted) / 2, difference, color)
            limit = 1.96 * difference.std(ddof=1) if len(difference) > 1 else 0
            for offset, line in (0, "-"), (limit, "--"), (-limit, "--"):
                axes.axhline(difference.mean() + offset, color="black", lw=0.8, linestyle=line)
            limits_text = f"{difference.mean() - limit:.2f} to {difference.mean() + limit:.2f}"
            axes.set_title(f"bias {difference.mean():.2f}; limits {limits_text}", fontsize=7)
            axes.set(xlabel=f"Mean {name} diameter ({unit})", ylabel=f"Predicted - true ({unit})")
    return figure


def plot_shapes(table: pd.DataFrame, width: float) -> Figure:
    """Plot histograms of the size, aspect ratio and angle of the targets in ``table``."""
    lesions = table[is_target(table)]
    lengths, unit = compute_long_axes(lesions)
    angles = lesions["angle_deg"][lesions["a"] > lesions["b"]]
    has_angles = bool((angles % 90).any())  # ellipses from boxes are always axis-aligned
    figure, ((size, aspect, *angle),) = create_canvas(width, 0.6 + 0.27 * width, 1, 2 + has_angles)
    figure.suptitle(f"n = {len(lesions):,}", fontsize="medium")
    style = {"color": PALETTE[0], "edgecolor": "white", "linewidth": 0.3}
    size.hist(lengths.dropna(), 24, **style)
    size.set(xlabel=f"Long diameter ({unit})", ylabel="Lesions")
    ratios = (lesions["a"] / lesions["b"]).dropna().clip(upper=_MAX_ASPECT_RATIO)
    aspect.hist(ratios, np.geomspace(1, _MAX_ASPECT_RATIO + 1e-6, 21), **style)
    _format_aspect_axis(aspect)
    aspect.set_xlabel("Aspect ratio")
    for axes in angle:
        axes.hist(angles, np.linspace(-90, 90, 19), **style)
        axes.set(xlabel="Angle (°)", xticks=range(-90, 91, 45))
    return figure
