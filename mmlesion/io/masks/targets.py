"""Mask targets for the images that a table's rows refer to."""

from collections.abc import Sequence
from pathlib import Path

from mmlesion.io.images.dicom import is_dicom, read_dicom_shape
from mmlesion.io.images.raster import count_pages, read_raster_shape
from mmlesion.io.images.series import find_slice_volume, find_volumes, get_header, open_series
from mmlesion.io.images.volume_files import is_volume_file, open_volume
from mmlesion.io.masks.segments import Target
from mmlesion.structures.volume import Volume, check_slice_count


def list_targets(images: Sequence[Path]) -> dict[Path, Target]:
    """Return each image's target. Slices of one DICOM series share one, even across directories."""
    slices = [path for path in images if _is_ct_slice(path)]
    sibling_files = (
        file for directory in {path.parent for path in slices} for file in directory.iterdir()
    )
    targets: dict[Path, Target] = {}
    for target in map(_volume_to_target, find_volumes(sibling_files)):
        targets |= {path: target for path, _ in target.locations}
    return {path: targets.get(path) or _make_target(path) for path in images}


def _is_ct_slice(path: Path) -> bool:
    return path.is_file() and is_dicom(path) and len(get_header(path).frames) == 1


def _make_target(path: Path) -> Target:
    if path.is_dir():
        return _volume_to_target(open_series(path))
    if not path.exists():
        return Target([(path, None)], None)
    if is_volume_file(path):
        return _volume_to_target(open_volume(path))
    if is_dicom(path):
        if get_header(path).frames:
            return _volume_to_target(find_slice_volume(path, 0)[0])
        return Target([(path, None)], read_dicom_shape(path))
    check_slice_count(path, page_count := count_pages(path))
    locations = [(path, page if page_count > 1 else None) for page in range(page_count)]
    return Target(locations, read_raster_shape(path))


def _volume_to_target(volume: Volume) -> Target:
    return Target(volume.locations, volume.shape, volume)
