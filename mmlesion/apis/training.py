"""``mmlesion train``."""

from dataclasses import replace
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import broadcast_object_list

from mmlesion.checkpoint.pretrained import resolve_model_path
from mmlesion.checkpoint.run_record import LATEST_CHECKPOINT_FILE, MODEL_FILE
from mmlesion.checkpoint.torch_files import download_checkpoint, is_url
from mmlesion.config.datasets import Data
from mmlesion.config.loading import load_config
from mmlesion.config.resolving import RunOptions, resolve_config
from mmlesion.curation.leakage import separate_patients
from mmlesion.curation.preflight import check_training_sets
from mmlesion.datasets.contract import list_pipeline_steps
from mmlesion.datasets.transforms.resample import adapt_resampling
from mmlesion.engine.datasets import DatasetBuilder
from mmlesion.engine.preparation import open_runner, start_run, use_on_main_rank
from mmlesion.errors import notify
from mmlesion.io.files import StrPath
from mmlesion.io.outputs import open_output_directory
from mmlesion.io.readers.reading import Labels

__all__ = ["load_config", "train"]


def train(
    config: Config | StrPath,
    data: Data = None,
    *,
    work_dir: StrPath | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    fold: int | None = None,
    init: StrPath | None = None,
    resume: bool | StrPath = False,
    skip_missing: bool = False,
    labels: Labels = None,
) -> Path:
    """Train a detector.

    Args:
        config: A config, its file path, or the name of a shipped config.
        data: A lesion table or a dataset directory, or a list of them to train on jointly. Defaults
            to the config's.
        work_dir: The work directory. Defaults to ``work_dirs/CONFIG``, with ``_foldK`` and
            ``_seedN`` unless 0.
        minutes: The time budget that the entire schedule is scaled to.
        seed: The random seed. Defaults to the config's.
        fold: The cross-validation fold. The model file stores it, and ``test`` runs on that fold.
        init: A model file, a checkpoint, the URL of either, or a pretrained model to fine-tune.
        resume: A checkpoint, or True to resume from the work directory's latest, if it exists.
        skip_missing: Skip the images that are not on disk.
        labels: The names or numbers of the labels that count as lesions. Defaults to all.

    Returns:
        The path of ``model.safetensors``, which contains the best weights on the val split.
    """
    config = start_run(config)
    load_from = config.get("load_from") if init is None else init
    if load_from and is_url(load_from):
        load_from = download_checkpoint(str(load_from))
    elif init is not None:
        load_from = resolve_model_path(init)
    options = RunOptions(
        stages=["train", "val"],
        data=data,
        labels=labels,
        skip_missing=skip_missing,
        fold=fold,
        minutes=minutes,
        seed=seed,
        work_dir=work_dir,
        load_from=load_from,
    )
    work_directory = Path(resolve_config(config, options).work_dir)
    with use_on_main_rank(open_output_directory(work_directory, "train")):
        checkpoint = _find_checkpoint(
            work_directory, resume or (config.get("resume") and (load_from or True))
        )
        options = replace(options, resume=bool(checkpoint), load_from=checkpoint or load_from)
        _run_training(resolve_config(config, options))
    return work_directory / MODEL_FILE


def _run_training(cfg: Config) -> None:
    builder = DatasetBuilder()
    datasets, summary = builder.build_training_sets(cfg)
    if selections := separate_patients(datasets):
        datasets, summary = builder.build_training_sets(cfg, selections)
    input_spec = check_training_sets(**datasets)
    adapt_resampling(list_pipeline_steps(datasets.get("val")), input_spec)
    with open_runner(resolve_config(cfg, summary=summary), datasets) as runner:
        runner.expects = input_spec
        if cfg.get("val_dataloader") and not summary.has_val:
            runner.logger.warning(
                "There are no val images: the last weights are kept, without score thresholds"
            )
        runner.train()


def _find_checkpoint(work_directory: Path, resume: bool | StrPath | None) -> StrPath | None:
    """Return the checkpoint to resume from, if any."""
    latest_path = work_directory / LATEST_CHECKPOINT_FILE
    # Rank 0 decides: nodes without a shared directory would otherwise start at different steps.
    exists = [latest_path.exists()]
    broadcast_object_list(exists)
    if resume is not True:
        return resume or None
    if not exists[0]:
        notify(f"There is no {latest_path} to resume from: training from scratch")
    return latest_path if exists[0] else None
