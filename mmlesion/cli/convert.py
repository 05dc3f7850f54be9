"""Convert annotations of any supported format to a lesion table."""

import argparse

from mmlesion.cli.common import add_data_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion convert`` to ``parser``."""
    add_data_argument(parser, "data")
    parser.add_argument("--out", metavar="CSV", required=True, help="output lesion table")


def run_command(args: argparse.Namespace) -> None:
    """Write the lesion table to ``--out``, and print its counts."""
    from mmlesion.curation import convert
    from mmlesion.io.table.schema import get_unique_images
    from mmlesion.modalities import count_lesions

    table = convert(args.data, args.out, labels=args.labels)
    counts = f"{count_lesions(table):,} lesions, {len(get_unique_images(table)):,} images"
    print(f"Wrote {args.out}: {counts}, {len(table):,} rows")
