"""Cropped mask regions: connected components, and resampling to an image grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from mmlesion.io.masks.segments import Lesion, check_lesion_count, make_outside_error
from mmlesion.io.masks.shapes import fit_pixel_shape
from mmlesion.structures.volume import Volume

_SAMPLED_VOXEL_COUNT = 2000
_TIE_EPSILON = 1e-4  # in voxels; keeps rounding errors from breaking nearest-neighbor ties


@dataclass(frozen=True)
class Patch:
    """A crop ``voxels`` ``[Z, H, W]`` of a mask, which starts at the grid indices ``corner``."""

    voxels: np.ndarray
    corner: np.ndarray

    @classmethod
    def from_nonzero(cls, voxels: np.ndarray, corner: Sequence[int] = (0, 0, 0)) -> "Patch | None":
        """Crop ``voxels`` to their nonzero bounding box, or return None if all are zero."""
        start = np.array(corner)
        for axis in np.argsort(voxels.strides)[::-1].tolist():  # crop the largest stride first
            nonzero_indices = np.flatnonzero(voxels.any(tuple({0, 1, 2} - {axis})))
            if not len(nonzero_indices):
                return None
            voxels = voxels[
                (slice(None),) * axis + (slice(nonzero_indices[0], nonzero_indices[-1] + 1),)
            ]
            start[axis] += nonzero_indices[0]
        return cls(voxels, start)

    @classmethod
    def from_union(cls, patches: Sequence["Patch"]) -> "Patch":
        """Return the union of the boolean ``patches``."""
        corner = np.min([patch.corner for patch in patches], 0)
        end = np.max([patch.corner + patch.voxels.shape for patch in patches], 0)
        voxels = np.zeros(end - corner, bool)
        for patch in patches:
            start = patch.corner - corner
            voxels[tuple(map(slice, start, start + patch.voxels.shape))] |= patch.voxels
        return cls(voxels, corner)

    def split_components(self, path: Path) -> list["Patch"]:
        """Split into 26-connected components. ``path`` is used in error messages."""
        from scipy import ndimage

        components: list[Patch] = []
        # Labeling is slow, so skip the empty slices between lesions.
        slab_labels, _ = ndimage.label(self.voxels.any((1, 2)))
        for (slab,) in ndimage.find_objects(slab_labels):
            slab_patch = Patch.from_nonzero(
                self.voxels[slab], self.corner + np.array([slab.start, 0, 0])
            )
            assert slab_patch is not None
            component_labels, component_count = ndimage.label(slab_patch.voxels, np.ones((3, 3, 3)))
            check_lesion_count(len(components) + component_count, path)
            for label, box in enumerate(ndimage.find_objects(component_labels), 1):
                corner = slab_patch.corner + [side.start for side in box]
                components.append(Patch(component_labels[box] == label, corner))
        return components

    def fit_shapes(self) -> Lesion:
        """Return the shape of this patch on each of its nonempty slices."""
        first_slice, top, left = self.corner.tolist()
        return {
            slice_index: fit_pixel_shape(plane, (left, top))
            for slice_index, plane in enumerate(self.voxels, first_slice)
            if plane.any()
        }

    def resample_to_grid(self, volume: Volume, affine: np.ndarray, path: Path) -> "Patch":
        """Resample to the grid of ``volume`` by nearest neighbor.

        ``affine`` maps this grid's (z, y, x) indices to patient coordinates.
        """
        steps = affine[:3, :3]
        origin = affine[:3, 3] + steps @ self.corner
        flat_indices = np.flatnonzero(self.voxels)
        sample = np.unravel_index(
            flat_indices[:: 1 + len(flat_indices) // _SAMPLED_VOXEL_COUNT], self.voxels.shape
        )
        slice_indices, pixels, is_inside = volume.locate_points(
            origin + np.column_stack(sample) @ steps.T
        )
        if is_inside.mean() < 0.5:
            raise make_outside_error(path)

        corner_indices = np.array(
            list(product(*((-0.5, side - 0.5) for side in self.voxels.shape)))
        )
        corners = origin + corner_indices @ steps.T
        end_slices = volume.locate_points(corners)[0]
        planes = (
            self._resample_slice(volume, slice_index, corners, origin, np.linalg.inv(steps))
            for slice_index in range(end_slices.min(), end_slices.max() + 1)
        )
        if nonempty_planes := [plane for plane in planes if plane is not None]:
            return Patch.from_union(nonempty_planes)
        # Preserve a lesion that lies between two slices or is smaller than a pixel.
        nearest = np.column_stack([slice_indices, pixels[:, ::-1].astype(int)])[is_inside]
        single_voxel = np.ones((1, 1, 1), bool)
        return Patch.from_union(
            [Patch(single_voxel, index) for index in np.unique(nearest, axis=0)]
        )

    def _resample_slice(
        self,
        volume: Volume,
        slice_index: int,
        corners: np.ndarray,
        origin: np.ndarray,
        inverse: np.ndarray,
    ) -> "Patch | None":
        corner_pixels = volume.to_pixel_coordinates(slice_index, corners)
        left, top = np.floor(corner_pixels.min(0)).clip(min=0).astype(int)
        right, bottom = np.ceil(corner_pixels.max(0)).clip(max=volume.shape[::-1]).astype(int)
        start = inverse @ (volume.origins[slice_index] - origin) + 0.5 + _TIE_EPSILON
        step_x, step_y = volume.steps @ inverse.T
        ys, xs = np.ogrid[top:bottom, left:right]
        index = [
            np.floor(start[axis] + xs * step_x[axis] + ys * step_y[axis]).astype(int)
            for axis in range(3)
        ]
        is_inside = np.all(
            [(i >= 0) & (i < size) for i, size in zip(index, self.voxels.shape, strict=True)], 0
        )
        plane = np.zeros(is_inside.shape, bool)
        plane[is_inside] = self.voxels[tuple(i[is_inside] for i in index)]
        return Patch.from_nonzero(plane[None], (slice_index, top, left))
