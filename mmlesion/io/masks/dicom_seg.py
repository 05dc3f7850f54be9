"""DICOM Segmentations: binary, fractional, and label maps."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from mmlesion.errors import InputError
from mmlesion.io.images.dicom import open_dicom_image
from mmlesion.io.images.dicom_tags import Tags
from mmlesion.io.images.volume_files import MAX_VOXELS
from mmlesion.io.masks.patches import Patch
from mmlesion.io.masks.references import group_slices_by_uid, validate_references
from mmlesion.io.masks.segments import SCALED, Lesion, Mask, Segment, Target
from mmlesion.io.masks.shapes import compute_mask_scale, scale_shape
from mmlesion.structures.volume import Volume

_MIN_PARALLEL_COSINE = 0.999


def read_seg(path: Path, target: Target) -> Mask:
    """Read the DICOM SEG at ``path`` as a mask on ``target``."""
    with open_dicom_image(path) as dataset:
        validate_references(path, dataset, target)
        assert target.shape is not None
        shape = dataset.Rows, dataset.Columns
        if Tags(dataset).count_frames() * shape[0] * shape[1] > MAX_VOXELS:
            raise InputError(f"{path} is larger than the limit of {MAX_VOXELS:,} voxels")
        planes = dataset.pixel_array.reshape(-1, *shape)
        is_label_map = dataset.get("SegmentationType") == "LABELMAP"
        threshold = planes.max() / 2  # the declared maximum may far exceed the actual values
        indices_by_uid = group_slices_by_uid(target)
        frames = defaultdict(list)
        for frame_index, plane in enumerate(planes):
            if (patch := Patch.from_nonzero(plane[None])) is None:
                continue
            tags = Tags(dataset, frame_index)
            if is_label_map:
                values = np.unique(patch.voxels[patch.voxels > 0]).tolist()
                regions = {value: patch.voxels == value for value in values}
            else:
                regions = {
                    int(tags.get_number("ReferencedSegmentNumber") or 1): patch.voxels > threshold
                }
            for segment, voxels in regions.items():
                if voxels.any():
                    frames[segment].append(
                        _Frame(Patch(voxels, patch.corner), tags, indices_by_uid)
                    )
        names = {
            int(item.SegmentNumber): Tags(item).get_text("SegmentLabel")
            for item in dataset.SegmentSequence
        }
    volume = target.volume
    voxel_ml = float(np.prod(volume.spacing)) * (volume.interval or 0) / 1000 if volume else 0
    segments = [
        Segment(
            names.get(segment_number, ""),
            (segment_number,),
            partial(_extract_lesions, segment_frames, shape, target, path),
            voxel_ml * sum(frame.patch.voxels.sum() for frame in segment_frames),
        )
        for segment_number, segment_frames in sorted(frames.items())
    ]
    is_scaled = target.volume is None and shape != target.shape
    return Mask(segments, [SCALED] * is_scaled, len(target.locations))


class _Frame:
    """One segment's pixels in one frame, with the frame's geometry and source slice."""

    def __init__(
        self, patch: Patch, tags: Tags, indices_by_uid: dict[tuple[str, int], int]
    ) -> None:
        self.patch = patch
        self.steps = tags.get_steps()
        self.origin = tags.get_numbers("ImagePositionPatient", 3)
        self.interval = tags.get_number("SpacingBetweenSlices")
        self.thickness = tags.get_number("SliceThickness")
        sources = [Tags(item) for item in tags.get("SourceImageSequence") or ()]
        self.references_image = bool(sources and indices_by_uid)
        self.slice_index = None
        if len(sources) == 1:
            uid = sources[0].get_text("ReferencedSOPInstanceUID")
            frame_numbers = sources[0].get_numbers("ReferencedFrameNumber")
            # A reference without a frame number covers all frames, so use the position instead.
            if frame_numbers is None and (uid, 2) not in indices_by_uid:
                frame_numbers = np.ones(1)
            if frame_numbers is not None and len(frame_numbers) == 1:
                self.slice_index = indices_by_uid.get((uid, int(frame_numbers[0])))


def _extract_lesions(
    frames: list[_Frame], shape: tuple[int, int], target: Target, path: Path
) -> list[Lesion]:
    assert target.shape is not None
    if target.volume is not None:
        patches = [_align_frame(frame, shape, target.volume, path) for frame in frames]
        return [
            component.fit_shapes() for component in Patch.from_union(patches).split_components(path)
        ]
    patches = [
        frame.patch for frame in frames if frame.slice_index == 0 or not frame.references_image
    ]
    if not patches or len(target.locations) > 1:
        raise InputError(
            f"{path} does not refer to {target.locations[0][0]} in SourceImageSequence, and "
            "cannot be placed"
        )
    scale = compute_mask_scale(shape, target.shape, path)
    return [
        {0: scale_shape(component.fit_shapes()[0], scale)}
        for component in Patch.from_union(patches).split_components(path)
    ]


def _align_frame(frame: _Frame, shape: tuple[int, int], volume: Volume, path: Path) -> Patch:
    """Align ``frame`` with its referenced slice of ``volume``, or else by its position."""
    patch = frame.patch
    has_same_axes = frame.steps is None or np.allclose(frame.steps, volume.steps, atol=1e-3)
    if frame.slice_index is not None and shape == volume.shape and has_same_axes:
        return Patch(patch.voxels, patch.corner + np.array([frame.slice_index, 0, 0]))
    if frame.steps is None or frame.origin is None:
        raise InputError(
            f"{path} has a frame with no source image and no geometry (ImagePositionPatient, "
            "ImageOrientationPatient, PixelSpacing), and cannot be placed"
        )
    normal = np.cross(*frame.steps)
    normal /= np.linalg.norm(normal)
    origin = frame.origin
    interval = volume.interval or frame.thickness or 1
    thickness = frame.interval or frame.thickness or interval
    if abs(normal @ volume.normal) > _MIN_PARALLEL_COSINE:
        thickness = frame.interval or interval  # the thickness may exceed the slice interval
        if frame.slice_index is not None:
            origin = origin + normal * (normal @ (volume.origins[frame.slice_index] - origin))
            thickness = interval
    affine = np.eye(4)
    affine[:3] = np.column_stack([normal * abs(thickness), *frame.steps[::-1], origin])
    return patch.resample_to_grid(volume, affine, path)
