"""Train the missing runs of a paper's table, resume interrupted ones, and write the table.

python tools/paper_table.py gpn --data DeepLesion
python tools/paper_table.py cvr_rcnn --data CBIS-DDSM
python tools/paper_table.py cvr_rcnn --data CBIS-DDSM --backbone r101 --ranks 4
"""

import argparse
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from mmlesion.io import read_predictions, write_table

TOOLS = Path(__file__).resolve().parent
_STAGES = "train", "val", "test"


@dataclass(frozen=True)
class Row:
    """A table row: a ``config`` name with ``{}`` for the backbone, and ``--cfg-options`` by run."""

    config: str
    runs: dict[str, list[str]]


def _make_relation_row(block_count: int) -> Row:
    return Row("cvr_rcnn_{}_cbis", {"": [f"model.roi_head.relation.blocks={block_count}"]})


def _make_per_view_row(config: str) -> Row:
    """Return a row with one run per view, each with separate gradient clipping and best epoch."""
    runs = {
        view: [f"{stage}_dataloader.dataset.only_view={view}" for stage in _STAGES]
        for view in ("CC", "MLO")
    }
    return Row(config, runs)


def _make_grown_axes_row(name: str) -> Row:
    """Return a row that trains on the grown axes, which ``--protocol gpn`` evaluates against.

    By default the VGG-16 configs train on the annotated axes.
    """
    config = f"{name.replace('_', '_{}_', 1)}_deeplesion"
    return Row(config, {"": ["train_pipeline.LoadLesions.shape=grown"]})


@dataclass(frozen=True)
class PaperTable:
    """A paper's table. ``scoring`` is passed to ``compare``, whose baseline is the first row."""

    rows: dict[str, Row]
    scoring: list[str]
    backbone: str  # the backbone in the paper
    splits: tuple[str, ...] = ("test",)


_GPN_ROWS = "rpn_5anchor", "rpn_1anchor", "rpn_1anchor_fair", "gpn_5anchor", "gpn_1anchor"
TABLES = {
    "gpn": PaperTable(
        {name: _make_grown_axes_row(name) for name in _GPN_ROWS},
        ["--protocol", "gpn", "--iou-at", "4"],
        "vgg16",
    ),
    "cvr_rcnn": PaperTable(
        {
            **{
                f"cvr_rcnn_n{block_count}": _make_relation_row(block_count)
                for block_count in range(5)
            },
            "faster_rcnn_mixed": Row("faster_rcnn_{}_mixed_cbis", {"": []}),
            "faster_rcnn_per_view": _make_per_view_row("faster_rcnn_{}_mixed_cbis"),
            "ssd_mixed": Row("ssd_{}_mixed_cbis", {"": []}),
            "ssd_per_view": _make_per_view_row("ssd_{}_mixed_cbis"),
        },
        ["--shape", "box", "--iou", "0.2", "--threshold", "val", "--rates", "1.2", "1.9", "4.4"],
        "r101",
        ("val", "test"),
    ),
}


def main() -> None:
    """Train and test every row and seed, and then run ``mmlesion compare``."""
    args = _build_parser().parse_args()
    table = TABLES[args.table]
    rows = table.rows
    if args.backbone not in ("r18", table.backbone):
        sys.exit(f"--backbone must be r18 or {table.backbone} for this table, got {args.backbone}")
    if unknown_rows := set(args.rows or ()) - set(rows):
        sys.exit(f"--rows must be among {', '.join(rows)}, got {', '.join(sorted(unknown_rows))}")
    output_directory = Path(args.out or f"work_dirs/{args.table}_{args.backbone}")
    run_directories = [
        _ensure_predictions(args, rows[name], output_directory / f"{name}_seed{seed}", seed)
        for seed in args.seeds  # outer loop, so that an interrupted job has every row
        for name in args.rows or rows
    ]
    _run(
        sys.executable,
        "-m",
        "mmlesion",
        "compare",
        args.data,
        *run_directories,
        *table.scoring,
        "--out",
        output_directory / "table",
    )


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("table", choices=TABLES)
    add("--data", required=True, help="a lesion table, or the dataset's directory")
    add("--backbone", default="r18", help="r18, or for GPUs the paper's: vgg16 or r101")
    add("--ranks", type=int, default=1, help="number of ranks for tools/dist_train.sh")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("--rows", nargs="+", help="rows to run (default: all)")
    add("--out", metavar="DIR", help="output directory; the table is written to table/")
    add(
        "--cfg-options",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="config overrides for every run",
    )
    return parser


def _ensure_predictions(args: argparse.Namespace, row: Row, run_directory: Path, seed: int) -> Path:
    """Train and test one row and seed as needed, and return the directory of its predictions."""
    config = row.config.format(args.backbone)
    prediction_paths = []
    for name, options in row.runs.items():
        common_arguments = ["--data", args.data]
        if options := [*options, *args.cfg_options]:
            common_arguments += ["--cfg-options", *options]
        work_directory = run_directory / name
        model_path = work_directory / "model.safetensors"
        if not model_path.exists():
            train_arguments = [
                "--work-dir",
                work_directory,
                "--seed",
                seed,
                "--resume",
                *common_arguments,
            ]
            if args.ranks > 1:
                _run(TOOLS / "dist_train.sh", config, args.ranks, *train_arguments)
            else:
                _run(sys.executable, TOOLS / "train.py", config, *train_arguments)
        for split in TABLES[args.table].splits:
            prediction_paths.append(prediction_path := work_directory / "test" / f"{split}.csv")
            if (
                not prediction_path.exists()
                or prediction_path.stat().st_mtime < model_path.stat().st_mtime
            ):
                _run(
                    sys.executable,
                    TOOLS / "test.py",
                    config,
                    model_path,
                    "--split",
                    split,
                    "--out",
                    prediction_path,
                    *common_arguments,
                )
    write_table(
        pd.concat(map(read_predictions, prediction_paths)), run_directory / "predictions.csv"
    )
    return run_directory


def _run(*command: object) -> None:
    if status := subprocess.run(list(map(str, command)), check=False).returncode:
        sys.exit(status)


if __name__ == "__main__":
    main()
