"""Split a dataset by patient, or into folds, and write it as a lesion table."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from mmlesion.cli.common import add_data_argument, parse_nonnegative_int
from mmlesion.errors import InputError, notify

if TYPE_CHECKING:
    import pandas as pd


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion split`` to ``parser``."""
    add_data_argument(parser, "data")
    parser.add_argument("--out", metavar="CSV", required=True, help="output lesion table")
    mode_group = parser.add_mutually_exclusive_group()
    mode_group.add_argument(
        "--shares",
        type=float,
        nargs=3,
        metavar=("TRAIN", "VAL", "TEST"),
        help="relative split sizes (default: 70 10 20)",
    )
    mode_group.add_argument(
        "--folds",
        type=parse_nonnegative_int,
        metavar="K",
        help="number of folds, for 'train --fold'",
    )
    parser.add_argument(
        "--by",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="also stratify by these columns",
    )
    parser.add_argument("--seed", type=parse_nonnegative_int, default=0)
    parser.add_argument(
        "--keep",
        action="store_true",
        help="keep existing assignments, and assign only patients with no split or fold",
    )


def run_command(args: argparse.Namespace) -> None:
    """Assign splits or folds, write the table to ``--out``, and print the counts of each."""
    from mmlesion.curation import assign_folds, assign_splits, write_split_table
    from mmlesion.curation.converting import validate_split_output
    from mmlesion.curation.splitting import SPLIT_FRACTIONS
    from mmlesion.io.readers.reading import read_source
    from mmlesion.io.table.schema import compute_image_indices, get_patient_ids
    from mmlesion.io.table.splits import get_patients
    from mmlesion.modalities import count_lesions

    if args.shares and not (
        all(0 <= fraction < 1e9 for fraction in args.shares) and args.shares[0] > 0
    ):
        raise InputError(
            "--shares must be non-negative and below 1e9 with train > 0, "
            f"got {' '.join(f'{fraction:g}' for fraction in args.shares)}"
        )
    validate_split_output(args.out, args.data)
    source = read_source(args.data, args.labels)
    table = source.table
    fold_count, existing = (
        _resolve_existing_assignments(args, table) if args.keep else (args.folds, None)
    )
    table = table.reset_index(drop=True)
    if get_patient_ids(table).isna().any():
        notify(
            "Each image with no patient is treated as one patient: "
            "a patient's images may be assigned to different splits"
        )
    if fold_count is None:
        fractions = (
            dict(zip(SPLIT_FRACTIONS, args.shares, strict=True)) if args.shares else SPLIT_FRACTIONS
        )
        columns = assign_splits(
            table, fractions, by=args.by, seed=args.seed, existing=existing
        ).to_frame("split")
    else:
        columns = assign_folds(table, fold_count, by=args.by, seed=args.seed, existing=existing)
    write_split_table(source, columns, args.out)
    for name, rows in table.groupby(columns.iloc[:, -1]):
        counts = (
            get_patients(rows).nunique(),
            compute_image_indices(rows).max() + 1,
            count_lesions(rows),
        )
        print(
            "{} {}: {:,} patients, {:,} images, {:,} lesions".format(
                columns.columns[-1], name, *counts
            )
        )
    print(f"Wrote {args.out}")


def _resolve_existing_assignments(
    args: argparse.Namespace, table: "pd.DataFrame"
) -> "tuple[int | None, pd.Series]":
    """Return the fold count, if any, and each patient's existing split or fold.

    Assignments in ``table`` take precedence over those in the file that ``--out`` will replace.
    """
    from mmlesion.curation.splitting import get_existing_assignments
    from mmlesion.io.readers.reading import read_source

    tables = [table, read_source(args.out).table] if Path(args.out).is_file() else [table]

    def get_assignments(column: str) -> "pd.Series":
        return get_existing_assignments(table, column).combine_first(
            get_existing_assignments(tables[-1], column)
        )

    if len(folds := get_assignments("fold")):
        if args.shares:
            raise InputError(f"{args.data} has a fold column, so --keep cannot take --shares")
        return args.folds or folds.astype(int).max() + 1, folds
    splits = get_assignments("split")
    if len(splits) and args.folds is not None:
        raise InputError(f"{args.data} has splits and no folds, so --keep cannot take --folds")
    return args.folds, splits
