"""Detect and measure lesions in clinical image files. Exits with status 1 if any file failed."""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path

from mmlesion.cli.common import MODEL_HELP, import_frozen, parse_positive_float
from mmlesion.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``mmlesion detect`` to ``parser``."""
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add(
        "inputs",
        nargs="+",
        help="directories or files: DICOM, volumes, 2D images, or a lesion table",
    )
    add(
        "--out",
        required=True,
        metavar="DIR",
        help="output directory for lesions.csv, report.html, sr/, seg/ and more",
    )
    add("--threshold", type=float, help="minimum score (default: the model's threshold)")
    add("--spacing-mm", type=parse_positive_float, help="pixel size of 2D image files")
    add("--slice-interval-mm", type=parse_positive_float, help="slice interval of 2D image files")
    add(
        "--hu-range",
        type=float,
        nargs=2,
        metavar=("MIN", "MAX"),
        help="HU range that the pixel values of 2D image files span",
    )
    add("--body-part", type=str.lower, help="override BodyPartExamined, for example with chest")


def run_command(args: argparse.Namespace) -> int:
    """Run the detector on the inputs, and return 1 if any failed or 0 otherwise."""
    from mmlesion.io.images.series import prefetch_headers

    # A process in which torch has started its threads must not fork.
    paths = [Path(name).expanduser() for name in args.inputs]
    with nullcontext() if "torch" in sys.modules else prefetch_headers(paths):
        import_frozen("mmlesion.apis.inference")
    return _detect_lesions(args)


def _detect_lesions(args: argparse.Namespace) -> int:
    from mmlesion.apis import LesionDetector, detect
    from mmlesion.inference.metadata import make_image_metadata
    from mmlesion.modalities.study_list import DONE, FAILED, SKIPPED
    from mmlesion.visualization.reports.detection import group_reasons
    from mmlesion.visualization.table import make_printable

    metadata = make_image_metadata(
        args.spacing_mm, args.hu_range, args.slice_interval_mm, args.body_part
    )
    detector = LesionDetector(args.model, threshold=args.threshold)
    result = detect(
        detector,
        args.inputs,
        args.out,
        metadata=metadata,
        report_progress=lambda line: print(make_printable(line), flush=True),
    )
    counts = result.inputs["status"].value_counts()
    skipped = group_reasons(result.inputs, SKIPPED, result.names)
    for reason, count, first_name in skipped[:10] if DONE in counts else ():
        suffix = f" and {count - 1:,} more" if count > 1 else ""
        print(make_printable(f"Skipped {first_name}{suffix}: {reason}"))
    for reason, _, _ in group_reasons(result.inputs, FAILED, result.names)[:10]:
        print(f"mmlesion: failed: {make_printable(reason)}", file=sys.stderr)
    print(
        "Files: "
        + ", ".join(f"{counts.get(status, 0):,} {status}" for status in (DONE, SKIPPED, FAILED))
    )
    report = make_printable(result.names.mask_path(result.report))
    print(f"Wrote {report}, with lesions.csv and inputs.csv in the same directory")
    if result.backup_directory:
        backup = make_printable(result.names.mask_path(result.backup_directory))
        print(f"Earlier results that this run does not list were moved to {backup}")
    if DONE not in counts and FAILED not in counts:
        reason, _, first_name = max(skipped, key=lambda row: row[1])
        raise InputError(f"nothing was run, as all inputs were skipped. {first_name}: {reason}")
    return 1 if FAILED in counts else 0
