"""LUNA16's tables and scoring protocol."""

import json

import numpy as np
import pandas as pd
import pytest
import SimpleITK
from chests import make_chest_volume
from hypothesis import given, settings
from hypothesis import strategies as st

from mmlesion.datasets import LesionDataset
from mmlesion.evaluation import score_tables
from mmlesion.io import read_lesions, read_predictions

RATES = [0.125, 0.25, 0.5, 1, 2, 4, 8]
COORDINATE_COLUMNS = ["coordX", "coordY", "coordZ"]
UIDS = [f"1.3.6.1.4.{index}" for index in range(6)]


def write_luna16_tables(directory, nodules, excluded=(), uids=UIDS):
    columns = ["seriesuid", *COORDINATE_COLUMNS, "diameter_mm"]
    (tables := directory / "evaluationScript/annotations").mkdir(parents=True)
    pd.DataFrame(nodules, columns=columns).to_csv(directory / "annotations.csv", index=False)
    pd.DataFrame(excluded, columns=columns).to_csv(tables / "annotations_excluded.csv", index=False)
    (tables / "seriesuids.csv").write_text("\n".join(uids))
    return directory


def write_submission(directory, candidates):
    table = pd.DataFrame(candidates, columns=["seriesuid", *COORDINATE_COLUMNS, "probability"])
    table.to_csv(directory / "submission.csv", index=False)
    return directory / "submission.csv"


def compute_reference_sensitivities(nodules, excluded, candidates, scans):
    """Compute the seven sensitivities with explicit loops and an interpolated curve."""

    def is_within_radius(candidate, finding):
        diameter = 10 if finding[4] < 0 else finding[4]
        return (
            candidate[0] == finding[0]
            and np.linalg.norm(np.subtract(candidate[1:4], finding[1:4])) < diameter / 2
        )

    counted = []
    for uid in {candidate[0] for candidate in candidates}:
        scan_candidates = sorted(
            (candidate for candidate in candidates if candidate[0] == uid),
            key=lambda candidate: -candidate[4],
        )
        counted += [
            candidate
            for candidate in scan_candidates
            if len(scan_candidates) <= 100 or candidate[4] > scan_candidates[100][4]
        ]
    hits = [
        max((m[4] for m in counted if is_within_radius(m, annotation)), default=-1)
        for annotation in nodules
    ]
    false_positive_scores = [
        m[4]
        for m in counted
        if not any(is_within_radius(m, annotation) for annotation in [*nodules, *excluded])
    ]
    scores = [np.inf, *sorted({*hits, *false_positive_scores} - {-1}, reverse=True)]
    rates = [sum(x >= score for x in false_positive_scores) / scans for score in scores]
    return np.interp(RATES, rates, [np.mean(np.array(hits) >= score) for score in scores])


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.sampled_from([5, 60, 700]))
def test_scores_match_reference_with_ties_and_excess_candidates(tmp_path_factory, seed, count):
    rng = np.random.default_rng(seed)

    def sample_rows(count, sample_last_column):
        uids = rng.choice(UIDS[:5], count, p=[0.4, 0.3, 0.1, 0.1, 0.1]).tolist()
        return [[uid, *rng.integers(-8, 8, 3).tolist(), sample_last_column()] for uid in uids]

    nodules = sample_rows(9, lambda: int(rng.integers(4, 14)))
    excluded = sample_rows(5, lambda: int(rng.choice([-1, 4, 6])))
    candidates = sample_rows(count, lambda: round(rng.random(), 2))
    directory = write_luna16_tables(tmp_path_factory.mktemp("luna"), nodules, excluded)
    scores = score_tables(
        read_lesions(directory), read_predictions(write_submission(directory, candidates))
    )
    expected = compute_reference_sensitivities(nodules, excluded, candidates, len(UIDS))
    np.testing.assert_allclose(scores.froc.get_sensitivity(RATES), expected)


def test_real_tables_score_all_scans_without_images(get_real_dataset, tmp_path, mmlesion):
    directory = get_real_dataset("luna16")
    nodules = pd.read_csv(directory / "annotations.csv")
    candidates = [[*row[:4], 0.9 - n % 2 / 2] for n, row in enumerate(nodules.to_numpy().tolist())]
    candidates += [
        [uid, 900, 900, 900, 0.6] for uid in (directory / "seriesuids.csv").read_text().split()
    ]
    file = write_submission(tmp_path, candidates)
    result = json.loads(mmlesion("eval", directory, file, "--protocol", "luna16", "--json"))
    assert (result["images"], result["lesions"], result["per"]) == (888, 1186, "scan")
    assert result["sensitivity"] == [0.5, 0.5, 0.5, 1, 1, 1, 1]
    assert "888 scans" in mmlesion("eval", directory, file, "--out", tmp_path / "report")
    assert "888 scans" in mmlesion("compare", directory, file, file, "--resamples", "20")


@pytest.mark.parametrize("direction", [1, -1])
def test_subsets_map_to_folds_and_flipped_scan_keeps_nodule_position(tmp_path, direction):
    sphere = -110, -50, -12.5, 14
    hu = make_chest_volume([sphere])[::-1, ::direction, ::direction]
    image = SimpleITK.GetImageFromArray(hu.astype(np.int16))
    image.SetSpacing((2, 2, 2.5))
    image.SetDirection(np.diag([direction, direction, 1.0]).ravel().tolist())
    image.SetOrigin((-180 + 254 * (direction < 0), -170 + 254 * (direction < 0), -27.5))
    for subset, uid in (0, UIDS[0]), (3, UIDS[1]):
        (tmp_path / f"subset{subset}").mkdir()
        SimpleITK.WriteImage(image, tmp_path / f"subset{subset}/{uid}.mhd")
    write_luna16_tables(tmp_path, [[UIDS[1], *sphere]])

    table = LesionDataset(data=tmp_path, split="test", fold=3).table
    assert (set(table["image"]), table["slice"].tolist()) == ({UIDS[1]}, list(range(12)))
    widest = table.loc[table["a"].where(table["ignore"] == 0).idxmax()]
    index = image.TransformPhysicalPointToContinuousIndex(sphere[:3])
    assert [widest["cx"] - 0.5, widest["cy"] - 0.5, widest["slice"]] == pytest.approx(index)
    assert widest["a"] == pytest.approx(3.5)


def test_missing_excluded_findings_file_raises(tmp_path, mmlesion):
    write_luna16_tables(tmp_path, [[UIDS[0], 0, 0, 0, 5]])
    (tmp_path / "evaluationScript/annotations/annotations_excluded.csv").unlink()
    file = write_submission(tmp_path, [[UIDS[0], 0, 0, 0, 1]])
    assert "has no annotations_excluded.csv" in mmlesion.expect_error("eval", tmp_path, file)


def test_invalid_submission_error_names_row(tmp_path, mmlesion):
    write_luna16_tables(tmp_path, [[UIDS[0], 0, 0, 0, 5]])
    file = write_submission(tmp_path, [[UIDS[0], 0, 0, 0, 1], [UIDS[0], 0, None, 0, 1]])
    assert "submission.csv, row 3: coordy is empty" in mmlesion.expect_error("eval", tmp_path, file)
    file = write_submission(tmp_path, [["9.9.9.9", 0, 0, 0, 1]])
    assert "9.9.9.9" in mmlesion.expect_error("eval", tmp_path, file)
