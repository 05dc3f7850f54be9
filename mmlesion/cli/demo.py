"""Train and evaluate a detector on generated phantoms, with no download."""

import argparse

from mmlesion.cli.common import parse_positive_float
from mmlesion.cli.scoring import print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion demo`` to ``parser``."""
    parser.add_argument("kind", nargs="?", choices=["ct", "mammo"], default="ct")
    parser.add_argument(
        "--out", metavar="DIR", help="output directory (default: work_dirs/demo_KIND)"
    )
    parser.add_argument("--minutes", type=parse_positive_float, help="training time in minutes")


def run_command(args: argparse.Namespace) -> None:
    """Run the demo, and print its test metrics."""
    print("Generating phantoms", flush=True)
    from mmlesion.apis.demo import demo
    from mmlesion.evaluation import analyse

    scores, report = demo(
        args.kind, args.out or f"work_dirs/demo_{args.kind}", minutes=args.minutes
    )
    print("\nOn held-out phantoms (not patients):")
    print_result(scores, analyse(scores))
    print(f"\nOpen {report}")
