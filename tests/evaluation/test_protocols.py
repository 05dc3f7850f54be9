"""Compare each protocol with a reference implementation of docs/scoring.md, and with MONAI."""

import math

import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import compute_shapely_iou, make_polygon
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mmlesion.evaluation import HitRule, analyse, score_tables
from mmlesion.evaluation.bootstrap import Bootstrap
from mmlesion.io import BOX, ELLIPSE, read_lesions, read_predictions

RATES, IMAGE_COUNT = [0.1, 1 / 3, 0.5, 0.75, 1, 2, 4], 6
PROTOCOL_SHAPES = [("default", "ellipse"), ("default", "box"), ("gpn", "ellipse"), ("3dce", "box")]
allow_function_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def make_random_tables(write_csv, seed):
    """Return tables with tied scores, empty images, and ignored and overlapping lesions."""
    rng = np.random.default_rng(seed)

    def make_rows(count):
        values = rng.uniform([0, 0, 5, 4, -90], [9, 9, 9, 5, 90], (count, 5))
        return pd.DataFrame(values, columns=ELLIPSE).assign(
            image=rng.integers(0, IMAGE_COUNT, count)
        )

    empty_rows = pd.DataFrame({"image": range(IMAGE_COUNT)})
    annotations = pd.concat(
        [make_rows(8).assign(ignore=[0, *(1 * (rng.random(7) < 0.3))]), empty_rows]
    )
    annotations = annotations.assign(patient=annotations["image"] // 2, spacing_mm=0.5)
    predictions = pd.concat([make_rows(25).assign(score=rng.integers(1, 9, 25) / 8), empty_rows])
    return read_lesions(write_csv(annotations.to_csv())), read_predictions(
        write_csv(predictions.to_csv(), "p.csv")
    )


def iterate_reference_outcomes(annotations, predictions, rule):
    """Yield the matched targets of each detection, or None if the detection is ignored."""

    def make_shape(row, is_lesion):
        if rule.shape == "box":
            x1, y1, x2, y2 = (row[c] for c in BOX)
            padding = rule.protocol == "3dce" and not rule.centre
            return shapely.box(x1, y1, x2 + padding, y2 + padding)
        a, b, angle = row["a"], row["b"], math.radians(row["angle_deg"])
        if is_lesion and rule.protocol == "gpn":
            cos, sin, pixel = abs(math.cos(angle)), abs(math.sin(angle)), 0.8 / row["spacing_mm"]
            angle = math.copysign(math.atan((2 * a * sin + pixel) / (2 * a * cos + pixel)), angle)
            a = math.hypot(2 * a * cos + pixel, 2 * a * sin + pixel) / 2
            b = math.hypot(2 * b * sin + pixel, 2 * b * cos + pixel) / 2
        return make_polygon([row["cx"], row["cy"], a, b, angle], 512)

    for detection in predictions:
        overlaps = [
            (
                not lesion["ignore"],
                compute_shapely_iou(make_shape(detection, False), make_shape(lesion, True)),
                index,
            )
            for index, lesion in enumerate(annotations)
            if lesion["image"] == detection["image"]
        ]
        hit = sorted((overlap for overlap in overlaps if overlap[1] >= rule.iou), reverse=True)
        targets = [(index, iou) for is_target, iou, index in hit if is_target]
        yield (
            None
            if hit and not targets
            else dict(targets if rule.protocol == "3dce" else targets[:1])
        )


def compute_reference_froc(annotations, predictions, rule):
    annotations, predictions = (
        t.dropna(subset="cx").to_dict("records") for t in (annotations, predictions)
    )
    outcomes = list(iterate_reference_outcomes(annotations, predictions, rule))
    targets = sum(not lesion["ignore"] for lesion in annotations)
    first = {
        lesion: max(
            (n for n, matches in enumerate(outcomes) if lesion in (matches or ())),
            key=lambda n: (predictions[n]["score"], outcomes[n][lesion]),
        )
        for lesion in set().union(*filter(None, outcomes))
    }

    def compute_operating_point(selected):
        counted = [n for n in selected if outcomes[n] is not None]
        false_positives = [
            n
            for n in counted
            if (n not in first.values() if rule.repeats_false else not outcomes[n])
        ]
        return len(false_positives) / IMAGE_COUNT, sum(
            n in selected for n in first.values()
        ) / targets

    order = sorted(range(len(predictions)), key=lambda n: -predictions[n]["score"])
    if rule.protocol == "gpn":
        curve_points = [compute_operating_point(order[:count]) for count in range(len(order) + 1)]
        return [
            next((s for fp, s in curve_points if fp >= rate - 1e-9), curve_points[-1][1])
            for rate in RATES
        ]
    scores = sorted({detection["score"] for detection in predictions}, reverse=True)
    curve = [
        (0, 0),
        *(
            compute_operating_point([n for n in order if predictions[n]["score"] >= score])
            for score in scores
        ),
    ]
    if rule.protocol == "3dce":
        return np.interp(RATES, *zip(*curve, strict=True))
    return [max(s for fp, s in curve if fp <= rate) for rate in RATES]


@pytest.mark.parametrize(("protocol", "shape"), PROTOCOL_SHAPES)
@settings(allow_function_fixtures, max_examples=30)
@given(seed=st.integers(0, 10**6), repeats_false=st.booleans(), iou=st.sampled_from([0.2, 0.5]))
def test_protocol_matches_reference_implementation(
    write_csv, protocol, shape, seed, repeats_false, iou
):
    tables, rule = make_random_tables(write_csv, seed), HitRule(shape, iou, repeats_false, protocol)
    actual = score_tables(*tables, rule=rule).froc.get_sensitivity(RATES)
    assert actual == pytest.approx(compute_reference_froc(*tables, rule))


@pytest.mark.parametrize("seed", range(5))
def test_3dce_with_center_rule_matches_monai(write_csv, seed, monkeypatch):
    # MONAI's import uses a decorator that torch has removed.
    monkeypatch.setattr("torch.jit.interface", lambda cls: cls, raising=False)
    from monai.metrics import compute_fp_tp_probs, compute_froc_curve_data, compute_froc_score

    rng, mask = np.random.default_rng(seed), np.zeros((30, 30), int)
    mask[2:12, 3:15], mask[18:28, 10:25] = 1, 2
    annotations, predictions, false_positives, hits = (
        ["image,x1,y1,x2,y2,ignore"],
        ["image,x1,y1,x2,y2,score"],
        [],
        [],
    )
    for image in range(12):
        annotations += [f"{image},3,2,15,12,0", f"{image},10,18,25,28,{image % 2}"]
        (x, y), scores = rng.integers(30, size=(2, 7)), rng.integers(1, 16, 7) / 16
        predictions += [
            f"{image},{u},{v},{u + 1},{v + 1},{s}" for u, v, s in zip(x, y, scores, strict=True)
        ]
        image_result = compute_fp_tp_probs(scores, y, x, mask, [2] if image % 2 else None)
        false_positives, hits = [*false_positives, *image_result[0]], [*hits, *image_result[1]]
    curve = compute_froc_curve_data(np.array(false_positives), np.array(hits), 18, 12)
    tables = (
        read_lesions(write_csv("\n".join(annotations))),
        read_predictions(write_csv("\n".join(predictions), "p.csv")),
    )
    froc = score_tables(*tables, rule=HitRule("box", protocol="3dce", centre=True)).froc
    assert froc.get_sensitivity(RATES) == pytest.approx(
        [compute_froc_score(*curve, (r,)) for r in RATES]
    )


def test_gpn_protocol_enlarges_20_by_10_ellipse_area_by_16_percent(write_csv):
    header = "image,spacing_mm,long_x1,long_y1,long_x2,long_y2,short_x1,short_y1,short_x2,short_y2"
    row = "a,0.8,50,40,50,60,45,50,55,50"
    tables = (
        read_lesions(write_csv(f"{header}\n{row}")),
        read_predictions(write_csv(f"{header},score\n{row},1", "p.csv")),
    )
    sensitivities = [
        score_tables(*tables, rule=HitRule(iou=1 / area, protocol="gpn")).froc.mean_sensitivity
        for area in (1.155, 1.165)
    ]
    assert sensitivities == [0, 1]


@pytest.mark.parametrize(("protocol", "shape"), PROTOCOL_SHAPES[1:])
@settings(allow_function_fixtures, max_examples=8)
@given(seed=st.integers(0, 10**6))
def test_bootstrap_resample_equals_scoring_duplicated_patients(write_csv, protocol, shape, seed):
    (annotations, predictions), rule = (
        make_random_tables(write_csv, seed),
        HitRule(shape, 0.3, protocol=protocol),
    )
    bootstrap = Bootstrap(score_tables(annotations, predictions, rule=rule), 3)
    for weights, actual in zip(bootstrap.weights, bootstrap.sensitivity(RATES[:4]), strict=True):

        def duplicate_rows(rows, weights=weights):
            rows = rows.loc[rows.index.repeat(weights[rows["image"].astype(int) // 2])]
            return rows.assign(
                image=rows["image"] + "_" + rows.groupby(level=0).cumcount().astype(str)
            ).reset_index(drop=True)

        froc = score_tables(
            duplicate_rows(annotations), duplicate_rows(predictions), rule=rule
        ).froc
        assert (
            np.isnan(actual).all()
            if not froc.lesions
            else actual == pytest.approx(froc.get_sensitivity(RATES[:4]))
        )


def test_confidence_intervals_cover_true_sensitivity(write_csv):
    """Patients differ in difficulty, so their lesions are correlated."""
    from scipy.stats import norm

    patients, images_per_patient, trials, covered = 60, 4, 400, 0
    rows = pd.DataFrame(
        {"image": range(patients * images_per_patient), "x1": 0, "y1": 0, "x2": 9, "y2": 9}
    )
    annotations = read_lesions(
        write_csv(rows.assign(patient=rows["image"] // images_per_patient).to_csv())
    )
    all_rows = pd.concat([rows, *[rows.assign(x1=50, x2=60)] * 2]).assign(score=0)
    predictions, rng = (
        read_predictions(write_csv(all_rows.to_csv(), "p.csv")),
        np.random.default_rng(0),
    )
    # Two FPs per image score N(0, 1), so 1 FP per image is at threshold 0. Hits score N(0.8, 2).
    true_sensitivity = norm.cdf(0.8 / 2**0.5)
    for trial in range(trials):
        predictions["score"] = rng.normal(size=len(predictions))
        predictions.loc[: len(rows) - 1, "score"] += rng.normal(0.8, 1, patients).repeat(
            images_per_patient
        )
        bootstrap = Bootstrap(
            score_tables(annotations, predictions, rule=HitRule("box")), 300, trial
        )
        low, high = np.percentile(bootstrap.sensitivity([1]), [2.5, 97.5])
        covered += low <= true_sensitivity <= high
    print(f"coverage {covered / trials}")
    assert 0.92 <= covered / trials <= 0.98
    reported = analyse(bootstrap.scores, rates=[1], resamples=300, seed=trial)[
        "sensitivity_interval"
    ]
    assert reported[0] == pytest.approx([low, high])
