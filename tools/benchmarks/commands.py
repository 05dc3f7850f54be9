"""End-to-end time and peak memory of each command, on a small input and a 10x larger one."""

import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pydicom

from mmlesion.datasets.phantoms import write_ct_phantoms
from mmlesion.geometry import ellipse_to_box
from mmlesion.io import BOX, ELLIPSE, read_lesions, select_split, write_table
from mmlesion.io.images.raster import HU_OFFSET, read_pixels
from mmlesion.io.table.shapes import get_ellipses
from mmlesion.visualization.table import Table

_SLICE_COUNT = 50
_STEP_COUNT = 10
_PREDICTIONS_PER_IMAGE = 30
_SERIES_LENGTH = 30
_STUDY_COUNT = 5
# A child's peak RSS starts at its parent's, so measure from a small intermediate process.
_PEAK_RSS_SCRIPT = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
_DETECT_SCRIPT = (
    "import sys, pathlib; from mmlesion.apis import LesionDetector;"
    "detector = LesionDetector(sys.argv[1], threshold=0);"
    "[detector(path, spacing_mm=0.7) for path in pathlib.Path(sys.argv[2]).glob('*.png')]"
)


def run_benchmark(directory: Path, data: str | None) -> Iterator[str]:
    """Yield the table. ``data`` is for ``eval``, by default as large as DeepLesion's test set."""
    source = write_ct_phantoms(directory / "phantoms", {"train": 5}, size=512)
    small, large = (
        dict(_measure_commands(directory / f"x{scale}", scale, source, data)) for scale in (1, 10)
    )
    rows = [[name, small[name], large[name]] for name in small]
    export_arguments = "export", "lung-nodule", "--out", directory / "model.onnx"
    rows.append(["`export`", _measure_and_format("-m", "mmlesion", *export_arguments), ""])
    rows.append(
        ["`demo`", _measure_and_format("-m", "mmlesion", "demo", "--out", directory / "demo"), ""]
    )
    print_arguments = "print-config", "ellipse_rcnn_slim_ct"
    rows.append(["`print-config`", _measure_and_format("-m", "mmlesion", *print_arguments), ""])
    rows.append(["`--help`", _measure_and_format("-m", "mmlesion", "--help"), ""])
    yield f"\n{Table('', [['', 'small', 'ten times as much'], *rows]).to_markdown()}".replace(
        "\\`", "`"
    )


def _measure_commands(
    directory: Path, scale: int, source: Path, data: str | None
) -> Iterator[tuple[str, str]]:
    def measure_command(*arguments: str | Path) -> str:
        return _measure_and_format("-m", "mmlesion", *arguments)

    slices = _write_image_copies(source, directory, _SLICE_COUNT * scale)
    model = directory / "model.safetensors"
    yield f"`check`, {_SLICE_COUNT} slices", measure_command("check", slices)
    yield (
        f"`split`, {_SLICE_COUNT} slices",
        measure_command("split", slices, "--out", directory / "split.csv"),
    )
    yield (
        f"`convert`, {_SLICE_COUNT} slices",
        measure_command("convert", slices, "--out", directory / "table.csv"),
    )
    yield (
        f"`plan`, {_SLICE_COUNT} slices",
        measure_command("plan", slices, "--out", directory / "planned.py"),
    )
    browse_arguments = (
        "browse",
        "ellipse_rcnn_slim_ct",
        "--data",
        slices,
        "--out",
        directory / "samples",
    )
    yield f"`browse`, {_SLICE_COUNT} slices", measure_command(*browse_arguments)
    steps = (
        "--cfg-options",
        "train_cfg.max_epochs=1",
        f"train_cfg.epoch_steps={_STEP_COUNT * scale}",
    )
    train_arguments = (
        "train",
        "ellipse_rcnn_slim_ct",
        "--data",
        slices,
        "--work-dir",
        directory,
        *steps,
    )
    yield (
        f"`train`, {_SLICE_COUNT} slices and {_STEP_COUNT} steps",
        measure_command(*train_arguments),
    )
    yield (
        f"`test`, {_SLICE_COUNT} slices",
        measure_command("test", "ellipse_rcnn_slim_ct", model, "--data", slices, "--split", "all"),
    )
    yield (
        f"`LesionDetector`, {_SLICE_COUNT} slices, with import",
        _measure_and_format("-c", _DETECT_SCRIPT, model, directory),
    )

    series = _write_dicom_series(source.parent, directory / "series", _SERIES_LENGTH * scale)
    detect_arguments = "detect", "lung-nodule", series, "--out", directory / "detected"
    yield f"`detect`, a series of {_SERIES_LENGTH} slices", measure_command(*detect_arguments)
    scans = directory / "scans.csv"
    scans.write_text("image,split,x_mm,y_mm,z_mm,diameter_mm\nseries,train,180,180,10,8\n")
    mine_arguments = "mine", "lung-nodule", scans, "--out", directory / "mined.csv"
    yield f"`mine`, a series of {_SERIES_LENGTH} slices", measure_command(*mine_arguments)
    for study in range(_STUDY_COUNT * scale):
        _write_dicom_series(source.parent, directory / "studies" / str(study), 5)
    detect_arguments = "detect", "lung-nodule", directory / "studies", "--out", directory / "batch"
    yield f"`detect`, {_STUDY_COUNT} studies of 5 slices", measure_command(*detect_arguments)

    annotations, predictions = _write_evaluation_files(
        directory, data, _PREDICTIONS_PER_IMAGE * scale
    )
    description = f"{_PREDICTIONS_PER_IMAGE} predictions an image"
    yield f"`eval`, {description}", measure_command("eval", annotations, predictions)
    yield (
        f"`eval --out`, {description}",
        measure_command("eval", annotations, predictions, "--out", directory / "report"),
    )
    yield (
        f"`compare`, two files of {description}",
        measure_command("compare", annotations, predictions, predictions),
    )


