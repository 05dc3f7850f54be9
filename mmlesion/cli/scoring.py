"""The options common to ``eval`` and ``compare``, and printing of metrics."""

import argparse
import math
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from mmlesion.cli.common import add_data_argument, parse_nonnegative_int, parse_positive_float

if TYPE_CHECKING:
    from mmlesion.apis.saved_predictions import ScoringOptions
    from mmlesion.evaluation import Scores
    from mmlesion.visualization.reports.scoring import FigureOptions


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that ``eval`` and ``compare`` have in common to ``parser``."""
    add = parser.add_argument
    add_data_argument(parser, "data")
    add(
        "--split",
        default="test",
        help="split to evaluate, or 'all' for every image (default: test)",
    )
    add(
        "--fold",
        type=parse_nonnegative_int,
        help="cross-validation fold (default: the run's fold)",
    )
    add("--protocol", type=str.lower, choices=["default", "gpn", "3dce", "luna16"])
    add(
        "--shape",
        choices=["ellipse", "box"],
        help="shape for the IoU (default: the run's, or else ellipse)",
    )
    add(
        "--iou",
        type=parse_positive_float,
        help="minimum IoU of a hit (default: the run's, or else 0.5)",
    )
    boolean_action = argparse.BooleanOptionalAction
    add(
        "--centre",
        "--center",
        action=boolean_action,
        help="count a center inside the lesion as a hit",
    )
    add(
        "--repeats-false",
        action=boolean_action,
        help="count a second hit on a lesion as a false positive",
    )
    add(
        "--max-findings",
        type=parse_nonnegative_int,
        metavar="N",
        help="maximum number of findings per scan; 0 for no limit",
    )
    add(
        "--per",
        choices=["image", "scan"],
        default="image",
        help="unit of evaluation; 'scan' counts over entire volumes",
    )
    add(
        "--rates",
        type=parse_positive_float,
        nargs="+",
        metavar="FP",
        help="false positives per image or scan",
    )
    add(
        "--by",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="additional subgroup columns",
    )
    add(
        "--resamples",
        type=parse_nonnegative_int,
        default=1000,
        metavar="N",
        help="number of bootstrap resamples; 0 disables it (default: 1000)",
    )
    add("--seed", type=parse_nonnegative_int, default=0, help="bootstrap seed")
    add(
        "--missing",
        choices=["error", "empty", "skip"],
        default="error",
        help="how to treat an image that has no row in the predictions",
    )
    add("--json", action="store_true", help="print one JSON object")
    add("--out", metavar="DIR", help="write report.html, the plots and the metrics")
    add(
        "--figure-width",
        type=_parse_plot_width,
        metavar="INCHES",
        help="plot width (default: 3.5, or 4.8 for multiple panels)",
    )
    add(
        "--iou-at",
        type=parse_positive_float,
        metavar="FP",
        help="false-positive rate of the IoU plot (default: the mean over the rates)",
    )


def _parse_plot_width(text: str) -> float:
    if not 2 <= float(text) <= 20:
        raise argparse.ArgumentTypeError(f"must be 2 to 20 inches, got {text}")
    return float(text)


def parse_threshold(text: str) -> float | str:
    """Parse a finite score or ``val``, or raise ``ValueError``."""
    if text != "val" and not math.isfinite(float(text)):
        raise ValueError
    return text if text == "val" else float(text)


def get_scoring_options(args: argparse.Namespace) -> "ScoringOptions":
    """Return the ``ScoringOptions`` in ``args``."""
    from mmlesion.apis.saved_predictions import ScoringOptions

    return ScoringOptions(
        **{field.name: getattr(args, field.name) for field in fields(ScoringOptions)}
    )


def get_plot_options(args: argparse.Namespace) -> "FigureOptions":
    """Return the plot options in ``args``."""
    from mmlesion.visualization.reports.scoring import FigureOptions

    return FigureOptions(args.figure_width, args.iou_at)


def print_result(scores: "Scores", result: dict[str, Any]) -> None:
    """Print the headline metric, notes and tables of ``result``, the analysis of ``scores``."""
    from mmlesion.visualization.summary import (
        format_headline,
        format_with_interval,
        make_curve_note,
        make_leak_note,
        make_result_tables,
    )

    mean = format_with_interval(result["mean_sensitivity"], result["mean_sensitivity_interval"])
    print(f"{scores.scope} ({scores.rule})\n\n{format_headline(result)}: {mean}")
    for note in filter(None, [make_curve_note(result), make_leak_note(result)]):
        print(note)
    for table in make_result_tables(result):
        print(f"\n{table.text()}")
