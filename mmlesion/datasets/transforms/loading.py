"""Transforms that load pixels and lesions from a record, and pack the model's input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, override

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import PackDetInputs
from torch import Tensor

from mmlesion.errors import InputError
from mmlesion.geometry import box_to_ellipse, ellipse_to_box, scale_ellipses
from mmlesion.geometry.growth import grow_axes
from mmlesion.io.cache import load_cached_arrays, make_file_cache
from mmlesion.io.images.ct import (
    CTSlice,
    Reader,
    apply_windows,
    list_slice_files,
    read_ct,
    read_plane,
)
from mmlesion.io.images.series import AIR_HU
from mmlesion.io.images.volume_files import is_volume_file, list_volume_files, unpack_volume
from mmlesion.modalities import MODALITIES
from mmlesion.modalities.ct.validation import get_body_part, validate_ct_slice
from mmlesion.registry import TRANSFORMS
from mmlesion.structures import EllipseBoxes

Results = dict[str, Any]
_TARGET_KEYS = "identity", "malignant"
_BREAST_KEYS = "nipple", "axis", *_TARGET_KEYS
_SCAN_KEYS = "slices", "is_whole_scan", "scan"
# Steps of a test pipeline that do not apply to unannotated images.
ANNOTATION_STEPS = ("LoadLesions", "LoadAnnotations")


def _read_plane_disk_cached(path: Path, page: int | None) -> np.ndarray:
    return load_cached_arrays(
        f"slice {page}", list_volume_files(path), lambda: {"pixels": read_plane(path, page)}
    )["pixels"]


READERS: dict[str | None, Reader] = {
    None: read_plane,
    "memory": make_file_cache(2048)(read_plane),
    "disk": _read_plane_disk_cached,
}


def get_loading_step(steps: Sequence[Any]) -> Any:
    """Return the step of a pipeline that names its ``modality``, or None."""
    return next((step for step in steps if isinstance(getattr(step, "modality", None), str)), None)


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Load a 2D image as one channel of 0 to 255, with its modality's ``read_image``.

    Args:
        modality: The name of a registered ``Modality``.
    """

    def __init__(self, *, modality: str) -> None:
        self.modality = MODALITIES.get(modality).name

    @override
    def transform(self, results: Results) -> Results:
        image, results["spacing"] = MODALITIES.get(self.modality).read_image(results)
        if input_spec := results.get("expected"):
            input_spec.check(results["img_path"], results["spacing"], False, "")
        results.update(img=image[..., None].astype(np.float32) * 255, in_hu=False, background=0.0)
        results.update(img_shape=image.shape, ori_shape=image.shape)
        return results


@TRANSFORMS.register_module()
class LoadCT(BaseTransform):
    """Load a CT slice and its neighbors as channels, in HU.

    Args:
        offsets_mm: Each channel's distance from the key slice. Defaults to the key slice alone.
        blend: Interpolate between slices. Without it each is the nearest real slice, whose features
            a ``SliceFusion`` can reuse. Defaults to True.
        cache: Keep decoded slices in each process's ``memory``, or on ``disk`` at half a megabyte
            each, which is for datasets that exceed memory. Defaults to None.
    """

    modality = "CT"

    def __init__(
        self,
        *,
        offsets_mm: Sequence[float] = (0,),
        blend: bool = True,
        cache: Literal["memory", "disk"] | None = None,
    ) -> None:
        if cache not in READERS:
            raise InputError(f"`cache` must be 'memory', 'disk' or None, got {cache!r}")
        self.offsets_mm = offsets_mm
        self.blend = blend
        self.cache = cache

    @override
    def transform(self, results: Results) -> Results:
        self.load_slices(results, self.offsets_mm)
        return results

    def list_files(self, record: Results) -> list[Path]:
        """Return every file that loading a record may read, with its neighboring slices."""
        return list_slice_files(CTSlice.from_row(record), self.offsets_mm)

    def load_slices(self, results: Results, offsets_mm: Sequence[float]) -> CTSlice:
        """Load and validate the slices at ``offsets_mm`` into ``results``; return the key slice."""
        source = CTSlice.from_row(results)
        if is_volume_file(source.path) and "volume" not in results:  # detect reads it in order
            unpack_volume(source.path)
        image, in_hu = read_ct(source, offsets_mm, READERS[self.cache], self.blend)
        results["spacing"] = validate_ct_slice(results, source, image.shape)
        if input_spec := results.get("expected"):
            input_spec.check(source.path, results["spacing"], in_hu, get_body_part(results, source))
        if source.volume:
            results["turn"] = source.volume.orientation
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        results.update(in_hu=in_hu, background=AIR_HU if in_hu else 0.0)
        return source


