"""The self-contained HTML evaluation report, and its plots and tables as separate files."""

import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.evaluation import FROC, Scores, analyse
from mmlesion.evaluation.comparison import Groups, compare_detectors
from mmlesion.evaluation.error_list import list_errors
from mmlesion.io import write_table
from mmlesion.io.files import StrPath, write_text
from mmlesion.io.images.patient_names import NameMask
from mmlesion.io.table.schema import get_image_paths
from mmlesion.visualization.comparison import (
    describe_differences,
    make_comparison_frame,
    make_comparison_table,
)
from mmlesion.visualization.error_tables import make_error_tables
from mmlesion.visualization.overlays import get_display_threshold
from mmlesion.visualization.reports.gallery import make_gallery
from mmlesion.visualization.reports.page import make_data_url, render_page
from mmlesion.visualization.summary import (
    Result,
    format_headline,
    format_with_interval,
    make_curve_note,
    make_leak_note,
    make_result_tables,
)
from mmlesion.visualization.table import Table

_CAPTIONS = {
    "froc": "FROC. A band is the 95% interval over patients.",
    "iou": "Sensitivity against the IoU threshold.",
    "angles": "The predicted angle, and its error, against the lesion's aspect ratio.",
    "bland_altman": "Bland-Altman plots of the diameters, with bias and 95% limits of agreement.",
    "examples": "Lesions from the smallest to the largest, with their diameters and each best hit.",
    "shapes": "The annotated lesions.",
}


@dataclass(frozen=True)
class FigureOptions:
    """Plot options: ``width`` in inches, and ``iou_at``, the IoU plot's FP rate (None: mean)."""

    width: float | None = None
    iou_at: float | None = None


def write_report(
    scores: Scores,
    output_directory: StrPath,
    *,
    title: str,
    note: str = "",
    result: Result | None = None,
    options: FigureOptions | None = None,
) -> Path:
    """Write ``report.html``, ``scores.json``, ``errors.csv``, ``figures/``, and the cited table.

    ``result`` is from ``analyse``.
    """
    result = result or analyse(scores)
    write_text(Path(output_directory, "scores.json"), json.dumps(result, indent=2) + "\n")
    notes = [note, make_curve_note(result), make_leak_note(result)]
    title = _make_name_mask(scores).mask_path(title)
    groups = {title: [scores]}
    if result["lesions"]:
        point = result.get("at_threshold")
        thresholds = {title: [point["threshold"]]} if point else None
        bootstrap_options = {name: result[name] for name in ("resamples", "seed")}
        comparison = compare_detectors(
            groups, rates=result["fp_per_image"], thresholds=thresholds, **bootstrap_options
        )
        _write_tables(groups, comparison, output_directory)
    return _write_page(groups, [result], output_directory, options, {}, title=title, notes=notes)


def write_comparison(
    groups: Groups,
    result: Result,
    details: list[Result],
    output_directory: StrPath,
    options: FigureOptions | None = None,
) -> Path:
    """Write the report files for a comparison ``result``.

    ``details`` has the ``analyse`` result of each group's first seed.
    """
    names = _make_name_mask(next(iter(groups.values()))[0])
    groups = _mask_group_names(groups, names)
    rows = [row | {"name": name} for row, name in zip(result["rows"], groups, strict=True)]
    result = result | {"rows": rows}
    write_text(Path(output_directory, "comparison.json"), json.dumps(result, indent=2) + "\n")
    _write_tables(groups, result, output_directory)
    context = {
        "comparison": make_comparison_table(result),
        "verdicts": list(describe_differences(result)),
    }
    return _write_page(
        groups,
        details,
        output_directory,
        options,
        _get_quoted_points(result),
        title="Comparison",
        **context,
    )


def _get_quoted_points(result: Result) -> dict[str, list[tuple[float, float]]]:
    points = {}
    for row in result["quoted"]:
        pairs = zip(result["fp_per_image"], row["sensitivity"], strict=True)
        points[f"{row['name']} (quoted)"] = [pair for pair in pairs if pair[1] is not None]
    return points


