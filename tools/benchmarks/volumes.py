"""Time to read a full scan's mask, and to load training samples from compressed volumes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import nibabel
import numpy as np

from benchmarks import get_synchronized_time, measure_seconds
from mmlesion.datasets.transforms import LoadCT
from mmlesion.io import read_lesions

_SIDE_PX = 512
_LARGE_SLICE_COUNT = 300
_SMALL_SLICE_COUNT = 30
_AFFINE = np.diag([-0.7, -0.7, 1, 1])


def run_benchmark(directory: Path) -> Iterator[str]:
    """Yield the load time of a ``.nii.gz`` slice, and the cold and cached read time of a mask."""
    rng = np.random.default_rng(0)
    plane = rng.normal(-800, 30, (_SIDE_PX, _SIDE_PX, 1)).astype(np.int16)
    durations_ms = []
    for slice_count in _SMALL_SLICE_COUNT, _LARGE_SLICE_COUNT:
        paths = [directory / f"ct{slice_count}_{index}.nii.gz" for index in range(2)]
        for path in paths:
            nibabel.Nifti1Image(plane.repeat(slice_count, 2), _AFFINE).to_filename(path)
        samples = [(paths[index % 2], int(rng.integers(slice_count))) for index in range(200)]
        durations_ms.append(1000 * measure_seconds(partial(_load_slices, samples)) / len(samples))
    small_ms, large_ms = durations_ms
    yield (
        f"A slice of .nii.gz: {small_ms:.2f} ms from {_SMALL_SLICE_COUNT} slices, "
        f"{large_ms:.2f} from {_LARGE_SLICE_COUNT}"
    )

    x, y, z = np.ogrid[:_SIDE_PX, :_SIDE_PX, :_LARGE_SLICE_COUNT]
    mask = np.zeros((_SIDE_PX, _SIDE_PX, _LARGE_SLICE_COUNT), np.uint8)
    for cx, cy, cz, radius in rng.uniform([60, 60, 30, 4], [450, 450, 270, 25], (10, 4)):
        mask[(x - cx) ** 2 + (y - cy) ** 2 + (z - cz) ** 2 < radius**2] = 1
    for dtype in np.uint8, np.float64:
        flipped = nibabel.as_closest_canonical(nibabel.Nifti1Image(mask.astype(dtype), _AFFINE))
        flipped.to_filename(directory / "mask.nii.gz")
        (table := directory / "scan.csv").write_text(f"image,mask\n{paths[0].name},mask.nii.gz")
        start = get_synchronized_time()
        read_lesions(table)
        cold_seconds = get_synchronized_time() - start
        cached_seconds = measure_seconds(partial(read_lesions, table))
        yield (
            f"A flipped {dtype.__name__} mask, {_LARGE_SLICE_COUNT} slices: "
            f"{cold_seconds:.2f} s, then {cached_seconds:.2f} s"
        )


def _load_slices(samples: list[tuple[Path, int]]) -> None:
    transform = LoadCT()
    for path, index in samples:
        transform({"img_path": str(path), "slice": index})
