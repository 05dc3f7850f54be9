"""Rasterization of a scan's findings, as stacked ellipses, to a label map on its grid."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.geometry import compute_squared_mahalanobis
from mmlesion.io.files import write_atomically
from mmlesion.io.images.volume_files import get_slice_axes, is_volume_file, open_voxel_file
from mmlesion.io.images.voxel_file import RAS_TO_LPS
from mmlesion.io.table.shapes import get_boxes, get_ellipses

DESCRIPTION = "mmlesion findings as stacked ellipses, not outlines"


def make_label_map(
    sections: pd.DataFrame, slices: Sequence[int], shape: tuple[int, int]
) -> np.ndarray:
    """Rasterize ``sections`` to ``[len(slices), H, W]`` of ``lesion_id``.

    Where findings overlap, the better one (the lower ``lesion_id``) takes precedence.
    """
    labels = np.zeros((len(slices), *shape), np.min_scalar_type(max([0, *sections["lesion_id"]])))
    sections = sections.sort_values("lesion_id", ascending=False)
    plane_indices = pd.Index(slices).get_indexer(sections["slice"])
    size = np.array(shape[::-1])
    columns = plane_indices, sections["lesion_id"], get_ellipses(sections), get_boxes(sections)
    for plane_index, lesion_id, ellipse, box in zip(*columns, strict=True):
        left, top = box[:2].astype(int).clip(0, size - 1)
        right, bottom = (box[2:].astype(int) + 1).clip(1, size)
        centers = np.mgrid[left:right, top:bottom].T + 0.5
        distances = compute_squared_mahalanobis(centers, ellipse)
        is_inside = distances <= max(1, distances.min())  # every finding gets at least one pixel
        labels[plane_index, top:bottom, left:right][is_inside] = lesion_id
    return labels


def write_nifti(path: Path, labels: np.ndarray, source: Path, voxel_mm: Sequence[float]) -> None:
    """Write ``labels`` ``[Z, H, W]`` with the geometry of ``source``, or else ``voxel_mm``.

    ``voxel_mm`` is the (x, y, z) spacing.
    """
    import nibabel
    from isal import igzip

    axes = [2, 1, 0]
    affine = np.diag([*(1 if math.isnan(mm) else mm for mm in voxel_mm), 1])
    if is_volume_file(source):
        file = open_voxel_file(source)
        axes = get_slice_axes(file)
        assert file.affine is not None
        affine = file.affine
    image = nibabel.Nifti1Image(labels.transpose(*np.argsort(axes)), RAS_TO_LPS @ affine)
    image.set_qform(image.affine, code=1)
    image.header.set_xyzt_units("mm")
    image.header.set_intent("label")
    image.header["descrip"] = DESCRIPTION
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(igzip.compress(image.to_bytes(), mtime=0))
