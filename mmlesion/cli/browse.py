"""Visualize a config's augmented training samples, as the network receives them."""

import argparse

from mmlesion.cli.common import (
    add_config_arguments,
    add_data_argument,
    load_config_from_args,
    parse_nonnegative_int,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion browse`` to ``parser``."""
    add_config_arguments(parser)
    add_data_argument(parser)
    add = parser.add_argument
    add(
        "--out",
        "--output-dir",
        metavar="DIR",
        default="work_dirs/samples",
        help="output directory for samples.jpg",
    )
    add(
        "--count",
        type=parse_nonnegative_int,
        default=24,
        metavar="N",
        help="number of samples (default: 24)",
    )
    add(
        "--seed",
        type=parse_nonnegative_int,
        default=0,
        help="show the first samples of a training run with this seed",
    )
    add("--skip-missing", action="store_true", help="skip images that are not on disk")


def run_command(args: argparse.Namespace) -> None:
    """Write a grid of training samples to ``--out``."""
    from mmlesion.apis.browsing import browse

    options = {"count": args.count, "seed": args.seed, "skip_missing": args.skip_missing}
    options["labels"] = args.labels
    print(f"Wrote {browse(load_config_from_args(args), args.data, args.out, **options)}")
