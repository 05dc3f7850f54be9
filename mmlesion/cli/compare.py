"""Compare detectors in one table, with paired differences from the first."""

import argparse
import json
import sys

from mmlesion.cli.common import lock_output_directory
from mmlesion.cli.scoring import (
    add_scoring_arguments,
    get_plot_options,
    get_scoring_options,
    parse_threshold,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion compare`` to ``parser``."""
    add_scoring_arguments(parser)
    parser.add_argument(
        "runs", nargs="+", help="prediction files, or work directories after 'test'"
    )
    parser.add_argument(
        "--threshold",
        type=parse_threshold,
        metavar="SCORE|val",
        help="add precision, recall and F1 at this score, or at each run's best threshold on val",
    )
    parser.add_argument("--names", nargs="+", metavar="NAME", help="row names, in order")
    parser.add_argument(
        "--quoted", metavar="CSV", help="published results to add, with columns name,fp,sensitivity"
    )
    parser.add_argument("--format", choices=["markdown", "csv", "latex"], default="markdown")


def run_command(args: argparse.Namespace) -> None:
    """Print the comparison table, and write a report if ``--out`` is set."""
    with lock_output_directory(args.out, "compare"):
        _compare_runs(args)


def _compare_runs(args: argparse.Namespace) -> None:
    from mmlesion.apis.saved_predictions import score_groups
    from mmlesion.evaluation import analyse
    from mmlesion.evaluation.comparison import compare_detectors
    from mmlesion.evaluation.quoted import read_quoted_metrics
    from mmlesion.io.table.csv_reader import as_csv
    from mmlesion.visualization import write_comparison
    from mmlesion.visualization.comparison import (
        describe_differences,
        make_comparison_frame,
        make_comparison_table,
    )

    quoted = read_quoted_metrics(args.quoted) if args.quoted else None
    options = get_scoring_options(args)
    groups, thresholds = score_groups(args.data, args.runs, options, args.names or ())
    result = compare_detectors(groups, thresholds=thresholds, quoted=quoted, **options.analysis)
    table = make_comparison_table(result)
    is_markdown = not args.json and args.format == "markdown"
    message_stream = sys.stdout if is_markdown else sys.stderr
    if args.json:
        print(table.title, file=message_stream)
        print(json.dumps(result))
    else:
        tables_by_format = {"markdown": table.to_markdown(), "latex": table.to_latex()}
        print(tables_by_format.get(args.format) or as_csv(make_comparison_frame(result)), end="")
    print("", *describe_differences(result), sep="\n", file=message_stream)
    if args.out:
        analyses = [analyse(seed_scores[0], **options.analysis) for seed_scores in groups.values()]
        report = write_comparison(groups, result, analyses, args.out, get_plot_options(args))
        print(f"\nWrote {report}", file=message_stream)
