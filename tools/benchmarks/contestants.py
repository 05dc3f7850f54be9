"""A common interface to mmlesion and its peers: train, predict the test split, measure latency."""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
import pandas as pd
import torch
from mmengine.config import Config

from mmlesion.apis import LesionDetector
from mmlesion.checkpoint.run_record import MODEL_FILE, PREDICTIONS_FILE
from mmlesion.errors import InputError
from mmlesion.geometry import ellipse_to_outline
from mmlesion.io import BOX, ELLIPSE, read_lesions, select_split, write_table
from mmlesion.io.images.raster import read_pixels, read_raster_shape
from mmlesion.io.table.schema import (
    compute_image_indices,
    get_unique_images,
    is_target,
    make_table_records,
)
from mmlesion.io.table.shapes import get_boxes, get_ellipses
from mmlesion.modalities import CT, get_modality
from mmlesion.modalities.mammography.pairing import group_breast_views


@dataclass(frozen=True)
class Task:
    """A dataset, training time in minutes, and device."""

    data: Path
    minutes: float
    device: str

    @cached_property
    def is_ct(self) -> bool:
        return isinstance(get_modality(read_lesions(self.data)), CT)

    def get_records(self, split: str) -> list[dict[str, Any]]:
        """Return one record per image of ``split``."""
        return make_table_records(select_split(read_lesions(self.data), split))

    def get_view_pairs(self) -> list[dict[str, str]]:
        """Return the paths by view of each test breast that has both views."""
        images = get_unique_images(select_split(read_lesions(self.data), "test"))
        records = make_table_records(images)
        return [
            {records[index]["view"]: records[index]["img_path"] for index in views}
            for views in group_breast_views(images)
            if len(views) == 2
        ]


@dataclass(frozen=True)
class MMLesionRunner:
    """A runner for a config that ``mmlesion train`` supports."""

    config: Config

    def train(self, task: Task, seed: int, directory: Path) -> None:
        self.config.dump(config := directory / "contestant.py")
        options = ["--minutes", task.minutes, "--seed", seed, "--work-dir", directory]
        for command in (
            ["train", config, *options],
            ["test", config, directory / MODEL_FILE, "--out", directory / PREDICTIONS_FILE],
        ):
            _run_logged(
                [sys.executable, "-m", "mmlesion", *command, "--data", task.data], directory
            )

    def measure_latency(self, task: Task, directory: Path) -> float:
        """Return the median seconds from file to table, per test slice or pair of views."""
        detector = LesionDetector(directory / MODEL_FILE, device=task.device)
        if task.is_ct:
            calls = [
                partial(detector, record["img_path"], **_get_image_metadata(record))
                for record in task.get_records("test")
            ]
        else:
            calls = [partial(detector, views) for views in task.get_view_pairs()]
        return statistics.median(timeit(call, number=1) for call in calls)


@dataclass(frozen=True)
class YoloRunner:
    """A runner for YOLO11n from random weights (oriented for CT), in the ``python`` environment."""

    python: str

    def train(self, task: Task, seed: int, directory: Path) -> None:
        for split in "train", "val":
            _write_yolo_split(task, split, directory)
        layout = {"path": str(directory), "train": "images/train", "val": "images/val"}
        (directory / "data.yaml").write_text(json.dumps(layout | {"names": ["lesion"]}))
        detections = self._run_script("train", task, seed, directory)["found"]
        tables = []
        for record, rows in zip(task.get_records("test"), detections, strict=True):
            values = np.reshape(rows, (-1, 7 if task.is_ct else 6))
            if task.is_ct:  # the ellipse inscribed in each rotated rectangle
                table = pd.DataFrame(values[:, :5] * [1, 1, 0.5, 0.5, 180 / np.pi], columns=ELLIPSE)
            else:
                table = pd.DataFrame(values[:, :4], columns=BOX)
                table = table[(table["x2"] > table["x1"]) & (table["y2"] > table["y1"])]
            table["score"] = pd.Series(values[:, -2])
            tables.append(
                (table if len(table) else table.reindex([0])).assign(image=record["image"])
            )
        write_table(pd.concat(tables), directory / PREDICTIONS_FILE)

    def measure_latency(self, task: Task, directory: Path) -> float:
        """Return the median seconds per test slice, or twice that for a pair of views."""
        return self._run_script("time", task, 0, directory)["seconds"] * (1 if task.is_ct else 2)

    def _run_script(self, action: str, task: Task, seed: int, directory: Path) -> dict[str, Any]:
        job = {
            "folder": str(directory),
            "data": str(directory / "data.yaml"),
            "images": [record["img_path"] for record in task.get_records("test")],
            "oriented": task.is_ct,
            "size": 512 if task.is_ct else 256,
            "nms": 0.3,
            "minutes": task.minutes,
            "seed": seed,
            "device": task.device,
            "threads": torch.get_num_threads(),
        }
        (directory / "job.json").write_text(json.dumps(job))
        script = Path(__file__).with_name("yolo_script.py")
        # -I keeps this directory off the script's sys.path.
        command = [self.python, "-I", script, action, directory / "job.json"]
        _run_logged(command, directory, YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(directory))
        return json.loads((directory / f"{action}.json").read_text())


def _get_image_metadata(record: dict[str, Any]) -> dict[str, Any]:
    hu_range = (record["hu_min"], record["hu_max"]) if "hu_min" in record else None
    return {"spacing_mm": record["spacing"][0], "hu_range": hu_range}


def _write_yolo_split(task: Task, split: str, directory: Path) -> None:
    """Write ``split`` in YOLO format. It has no ignore flag, so ignored lesions are background."""
    table = select_split(read_lesions(task.data), split)
    if task.is_ct:
        axis_endpoints = ellipse_to_outline(get_ellipses(table), 4)
        points = (
            axis_endpoints + np.roll(axis_endpoints, -1, 1) - axis_endpoints.mean(1, keepdims=True)
        )
    else:
        low, high = np.split(get_boxes(table), 2, -1)
        points = np.stack([(low + high) / 2, high - low], 1)
    image_indices = np.where(is_target(table), compute_image_indices(table), -1)
    for subdirectory in "images", "labels":
        (directory / subdirectory / split).mkdir(parents=True, exist_ok=True)
    for index, record in enumerate(make_table_records(table)):
        source = Path(record["img_path"])
        if read_pixels(source).dtype != np.uint8:
            raise InputError(f"--yolo requires uint8 images, but {source} is not 8-bit")
        # Copy the file, because YOLO rewrites images that it considers corrupt.
        (directory / "images" / split / f"{index}{source.suffix}").write_bytes(source.read_bytes())
        normalized_points = (points[image_indices == index] / read_raster_shape(source)[::-1]).clip(
            0, 1
        )
        lines = [
            " ".join(["0", *map(str, coordinates.ravel())]) for coordinates in normalized_points
        ]
        (directory / "labels" / split / f"{index}.txt").write_text("\n".join(lines))


def _run_logged(command: list[Any], directory: Path, **environment: str) -> None:
    with (directory / "log.txt").open("a") as log:
        process = subprocess.run(
            list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment
        )
    if process.returncode:
        raise InputError(f"{directory.name} failed:\n{(directory / 'log.txt').read_text()[-2000:]}")
