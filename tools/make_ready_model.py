"""Package a trained model file for release: in float16, optionally limited to some body parts."""

import argparse
from dataclasses import replace

from safetensors.torch import load_file

from mmlesion.checkpoint.model_file import read_info, save_model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out")
    parser.add_argument(
        "--body-parts", nargs="+", help="supported body parts, if the training files specified none"
    )
    args = parser.parse_args()
    info = read_info(args.model)
    if args.body_parts:
        info = replace(info, expects=replace(info.expects, body_parts=tuple(args.body_parts)))
    weights = {
        name: weight.half() if weight.is_floating_point() else weight
        for name, weight in load_file(args.model).items()
    }
    save_model(args.out, weights, info)
