"""Label map masks: raster images, stacks, NIfTI, MetaImage, NRRD and ``.seg.nrrd``."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from mmlesion.errors import InputError, format_truncated_list
from mmlesion.io.images.volume_files import (
    get_slice_axes,
    is_volume_file,
    load_layers,
    open_voxel_file,
)
from mmlesion.io.images.voxel_file import VoxelFile
from mmlesion.io.masks.patches import Patch
from mmlesion.io.masks.segments import SCALED, Lesion, Mask, Segment, Target, check_lesion_count
from mmlesion.io.masks.shapes import compute_mask_scale, scale_shape
from mmlesion.io.masks.values import as_labels, read_planes

_RESAMPLED = "the mask is on another grid than its image, and was placed by its own geometry"
_BY_INDEX = "the mask has no geometry of its own, and was placed voxel by voxel"
_OTHER_ORIGIN = "the mask has another origin than its image, and was placed voxel by voxel"

LesionMapper = Callable[[Patch], Lesion]


def read_label_map(
    path: Path, target: Target, names: Mapping[str, Sequence[int]], pairs_by_index: bool
) -> Mask:
    """Read the label map at ``path`` as a mask on ``target``.

    ``names`` and ``pairs_by_index`` are the fields of ``MaskOptions``.
    """
    file = open_voxel_file(path) if is_volume_file(path) else None
    layers = read_planes(path)[None] if file is None else load_layers(path)
    affine = _get_slice_affine(file)
    notes = []
    if pairs_by_index and file is not None and (image := _get_paired_image(path, file, target)):
        affines = [header.affine for header in (file, image) if header.affine is not None]
        if len(affines) == 2 and not np.allclose(affines[0], affines[1], atol=0.01):
            notes.append(_OTHER_ORIGIN)
        # Restore the file's axis order, then apply the image's (slice, row, column) order.
        layers = layers.transpose(0, *1 + np.argsort(get_slice_axes(file))[get_slice_axes(image)])
        affine = _get_slice_affine(image)
    map_lesion, alignment_notes = _make_lesion_mapper(path, layers.shape[1:], affine, target)
    notes += alignment_notes
    named_segments = [
        (name, 0, tuple(values)) for name, values in names.items()
    ] or _parse_slicer_segments(file)
    if len(layers) > 1 and not any(layer for _, layer, _ in named_segments):
        raise InputError(
            f"the mask {path} has {len(layers)} channels or time points, expected one 3D volume"
        )

    segments = []
    voxel_ml = 0 if affine is None else abs(np.linalg.det(affine)) / 1000
    for layer_index, layer in enumerate(layers):
        if (labels := _extract_labels(layer, file, path)) is None:
            continue
        counts = pd.Series(labels.voxels[labels.voxels != 0]).value_counts().sort_index()
        check_lesion_count(len(counts), path)
        regions = [
            (name, values)
            for name, segment_layer, values in named_segments
            if segment_layer == layer_index
        ]
        unnamed_values = counts.index.difference(
            [value for _, values in regions for value in values]
        )
        if names and len(unnamed_values):
            raise InputError(
                f"the mask {path} has the values {format_truncated_list(unnamed_values)}, "
                "without a name"
            )
        regions += [("", (value,)) for value in unnamed_values.tolist()]
        for name, values in regions:
            if voxel_count := counts[counts.index.isin(values)].sum():
                extract_lesions = partial(_extract_lesions, labels, values, map_lesion, path)
                segments.append(Segment(name, values, extract_lesions, voxel_count * voxel_ml))
    slice_count = len(target.locations) if _RESAMPLED in notes else layers.shape[1]
    return Mask(segments, notes, slice_count)


def _get_paired_image(path: Path, mask: VoxelFile, target: Target) -> VoxelFile | None:
    """Return the header of the mask's image, if the two can be paired voxel by voxel.

    Where their axes differ, indices and geometry would give different lesions, which is an error.
    """
    image_path = target.locations[0][0]
    if target.volume is None or not is_volume_file(image_path):
        return None
    image = open_voxel_file(image_path)
    if image.shape[:3] != mask.shape[:3]:
        return None
    assert image.affine is not None
    if mask.affine is None or np.array_equal(np.abs(mask.affine), np.eye(4)):
        return image
    mask_axes, image_axes = (
        affine[:3, :3].T.round(3) + 0 for affine in (mask.affine, image.affine)
    )
    if not np.allclose(mask_axes, image_axes, rtol=0.01, atol=0.01):
        raise InputError(
            f"the mask {path} has the voxel axes {mask_axes.tolist()}, and its image "
            f"{image_axes.tolist()}. nnU-Net pairs voxels by index: save it with its image's affine"
        )
    return image


def _extract_labels(layer: np.ndarray, file: VoxelFile | None, path: Path) -> Patch | None:
    """Return the integer labels of ``layer``, cropped to the nonzero voxels, or None."""
    if file is not None and file.intercept:
        layer = layer * np.float32(file.slope) + np.float32(file.intercept)
        layer[np.abs(layer) < 0.01] = 0
    if (patch := Patch.from_nonzero(layer)) is None:
        return None
    values = patch.voxels
    if file is not None and file.slope != 1 and not file.intercept:
        values = values * np.float32(file.slope)
    labels = as_labels(values, path)
    fills_corners = labels.shape == layer.shape and labels[:, [0, 0, -1, -1], [0, -1, 0, -1]].all()
    if fills_corners and not labels.all() and np.mean(labels > 0) > 0.5:
        raise InputError(f"the mask {path} appears to be inverted: its background must be 0")
    return Patch(labels, patch.corner) if labels.any() else None


def _extract_lesions(
    labels: Patch, values: Sequence[int], map_lesion: LesionMapper, path: Path
) -> list[Lesion]:
    is_set = np.logical_or.reduce([labels.voxels == value for value in values])
    region = Patch.from_nonzero(is_set, labels.corner.tolist())
    return [] if region is None else list(map(map_lesion, region.split_components(path)))


def _get_slice_affine(file: VoxelFile | None) -> np.ndarray | None:
    """Return the affine from (slice, y, x) indices to patient coordinates, or None."""
    if file is None or file.affine is None:
        return None
    return file.affine[:, [*get_slice_axes(file), 3]]


def _make_lesion_mapper(
    path: Path, shape: tuple[int, ...], affine: np.ndarray | None, target: Target
) -> tuple[LesionMapper, list[str]]:
    """Return a function that maps a mask component to a lesion on ``target``, and its notes."""
    volume = target.volume
    if target.shape is None:
        return Patch.fit_shapes, []
    is_same_size = shape == (len(target.locations), *target.shape)
    notes = []
    if volume is not None and affine is not None:
        origins = affine[:3, 3] + np.arange(shape[0])[:, None] * affine[:3, 0]
        if is_same_size and volume.has_grid(origins, affine[:3, [2, 1]].T):
            return Patch.fit_shapes, []
        # Scripts often save a mask with the identity affine, which carries no geometry.
        is_identity = np.array_equal(np.abs(affine), np.eye(4)[:, [2, 1, 0, 3]])
        if not is_identity:
            return lambda component: component.resample_to_grid(
                volume, affine, path
            ).fit_shapes(), [_RESAMPLED]
    if volume is not None and shape[0] > 1:
        # The slices of a series are ordered only by position.
        if not is_same_size or not is_volume_file(target.locations[0][0]):
            raise InputError(
                f"the mask {path} has no geometry, and cannot be placed: save it with its image's "
                "affine"
            )
        notes.append(_BY_INDEX)
    elif shape[0] > 1 and len(target.locations) not in (1, shape[0]):
        raise InputError(
            f"the mask {path} has {shape[0]:,} slices and its image {len(target.locations):,}, so "
            "it cannot be placed"
        )
    scale = compute_mask_scale(shape[1:], target.shape, path)
    if (scale != 1).any():
        notes.append(SCALED)
    return lambda component: {
        index: scale_shape(lesion_shape, scale)
        for index, lesion_shape in component.fit_shapes().items()
    }, notes


def _parse_slicer_segments(file: VoxelFile | None) -> list[tuple[str, int, tuple[int, ...]]]:
    """Return each segment's name, layer and value. Old files have one layer each, and no values."""
    fields = file.fields if file else {}
    indices = {
        int(match[1]) for key in fields if (match := re.fullmatch(r"Segment(\d+)_(ID|Name)", key))
    }
    return [
        (
            fields.get(f"Segment{index}_Name", ""),
            int(fields.get(f"Segment{index}_Layer", index)),
            (int(fields.get(f"Segment{index}_LabelValue", 1)),),
        )
        for index in sorted(indices)
    ]
