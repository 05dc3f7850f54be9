import json
import sys

import pytest
import torch
from helpers import run_subprocess

from mmlesion.cli import main
from mmlesion.errors import InputError
from mmlesion.evaluation import HitRule, score_tables
from mmlesion.io import read_lesions, read_predictions

ANNOTATIONS = "image,cx,cy,a,b,angle_deg\n1,50,50,10,5,0\n2,50,50,10,5,0\n3,,,,,\n4,,,,,\n"
PREDICTIONS = """image,cx,cy,a,b,angle_deg,score
1,50,50,10,5,0,0.9
3,50,50,10,5,0,0.8
1,51,50,10,5,0,0.7
2,50,50,10,5,0,0.6
4,50,50,10,5,0,0.5
"""
RATES = [0.1, 1 / 3, 0.5, 1, 2, 4]


@pytest.fixture
def score_csv(write_csv):
    def score_texts(annotations, predictions, **options):
        return score_tables(
            read_lesions(write_csv(annotations)),
            read_predictions(write_csv(predictions, "p.csv")),
            **options,
        )

    return score_texts


def test_froc_matches_worked_example(score_csv):
    froc = score_csv(ANNOTATIONS, PREDICTIONS).froc
    assert (froc.get_sensitivity([0.25]), froc.get_thresholds([0.25])) == ([1.0], [0.6])
    assert score_csv(
        ANNOTATIONS, PREDICTIONS, rule=HitRule(repeats_false=True)
    ).froc.get_sensitivity([0.25]) == [0.5]


def test_iou_equal_to_threshold_is_hit(score_csv):
    annotations, predictions = (
        "image,x1,y1,x2,y2\na,0.1,2.1,0.7,2.3",
        "image,x1,y1,x2,y2,score\na,0.1,2.1,0.4,2.3,1",
    )
    assert score_csv(annotations, predictions, rule=HitRule("box")).froc.mean_sensitivity == 1


def test_images_without_predictions_are_not_assumed_empty(score_csv):
    incomplete = "\n".join(PREDICTIONS.splitlines()[:3])
    with pytest.raises(InputError, match=r"cover 2 of the 4 .* missing: 2, 4\. .*--missing empty"):
        score_csv(ANNOTATIONS, incomplete)
    assert score_csv(ANNOTATIONS, incomplete, missing="empty").froc.mean_sensitivity == 0.5
    partial = score_csv(ANNOTATIONS, incomplete, missing="skip")
    assert (partial.froc.mean_sensitivity, partial.froc.images) == (1, 2)
    assert "PARTIAL, as 2 of 4" in partial.scope
    with pytest.raises(InputError, match="not in the annotations: 9"):
        score_csv(ANNOTATIONS, PREDICTIONS + "9,,,,,,")


def test_matching_distinguishes_slices_splits_and_labels(score_csv):
    annotations = """image,slice,split,label,x1,y1,x2,y2
    v,1,test,cyst,0,0,9,9
    v,2,test,mass,0,0,9,9
    w,1,val,mass,0,0,9,9"""
    predictions = """image,slice,label,x1,y1,x2,y2,score
    v,1,mass,0,0,9,9,0.9
    v,2,mass,0,0,9,9,0.8
    w,1,cyst,0,0,9,9,1"""
    froc = score_csv(annotations, predictions).froc
    assert (froc.images, froc.lesions, froc.get_sensitivity([0.4, 0.5])) == (2, 2, [0, 0.5])
    with pytest.raises(InputError, match="labels Mass"):
        score_csv(annotations, predictions.replace("mass", "Mass"))


def test_measurement_uses_both_spacings_and_wraps_angle(score_csv):
    header = "image,spacing_mm,spacing_y_mm,cx,cy,a,b,angle_deg"
    upright = score_csv(
        f"{header}\na,0.5,2,50,50,10,5,90", f"{header},score\na,,,50,50,11,5.5,90,1"
    ).measurement
    assert upright["iou"] == pytest.approx(1 / 1.21)
    assert [
        upright[f"{axis}_error_{unit}"] for unit in ("px", "mm") for axis in ("long", "short")
    ] == pytest.approx([2, 1, 4, 0.5])
    wrapped = score_csv(
        f"{header}\na,,,50,50,10,5,88", f"{header},score\na,,,50,50,10,5,-87,1"
    ).measurement
    assert wrapped["angle_error_deg"] == pytest.approx(5)
    assert "long_error_mm" not in wrapped


def test_registered_metrics_match_worked_example():
    from mmlesion.registry import METRICS
    from mmlesion.structures import EllipseBoxes

    def make_instances(xs, **fields):
        shapes = EllipseBoxes([[x, 50.0, 10, 5, 0] for x in xs])
        return {"bboxes": shapes, "labels": torch.zeros(len(xs), dtype=torch.long)} | fields

    cases = (
        ([50], [50, 51], [0.9, 0.7]),
        ([50], [50], [0.6]),
        ([], [50], [0.8]),
        ([], [50] * 2, [0.65, 0.7]),
    )
    samples = [
        {
            "gt_instances": make_instances(annotations),
            "pred_instances": make_instances(predictions, scores=torch.tensor(scores)),
        }
        for annotations, predictions, scores in cases
    ]
    results = {}
    for name in ("FROCMetric", "EllipseIoUMetric"):
        metric = METRICS.build({"type": name})
        metric.process(None, samples)
        results |= metric.evaluate(4)
    expected = {
        "froc/sensitivity@0.5": 0.5,
        "froc/threshold@1": 0.6,
        "froc/mean": 0.875,
        "ellipse/iou": 1,
    }
    assert {name: results[name] for name in expected} == pytest.approx(expected)


def test_eval_prints_json_without_importing_mm_packages(write_csv):
    code = (
        "import sys; from mmlesion.cli import main; main(sys.argv[1:]);"
        "assert not {'mmdet', 'mmcv', 'mmengine'} & set(sys.modules)"
    )
    output = json.loads(
        run_subprocess(
            sys.executable,
            "-c",
            code,
            "eval",
            write_csv(ANNOTATIONS),
            write_csv(PREDICTIONS, "p.csv"),
            "--json",
        )
    )
    assert (output["images"], output["lesions"]) == (4, 2)
    assert (output["fp_per_image"], output["sensitivity"]) == ([0.5, 1, 2, 4, 8, 16], [1] * 6)


def test_eval_error_is_one_line(write_csv, capsys):
    assert main(["eval", str(write_csv(ANNOTATIONS)), str(write_csv(ANNOTATIONS, "p.csv"))]) == 2
    assert capsys.readouterr().err.endswith(
        "p.csv has no column score, so it does not hold predictions\n"
    )


def test_precision_recall_and_f1_count_duplicates_as_false_positives(score_csv):
    scores = score_csv(ANNOTATIONS, PREDICTIONS)
    expected = {"threshold": 0.6, "precision": 0.5, "recall": 1, "f1": 2 / 3, "fp_per_image": 0.5}
    assert scores.evaluate_threshold(0.6) == pytest.approx(expected)
    assert scores.find_best_f1_threshold() == 0.9  # the same F1 as at 0.6
    assert score_csv(ANNOTATIONS, PREDICTIONS.replace("0.8", "0.1")).find_best_f1_threshold() == 0.6
