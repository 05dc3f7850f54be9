"""Evaluate saved predictions with FROC."""

import argparse
import json
import sys

from mmlesion.cli.common import lock_output_directory
from mmlesion.cli.scoring import (
    add_scoring_arguments,
    get_plot_options,
    get_scoring_options,
    parse_threshold,
    print_result,
)
from mmlesion.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion eval`` to ``parser``."""
    add_scoring_arguments(parser)
    add = parser.add_argument
    add(
        "predictions",
        help="a table with scores, COCO results, a LUNA16 submission, or a tested work directory",
    )
    add(
        "--threshold",
        type=parse_threshold,
        metavar="SCORE|val",
        help="add precision, recall and F1 at this score; or select all thresholds on val",
    )
    add(
        "--val",
        metavar="FILE",
        help="like '--threshold val', with the val predictions in this file",
    )
    add("--coco", metavar="DIR", help="write the split's annotations and predictions as COCO")


def run_command(args: argparse.Namespace) -> None:
    """Print the metrics, and write the outputs of ``--coco`` and ``--out``."""
    with lock_output_directory(args.out, "eval"):
        _evaluate_predictions(args)


def _evaluate_predictions(args: argparse.Namespace) -> None:
    from mmlesion.apis.saved_predictions import score_run
    from mmlesion.evaluation import analyse

    options = get_scoring_options(args)
    scored_run = score_run(args.data, args.predictions, options, args.val)
    scores, tables = scored_run.scores, scored_run.tables
    if args.coco:
        from mmlesion.io.writers.coco import validate_coco_output, write_coco

        if scores.is_in_3d:
            raise InputError(
                "--coco cannot be used with findings in whole scans: COCO has no 3D format"
            )
        validate_coco_output(args.coco, tables.annotations, tables.predictions)
    result = analyse(scores, **scored_run.thresholds, **options.analysis)
    if args.json:
        print(json.dumps(result))
    else:
        print_result(scores, result)
    message_stream = sys.stderr if args.json else sys.stdout
    if args.coco:
        assert scores.tables is not None
        write_coco(scores.tables.annotations, tables.predictions, tables.annotations, args.coco)
        print(f"\nWrote annotations.json and results.json in {args.coco}", file=message_stream)
    if args.out:
        from mmlesion.visualization import write_report

        report = write_report(
            scores, args.out, title=args.predictions, result=result, options=get_plot_options(args)
        )
        print(f"\nWrote {report}", file=message_stream)
