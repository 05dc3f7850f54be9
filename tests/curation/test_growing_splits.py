"""Tests for ``split --keep``."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmlesion.curation import assign_splits
from mmlesion.io import read_lesions


def make_patient_table(indices):
    rows = [(f"{n}.png", f"P{n}", 0, 0, 10 + n % 7, 10) for n in indices]
    return pd.DataFrame(rows, columns=["image", "patient", "x1", "y1", "x2", "y2"])


@pytest.fixture(autouse=True)
def prepare_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_patient_table(range(20)).to_csv("all.csv", index=False)


@pytest.mark.parametrize(("options", "column"), [([], "split"), (["--folds", 4], "fold")])
def test_keep_assigns_new_rows_and_preserves_existing_assignments(mmlesion, options, column):
    mmlesion("split", "all.csv", "--out", "first.csv", *options)
    first = pd.read_csv("first.csv")
    another_image = make_patient_table([99]).assign(patient="P3")
    pd.concat([first, another_image, make_patient_table(range(20, 40))]).to_csv(
        "grown.csv", index=False
    )
    assert "split --keep" in mmlesion.expect_error("eval", "grown.csv", "first.csv")

    mmlesion("split", "grown.csv", "--out", "second.csv", "--keep", "--seed", 5)
    second = pd.read_csv("second.csv")
    assert second[column][:21].tolist() == [*first[column], first[column][3]]
    counts = second.groupby(column)["patient"].nunique().to_dict()
    assert counts == (
        dict.fromkeys(range(4), 10) if options else {"train": 28, "val": 4, "test": 8}
    )


def test_keep_reads_assignments_from_previous_output(mmlesion):
    mmlesion("split", "all.csv", "--out", "lesions.csv")
    first = pd.read_csv("lesions.csv")
    make_patient_table(range(21)).to_csv("all.csv", index=False)
    mmlesion("split", "all.csv", "--out", "lesions.csv", "--keep")
    assert pd.read_csv("lesions.csv")[:20].equals(first)
    assert "cannot take --folds" in mmlesion.expect_error(
        "split", "lesions.csv", "--out", "f.csv", "--keep", "--folds", 3
    )


@given(
    st.lists(st.sampled_from(["train", "val", "test", "external", None]), min_size=20, max_size=20)
)
def test_partial_assignment_is_preserved_and_completed(splits):
    table = read_lesions("all.csv")
    existing = pd.Series(splits, table["patient"], dtype=object).dropna()
    assigned = assign_splits(table, existing=existing)
    assert all(
        new == old if old else new in ("train", "val", "test")
        for new, old in zip(assigned, splits, strict=True)
    )
