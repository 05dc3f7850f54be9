"""Commands that run no model do not import torch."""

import sys

import pandas as pd
from helpers import run_subprocess, write_disc_table


def assert_runs_without_torch(*arguments):
    code = "import sys, mmlesion.cli as c; print(c.main(sys.argv[1:]), 'torch' in sys.modules)"
    assert run_subprocess(sys.executable, "-c", code, *arguments).splitlines()[-1] == "0 False"


def test_check_eval_and_compare_do_not_import_torch(tmp_path):
    table = write_disc_table(tmp_path, ["test"] * 4)
    predictions = tmp_path / "found.csv"
    pd.read_csv(table).assign(score=0.5).to_csv(predictions, index=False)
    assert_runs_without_torch("check", table, "--out", tmp_path / "checked")
    assert_runs_without_torch("eval", table, predictions, "--out", tmp_path / "report")
    assert_runs_without_torch("compare", table, predictions, predictions, "--protocol", "gpn")


def test_split_and_convert_do_not_import_torch(tmp_path, mmlesion):
    table = write_disc_table(tmp_path, ["train"] * 10)
    for command in "split", "convert":
        lazy, eager = (tmp_path / f"{command}_{mode}.csv" for mode in ("lazy", "eager"))
        assert_runs_without_torch(command, table, "--out", lazy)
        mmlesion(command, table, "--out", eager)
        assert lazy.read_text() == eager.read_text()