def write_formats(table: Table, frame: pd.DataFrame, stem: Path) -> None:
    """Write ``table`` as Markdown and LaTeX, and ``frame`` as CSV, to ``stem`` plus a suffix."""
    write_text(stem.with_suffix(".md"), table.to_markdown())
    write_text(stem.with_suffix(".tex"), table.to_latex())
    write_table(frame, stem.with_suffix(".csv"))


def _write_tables(groups: Groups, result: Result, output_directory: StrPath) -> None:
    write_formats(
        make_comparison_table(result),
        make_comparison_frame(result),
        Path(output_directory, "comparison"),
    )
    curves = [
        _tabulate_corners(scores.froc).assign(
            name=name, run=run, rule=result["rule"], scope=scores.scope
        )
        for name, seeds in groups.items()
        for run, scores in enumerate(seeds, 1)
    ]
    write_table(pd.concat(curves), Path(output_directory, "curves.csv"))


def _tabulate_corners(froc: FROC) -> pd.DataFrame:
    """Return the points at which ``froc`` rises, their predecessors, and the last point."""
    rises = np.flatnonzero(np.diff(froc.true_positives)) + 1
    points = np.unique([*rises, *(rises - 1), len(froc.threshold) - 1])
    columns = "threshold", "fp_per_image", "sensitivity", "true_positives", "false_positives"
    return pd.DataFrame({name: getattr(froc, name)[points[points > 0]] for name in columns})


def _make_name_mask(scores: Scores) -> NameMask:
    """Return the patient name mask; a prediction file's directory may contain a patient's name."""
    assert scores.tables is not None
    return NameMask.from_files(get_image_paths(scores.tables.images))


def _list_masked_errors(scores: Scores, result: Result) -> pd.DataFrame:
    point = result.get("at_threshold")
    errors = list_errors(scores, point["threshold"] if point else get_display_threshold(scores))
    return errors.assign(image=errors["image"].map(_make_name_mask(scores).mask_path))


def _mask_group_names(groups: Groups, names: NameMask) -> Groups:
    masked = {}
    for index, (name, seeds) in enumerate(groups.items(), 1):
        masked_name = names.mask_path(name)
        masked[f"{masked_name} ({index})" if masked_name in masked else masked_name] = seeds
    return masked


def _write_page(
    groups: Groups,
    results: list[Result],
    output_directory: StrPath,
    options: FigureOptions | None,
    quoted: dict,
    **context: Any,
) -> Path:
    from mmlesion.visualization.figures import write_plots  # matplotlib is slow to import
    from mmlesion.visualization.plots.base import PlotOptions

    first = results[0]
    first_seeds = [seeds[0] for seeds in groups.values()]
    plot_writer: AbstractContextManager[dict[str, bytes]] = nullcontext({})
    if first["lesions"]:
        options = options or FigureOptions()
        plot_options = PlotOptions(
            first["fp_per_image"],
            first["resamples"],
            first["seed"],
            options.width,
            options.iou_at,
            quoted,
        )
        plot_writer = write_plots(groups, Path(output_directory, "figures"), plot_options)
    with plot_writer as figures:
        galleries = [make_gallery(scores, 1 / len(groups)) for scores in first_seeds]
    errors = dict(zip(groups, map(_list_masked_errors, first_seeds, results), strict=True))
    error_tables = [
        table.assign(name=name) if len(errors) > 1 else table for name, table in errors.items()
    ]
    write_table(pd.concat(error_tables), Path(output_directory, "errors.csv"))
    runs = [
        {
            "name": name,
            "scores": scores,
            "errors": list(make_error_tables(errors[name], scores)),
            "mean": format_with_interval(
                result["mean_sensitivity"], result["mean_sensitivity_interval"]
            ),
            "tables": list(make_result_tables(result)) if result["lesions"] else [],
            **gallery,
        }
        for name, scores, result, gallery in zip(
            groups, first_seeds, results, galleries, strict=True
        )
    ]
    page = render_page(
        "report.html",
        runs=runs,
        headline=format_headline(first),
        figures={
            name: (make_data_url("image/svg+xml", svg), _CAPTIONS[name])
            for name, svg in figures.items()
        },
        **context,
    )
    write_text(Path(output_directory, "report.html"), page)
    return Path(output_directory, "report.html")
