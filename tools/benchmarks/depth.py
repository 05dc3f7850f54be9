"""Difference in a mass's depth between its two views, for each definition of depth."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.io import read_lesions
from mmlesion.modalities.mammography.loading import read_breast

_IMAGE_SIZE = 416


def run_benchmark(data: Path) -> Iterator[str]:
    """Yield statistics of the train and val masses that have a pixel size and both views.

    A mass is matched between its views by ``lesion_id``.
    """
    table = read_lesions(data)
    if not {"view", "lesion_id", "spacing_mm", "split"} <= set(table):
        return
    table = table.query("split != 'test'").dropna(subset=["lesion_id", "spacing_mm"])
    depths = pd.DataFrame(map(_compute_depths_mm, table.to_dict("records")), table.index)
    by_view = depths.groupby([table["view"], table["lesion_id"]]).first()
    differences = (by_view.loc["CC"] - by_view.loc["MLO"]).dropna().abs()
    for name, difference in differences.items():
        summary = (
            f"median {difference.median():.1f} mm, 90% within {difference.quantile(0.9):.1f} mm"
        )
        yield f"Depth difference between the views of {len(difference)} masses, {name}: {summary}"


def _compute_depths_mm(row: dict) -> dict[str, float]:
    breast = read_breast(Path(row["resolved_path"]), _IMAGE_SIZE)
    center = (breast["matrix"] @ [row["cx"], row["cy"], 1])[:2]
    nipple, direction = breast["axes"][int(row["view"] == "MLO")]
    depths_px = {
        "from the image's edge": center[0],
        "straight from the nipple": np.linalg.norm(nipple - center),
        "along the nipple's axis": (nipple - center) @ direction,
    }
    pixel_mm = row["spacing_mm"] * breast["shape"].max() / _IMAGE_SIZE
    return {name: length * pixel_mm for name, length in depths_px.items()}
