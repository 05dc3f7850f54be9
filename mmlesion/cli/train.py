"""Train a detector, and write WORK_DIR/model.safetensors. The config 'auto' runs 'plan' first."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmlesion.cli.common import add_run_arguments, load_config_from_args, parse_positive_float
from mmlesion.cli.plan import plan_from_args


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion train`` to ``parser``."""
    add_run_arguments(parser)
    parser.add_argument(
        "--minutes",
        type=parse_positive_float,
        help="scale the schedule to this training time in minutes",
    )
    parser.add_argument("--seed", type=int)
    parser.add_argument(
        "--init", metavar="MODEL", help="fine-tune: start from a model file or a pretrained model"
    )
    parser.add_argument("--fold", type=int, help="hold out this fold of 'split --folds'")
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="CHECKPOINT",
        help="resume from WORK_DIR/latest.pth, or from this file",
    )
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate with the total batch size",
    )


def run_command(args: argparse.Namespace) -> None:
    """Train the detector, and print the path of the model file."""
    cfg = _load_planned_config(args) if args.config == "auto" else load_config_from_args(args)

    from mmengine.dist import is_main_process

    from mmlesion.apis import train

    if args.auto_scale_lr:
        cfg.auto_scale_lr.enable = True
    model_path = train(
        cfg,
        args.data,
        work_dir=args.work_dir,
        minutes=args.minutes,
        seed=args.seed,
        fold=args.fold,
        init=args.init,
        resume=args.resume,
        skip_missing=args.skip_missing,
        labels=args.labels,
    )
    if is_main_process():
        print(f"Wrote {model_path}")


def _load_planned_config(args: argparse.Namespace) -> Any:
    """Generate and load a config. Training saves it in the work directory as ``auto.py``."""
    config_text = plan_from_args(args)
    if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
        print(config_text)
    with TemporaryDirectory() as temporary_directory:
        (config_path := Path(temporary_directory, "auto.py")).write_text(config_text)
        return load_config_from_args(argparse.Namespace(**vars(args) | {"config": config_path}))
