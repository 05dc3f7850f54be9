"""Add a model's false positives on the training scans to their table, as hard negatives."""

import argparse

from mmlesion.cli.common import MODEL_HELP, add_data_argument, parse_nonnegative_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion mine`` to ``parser``."""
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add_data_argument(parser, "data")
    add(
        "--out", required=True, metavar="CSV", help="output lesion table, for the next training run"
    )
    add(
        "--threshold",
        type=float,
        default=0.3,
        help="minimum score of a hard negative (default: 0.3)",
    )
    add(
        "--fold",
        type=parse_nonnegative_int,
        help="cross-validation fold (default: the model's fold)",
    )
    add("--skip-missing", action="store_true", help="skip scans that are not on disk")


def run_command(args: argparse.Namespace) -> None:
    """Mine hard negatives, and write the extended table to ``--out``."""
    from mmlesion.apis import LesionDetector, mine_negatives

    detector = LesionDetector(args.model, threshold=args.threshold)
    negative_count = mine_negatives(
        detector,
        args.data,
        args.out,
        fold=detector.info.config.get("fold") if args.fold is None else args.fold,
        skip_missing=args.skip_missing,
        labels=args.labels,
    )
    print(f"Wrote {args.out}, with {negative_count:,} hard negatives")
