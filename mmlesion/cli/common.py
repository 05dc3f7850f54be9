"""Arguments and process setup that several commands use."""

import argparse
import ctypes
import gc
import importlib
import math
import platform
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from mmlesion.errors import InputError

DATA_HELP = (
    "a lesion table, a supported dataset, or nnU-Net, DICOM SEG, YOLO, labelme or COCO files"
)
MODEL_HELP = "lung-nodule, breast-mass, or a model file"


def parse_positive_float(text: str) -> float:
    """Parse a finite float > 0, or raise ``ValueError``."""
    if not 0 < (value := float(text)) < math.inf:
        raise ValueError
    return value


def parse_nonnegative_int(text: str) -> int:
    """Parse an integer >= 0, or raise ``ValueError``."""
    if (value := int(text)) < 0:
        raise ValueError
    return value


def add_launcher_argument(parser: argparse.ArgumentParser) -> None:
    """Add ``--launcher`` to ``parser``."""
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="distributed job launcher; the scripts in tools/ set it",
    )


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``config`` and ``--cfg-options`` to ``parser``."""
    parser.add_argument("config", help="a config file, or the name of a built-in config")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override config keys",
    )


def add_data_argument(parser: argparse.ArgumentParser, name: str = "--data") -> None:
    """Add ``--labels`` and ``name``: the repeatable ``--data`` or the positional ``data``."""
    if name == "--data":
        parser.add_argument(
            name, action="append", help=f"{DATA_HELP}; repeat for multiple datasets"
        )
    else:
        parser.add_argument(name, help=DATA_HELP)
    parser.add_argument(
        "--labels",
        nargs="+",
        action=_LabelsAction,
        default=[],
        metavar="LABEL",
        help="names or numbers of the labels that are lesions (default: all)",
    )


class _LabelsAction(argparse.Action):
    """Split labels at commas too. A comma followed by a space belongs to the label's name."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        names = [name for text in values for name in re.split(r",(?! )", text) if name.strip()]
        namespace.labels = [*namespace.labels, *names]


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that ``train`` and ``test`` have in common to ``parser``."""
    add_config_arguments(parser)
    add_data_argument(parser)
    parser.add_argument("--work-dir", help="output directory of the run")
    parser.add_argument(
        "--skip-missing", action="store_true", help="skip images that are not on disk"
    )
    parser.add_argument(
        "--amp", action="store_true", help="use mixed precision if the hardware supports it"
    )
    add_launcher_argument(parser)
    parser.add_argument("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)


def load_config_from_args(args: argparse.Namespace) -> Any:
    """Load ``args.config``, and apply ``--cfg-options``, ``--amp`` and ``--launcher``."""
    from mmengine.config import DictAction

    from mmlesion.apis import load_config

    options = {}
    for option in args.cfg_options:
        key, separator, value = option.partition("=")
        if not separator:
            raise InputError(f"--cfg-options expects KEY=VALUE, got '{option}'")
        options[key] = DictAction._parse_iterable(value)
    if getattr(args, "amp", False):
        options["model.amp"] = True
    if "launcher" in args:
        options["launcher"] = args.launcher
    return load_config(args.config, options)


def import_modules(names: list[str]) -> None:
    """Import installed modules, modules in the working directory, or ``.py`` files."""
    for name in names:
        is_file = name.endswith(".py")
        directory = Path(name).parent if is_file else Path.cwd()
        sys.path.append(str(directory.resolve()))
        try:
            importlib.import_module(Path(name).stem if is_file else name)
        except InputError:
            raise
        except Exception as error:  # the user's code can fail in any way
            raise InputError(f"--import {name}: {type(error).__name__}: {error}") from error


def lock_output_directory(directory: str | None, command: str) -> AbstractContextManager:
    """Return a context manager that locks ``directory``, or a no-op if it is unset."""
    from mmlesion.io.outputs import open_output_directory

    return open_output_directory(directory, command) if directory else nullcontext()


def keep_freed_memory() -> None:
    """Stop glibc from releasing freed feature maps, which the next step would page-fault in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_threshold = -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**25)


def import_frozen(package: str) -> None:
    """Import ``package``, and exclude its objects from garbage collection.

    Scanning torch's and mmdet's long-lived objects takes seconds, at import and at exit.
    """
    if package not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(package)
            gc.freeze()
        finally:
            gc.enable()
