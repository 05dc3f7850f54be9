"""Publication plots as SVG, PDF and PNG files, with editable text in the vector formats."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mmlesion.evaluation.comparison import Groups
from mmlesion.io.files import StrPath, write_atomically
from mmlesion.io.workers import create_worker_pool
from mmlesion.visualization.plots.base import TEXT_WIDTH, PlotOptions
from mmlesion.visualization.plots.curves import plot_froc, plot_iou
from mmlesion.visualization.plots.examples import plot_examples
from mmlesion.visualization.plots.measures import plot_angles, plot_bland_altman, plot_shapes

FORMATS = ("svg", "pdf", "png")
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E5E5E5",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "mmlesion",
    "text.parse_math": False,  # names may contain dollar signs
}


@contextmanager
def write_plots(
    groups: Groups, output_directory: StrPath, options: PlotOptions
) -> Iterator[dict[str, bytes]]:
    """Render the plots of ``groups`` while the block runs, then write them in each format.

    The yielded dict maps plot names to SVG bytes after the block exits.
    """
    svgs: dict[str, bytes] = {}
    with mpl.rc_context(_STYLE):
        figures = dict(_iterate_plots(groups, options))
        with create_worker_pool(len(figures)) as pool:
            rendered = pool.map(_render_figure, figures.values())
            yield svgs
            for name, files in zip(figures, rendered, strict=True):
                _write_files(files, Path(output_directory, name))
                svgs[name] = files["svg"]


def write_shapes(table: pd.DataFrame, output_directory: StrPath) -> None:
    """Write the histograms of the lesion shapes in ``table`` to ``output_directory``."""
    with mpl.rc_context(_STYLE):
        _write_files(
            _render_figure(plot_shapes(table, TEXT_WIDTH)), Path(output_directory, "shapes")
        )


def _iterate_plots(groups: Groups, options: PlotOptions) -> Iterator[tuple[str, Figure]]:
    first_seeds = {name: seeds[0] for name, seeds in groups.items()}
    first = next(iter(first_seeds.values()))
    assert first.tables is not None
    width = options.width or TEXT_WIDTH
    yield "froc", plot_froc(groups, options)
    if first.is_in_3d:
        return
    if np.isfinite([scores.froc.mean_sensitivity for scores in first_seeds.values()]).any():
        yield "iou", plot_iou(groups, options)
    if measured := {
        name: seeds for name, seeds in groups.items() if len(seeds[0].matched_pairs.annotated)
    }:
        if first.rule.shape == "ellipse":
            yield "angles", plot_angles(measured, width)
        yield "bland_altman", plot_bland_altman(measured, width)
    if examples := plot_examples(first_seeds, width):
        yield "examples", examples
    yield "shapes", plot_shapes(first.tables.annotations, width)


def _render_figure(figure: Figure) -> dict[str, bytes]:
    files = {file_format: io.BytesIO() for file_format in FORMATS}
    for file_format, file in files.items():
        metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_format)
        figure.savefig(file, format=file_format, dpi=300, metadata=metadata)
        figure.set_layout_engine("none")  # reuse the layout for the other formats
    return {file_format: file.getvalue() for file_format, file in files.items()}


def _write_files(files: dict[str, bytes], stem: Path) -> None:
    for file_format, content in files.items():
        with write_atomically(stem.with_suffix(f".{file_format}")) as temporary_path:
            temporary_path.write_bytes(content)
