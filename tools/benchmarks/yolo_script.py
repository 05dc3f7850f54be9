"""The Ultralytics YOLO baseline. It is AGPL, so it runs in a separate environment from mmlesion.

Usage: python yolo_script.py train|time JOB.json
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any


def main(action: str, job: dict[str, Any]) -> None:
    """Train if ``action`` is ``train``, and write the detections and latency to ``ACTION.json``."""
    os.environ.update(YOLO_OFFLINE="true", OMP_NUM_THREADS=str(job["threads"]))
    import torch
    from ultralytics import YOLO

    def use_all_cores(model: Any) -> Any:  # by default YOLO leaves one core idle
        for event in "on_train_start", "on_predict_start":
            model.add_callback(event, lambda _: torch.set_num_threads(job["threads"]))
        return model

    directory = Path(job["folder"])
    common_options = {"imgsz": job["size"], "device": job["device"]}
    if action == "train":
        use_all_cores(YOLO("yolo11n-obb.yaml" if job["oriented"] else "yolo11n.yaml")).train(
            data=job["data"],
            time=job["minutes"] / 60,
            seed=job["seed"],
            project=directory,
            name="run",
            exist_ok=True,
            pretrained=False,
            # The defaults assume hundreds of epochs, and would spend the entire run in warmup.
            batch=8,
            nbs=8,
            optimizer="AdamW",
            lr0=0.002,
            warmup_epochs=0.5,
            warmup_bias_lr=0.0,
            flipud=0.5,
            scale=0.25,
            close_mosaic=0,
            cache="ram",
            val=False,
            plots=False,
            amp=False,  # its check of mixed precision downloads a model
            deterministic=False,
            **common_options,
        )
    model = use_all_cores(YOLO(directory / "run/weights/last.pt"))
    detections = []
    durations = []
    for image in job["images"]:
        start = time.perf_counter()
        result = model.predict(image, conf=0.001, iou=job["nms"], verbose=False, **common_options)[
            0
        ]
        detections.append((result.obb if job["oriented"] else result.boxes).data.tolist())
        durations.append(time.perf_counter() - start)
    output = {"found": detections, "seconds": statistics.median(durations)}
    (directory / f"{action}.json").write_text(json.dumps(output))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(Path(sys.argv[2]).read_text()))
