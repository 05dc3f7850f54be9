"""Summarize a dataset and validate it for training. Exits with status 1 on errors."""

import argparse
import textwrap
from pathlib import Path

from mmlesion.cli.common import add_data_argument, lock_output_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion check`` to ``parser``."""
    add_data_argument(parser, "data")
    parser.add_argument("--config", help="also count the lesions that this config's anchors match")
    parser.add_argument(
        "--skip-missing", action="store_true", help="do not treat missing images as an error"
    )
    parser.add_argument(
        "--out", metavar="DIR", help="write the problem list, the cohort table, plots and overlays"
    )


def run_command(args: argparse.Namespace) -> int:
    """Check the dataset, and return 1 if it has errors or 0 otherwise."""
    with lock_output_directory(args.out, "check"):
        return _check_dataset(args)


def _check_dataset(args: argparse.Namespace) -> int:
    from mmlesion.curation import check
    from mmlesion.io import write_table
    from mmlesion.io.files import write_text
    from mmlesion.io.table.schema import is_target
    from mmlesion.visualization.table import make_printable

    if args.config:
        from mmlesion.apis import load_config
        from mmlesion.curation.anchors import describe_anchors

        cfg = load_config(args.config)
    report = check(args.data, skip_missing=args.skip_missing, labels=args.labels)
    if args.config:
        insert_index = sum(category == "found" for category, _ in report.lines)
        report.lines.insert(insert_index, ("found", describe_anchors(report.table, cfg)))
    lines = [
        textwrap.fill(
            f"{category:<9}{make_printable(text)}",
            100,
            subsequent_indent=" " * 9,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for category, text in report.lines
    ]
    print(summary := "\n".join(lines if report.errors else [*lines, "No errors."]))
    if args.out:
        import pandas as pd

        from mmlesion.curation.cohort import make_cohort_table
        from mmlesion.visualization.figures import write_shapes
        from mmlesion.visualization.overlays import write_overlay_grid
        from mmlesion.visualization.reports.problems import write_problems
        from mmlesion.visualization.reports.scoring import write_formats

        write_text(Path(args.out, "check.txt"), summary + "\n")
        write_table(report.problems, Path(args.out, "problems.csv"))
        cohort = make_cohort_table(report.table)
        write_formats(
            cohort, pd.DataFrame(cohort.rows[1:], columns=cohort.rows[0]), Path(args.out, "cohort")
        )
        write_problems(
            report.problems, report.table, report.files, report.lines, args.data, args.out
        )
        if is_target(report.table).any():
            write_shapes(report.table, args.out)
        if report.readable.any():
            write_overlay_grid(report.table[report.readable], Path(args.out, "overlays.jpg"))
        print(f"Wrote {args.out}, where problems.csv and problems.html list each problem")
    elif report.errors:
        print("Add --out DIR to list each problem with its row and its image.")
    if report.read_error:
        raise report.read_error
    return 1 if report.errors else 0
