"""``mmlesion demo``: an end-to-end run from image files to a report, on generated phantoms."""

from collections.abc import Callable
from pathlib import Path

from mmlesion.apis.testing import test
from mmlesion.apis.training import train
from mmlesion.datasets.phantoms import write_ct_phantoms, write_mammo_phantoms
from mmlesion.evaluation import Scores
from mmlesion.io.files import StrPath
from mmlesion.io.outputs import open_output_directory
from mmlesion.visualization import write_report

_PATIENT_COUNTS = {
    "ct": {"train": 100, "val": 20, "test": 40},
    "mammo": {"train": 700, "val": 60, "test": 100},
}
_DEMOS: dict[str, tuple[Callable[..., Path], str, str]] = {
    "ct": (write_ct_phantoms, "ellipse_rcnn_slim_ct_demo", "Demo on CT phantoms"),
    "mammo": (
        write_mammo_phantoms,
        "ellipse_rcnn_slim_mammo_demo",
        "Demo on two-view mammogram phantoms",
    ),
}
_REPORT_NOTE = "These are phantoms, held out from training. The results do not apply to patients."


def write_demo_data(kind: str, directory: StrPath) -> Path:
    """Write the phantoms of the ``"ct"`` or ``"mammo"`` demo, and return their lesion table."""
    return _DEMOS[kind][0](directory, _PATIENT_COUNTS[kind])


def demo(kind: str, out: StrPath, *, minutes: float | None = None) -> tuple[Scores, Path]:
    """Generate phantoms, train and test, and return the scores and the report's path."""
    _, config, title = _DEMOS[kind]
    with open_output_directory(out, "demo"):
        data = write_demo_data(kind, Path(out, "phantoms"))
        model = train(config, data, work_dir=out, minutes=minutes)
        result = test(config, model, data, out=Path(out, "predictions.csv"))
        assert result is not None
        return result.scores, write_report(result.scores, out, title=title, note=_REPORT_NOTE)
