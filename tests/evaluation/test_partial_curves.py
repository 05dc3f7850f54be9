"""Scoring of incomplete predictions: truncated by a threshold, or with missing folds."""

import json

import pandas as pd
import pytest

BOX = {"x1": 10, "y1": 10, "x2": 30, "y2": 30}
NON_MATCHING_BOX = {"x1": 50, "y1": 50, "x2": 70, "y2": 70}


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    """Write four images with one lesion each, three hits and one false positive per image."""
    monkeypatch.chdir(tmp_path)
    annotations = pd.DataFrame([BOX] * 4).assign(image=list("abcd"), patient=["007", "B", "C", "D"])
    annotations.assign(fold=range(4), split="test").to_csv("lesions.csv", index=False)
    hits = pd.DataFrame([BOX] * 3).assign(image=list("abc"), score=[0.95, 0.85, 0.55])
    false_positives = pd.DataFrame([NON_MATCHING_BOX] * 4).assign(
        image=list("abcd"), score=[0.9, 0.8, 0.7, 0.5]
    )
    predictions = pd.concat([hits, false_positives])
    predictions.to_csv("whole.csv", index=False)
    predictions.assign(score_threshold=0.4).to_csv("cut.csv", index=False)
    return predictions


def test_rates_beyond_truncated_curve_are_not_reached(mmlesion):
    result = json.loads(mmlesion("eval", "lesions.csv", "cut.csv", "--json"))
    assert result["sensitivity"] == [0.5, 0.75, None, None, None, None]
    assert (result["mean_sensitivity"], result["mean_sensitivity_interval"]) == (None, None)
    assert result["true_positives"] == [2, 3, None, None, None, None]
    output = mmlesion("eval", "lesions.csv", "cut.csv", "--out", "report")
    assert "4 FP per image: not reached" in output
    assert "ends at 1 FP per image, as the predictions were cut at the score 0.4" in output
    assert "cut at the score" in mmlesion.expect_error(
        "eval", "lesions.csv", "cut.csv", "--threshold", 0.3
    )


def test_untruncated_curve_extends_last_sensitivity_and_reports_endpoint(mmlesion):
    result = json.loads(mmlesion("eval", "lesions.csv", "whole.csv", "--json"))
    assert (result["sensitivity"], result["curve_ends_at"]) == ([0.5] + [0.75] * 5, 1)
    assert "The curve ends at 1 FP per image; higher" in mmlesion(
        "eval", "lesions.csv", "whole.csv"
    )


def test_compare_omits_difference_for_unreached_mean(mmlesion):
    command = ["compare", "lesions.csv", "whole.csv", "cut.csv"]
    complete, truncated = json.loads(mmlesion(*command, "--json"))["rows"]
    assert (complete["mean_sensitivity"], truncated["mean_sensitivity"]) == (0.6875, None)
    assert (truncated["difference"], truncated["interval"]) == (None, None)
    assert "cut.csv: The curve ends at 1 FP" in mmlesion(*command, "--out", "comparison")


def test_pooling_subset_of_folds_raises_or_is_marked_partial(mmlesion, tables):
    for fold, image in enumerate("ab"):
        tables[tables["image"] == image].to_csv(f"mine_fold{fold}.csv", index=False)
    command = ["compare", "lesions.csv", "mine_fold0.csv", "mine_fold1.csv"]
    for missing in "error", "empty":
        assert "2 of the 4 folds, and none for 2, 3" in mmlesion.expect_error(
            *command, "--missing", missing
        )
    assert "in folds 0, 1: PARTIAL, as 2 of 4 images" in mmlesion(*command, "--missing", "skip")
    assert "1 images, 1 lesions in fold 1" in mmlesion(*command, "--fold", 1)


def test_eval_reads_fold_from_run_directory(mmlesion, tables, tmp_path):
    (tmp_path / "run/test").mkdir(parents=True)
    (tmp_path / "run/run.json").write_text('{"config": "0123", "seed": 0, "fold": 2}')
    tables.to_csv("run/test/predictions.csv", index=False)
    for options, expected in ([], ([2], 1)), (["--fold", 3], ([3], 0)):
        result = json.loads(mmlesion("eval", "lesions.csv", "run", "--json", *options))
        assert (result["folds"], result["sensitivity"][-1]) == expected


def test_predictions_with_mismatched_patients_are_rejected(mmlesion, tables):
    for name, patients in ("same.csv", ["7", "b", "C", None]), ("other.csv", ["7", "X", "C", "D"]):
        tables.assign(patient=tables["image"].map(dict(zip("abcd", patients, strict=True)))).to_csv(
            name
        )
    assert mmlesion("eval", "lesions.csv", "same.csv").startswith("4 images")
    assert "such as b (X, not B)" in mmlesion.expect_error("eval", "lesions.csv", "other.csv")
