"""Print the resolved config, including inherited values."""

import argparse

from mmlesion.cli.common import add_config_arguments, load_config_from_args


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion print-config`` to ``parser``."""
    add_config_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    """Print the resolved config."""
    print(load_config_from_args(args).pretty_text, end="")
