"""Discovery of the predictions of training runs, and grouping of runs by config, seed and fold."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from mmlesion.checkpoint.run_record import (
    MODEL_FILE,
    PREDICTIONS_FILE,
    TEST_DIRECTORY,
    RunRecord,
    find_seen_images,
    read_record,
)
from mmlesion.errors import InputError, format_truncated_list
from mmlesion.evaluation.leakage import SeenImages
from mmlesion.evaluation.protocols import PROTOCOLS, HitRule, Protocol
from mmlesion.io import read_predictions, select_split
from mmlesion.io.files import StrPath
from mmlesion.io.table.schema import add_model_labels, check_splits, normalize_split_name
from mmlesion.io.table.splits import apply_fold, get_folds
from mmlesion.io.table.validation import validate_lesion_positions

_SEED_OR_FOLD_PATTERN = re.compile(r"[-_./]?(?<![a-z])(seed|fold)[-_=]?(\d+)", re.IGNORECASE)
_MTIME_TOLERANCE_SECONDS = 2


@dataclass(frozen=True)
class Run:
    """A predictions file, and the model's identity as read from its run record or its path.

    Attributes:
        config: An identifier that is equal for runs that differ only in seed and fold.
    """

    predictions: Path
    name: str
    config: str
    seed: int | None
    fold: int | None
    record: RunRecord | None = None


@dataclass(frozen=True)
class RunTables:
    """The inputs of :func:`evaluate_predictions` for one seed of one config."""

    annotations: pd.DataFrame
    predictions: pd.DataFrame
    seen: SeenImages
    folds: tuple[int, ...] = ()


def find_run(path: StrPath) -> Run:
    """Return the run for ``path``: a work directory, or a predictions file in or outside one."""
    path = Path(path).expanduser()
    file = _find_predictions_file(path) if path.is_dir() else path
    name = _SEED_OR_FOLD_PATTERN.sub("", path.as_posix()) or path.name
    directory = file.absolute().parent
    record = read_record(directory)
    if record is None and directory.name == TEST_DIRECTORY:
        record = read_record(directory.parent)
    if record is None:
        parsed_values = {
            key.lower(): int(digits)
            for key, digits in _SEED_OR_FOLD_PATTERN.findall(path.as_posix())
        }
        return Run(file, name, name, parsed_values.get("seed"), parsed_values.get("fold"))
    if path.is_dir():
        name = re.sub(rf"[-_/]{record.seed}$", "", name)
    return Run(file, name, f"{record.config} {file.name}", record.seed, record.fold, record)


def group_runs(paths: Sequence[StrPath]) -> dict[str, list[list[Run]]]:
    """Group the runs at ``paths`` by config name, then by seed, each seed a list of folds.

    If there is only one config and one fold, each run becomes its own group for comparison.
    """
    runs = [find_run(path) for path in paths]
    groups: list[list[Run]] = []
    for run in runs:
        for group in groups:
            is_duplicate = any((other.seed, other.fold) == (run.seed, run.fold) for other in group)
            if group[0].config == run.config and not is_duplicate:
                group.append(run)
                break
        else:
            groups.append([run])
    names = [group[0].name for group in groups]
    if len(groups) == 1 and len({run.fold for run in runs}) == 1:
        groups = [[run] for run in runs]
        names = [str(path) for path in paths]
    common_depth = _count_common_directories(names)
    groups_by_name: dict[str, list[list[Run]]] = {}
    for group, path in zip(groups, names, strict=True):
        name = "/".join(Path(path).parts[common_depth:]) or path
        if name in groups_by_name:
            name += f" ({len(groups_by_name) + 1})"
        seeds = dict.fromkeys(run.seed for run in group)
        groups_by_name[name] = [[run for run in group if run.seed == seed] for seed in seeds]
    return groups_by_name


def read_run(
    run: Run,
    annotations: pd.DataFrame,
    split: str,
    fold: int | None = None,
    *,
    id_split: str | None = None,
) -> RunTables:
    """Read the tables of ``run``, with the splits of ``fold``, or else of its held-out fold.

    ``annotations`` is the table from ``read_source``, since the splits depend on the run.
    ``id_split`` is the split whose COCO ids the predictions use, if not ``split``.
    """
    if fold is None and "fold" in annotations:  # a table without folds has other patients
        fold = run.fold
    check_splits(annotations, "split" if fold is None else "fold")
    if fold is not None:
        annotations = apply_fold(annotations, fold)
    validate_lesion_positions(select_split(annotations, split))
    annotations = _add_run_labels(annotations, run)
    predictions = read_predictions(run.predictions, annotations, id_split or split)
    seen_images = find_seen_images(run.record, annotations, select_split(annotations, split))
    return RunTables(annotations, predictions, seen_images, () if fold is None else (fold,))


def read_pooled_folds(
    folds: Sequence[Run], annotations: pd.DataFrame, split: str, *, allow_partial: bool = False
) -> RunTables:
    """Read the pooled tables of a cross-validation; each run predicts only its held-out fold.

    Args:
        folds: One run for each fold.
        annotations: A table with a ``fold`` column, all of whose rows become ``test``.
        split: The requested split, which must be ``test``.
        allow_partial: Whether some folds may have no run.
    """
    if normalize_split_name(split) != "test":
        raise InputError(
            f"--split must be test to compare the runs of a cross-validation, got '{split}'"
        )
    check_splits(annotations, "fold")
    row_folds = get_folds(annotations)
    all_folds = set(row_folds.tolist())
    if (missing_folds := all_folds - {run.fold for run in folds}) and not allow_partial:
        raise InputError(
            f"{folds[0].name} has runs for {len(all_folds) - len(missing_folds)} of the "
            f"{len(all_folds)} folds, and none for {format_truncated_list(sorted(missing_folds))}. "
            "For a PARTIAL score, add --missing skip"
        )
    predictions = []
    seen_images = SeenImages(is_complete=True)
    for run in folds:
        tables = read_run(run, annotations, split)
        other_fold_images = annotations["image"][row_folds != run.fold]
        predictions.append(tables.predictions[~tables.predictions["image"].isin(other_fold_images)])
        seen_images |= tables.seen
    pooled = pd.concat(predictions, ignore_index=True)
    covered_folds = tuple(sorted(all_folds - missing_folds))
    annotations = _add_run_labels(annotations.assign(split="test"), folds[0])
    return RunTables(annotations, pooled, seen_images, covered_folds)


def resolve_hit_rule(
    runs: Sequence[Run], options: Mapping[str, Any], *, boxes_only: bool
) -> HitRule:
    """Return the hit rule that ``runs`` recorded, overridden by the non-None ``options``.

    Args:
        runs: The runs. Those without a record are ignored.
        options: Arguments of ``HitRule``. A published protocol replaces the recorded rule.
        boxes_only: Whether some predictions have no ellipses.
    """
    overrides = {name: value for name, value in options.items() if value is not None}
    protocol_shape = PROTOCOLS.get(overrides.get("protocol", "default"), Protocol()).shape
    if protocol_shape or boxes_only:
        overrides.setdefault("shape", protocol_shape or "box")
    recorded_rules = [run.record.hit_rule for run in runs if run.record and run.record.hit_rule]
    if protocol_shape or not recorded_rules:
        return HitRule(**overrides)
    field_names = {field.name for field in fields(HitRule)}
    if any(set(rule) != field_names for rule in recorded_rules):
        raise InputError(
            "a run record's hit_rule is corrupt or modified: expected the keys "
            f"{', '.join(sorted(field_names))}"
        )
    rules = {replace(HitRule(**rule), **overrides) for rule in recorded_rules}
    if len(rules) > 1:
        rules_text = format_truncated_list(sorted(map(str, rules)), 3, " | ")
        raise InputError(
            f"the runs use different hit rules ({rules_text}): select one with --shape, --iou and "
            "--protocol"
        )
    return rules.pop()


def _add_run_labels(annotations: pd.DataFrame, run: Run) -> pd.DataFrame:
    labels = run.record.labels if run.record else []
    return add_model_labels(annotations, labels).reset_index(drop=True)


def _find_predictions_file(directory: Path) -> Path:
    files = [
        *directory.glob(PREDICTIONS_FILE),
        *directory.glob(f"{TEST_DIRECTORY}/{PREDICTIONS_FILE}"),
    ]
    files = files or [*directory.glob(f"{TEST_DIRECTORY}/*.csv")] or [*directory.glob("*.csv")]
    if len(files) != 1:
        problem = (
            "multiple CSV files: pass one of them"
            if files
            else "no predictions: run `mmlesion test` first"
        )
        raise InputError(f"{directory} contains {problem}")
    model = directory / MODEL_FILE
    if (
        model.is_file()
        and model.stat().st_mtime > files[0].stat().st_mtime + _MTIME_TOLERANCE_SECONDS
    ):
        raise InputError(
            f"{files[0]} is older than the model {model}: run `mmlesion test` again, or pass the "
            "predictions file itself"
        )
    return files[0]


def _count_common_directories(names: Sequence[str]) -> int:
    segments_by_depth = zip(*(Path(name).parts[:-1] for name in names), strict=False)
    return next(
        (depth for depth, segments in enumerate(segments_by_depth) if len(set(segments)) > 1),
        min(len(Path(name).parts) for name in names) - 1,
    )
