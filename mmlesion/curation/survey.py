"""Statistics of a train split for ``plan``, from its table and a sample of its images."""

import numpy as np
import pandas as pd

from mmlesion.errors import InputError
from mmlesion.io.table.row_errors import get_source
from mmlesion.io.table.scans import has_complete_scans
from mmlesion.modalities import Modality
from mmlesion.modalities.planning import Survey

_SAMPLE_SIZE = 96


def survey_dataset(modality: Modality, tables: list[pd.DataFrame]) -> Survey:
    """Measure a sample of the lesions of ``tables``, whose images are on disk."""
    targets = pd.concat(map(modality.select_key_sections, tables), ignore_index=True)
    if targets.empty:
        raise InputError(f"the train split of {get_source(tables[0])} has no lesion to plan for")
    # Sample evenly by size, so that the plan does not depend on the order of the rows.
    targets = targets.sort_values(["a", "b", "image", "cx"], kind="stable")
    sample_indices = np.unique(np.linspace(0, len(targets) - 1, _SAMPLE_SIZE).round().astype(int))
    sample = targets.iloc[sample_indices].sort_values("image", kind="stable")
    lesions = [sample.iloc[[index]] for index in range(len(sample))]
    column_names = [
        "image_px",
        "pixel_mm",
        "inside_hu",
        "around_hu",
        "interval_mm",
        "hu_min",
        "hu_max",
    ]
    measurements = pd.DataFrame(
        map(modality.measure_lesion, lesions), columns=column_names, dtype=float
    )
    return Survey(
        lesions=len(targets),
        diameter_px=2 * np.sqrt(sample["a"] * sample["b"]).to_numpy(),
        stored_hu=measurements[column_names[-2:]].to_numpy(),
        has_whole_scans=modality.supports_volumes and any(map(has_complete_scans, tables)),
        **{name: measurements[name].to_numpy() for name in column_names[:-2]},
    )
