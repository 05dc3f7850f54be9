"""Generate a config from a dataset's train split, with the reason for each setting."""

import argparse
from pathlib import Path

from mmlesion.cli.common import add_data_argument, parse_nonnegative_int, parse_positive_float
from mmlesion.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion plan`` to ``parser``."""
    add_data_argument(parser, "data")
    add = parser.add_argument
    add("--out", required=True, metavar="FILE.py", help="output config file")
    add("--minutes", type=parse_positive_float, help="training time in minutes")
    add(
        "--fold",
        type=parse_nonnegative_int,
        help="read the train split of this cross-validation fold",
    )
    add("--skip-missing", action="store_true", help="skip images that are not on disk")


def run_command(args: argparse.Namespace) -> None:
    """Print the generated config, and write it to ``--out``."""
    from mmlesion.io.files import write_text
    from mmlesion.io.outputs import validate_output_file

    output_path = Path(args.out)
    if output_path.suffix != ".py":
        raise InputError(
            f"--out must end in .py because a config is a Python file, got {output_path}"
        )
    validate_output_file(output_path)
    config_text = plan_from_args(args)
    # The user may have edited an existing plan.
    validate_output_file(
        output_path,
        is_replaceable=lambda path: path.read_bytes().replace(b"\r", b"") == config_text.encode(),
    )
    write_text(output_path, config_text)
    print(f"{config_text}\nWrote {output_path}")


def plan_from_args(args: argparse.Namespace) -> str:
    """Return the source of the config that is generated for ``args.data``."""
    from mmlesion.apis import plan

    options = {name: getattr(args, name) for name in ("minutes", "fold", "skip_missing", "labels")}
    return plan(args.data, **options)