def _write_image_copies(source: Path, directory: Path, count: int) -> Path:
    table = read_lesions(source).drop(columns=["split", "slice_interval_mm"])
    originals = list(table.groupby("image"))
    tables = []
    directory.mkdir(parents=True)
    for index in range(count):
        name, rows = originals[index % len(originals)]
        (directory / f"copy_{index}.png").write_bytes((source.parent / name).read_bytes())
        tables.append(rows.assign(image=f"copy_{index}.png", patient=index))
    write_table(pd.concat(tables), directory / "lesions.csv")
    return directory / "lesions.csv"


def _write_dicom_series(phantoms: Path, directory: Path, count: int) -> Path:
    """Write ``count`` DICOM slices, cycling through the five-slice phantoms."""
    directory.mkdir(parents=True)
    dataset: Any = pydicom.Dataset()
    dataset.update({"SOPClassUID": pydicom.uid.CTImageStorage, "Modality": "CT"})
    dataset.update(
        {f"{level}InstanceUID": pydicom.uid.generate_uid() for level in ("Study", "Series")}
    )
    dataset.update({"RescaleSlope": 1, "RescaleIntercept": -HU_OFFSET, "PixelSpacing": [0.7, 0.7]})
    dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    for index, path in zip(range(count), cycle(sorted(phantoms.glob("*/*.png")))):
        dataset.set_pixel_data(read_pixels(path), "MONOCHROME2", 16)
        dataset.ImagePositionPatient = [0, 0, index]
        dataset.save_as(directory / f"{index}.dcm", enforce_file_format=True)
    return directory


def _write_evaluation_files(
    directory: Path, data: str | None, predictions_per_image: int
) -> tuple[str, Path]:
    rng = np.random.default_rng(0)
    if data is None:
        lesions = rng.uniform([50, 50, 8, 4, -90], [460, 460, 25, 8, 90], (4_817, 5))
        table = pd.DataFrame(lesions, columns=ELLIPSE).rename_axis("image").reset_index()
        write_table(table.assign(patient=table["image"] // 7), data := str(directory / "truth.csv"))
    images = select_split(read_lesions(data), "test").dropna(subset="cx").drop_duplicates("image")
    predictions = images.loc[
        images.index.repeat(predictions_per_image), ["image", *ELLIPSE]
    ].reset_index(drop=True)
    # 10% of the detections are near their lesion, and the rest are widely scattered.
    is_near = rng.random(len(predictions)) < 0.1
    predictions[["cx", "cy"]] += rng.normal(
        0, np.where(is_near, 3, 120)[:, None], (len(predictions), 2)
    )
    predictions["score"] = rng.random(len(predictions)) ** np.where(is_near, 1, 4)
    predictions[BOX] = ellipse_to_box(get_ellipses(predictions))
    predictions[["long_mm", "short_mm"]] = predictions[["a", "b"]] * 1.6
    write_table(
        predictions.astype(dict.fromkeys(predictions.columns[1:], "float32")),
        directory / "found.csv",
    )
    return data, directory / "found.csv"


def _measure_and_format(*arguments: str | Path) -> str:
    return "{:.1f} s, {:.2f} GB".format(*measure_time_and_memory(*arguments))


def measure_time_and_memory(*arguments: str | Path) -> tuple[float, float]:
    """Run Python with ``arguments``, and return the duration in seconds and peak RSS in GB."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _PEAK_RSS_SCRIPT, sys.executable, *map(str, arguments)]
    kibibytes = int(subprocess.run(command, check=True, capture_output=True).stdout)
    return time.perf_counter() - start, kibibytes * 1024 / 1e9
