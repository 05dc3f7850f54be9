"""The header representation shared by NIfTI, MetaImage and NRRD files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

# The x and y axes of NIfTI and of NRRD's RAS space are opposite to DICOM's.
RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])


@dataclass(frozen=True)
class VoxelFile:
    """A volume file's header, with a loader for its voxels.

    Attributes:
        shape: The size of each axis, fastest-varying first. A fourth axis is layers or time points.
        dtype: The stored data type.
        affine: The ``[4, 4]`` transform from voxel indices to DICOM patient coordinates. None if
            the file has no geometry.
        load: Returns the stored values with that ``shape``.
        is_mapped: Whether ``load`` memory-maps the file, and so reads only the accessed voxels.
        slope: The factor from stored to real values.
        intercept: The offset from stored to real values.
        data_files: The voxel data files of a detached header.
        fields: The header's free-form fields, if the format has any.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    affine: np.ndarray | None
    load: Callable[[], np.ndarray]
    is_mapped: bool = False
    slope: float = 1
    intercept: float = 0
    data_files: tuple[Path, ...] = ()
    fields: Mapping[str, Any] = field(default_factory=dict)


def make_affine(steps: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Build a ``[4, 4]`` affine from axis ``steps`` as rows ``[N, N]``, where N is 2 or 3.

    ``origin`` is the center of the first voxel.
    """
    affine = np.eye(4)
    affine[: len(steps), : len(steps)] = steps.T
    affine[: len(origin), 3] = origin
    return affine
