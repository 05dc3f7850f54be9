"""Validation before a run: rejects ``check`` errors, and inputs the model does not support."""

from typing import Any

import numpy as np
import pandas as pd

from mmlesion.curation.pixels import SPACING, inspect_rows
from mmlesion.curation.problems import find_row_problems
from mmlesion.datasets import LesionDataset, iterate_datasets
from mmlesion.datasets.transforms import get_loading_step
from mmlesion.errors import InputError
from mmlesion.io.images.patient_names import NameMask
from mmlesion.io.table.row_errors import raise_row_error
from mmlesion.io.table.schema import PATH, get_image_paths
from mmlesion.io.table.splits import get_missing_reasons
from mmlesion.modalities.input_spec import InputSpec


def check_training_sets(train: Any, val: Any = None) -> InputSpec:
    """Validate all rows of the ``train`` and ``val`` tables, and return the model's input spec."""
    inspected: dict[int, pd.DataFrame] = {}  # train and val share their tables
    for subset in filter(has_table_loader, [*iterate_datasets(train), *iterate_datasets(val)]):
        if id(subset.source) not in inspected:
            all_rows = np.ones(len(subset.annotations), bool)
            inspected[id(subset.source)] = _validate_rows(subset, all_rows, unpack_volumes=True)
    subsets = list(iterate_datasets(train))
    if not all(map(has_table_loader, subsets)) or len({subset.modality for subset in subsets}) > 1:
        return InputSpec()
    images = pd.concat(inspected[id(subset.source)].loc[subset.table.index] for subset in subsets)
    return subsets[0].modality.make_input_spec(images)


def check_test_set(dataset: Any, input_spec: InputSpec) -> None:
    """Raise ``InputError`` if a row of ``dataset`` is invalid or violates ``input_spec``."""
    for subset in filter(has_table_loader, iterate_datasets(dataset)):
        in_use = subset.annotations.index.isin(subset.get_active_rows().index)
        image_info = _validate_rows(subset, in_use, unpack_volumes=False)[in_use]
        rows = subset.source.table[in_use]
        images = zip(
            rows[PATH],
            image_info[SPACING].to_numpy(),
            image_info["in_hu"],
            image_info["body_part"],
            strict=True,
        )
        failures = dict(enumerate(_get_rejection_reason(input_spec, *image) for image in images))
        failures = {index: reason for index, reason in failures.items() if reason}
        try:
            raise_row_error(failed_rows := rows.iloc[list(failures)], list(failures.values()))
        except InputError as error:
            raise _make_masked_error(str(error), failed_rows) from None


def has_table_loader(dataset: Any) -> bool:
    """Return whether ``dataset`` is a ``LesionDataset`` with a known loading step.

    Other datasets and loading steps may produce images in any way, so they cannot be inspected.
    """
    return isinstance(dataset, LesionDataset) and bool(
        get_loading_step(dataset.pipeline.transforms)
    )


def inspect_dataset(
    dataset: LesionDataset, row_mask: np.ndarray | bool = True, *, unpack_volumes: bool = True
) -> pd.DataFrame:
    """Run ``inspect_rows`` on the full table of ``dataset``, opening images where ``row_mask``."""
    size = getattr(get_loading_step(dataset.pipeline.transforms), "size", None)
    on_disk = row_mask & get_missing_reasons(dataset.annotations).isna().to_numpy()
    return inspect_rows(dataset.annotations, on_disk, size=size, unpack_volumes=unpack_volumes)


def _validate_rows(
    dataset: LesionDataset, row_mask: np.ndarray, *, unpack_volumes: bool
) -> pd.DataFrame:
    """Run :func:`inspect_dataset`, and raise ``InputError`` for any error in ``row_mask``."""
    table = dataset.annotations.set_axis(dataset.source.table.index)
    image_info = inspect_dataset(dataset, row_mask, unpack_volumes=unpack_volumes)
    problems = find_row_problems(table[row_mask], image_info[row_mask].reset_index(drop=True))
    errors = [problem for problem in problems if problem.kind == "error"]
    if errors:
        first_row = errors[0].rows[0]
        other_count = len({row[:2] for error in errors for row in error.rows}) - 1
        suffix = (
            f" (and {other_count:,} more rows, which mmlesion check --out lists)"
            if other_count
            else ""
        )
        raise _make_masked_error(
            f"{first_row.place}: {first_row.reason}{suffix}",
            table[table["image"] == first_row.image],
        )
    return image_info


def _make_masked_error(message: str, rows: pd.DataFrame) -> InputError:
    """Return an error with patient names masked: paths may contain them, and errors are logged."""
    paths = get_image_paths(rows[:1])
    return InputError(NameMask.from_files(paths).mask_text(message, paths))


def _get_rejection_reason(input_spec: InputSpec, *image: Any) -> str:
    try:
        input_spec.check(*image)
    except InputError as error:
        return str(error)
    return ""
