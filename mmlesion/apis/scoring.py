"""``mmlesion eval`` and ``mmlesion compare``."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from mmlesion.apis.saved_predictions import ScoringOptions, score_groups, score_run
from mmlesion.evaluation import analyse, comparison
from mmlesion.evaluation.quoted import read_quoted_metrics
from mmlesion.io.files import StrPath
from mmlesion.io.outputs import open_output_directory
from mmlesion.visualization import write_comparison, write_report


def evaluate(
    data: StrPath,
    predictions: StrPath,
    *,
    val: StrPath | None = None,
    out: StrPath | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score saved predictions, and return the object that ``mmlesion eval --json`` prints.

    Args:
        data: A lesion table or a dataset directory.
        predictions: A predictions file, or a work directory after ``test``.
        val: The predictions for the val split, on which the thresholds are then selected.
        out: The output directory for the report.
        **options: The command's scoring options, such as ``split``, ``iou`` and ``by``.
    """
    scoring_options = ScoringOptions(**options)
    with open_output_directory(out, "eval") if out else nullcontext():
        run = score_run(data, predictions, scoring_options, val)
        result = analyse(run.scores, **run.thresholds, **scoring_options.analysis)
        if out:
            write_report(run.scores, out, title=str(predictions), result=result)
    return result


def compare(
    data: StrPath,
    runs: Sequence[StrPath],
    *,
    names: Sequence[str] = (),
    quoted: StrPath | None = None,
    out: StrPath | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Compare detectors, and return the object that ``mmlesion compare --json`` prints.

    Args:
        data: A lesion table or a dataset directory.
        runs: Prediction files, or work directories after ``test``.
        names: One name for each row of the comparison, in order.
        quoted: A table of published results to add.
        out: The output directory for the report and the tables.
        **options: As in :func:`evaluate`.
    """
    scoring_options = ScoringOptions(**options)
    with open_output_directory(out, "compare") if out else nullcontext():
        published_results = read_quoted_metrics(quoted) if quoted else None
        groups, thresholds = score_groups(data, runs, scoring_options, names)
        result = comparison.compare_detectors(
            groups, thresholds=thresholds, quoted=published_results, **scoring_options.analysis
        )
        if out:
            details = [analyse(seeds[0], **scoring_options.analysis) for seeds in groups.values()]
            write_comparison(groups, result, details, out)
    return result
