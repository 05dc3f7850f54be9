"""The entry point that converts a mask file to lesions on the images that it annotates."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mmlesion.errors import InputError
from mmlesion.io.cache import load_cached_json
from mmlesion.io.files import iterate_files
from mmlesion.io.images.dicom import is_dicom
from mmlesion.io.images.series import get_header
from mmlesion.io.images.volume_files import is_volume_file, list_volume_files
from mmlesion.io.masks.dicom_seg import read_seg
from mmlesion.io.masks.label_maps import read_label_map
from mmlesion.io.masks.labels import (
    IGNORE,
    has_organ_labels,
    is_organ_sized,
    is_selected_label,
    make_labels_required_error,
)
from mmlesion.io.masks.references import ANNOTATION_MODALITIES
from mmlesion.io.masks.rtstruct import ISOCENTER, read_rtstruct
from mmlesion.io.masks.segments import Lesion, Mask, Segment, Target, check_lesion_count
from mmlesion.io.masks.targets import list_targets
from mmlesion.structures.volume import SliceLocation

SPLIT = "the mask holds several lesions, and was split"
WITHOUT_LABELS = "the mask has none of --labels, so its image has no lesion"
OTHER_LABELS = "the mask has labels that --labels leaves out"
EXCLUSIONS = WITHOUT_LABELS, OTHER_LABELS, ISOCENTER


@dataclass(frozen=True)
class MaskOptions:
    """The options for reading the masks of one dataset.

    Attributes:
        labels: The names or numbers of the labels that are lesions. Empty selects all labels.
        names: The values of each label name, if the dataset defines names.
        pairs_by_index: Whether a mask of its image's shape is aligned by index, ignoring its
            origin.
    """

    labels: Sequence[str] = ()
    names: Mapping[str, Sequence[int]] = field(default_factory=dict)
    pairs_by_index: bool = False


@dataclass
class TracedMask:
    """One mask aligned with its images, as JSON-serializable data.

    Attributes:
        lesions: Each lesion's ``segment`` name, and its ``ignore`` and ``is_3d`` flags.
        slices: The slices of each requested image. Each has its ``file``, ``page``, slice index
            (``number``) and ``shapes``, which are pairs of lesion index and shape.
        labels: The name and numbers of each label in the mask.
        notes: The adjustments that were made to the mask.
        is_flat: Whether the mask is a single 2D image.
        unusable: The reason that the lesions of its images are incomplete, or empty.
    """

    lesions: list[dict[str, Any]] = field(default_factory=list)
    slices: list[list[dict[str, Any]]] = field(default_factory=list)
    labels: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_flat: bool = False
    unusable: str = ""


def trace_mask(
    mask: Path | None, images: Sequence[SliceLocation], options: MaskOptions
) -> TracedMask:
    """Align ``mask`` with ``images``. An image without a page selects all of its slices.

    If ``mask`` is None, this only lists the slices.
    """
    if mask is not None and not mask.is_file():
        raise InputError(f"the mask {mask} does not exist")
    files = [] if mask is None else list_volume_files(mask)
    for path in dict.fromkeys(path for path, _ in images):
        files += iterate_files(path) if path.is_dir() else [path] * path.exists()
    cache_key = repr(("mask", [(str(path), page) for path, page in images], options))
    return TracedMask(
        **load_cached_json(cache_key, files, lambda: asdict(_trace_uncached(mask, images, options)))
    )


def _trace_uncached(
    path: Path | None, images: Sequence[SliceLocation], options: MaskOptions
) -> TracedMask:
    traced = TracedMask()
    targets = list_targets(list(dict.fromkeys(image for image, _ in images)))
    aligned_masks: dict[int, tuple[int, dict[int, Lesion]]] = {}
    for image, page in images:
        target = targets[image]
        key = id(target)
        if (
            path is not None
            and _is_single_dicom_slice(image, page, target)
            and not _has_geometry(path)
        ):
            target = Target([(image, page)], target.shape)
        if key not in aligned_masks:
            mask = (
                Mask([], slice_count=len(target.locations))
                if path is None
                else _read_mask(path, target, options)
            )
            aligned_masks[key] = mask.slice_count, _add_lesions(traced, mask, path, options)
        slice_count, lesions = aligned_masks[key]
        traced.is_flat = slice_count == 1
        slices = []
        for (file, file_page), slice_index in _resolve_slices(
            image, page, target, slice_count, path
        ):
            shapes = [
                (lesion_index, lesion[slice_index].tolist())
                for lesion_index, lesion in lesions.items()
                if slice_index in lesion
            ]
            slices.append(
                {"file": str(file), "page": file_page, "number": slice_index, "shapes": shapes}
            )
        traced.slices.append(slices)
    traced.notes = list(dict.fromkeys(traced.notes))
    return traced


def _is_single_dicom_slice(image: Path, page: int | None, target: Target) -> bool:
    """Return whether a row names one DICOM slice, which is 2D for a mask without geometry."""
    if target.volume is None or image.is_dir() or is_volume_file(image):
        return False
    return page is not None or len(get_header(image).frames) == 1


def _has_geometry(mask: Path) -> bool:
    return is_volume_file(mask) or _get_modality_code(mask) in ANNOTATION_MODALITIES


def _get_modality_code(mask: Path) -> str:
    return get_header(mask).modality_code if is_dicom(mask) else ""


def _read_mask(path: Path, target: Target, options: MaskOptions) -> Mask:
    modality_code = _get_modality_code(path)
    if modality_code == "SEG":
        return read_seg(path, target)
    if modality_code == "RTSTRUCT":
        return read_rtstruct(path, target)
    return read_label_map(path, target, options.names, options.pairs_by_index)


def _add_lesions(
    traced: TracedMask, mask: Mask, path: Path | None, options: MaskOptions
) -> dict[int, Lesion]:
    """Add the selected lesions of ``mask`` to ``traced``, and return them by their index there."""
    traced.labels += [(segment.name, segment.numbers) for segment in mask.segments]
    traced.notes += mask.notes
    lesions = {}
    for segment in (selected := _select_segments(mask, path, options)):
        traced.unusable = traced.unusable or segment.unusable
        for lesion in segment.extract_lesions():
            lesions[len(traced.lesions)] = lesion
            ignore = segment.name.casefold() == IGNORE
            traced.lesions.append(
                {"segment": segment.name, "ignore": ignore, "is_3d": mask.slice_count > 1}
            )
        check_lesion_count(len(lesions), path)
    if len(lesions) > 1:
        traced.notes.append(SPLIT)
    if len(selected) < len(mask.segments):
        traced.notes.append(OTHER_LABELS if selected else WITHOUT_LABELS)
    return lesions


def _select_segments(mask: Mask, path: Path | None, options: MaskOptions) -> list[Segment]:
    if not options.labels:
        names = [segment.name for segment in mask.segments]
        has_large_segment = any(
            is_organ_sized(segment.name, segment.volume_ml) for segment in mask.segments
        )
        if (has_large_segment and len(names) > 1) or has_organ_labels(names):
            raise make_labels_required_error(
                [segment.name or segment.numbers[0] for segment in mask.segments], path
            )
        return mask.segments
    return [
        segment
        for segment in mask.segments
        if any(
            is_selected_label(segment.name, segment.numbers, pattern)
            for pattern in [*options.labels, IGNORE]
        )
    ]


def _resolve_slices(
    image: Path, page: int | None, target: Target, slice_count: int, mask: Path | None
) -> list[tuple[SliceLocation, int]]:
    """Return a row's slice locations, each with its index in a mask of ``slice_count`` slices."""
    locations = list(target.locations)
    if target.shape is None and page is None and is_volume_file(image):
        locations = [(image, index) for index in range(slice_count)]
    is_flat = slice_count == 1
    if len(locations) == 1 and (target.volume is None or slice_count == 1):
        # A single 2D image may index one slice of a mask stack.
        if slice_count > 1 and (page is None or page >= slice_count):
            raise InputError(
                f"the mask {mask} has {slice_count} slices: "
                f"`slice` must be 0 to {slice_count - 1}, got {page}"
            )
        return [(locations[0], page if page is not None and slice_count > 1 else 0)]
    if image.is_dir():
        indices = [index for index in range(len(locations)) if page in (None, index)]
    else:
        indices = [
            index
            for index, (file, file_page) in enumerate(locations)
            if file == image and (page is None or file_page in (None, page))
        ]
    if not indices:
        raise InputError(
            f"{image} has {len(locations)} slices: `slice` must be 0 to {len(locations) - 1}, "
            f"got {page}"
        )
    if is_flat and len(indices) > 1:
        raise InputError(f"the mask {mask} is one 2D image, so its row needs a `slice`")
    return [(locations[index], 0 if is_flat else index) for index in indices]
