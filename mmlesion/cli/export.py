"""Export a model to ONNX, or to a model file in float16."""

import argparse

from mmlesion.cli.common import MODEL_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion export`` to ``parser``."""
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="output file: .onnx or .safetensors"
    )


def run_command(args: argparse.Namespace) -> None:
    """Export the model to ``--out``."""
    from mmlesion.apis import export

    export(args.model, args.out)
    print(f"Wrote {args.out}")
