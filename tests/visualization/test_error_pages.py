"""Reports show the row, position and image of each error."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from chests import write_scan_table
from helpers import run_subprocess, write_disc_table, write_edited_csv
from hypothesis import given
from hypothesis import strategies as st

from mmlesion.curation import check
from mmlesion.evaluation import score_tables
from mmlesion.evaluation.error_list import list_errors
from mmlesion.io import read_lesions, read_predictions


@pytest.fixture
def scans(tmp_path):
    """Return eval arguments for hits in s0 and s1, a miss in s2, and one false positive."""
    data = write_scan_table(tmp_path)
    rows = pd.read_csv(data).assign(score=[0.9, 0.8, np.nan, 0.95])
    rows.loc[2:, ["x_mm", "y_mm", "z_mm", "diameter_mm"]] = [[np.nan] * 4, [10, -30, -20, 7]]
    rows.to_csv(tmp_path / "found.csv", index=False)
    return data, tmp_path / "found.csv", "--split", "all", "--out", tmp_path / "out"


def test_scan_errors_are_displayed_on_slices(scans, mmlesion, browser_page, tmp_path):
    mmlesion("eval", *scans)
    errors = pd.read_csv(tmp_path / "out/errors.csv")
    assert errors[["error", "image", "x_mm", "y_mm", "z_mm", "size"]].to_numpy().tolist() == [
        ["miss", "s2", -102, -50, -12.5, 12],
        ["false positive", "s3", 10, -30, -20, 7],
    ]
    browser_page.goto((tmp_path / "out/report.html").as_uri())
    # The 12 slices lie at z = -27.5, -25 ... 0.
    for section, expected in ("misses", "s2 slice 6: 12 mm, never found"), ("false", "s3 slice 3"):
        tile = browser_page.locator(f"[data-part={section}] figure")
        assert expected in tile.inner_text()
        points = tile.locator("polygon").first.get_attribute("points")
        center = np.reshape(re.findall(r"[\d.]+", points), (-1, 2)).astype(float).mean(0)
        np.testing.assert_allclose(center, 100, atol=1)


def test_errors_are_listed_without_images(scans, mmlesion, browser_page, tmp_path):
    for directory in tmp_path.glob("s?"):
        shutil.rmtree(directory)
    mmlesion("eval", *scans)
    browser_page.goto((tmp_path / "out/report.html").as_uri())
    rows = [text.split("\t") for text in browser_page.locator(".errors tr").all_inner_texts()]
    assert ["s2", "-102.0", "-50.0", "-12.5", "12.0", "never found"] in rows
    assert ["s3", "10.0", "-30.0", "-20.0", "7.0", "0.950"] in rows


def test_scan_report_tables_do_not_overflow(mmlesion, browser_page, tmp_path):
    rng = np.random.default_rng(0)
    lesions = pd.DataFrame({"image": np.arange(600), "x_mm": 0, "y_mm": 0, "z_mm": 0})
    lesions.assign(diameter_mm=9).to_csv(tmp_path / "scans.csv", index=False)
    findings = pd.concat([lesions.assign(x_mm=20 * index) for index in range(12)])
    findings["score"] = 0.5 + 1e-3 * rng.random(len(findings))  # thresholds need many digits
    findings.to_csv(tmp_path / "found.csv", index=False)
    mmlesion("eval", tmp_path / "scans.csv", tmp_path / "found.csv", "--out", tmp_path / "out")
    browser_page.set_viewport_size({"width": 1920, "height": 1080})
    browser_page.goto((tmp_path / "out/report.html").as_uri())
    tables = browser_page.locator(".scroll")
    assert set(tables.evaluate_all("all => all.map(e => e.scrollWidth - e.clientWidth)")) == {0}


@pytest.fixture(scope="module")
def disc_tables(tmp_path_factory):
    data = write_disc_table(tmp_path_factory.mktemp("discs"), ["test"] * 6)
    predictions = write_edited_csv(
        data, "found.csv", lambda t: pd.concat([t, t.assign(a=1, b=1)]).assign(score=1)
    )
    return read_lesions(data), read_predictions(predictions)


@given(st.lists(st.integers(0, 9), min_size=12, max_size=12), st.integers(0, 9))
def test_error_list_contains_all_misses_and_false_positives(disc_tables, scores, threshold):
    annotations, predictions = disc_tables
    scored = score_tables(annotations, predictions.assign(score=np.array(scores, float)))
    errors = list_errors(scored, threshold)
    misses, false_positives = (
        errors[errors["error"] == error_type] for error_type in ("miss", "false positive")
    )
    assert set(misses["image"]) == {f"{i}.png" for i in range(6) if scores[i] < threshold}
    assert false_positives["score"].tolist() == sorted(scores[6:], reverse=True)
    assert set(errors["size"].round(3)) <= {7.0, 1.4}


def test_check_page_lists_rows_of_warnings(mammo_phantoms, mmlesion, tmp_path):
    table = read_lesions(mammo_phantoms).dropna(subset="cx").drop_duplicates("image")
    table = table[table.duplicated(["patient", "side"], keep=False)]
    table = table[["patient", "side", "view", "split", "x1", "y1", "x2", "y2"]].assign(
        image=table["resolved_path"], lesion_id=["odd", *["same"] * (len(table) - 1)]
    )
    table.to_csv(data := tmp_path / "lesions.csv", index=False)
    assert "1 pairs differ in lesion_id" in mmlesion("check", data, "--out", tmp_path / "out")
    assert check(data).problems.query("reason.str.contains('differ')")["row"].tolist() == [2, 3]
    page = (tmp_path / "out/problems.html").read_text()
    assert "1 pairs differ" in page and "row 3:" in page and "no row has a problem" not in page


@pytest.mark.parametrize("run_count", [1, 3, 5])
def test_comparison_is_single_latex_table_without_overflow(mmlesion, tmp_path, run_count):
    data = write_disc_table(tmp_path, ["test"] * 12)
    runs = [
        write_edited_csv(
            data,
            f"faster_rcnn_r18_{n}.csv",
            lambda t, n=n: t.assign(score=1, a=5 + (t.index > n) * 9),
        )
        for n in range(run_count)
    ]
    rows = [f"{name},{rate},0.8" for name in ("CVR-RCNN", "GPN") for rate in (1.1, 1.2, 1.9, 4.4)]
    (quoted := tmp_path / "quoted.csv").write_text("\n".join(["name,fp,sensitivity", *rows]))
    latex = mmlesion("compare", data, *runs, "--quoted", quoted, "--format", "latex")
    assert latex.count(r"\begin{tabular}") == 1
    if not shutil.which("pdflatex"):
        pytest.skip("needs LaTeX with booktabs")
    preamble = r"\documentclass{article}\usepackage{booktabs}\textwidth=347pt\textheight=549pt"
    (tmp_path / "a.tex").write_text(rf"{preamble}\begin{{document}}{latex}\end{{document}}")
    log = run_subprocess(
        "pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a", cwd=tmp_path
    )
    assert "Overfull" not in log and "too large" not in log
