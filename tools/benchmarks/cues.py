"""Sensitivity of lung-nodule on thick slices and on off-center nodules."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.apis import LesionDetector
from mmlesion.io import read_lesions, select_split
from mmlesion.io.images.ct import read_plane
from mmlesion.io.table.scans import as_scan_table, open_scan
from mmlesion.io.table.schema import PATH, POSITION

_THICK_SLICE_MM = 5
_MAX_SIDE_PX = 256
_EDGE_MARGIN_MM = 8  # from the nodule's edge to the image's


def run_benchmark(data: Path) -> Iterator[str]:
    """Yield sensitivities on the val split of ``data``, whose volumes are crops around nodules."""
    detector = LesionDetector("lung-nodule")
    rows = select_split(read_lesions(data), "val")
    if "slice" not in rows or max(open_scan(Path(rows[PATH].iloc[0])).shape) > _MAX_SIDE_PX:
        return
    nodules = as_scan_table(rows).query("ignore == 0").dropna(subset="x_mm")
    is_detected = pd.DataFrame(
        _detect_variants(detector, nodule) for _, nodule in nodules.iterrows()
    )
    for name, sensitivity in is_detected.mean().items():
        yield f"{sensitivity:.3f} of {len(is_detected)} nodules are found {name}"


def _detect_variants(detector: LesionDetector, nodule: pd.Series) -> dict[str, bool]:
    volume = open_scan(Path(nodule[PATH]))
    assert volume.interval is not None
    hu = np.stack([read_plane(*location) for location in volume.locations])
    _, (center,), _ = volume.locate_points(nodule[POSITION].to_numpy(float)[None])
    pixel_mm = volume.spacing[0]
    radius = nodule["diameter_mm"] / 2 / pixel_mm

    def is_detected(voxels: np.ndarray, interval_mm: float, corner: np.ndarray) -> bool:
        findings = detector(voxels, spacing_mm=pixel_mm, slice_interval_mm=interval_mm)
        centers = findings[["cx", "cy"]].to_numpy() + corner
        return bool((np.linalg.norm(centers - center, axis=1) < radius).any())

    corner = (center - radius - _EDGE_MARGIN_MM / pixel_mm).clip(min=0).astype(int)
    slabs = np.array_split(hu, max(1, round(len(hu) * volume.interval / _THICK_SLICE_MM)))
    thick_slices = np.stack([slab.mean(0) for slab in slabs])
    return {
        "as they are": is_detected(hu, volume.interval, 0 * corner),
        "near a corner": is_detected(hu[:, corner[1] :, corner[0] :], volume.interval, corner),
        f"in slices of about {_THICK_SLICE_MM} mm": is_detected(
            thick_slices, _THICK_SLICE_MM, 0 * corner
        ),
    }
