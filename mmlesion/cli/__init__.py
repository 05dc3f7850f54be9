"""The ``mmlesion`` command. Each subcommand imports its implementation only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from mmlesion import __version__
from mmlesion.cli import (
    browse,
    check,
    compare,
    convert,
    demo,
    detect,
    evaluate,
    export,
    mine,
    plan,
    print_config,
    split,
    test,
    train,
)
from mmlesion.cli.common import (
    add_launcher_argument,
    import_frozen,
    import_modules,
    keep_freed_memory,
)
from mmlesion.cli.failure import (
    describe_error,
    is_input_error,
    mask_warnings,
    propagate_rank_failure,
)
from mmlesion.errors import InputError

# Command name -> (CLI module, module that implements the command).
_COMMANDS = {
    "demo": (demo, "apis.demo"),
    "detect": (detect, "io.images.series"),
    "check": (check, "curation"),
    "convert": (convert, "curation"),
    "split": (split, "curation"),
    "plan": (plan, "apis.planning"),
    "train": (train, "apis.training"),
    "test": (test, "apis.testing"),
    "mine": (mine, "apis.mining"),
    "eval": (evaluate, "evaluation"),
    "compare": (compare, "evaluation"),
    "export": (export, "apis.exporting"),
    "print-config": (print_config, "config.loading"),
    "browse": (browse, "apis.browsing"),
}


class _RankParser(argparse.ArgumentParser):
    """A parser that raises instead of exiting, so that a distributed job prints one message."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    try:
        launcher = _parse_launcher(argv)
        if launcher == "none":
            return _dispatch_command(argparse.ArgumentParser, argv)
        import_frozen("mmlesion.apis.training")
        with propagate_rank_failure(launcher, argv):
            return _dispatch_command(_RankParser, argv)
    except BrokenPipeError:  # the consumer of stdout, such as head, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, Exception) and not is_input_error(error):
            raise
        message, status = describe_error(error, argv)
        sys.stderr.write(message)
        return status


def _parse_launcher(argv: Sequence[str] | None) -> str:
    parser = _RankParser(prog="mmlesion", add_help=False)
    add_launcher_argument(parser)
    return parser.parse_known_args(argv)[0].launcher


def _dispatch_command(parser_type: type[argparse.ArgumentParser], argv: Sequence[str]) -> int:
    parser = parser_type(prog="mmlesion", description="Train, evaluate and run lesion detectors.")
    parser.add_argument("--version", action="version", version=f"mmlesion {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, package) in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument(
            "--import",
            action="append",
            default=[],
            dest="imports",
            metavar="MODULE",
            help="first import a module that registers custom components or readers",
        )
        command.set_defaults(run=module.run_command, package=package)
    args = parser.parse_args(argv)
    import_frozen(f"mmlesion.{args.package}")
    keep_freed_memory()
    import_modules(args.imports)
    with mask_warnings(argv):
        return args.run(args) or 0
