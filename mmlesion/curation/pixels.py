"""Inspection of a table's images, with the same checks as the pipeline's loading step."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.cache import load_cached_json
from mmlesion.io.files import track_progress
from mmlesion.io.images.volume_files import is_volume_file, list_volume_files
from mmlesion.io.table.schema import compute_image_indices
from mmlesion.modalities import Modality, get_modality

SIZE = ["image_height", "image_width"]
SPACING = ["spacing_mm", "spacing_y_mm"]
_COLUMNS = [*SIZE, *SPACING, "in_hu", "body_part", "digest", "was_negative", "error"]

Record = dict[str, Any]


def inspect_rows(
    table: pd.DataFrame,
    on_disk: np.ndarray,
    *,
    size: int | None = None,
    unpack_volumes: bool = False,
) -> pd.DataFrame:
    """Return the properties of each row's image and any ``error``, indexed by row position.

    The result is cached until the table or one of its files changes.

    Args:
        table: A lesion table.
        on_disk: Boolean mask ``[N]`` of the rows whose images to open.
        size: The size at which the model loads images, so that each is decoded only once.
        unpack_volumes: Prepare compressed volumes for training while they are open.
    """
    modality = get_modality(table)
    records = modality.make_records(table[on_disk]) if on_disk.any() else []
    files = [Path(name) for name in dict.fromkeys(record["img_path"] for record in records)]
    for path in list(files):
        with suppress(InputError):
            files += list_volume_files(path)[1:]
    key = records, size  # a digest depends on the size, and is compared between tables
    cache_key = f"inspection {hashlib.sha256(repr(key).encode()).hexdigest()}"
    images = load_cached_json(
        cache_key, files, lambda: _inspect_records(modality, records, size, unpack_volumes)
    )
    # Retry failed images, since a network or disk error may be transient.
    failed_indices = [index for index, image in enumerate(images) if "error" in image]
    for index, image in zip(
        failed_indices,
        _inspect_records(
            modality, [records[index] for index in failed_indices], size, unpack_volumes
        ),
        strict=True,
    ):
        images[index] = image
    image_indices = np.full(len(table), -1)
    image_indices[on_disk] = compute_image_indices(table[on_disk])
    image_info = (
        pd.DataFrame(images, columns=_COLUMNS).reindex(image_indices).reset_index(drop=True)
    )
    table_values = table.reindex(columns=[*SIZE, *SPACING]).reset_index(drop=True)
    image_info[list(table_values)] = (
        image_info[list(table_values)].astype(float).fillna(table_values)
    )
    return image_info.assign(is_usable=on_disk & image_info["error"].isna().to_numpy())


def _inspect_records(
    modality: Modality, records: list[Record], size: int | None, unpack_volumes: bool
) -> list[Record]:
    def inspect_record(index: int) -> Record:
        try:
            image = modality.inspect_image(records[index], size, unpack_volumes)
        except (InputError, OSError) as error:
            return {"error": str(error)}
        sizes = zip([*SIZE, *SPACING], [*image.pop("shape"), *image.pop("spacing")], strict=True)
        return {"in_hu": False, "body_part": ""} | dict(sizes) | image

    # Inspect volumes sequentially, since only one is kept in memory.
    is_volume = [is_volume_file(Path(record["img_path"])) for record in records]
    volume_indices = sorted(
        np.flatnonzero(is_volume).tolist(), key=lambda index: records[index]["img_path"]
    )
    other_indices = [index for index in range(len(records)) if not is_volume[index]]
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        results = chain(
            pool.map(inspect_record, other_indices), map(inspect_record, volume_indices)
        )
        tracked_results = track_progress(results, "Opening images", len(records))
        results_by_index = dict(
            zip([*other_indices, *volume_indices], tracked_results, strict=True)
        )
    finally:
        pool.shutdown(cancel_futures=True)  # otherwise Ctrl-C waits for all pending images
    return [results_by_index[index] for index in range(len(records))]