@TRANSFORMS.register_module()
class LoadLesions(BaseTransform):
    """Add the lesions, in the original image's pixels.

    In training this precedes the geometric transforms. In testing it follows them, because
    predictions are scored in the original pixels.

    Args:
        shape: ``ellipse`` keeps them as annotated. ``boxed`` stretches each ellipse until its tight
            box is the lesion's, for a model that is scored on boxes. ``box`` yields boxes, which
            are transformed as such ellipses so that rotations do not enlarge them. ``grown`` has
            the longer axes that the ``gpn`` protocol scores against, and is for training only.
            Defaults to ellipse.
    """

    def __init__(self, *, shape: Literal["ellipse", "boxed", "box", "grown"] = "ellipse") -> None:
        self.shape = shape

    @override
    def transform(self, results: Results) -> Results:
        if "lesions" not in results:
            _read_instances(results)
        ellipses, results["gt_bboxes_labels"], results["gt_ignore_flags"] = results["lesions"]
        if self.shape == "grown":
            spacing = np.array(results["spacing"], float)
            ellipses = grow_axes(ellipses, spacing, results.get("lesion_diameters"))
        elif self.shape != "ellipse":
            ellipses = _stretch_to_boxes(ellipses, results["lesion_boxes"])
        results.update(gt_bboxes=EllipseBoxes(ellipses), pack_boxes=self.shape == "box")
        return results


def _read_instances(results: Results) -> None:
    """Convert MMDetection's ``instances`` to the record keys of ``LesionDataset``."""
    instances = sorted(results.get("instances", []), key=lambda x: bool(x.get("ignore_flag")))
    boxes = np.array([instance["bbox"] for instance in instances], float).reshape(-1, 4)
    ellipses = box_to_ellipse(torch.from_numpy(boxes)).numpy()
    for ellipse, instance in zip(ellipses, instances, strict=True):
        ellipse[:] = instance.get("ellipse", ellipse)
    labels = np.array([instance.get("bbox_label", 0) for instance in instances], np.int64)
    ignore = np.array([bool(instance.get("ignore_flag")) for instance in instances], bool)
    results.update(lesions=(ellipses, labels, ignore), lesion_boxes=boxes)


def _stretch_to_boxes(ellipses: np.ndarray, boxes: np.ndarray) -> Tensor:
    shapes = torch.from_numpy(ellipses)
    (low, high) = torch.from_numpy(boxes).split(2, -1)
    tight_boxes = ellipse_to_box(shapes)
    stretched = scale_ellipses(shapes, (high - low) / (tight_boxes[:, 2:] - tight_boxes[:, :2]))
    return torch.cat([(low + high) / 2, stretched[:, 2:]], -1)


@TRANSFORMS.register_module()
class HUWindow(BaseTransform):
    """Apply each (lowest, highest) HU window to each slice, yielding floats of 0 to 255.

    An 8-bit image of unknown range is already windowed, and is used for every window.

    Args:
        windows: The (lowest, highest) HU of each.
    """

    def __init__(self, *, windows: Sequence[Sequence[float]]) -> None:
        if np.ndim(windows) != 2 or not all(low < high for low, high in windows):
            raise InputError(
                f"`windows` must be a list of (min, max) HU pairs with min < max, got {windows}"
            )
        self.windows = windows

    @override
    def transform(self, results: Results) -> Results:
        windows = self.windows if results["in_hu"] else [(0, 255)] * len(self.windows)
        results["img"] = apply_windows(np.atleast_3d(results["img"]), windows)
        results.update(in_hu=False, background=0.0)
        return results


@TRANSFORMS.register_module()
class PackLesionInputs(PackDetInputs):
    """mmdet's ``PackDetInputs``, with the metadata that maps a detection to its table row."""

    def __init__(self) -> None:
        keys = "image slice view patient spacing img_path ori_shape img_shape homography_matrix"
        super().__init__(
            meta_keys=[*keys.split(), "img_id", "lesion_boxes", *_BREAST_KEYS, *_SCAN_KEYS]
        )

    @override
    def transform(self, results: Results) -> Results:
        if results.get("pack_boxes"):
            results["gt_bboxes"] = ellipse_to_box(results["gt_bboxes"].tensor).float().numpy()
        # A target that an augmentation moved out of the image is no longer among the instances.
        for name in _TARGET_KEYS:
            if name in results and "gt_ignore_flags" in results:
                flagged_values = zip(results[name], results["gt_ignore_flags"], strict=False)
                results[name] = [value for value, is_ignored in flagged_values if not is_ignored]
        if "landmark" in results:
            results["nipple"] = (results["homography_matrix"] @ results["landmark"])[:2].tolist()
        if "axis_origin" in results:
            matrix = results["homography_matrix"]
            origin = (matrix @ results["axis_origin"])[:2]
            gradient = results["axis_gradient"] @ np.linalg.inv(matrix[:2, :2])
            results["axis"] = [origin.tolist(), (origin + gradient).tolist()]
        return super().transform(results)
