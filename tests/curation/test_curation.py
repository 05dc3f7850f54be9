import numpy as np
import pandas as pd
import pytest
from helpers import save_hu
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mmlesion.cli import main
from mmlesion.curation import assign_folds, assign_splits
from mmlesion.io import BOX, read_lesions
from mmlesion.io.table.schema import get_image_paths


@pytest.fixture
def run_check(capsys):
    def run_command(*arguments):
        status = main(["check", *map(str, arguments)])
        output = capsys.readouterr().out
        assert len(output.splitlines()) <= 30
        return status, " ".join(output.split())

    return run_command


def test_check_reports_all_errors_in_one_run(write_csv, tmp_path, run_check):
    rng = np.random.default_rng(0)
    for name in "abcde":
        save_hu(tmp_path / f"{name}.png", rng.integers(100, size=(32, 32)))
    (tmp_path / "f.png").write_bytes((tmp_path / "a.png").read_bytes())
    (tmp_path / "e.png").write_bytes((tmp_path / "e.png").read_bytes()[:200])
    rows = [
        "a.png,1,train,1,1,9,9",
        "b.png,2,train,1,1,9,9",
        "c.png,2,test,1,1,9,9",
        "d.png,3,test,50,50,60,60",
    ]
    rows += ["e.png,4,test,1,1,9,9", "f.png,5,test,1,1,9,9", "g.png,6,test,,,,"]
    status, text = run_check(write_csv("\n".join(["image,patient,split,x1,y1,x2,y2", *rows])))
    assert status == 1
    for fragment in (
        "2 is in train (row 3) and test (row 4)",
        "in different splits: a.png = f.png",
        "1 lesions lie outside their image: d.png",
        "e.png is not a complete",
        "1 of 7 images are missing",
    ):
        assert fragment in text


def test_check_accepts_valid_data_and_writes_plots(mammo_phantoms, tmp_path, run_check):
    status, text = run_check(mammo_phantoms, "--out", tmp_path)
    assert (status, "train: 8 CC/MLO pairs, 0 unpaired" in text) == (0, True)
    assert {"overlays.jpg", "shapes.pdf", "check.txt"} <= {path.name for path in tmp_path.iterdir()}


def test_check_counts_lesions_matched_by_anchors(write_csv, run_check):
    # At the config's 0.8 mm spacing, the lesions are 16, 32 and 4 px wide and centered on a cell.
    data = write_csv(
        "image,spacing_mm,cx,cy,a,b,angle_deg\n"
        + "".join(f"{r},0.4,200,200,{r},{r},0\n" for r in (16, 32, 4))
    )
    for anchors, matched, unmatched in (5, 2, 1), (1, 1, 2):
        text = run_check(data, "--config", f"gpn_vgg16_{anchors}anchor_deeplesion")[1]
        assert f"anchors: {matched} of 3 lesions" in text
        assert f"{unmatched} stay under 0.3" in text


def test_check_reports_anomalies_in_real_tables(get_real_dataset, run_check):
    text = run_check(get_real_dataset("deeplesion"))[1]
    for fragment in (
        "4,817 images, 4,912 lesions",
        "Possibly_noisy",
        "short axes are under 2 px (81 with",
        "do not cross (99 with",
        "8 boxes leave",
        "768 x 768",
        "patient_age 1",
        "0.25 to 22.5",
        "are missing a neighboring context slice",
    ):
        assert fragment in text
    text = run_check(get_real_dataset("cbis"))[1]
    for fragment in (
        "509 CC/MLO pairs, 213",
        "151 CC/MLO pairs, 59",
        "24 pairs differ",
        "no val split",
        "roi_mask_file_path cells",
        "images are missing",
    ):
        assert fragment in text


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.integers(0, 10**6), st.integers(2, 5))
def test_splits_group_by_patient_and_balance_strata(write_csv, seed, folds):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {"image": range(150), "patient": rng.integers(60, size=150), "x1": 0, "y1": 0, "y2": 5}
    )
    rows = rows.assign(x2=rng.uniform(5, 50, 150), site=rows["patient"] % 7 == 0)
    lesions = read_lesions(write_csv(rows.to_csv()))
    lesions["fold"] = assign_folds(lesions, folds, by=["site"], seed=seed)["fold"]
    assert (lesions.groupby("patient")["fold"].nunique() == 1).all()
    counts = pd.crosstab(*(lesions.drop_duplicates("patient")[name] for name in ("site", "fold")))
    assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 1

    split = assign_splits(lesions, seed=seed)
    patient_counts = lesions["patient"].groupby(split).nunique()[["train", "val", "test"]]
    assert patient_counts.tolist() == pytest.approx(
        patient_counts.sum() * np.array([0.7, 0.1, 0.2]), abs=1
    )
    assert assign_splits(lesions.iloc[::-1], seed=seed).sort_index().equals(split)
    assert not assign_splits(lesions, seed=seed + 1).equals(split)


def test_split_fixes_leakage_and_rebases_relative_paths(write_csv, tmp_path):
    rows = [f"{n}.png,00{n // 2},{'train' if n % 2 else 'test'},1,1,9,9,=note" for n in range(8)]
    source, out = (
        write_csv("\n".join(["image,patient,split,x1,y1,x2,y2,remark", *rows])),
        tmp_path / "a/b/new.csv",
    )
    assert main(["split", str(source), "--out", str(out)]) == 0
    new = read_lesions(out)
    assert out.read_text().splitlines()[0] == ",".join(["image,patient,split", *BOX, "remark"])
    assert [path.resolve() for path in get_image_paths(new)] == [
        tmp_path / f"{n}.png" for n in range(8)
    ]
    assert (set(new["split"]), new["patient"][0], new["remark"][0]) == (
        {"train", "val", "test"},
        "000",
        "=note",
    )
    before = source.read_bytes()
    assert main(["split", str(source), "--out", str(source)]) == 2
    assert source.read_bytes() == before
