"""``mmlesion plan``."""

import torch

from mmlesion.curation.planning import as_config, plan_settings
from mmlesion.curation.survey import survey_dataset
from mmlesion.errors import InputError, notify
from mmlesion.io import select_split
from mmlesion.io.files import StrPath
from mmlesion.io.readers.reading import Labels, read_source
from mmlesion.io.table.splits import select_existing_images
from mmlesion.modalities import get_common_modality


def plan(
    data: StrPath | list[StrPath],
    *,
    minutes: float | None = None,
    fold: int | None = None,
    skip_missing: bool = False,
    labels: Labels = None,
) -> str:
    """Return the source of a config for ``data`` and this machine, from the train split only.

    Args:
        data: A lesion table or a dataset directory, or a list of them to train on jointly.
        minutes: The training time budget. Defaults to a schedule that grows with the dataset.
        fold: The cross-validation fold whose train split is read. Defaults to the table's splits.
        skip_missing: Skip the images that are not on disk.
        labels: The names or numbers of the labels that count as lesions. Defaults to all.
    """
    if not data:
        raise InputError("--data is required: pass a lesion table or a dataset directory")
    tables = []
    for path in data if isinstance(data, list) else [data]:
        source = read_source(path, labels).by_slice
        rows = select_split(source.get_split_table(fold), "train")
        tables.append(
            select_existing_images(
                rows, skip_missing=skip_missing, advice=source.annotations.advice
            )
        )
    modality = get_common_modality(tables)
    planned_settings = plan_settings(
        modality, survey_dataset(modality, tables), minutes, torch.cuda.is_available()
    )
    for setting in planned_settings:
        if setting.is_warning:
            notify(setting.reason)
    return as_config(planned_settings)
