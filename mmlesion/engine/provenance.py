"""Creation of a run's record, and validation of a checkpoint against it on resume."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from mmengine.runner import Runner

from mmlesion.checkpoint.run_record import RunRecord, find_run_record
from mmlesion.config.datasets import list_datasets
from mmlesion.config.diff import (
    compare_training_settings,
    get_seed_invariant_settings,
    serialize_config,
)
from mmlesion.datasets import get_dataset_classes, get_dataset_rows, iterate_datasets
from mmlesion.errors import InputError, format_truncated_list, notify
from mmlesion.evaluation.metrics import get_hit_rule
from mmlesion.io.fingerprints import compute_digest
from mmlesion.io.table.digests import make_file_fingerprints, summarize_split
from mmlesion.io.table.schema import PATH

_STAGE_NAMES = {"train": "training", "val": "validation"}


def make_run_record(runner: Runner) -> RunRecord:
    """Return the record of ``runner``, whose datasets are built. This reads every image file."""
    loaders = {"train": runner.train_dataloader}
    if runner.val_loop is not None:
        loaders["val"] = runner.val_dataloader
    tables = {stage: _get_existing_rows(loader.dataset) for stage, loader in loaders.items()}
    files = {
        stage: [file for table in tables[stage] for file in make_file_fingerprints(table)]
        for stage in tables
    }
    settings = serialize_config(getattr(runner, "portable_cfg", runner.cfg))
    record = RunRecord(
        config=compute_digest(get_seed_invariant_settings(settings)),
        seed=runner.seed,
        fold=list_datasets(runner.cfg, ["train"])[0].get("fold"),
        settings=settings,
        labels=get_dataset_classes(runner.train_dataloader.dataset),
        hit_rule=asdict(get_hit_rule(runner.cfg.test_evaluator)),
        ranks=runner.world_size,
        data={stage: summarize_split(tables[stage], files[stage]) for stage in tables},
        trained_on=files["train"],
        validated_on=files.get("val", []),
    )
    return replace(
        record, id=compute_digest([record.config, record.seed, record.fold, record.data])
    )


def _get_existing_rows(dataset: Any) -> list[pd.DataFrame]:
    """Return each leaf dataset's rows whose files exist; a custom dataset may generate images."""
    tables = map(get_dataset_rows, iterate_datasets(dataset))
    return [table[table[PATH].map(os.path.isfile).astype(bool)] for table in tables]


def merge_parent_record(record: RunRecord, model_path: Path, meta: Mapping[str, Any]) -> RunRecord:
    """Return ``record`` with the training files of the model that the run is fine-tuned from."""
    parent = find_run_record(model_path, meta.get("run_id"))
    if parent is None:
        return replace(record, has_unknown_parent=bool(meta.get("model_config")))
    if overlap_count := record.count_val_files_among(parent.trained_on):
        notify(
            f"{model_path} was trained on {overlap_count:,} val images, so the val metrics will be "
            "inflated"
        )
    return replace(
        record,
        trained_on=list(dict.fromkeys(record.trained_on + parent.trained_on)),
        has_unknown_parent=not parent.has_all_patients,
    )


def validate_resumed_record(
    record: RunRecord, runner: Runner, path: Path, checkpoint: dict
) -> RunRecord:
    """Check that ``checkpoint`` belongs to this run, and return the record to resume with.

    A checkpoint without a record is compared by its metadata and optimizer settings only.
    """
    meta = checkpoint["meta"]
    stored = RunRecord.from_json(meta["run"], path) if meta["run"] else None
    differences = list(_compare_meta(record, runner, meta))
    if stored is not None:
        differences += _compare_data(stored, record)
        steps_per_epoch = runner.max_iters // runner.max_epochs
        differences += compare_training_settings(stored.settings, record.settings, steps_per_epoch)
    if not differences:
        differences += _compare_optimizer_settings(runner, checkpoint)
    if differences:
        raise InputError(
            f"{path} is from another run and cannot be resumed: "
            f"{format_truncated_list(differences, 4, '; ')}. Pass its original config and options, "
            "or start a new run from its weights with --init"
        )
    if stored is None:
        return record
    if stored.ranks != record.ranks:
        notify(
            f"The run started on {stored.ranks} ranks and resumes on {record.ranks}, so its total "
            "batch size changes"
        )
    # Only the original record covers the model that the run was fine-tuned from.
    patient_record = find_run_record(path, stored.id) or record
    return replace(
        stored, trained_on=patient_record.trained_on, validated_on=patient_record.validated_on
    )


def _compare_meta(record: RunRecord, runner: Runner, meta: dict) -> Iterator[str]:
    labels = list(meta["dataset_meta"]["classes"])
    if meta.get("fold") != record.fold:
        yield f"the fold was {meta.get('fold')} and is now {record.fold}"
    if meta.get("seed") != record.seed and runner.cfg.randomness.get("seed") is not None:
        yield f"the seed was {meta.get('seed')} and is now {record.seed}"
    if labels != record.labels:
        yield (
            f"the labels were [{format_truncated_list(labels)}] and are now "
            f"[{format_truncated_list(record.labels)}]"
        )
    if (steps := meta["schedule"]["steps"]) != runner.max_iters:
        yield f"it is from a schedule of {steps:,} steps, and this one has {runner.max_iters:,}"


def _compare_data(stored: RunRecord, record: RunRecord) -> Iterator[str]:
    for stage, name in _STAGE_NAMES.items():
        previous = stored.data.get(stage, {"files": 0})
        current = record.data.get(stage, {"files": 0})
        if previous.get("images") != current.get("images"):
            counts = f"{previous['files']:,} files before, {current['files']:,} now"
            yield f"the table has different {name} images ({counts})"
        elif changed_keys := [
            key for key in ("patients", "annotations") if previous.get(key) != current.get(key)
        ]:
            yield f"the table has different {' and '.join(changed_keys)} for its {name} images"


def _compare_optimizer_settings(runner: Runner, checkpoint: dict) -> Iterator[str]:
    """Yield a changed learning rate or weight decay, which loading ``checkpoint`` would revert."""
    groups = zip(
        checkpoint["optimizer"]["param_groups"],
        runner.optim_wrapper.optimizer.param_groups,
        strict=False,
    )
    for previous, current in groups:
        for key, name in ("lr", "learning rate"), ("weight_decay", "weight decay"):
            # A scheduler stores the configured value as initial_<key>.
            previous_value, current_value = (
                group.get(f"initial_{key}", group.get(key)) for group in (previous, current)
            )
            if previous_value != current_value:
                yield f"the {name} was {previous_value:g} and is now {current_value:g}"
                return
