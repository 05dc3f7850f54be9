"""``mmlesion browse``."""

from itertools import islice
from pathlib import Path

from mmengine.config import Config

from mmlesion.config.datasets import Data
from mmlesion.config.resolving import RunOptions, resolve_config
from mmlesion.datasets import SeededDataset, StreamSampler
from mmlesion.engine.datasets import DatasetBuilder
from mmlesion.engine.preparation import start_run
from mmlesion.errors import InputError
from mmlesion.io.files import StrPath
from mmlesion.io.outputs import open_output_directory
from mmlesion.io.readers.reading import Labels
from mmlesion.visualization.samples import write_samples

MAX_SAMPLE_COUNT = 200


def browse(
    config: Config | StrPath,
    data: Data,
    out: StrPath,
    *,
    count: int = 24,
    seed: int = 0,
    skip_missing: bool = False,
    labels: Labels = None,
) -> Path:
    """Write the first ``count`` training samples for ``seed`` to ``samples.jpg`` in ``out``."""
    if not 1 <= count <= MAX_SAMPLE_COUNT:
        raise InputError(f"--count must be between 1 and {MAX_SAMPLE_COUNT}, got {count}")
    options = RunOptions(stages=["train"], data=data, skip_missing=skip_missing, labels=labels)
    cfg = resolve_config(start_run(config), options)
    with open_output_directory(out, "browse") as output_directory:
        datasets, _ = DatasetBuilder().build_training_sets(cfg)
        dataset = SeededDataset(datasets["train"])
        indices = islice(StreamSampler(dataset=dataset, seed=seed), count)
        items = [dataset[index] for index in indices]
        views = [view for item in items for view in (item if isinstance(item, list) else [item])]
        write_samples(views, output_directory / "samples.jpg")
    return output_directory / "samples.jpg"
