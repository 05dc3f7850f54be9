"""Run a trained detector on a split, and evaluate it."""

import argparse
import re
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from mmlesion.cli.common import add_run_arguments, load_config_from_args, lock_output_directory
from mmlesion.cli.scoring import print_result
from mmlesion.errors import InputError

if TYPE_CHECKING:
    from mmlesion.apis import TestResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion test`` to ``parser``."""
    add_run_arguments(parser)
    parser.add_argument("checkpoint", help="a model.safetensors or a latest.pth")
    parser.add_argument(
        "--split", help="split to evaluate, or 'all' for every image (default: test)"
    )
    parser.add_argument(
        "--out",
        metavar="CSV",
        help="output file for all detections (default: in the work directory)",
    )
    parser.add_argument(
        "--submission",
        metavar="CSV",
        help="for complete scans: also write a LUNA16 submission to this file",
    )
    parser.add_argument(
        "--show-dir", metavar="DIR", help="write report.html and an overlay of each image"
    )


def run_command(args: argparse.Namespace) -> None:
    """Test the checkpoint, and report the result for each dataset."""
    from mmlesion.apis import test
    from mmlesion.engine.preparation import start_run, use_on_main_rank

    cfg = load_config_from_args(args)
    start_run(cfg)
    if args.submission:
        _validate_submission(args)
    with use_on_main_rank(lock_output_directory(args.show_dir, "test")):
        results = test(
            cfg,
            args.checkpoint,
            args.data,
            split=args.split,
            out=args.out,
            work_dir=args.work_dir,
            skip_missing=args.skip_missing,
            labels=args.labels,
        )
        for result in results if isinstance(results, list) else filter(None, [results]):
            _report_result(result, args)


def _validate_submission(args: argparse.Namespace) -> None:
    from mmlesion.io.outputs import has_columns, validate_output_file

    if len(args.data or ()) > 1:
        raise InputError(f"--submission requires one dataset, got {len(args.data)} --data options")
    validate_output_file(
        args.submission,
        args.checkpoint,
        is_replaceable=lambda path: has_columns(path, "seriesuid", "probability"),
    )


def _report_result(result: "TestResult", args: argparse.Namespace) -> None:
    from mmlesion.evaluation import analyse
    from mmlesion.visualization.table import make_printable

    if result.name:
        print(f"\n== {make_printable(result.name)} ==")
    analysis = analyse(result.scores, threshold=result.metrics.get("point/threshold"))
    if result.scores.froc.lesions:
        print_result(result.scores, analysis)
        _print_other_metrics(result.metrics)
    else:
        print("These images have no annotated lesion, so there is nothing to score.")
    print(f"\nWrote {result.file}")
    if args.submission:
        from mmlesion.io.readers.luna16 import write_submission

        if not result.scores.is_in_3d:
            raise InputError(
                "--submission requires findings in whole scans, and this dataset has none"
            )
        write_submission(result.predictions, args.submission)
        print(f"Wrote {args.submission}")
    if args.show_dir:
        from mmlesion.visualization import write_overlays, write_report

        with lock_output_directory(
            output_directory := str(Path(args.show_dir, result.name)), "test"
        ):
            write_overlays(result.scores, output_directory)
            report = write_report(
                result.scores, output_directory, title=args.checkpoint, result=analysis
            )
        print(f"Wrote {report}")


def _print_other_metrics(metrics: dict[str, float]) -> None:
    """Print the metrics that the result tables omit. The log has all metrics."""
    tabulated_pattern = re.compile(r"(froc|ellipse)/.*|point/[^@]*|.*/(threshold|sensitivity)@.*")
    for name in filterfalse(tabulated_pattern.fullmatch, metrics):
        value = metrics[name]
        print(f"{name}: {value:.3f}" if isinstance(value, float) else f"{name}: {value}")
