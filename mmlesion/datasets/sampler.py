"""The order of training samples, and the seed of each one's augmentation."""

import math
from collections.abc import Iterator, Sized
from itertools import count
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from torch.utils.data import Sampler

from mmlesion.datasets.contract import get_item_flags
from mmlesion.errors import InputError
from mmlesion.registry import DATA_SAMPLERS

_MAX_NEGATIVE_REPEATS = 20


class SeededIndex(int):
    """An index into a dataset that carries the seed for its augmentation."""

    seed: int


class SeededDataset:
    """Seeds NumPy for each :class:`SeededIndex`, so that augmentation is reproducible."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        if isinstance(index, SeededIndex):
            np.random.seed(index.seed)  # mmcv's and mmdet's transforms draw from this too
        return self.dataset[int(index)]

    def __getattr__(self, name: str) -> Any:
        if name == "dataset" or name.startswith("__"):  # while it is being unpickled
            raise AttributeError(name)
        return getattr(self.dataset, name)


@DATA_SAMPLERS.register_module()
class StreamSampler(Sampler[int]):
    """An infinite stream of shuffled passes over a dataset, sharded across ranks.

    A sample and its augmentation depend only on the seed and the index in the stream, so a run can
    resume at any ``start`` (the samples that this rank has consumed), with any number of workers.
    The length is this rank's shard of one pass.

    Args:
        dataset: The runner sets it.
        seed: The runner sets it to the run's seed. Defaults to None, for a random seed.
        lesion_share: The minimum fraction of a pass that has a lesion. Whole scans and screening
            sets have far fewer, so images with a lesion are oversampled, and the others are
            subsampled in each pass. Defaults to 0.5.
        negative_share: The fraction of a pass reserved for images with a hard negative, with at
            most 20 repeats of each. Defaults to 0.25.
    """

    def __init__(
        self,
        *,
        dataset: Sized,
        seed: int | None = None,
        lesion_share: float = 0.5,
        negative_share: float = 0.25,
    ) -> None:
        for name, fraction in ("lesion_share", lesion_share), ("negative_share", negative_share):
            if not 0 <= fraction <= 1:
                raise InputError(f"{name} must be a fraction in [0, 1], got {fraction}")
        self.size = len(dataset)
        self.has_lesion = get_item_flags(dataset, "has_lesion")
        self.has_negative = get_item_flags(dataset, "has_negative")
        self.max_negative_count = round(negative_share * self.size)
        self.min_lesion_count = round(lesion_share * self.size)
        self.seed = sync_random_seed() if seed is None else seed
        self.rank, self.world_size = get_dist_info()
        self.start = 0

    def __len__(self) -> int:
        return math.ceil(self.size / self.world_size)

    def __iter__(self) -> Iterator[int]:
        current_epoch = None
        for stream_index in count(self.start * self.world_size + self.rank, self.world_size):
            epoch, offset = divmod(stream_index, self.size)
            if epoch != current_epoch:
                current_epoch = epoch
                rng = np.random.default_rng([self.seed, epoch])
                order = self._oversample_lesions(rng.permutation(self.size), rng)
                order = self._insert_negatives(order, rng)
                seeds = rng.integers(2**32, size=self.size)
            index = SeededIndex(order[offset])
            index.seed = int(seeds[offset])
            yield index

    def _oversample_lesions(self, order: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.has_lesion is None or not 0 < self.has_lesion.sum() < self.min_lesion_count:
            return order
        with_lesion = np.resize(order[self.has_lesion[order]], self.min_lesion_count)
        without_lesion = order[~self.has_lesion[order]][: self.size - self.min_lesion_count]
        return rng.permutation(np.concatenate([with_lesion, without_lesion]))

    def _insert_negatives(self, order: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.has_negative is None or not self.has_negative.any():
            return order
        negatives = rng.permutation(np.flatnonzero(self.has_negative))
        count = min(self.max_negative_count, _MAX_NEGATIVE_REPEATS * len(negatives))
        return rng.permutation(np.concatenate([np.resize(negatives, count), order[count:]]))
