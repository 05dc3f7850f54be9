"""A dataset of mammograms grouped by breast."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from mmlesion.datasets.lesion_dataset import LesionDataset
from mmlesion.errors import format_truncated_list, notify
from mmlesion.io.table.schema import compute_image_indices, get_unique_images, is_target
from mmlesion.registry import DATASETS


@DATASETS.register_module()
class TwoViewDataset(LesionDataset):
    """One item for each breast: a list of its CC and MLO view, or of its only one.

    Both views pass through the pipeline with the same seed, so their augmentation is identical. It
    also takes the arguments of ``LesionDataset``.

    Args:
        only_view: For a single-view model: ``MLO`` keeps only those views, and ``CC`` all others.
            Defaults to None, which keeps every image.
        paired: If False, each view is a separate item, as an ablation of the second view. Defaults
            to True.
    """

    def __init__(
        self, *, only_view: Literal["CC", "MLO"] | None = None, paired: bool = True, **options: Any
    ) -> None:
        self.paired = paired
        self.only_view = only_view
        super().__init__(**options)

    def load_data_list(self) -> list[dict[str, Any]]:
        """Return one item per breast, with its image records under ``views``."""
        if self.only_view:
            self.table = self.table[self.table["view"].eq("MLO") == (self.only_view == "MLO")]
        records = super().load_data_list()
        images = get_unique_images(self.table)
        unpaired = images.assign(patient=None, side=None)
        studies = self.modality.group_studies(images if self.paired else unpaired)
        breasts = [study.image_indices for study in studies]
        if len(
            nonstandard_views := images["view"][~images["view"].isin(self.modality.views)].fillna(
                "no view"
            )
        ):
            notify(
                f"{len(nonstandard_views):,} images are neither CC nor MLO, and are not paired: "
                f"{format_truncated_list(nonstandard_views.unique())}"
            )
        self._assign_identities(records, breasts)
        self.has_lesion = np.array([self.has_lesion[list(breast)].any() for breast in breasts])
        self.has_negative = np.zeros(len(breasts), bool)  # views are not cropped
        return [{"views": [records[index] for index in breast]} for breast in breasts]

    def _assign_identities(
        self, records: list[dict[str, Any]], breasts: list[tuple[int, ...]]
    ) -> None:
        """Set each image's ``identity``: the index of each target's ``lesion_id``, or -1.

        Without a ``lesion_id``, a breast with one lesion in each view is assumed to show the same
        lesion.
        """
        targets = is_target(self.table).to_numpy()
        ids = pd.factorize(self.table.reindex(columns=["lesion_id"])["lesion_id"])[0]
        by_image = (
            pd.Series(ids[targets]).groupby(compute_image_indices(self.table)[targets]).agg(list)
        )
        for breast in breasts:
            view_identities = [by_image.get(image, []) for image in breast]
            for image, identities in zip(breast, view_identities, strict=True):
                records[image]["identity"] = [0] if view_identities == [[-1], [-1]] else identities

    def prepare_data(self, index: int) -> list[dict[str, Any]]:
        """Run the pipeline on each view of item ``index`` with the same seed."""
        seed = np.random.randint(2**32)
        packed = []
        for view in self.get_data_info(index)["views"]:
            np.random.seed(seed)
            packed.append(self.pipeline(view))
        return packed
