"""``mmlesion plan``: a config from dataset statistics. No rule is specific to a dataset."""

import textwrap
from collections.abc import Iterator

import numpy as np

from mmlesion.modalities import Modality
from mmlesion.modalities.planning import PlanEntry, Survey


def plan_settings(
    modality: Modality, survey: Survey, minutes: float | None, on_gpu: bool
) -> list[PlanEntry]:
    """Return the modality's plan entries, followed by those for the batch size and schedule."""
    batch_size = modality.gpu_batch_size if on_gpu else None
    return [*modality.plan_config(survey), *_choose_schedule(survey, minutes, batch_size)]


def as_config(entries: list[PlanEntry]) -> str:
    """Format ``entries`` as config source, with each reason as a comment."""

    def format_comment(text: str) -> str:
        return textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ")

    blocks = (f"{format_comment(entry.reason)}\n{entry.code}".strip() for entry in entries)
    return "\n\n".join(blocks) + "\n"


def _choose_schedule(
    survey: Survey, minutes: float | None, batch_size: int | None
) -> Iterator[PlanEntry]:
    if batch_size:
        yield PlanEntry(
            "A GPU supports larger batches.", f"_base_.train_dataloader.batch_size = {batch_size}"
        )
    else:
        yield PlanEntry("On a CPU, small batches train fastest, so batch_size is unchanged.")
    if minutes is not None:
        yield PlanEntry(
            "The schedule follows wall-clock time, so it completes on a machine of any speed.",
            f"train_cfg = dict(minutes={minutes:g})",
        )
    else:
        # About 100 samples of each lesion in batches of 16, and at least the default schedule.
        epochs = int(np.clip(survey.lesions / 80, 12, 200))
        yield PlanEntry(
            f"There are {survey.lesions:,} lesions to train on, in epochs of 500 steps.",
            f"train_cfg = dict(max_epochs={epochs}, val_interval={epochs})",
        )
