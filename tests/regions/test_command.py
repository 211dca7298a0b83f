"""The command `distmcmc regions`."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from distmcmc import measure_regions
from distmcmc.cli import main
from distmcmc.storage.location import get_store_address
from tests.regions.cached_results import (
    INJECTION_NAMES,
    LABELS,
    REGION_NAMES,
    get_dynamic_result,
    get_static_result,
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("labels.csv", LABELS, "%d", ",")


def run_regions_command(result, options, names=REGION_NAMES):
    store = get_store_address(result)
    return main(["regions", store, "labels.csv", "--names", ",".join(names), *options.split()])


def test_renogram_csv_files_match_measure_regions(capsys):
    options = "--background background --split left,right --window 5,51 --above split=0.3"
    options += " --csv a.csv --quantities-csv b.csv"
    assert run_regions_command(get_dynamic_result(), options) == 0
    assert capsys.readouterr().out.startswith("NOT CONVERGED")
    expected = measure_regions(
        get_dynamic_result(),
        LABELS,
        names=REGION_NAMES,
        background="background",
        split=["left", "right"],
        window=[5, 51],
        above={"split": 0.3},
    )
    table = pd.read_csv("a.csv")
    quantities = pd.read_csv("b.csv")
    assert {"region", "frame", "sum", "sum_lower", "sum_upper", "raw_sum"} <= set(table)
    assert list(table.frame) == [0, 1, 2, 3, 4] * 3
    pd.testing.assert_frame_equal(table, expected.table, check_dtype=False)
    np.testing.assert_allclose(quantities["median"], expected.quantities["median"])
    assert not table.converged.any()
    assert not quantities.converged.any()


def test_formula_names_are_escaped_in_csv(capsys):
    assert run_regions_command(get_static_result(), "--csv a.csv", INJECTION_NAMES) == 0
    assert "NOT CONVERGED" not in capsys.readouterr().out
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert [row["region"] for row in rows] == [INJECTION_NAMES[0], "'=1+1", INJECTION_NAMES[2]]


def test_existing_csv_is_replaced_only_with_overwrite():
    Path("a.csv").write_text("existing content")
    assert run_regions_command(get_static_result(), "--csv a.csv") == 2
    assert Path("a.csv").read_text() == "existing content"
    assert run_regions_command(get_static_result(), "--csv a.csv --overwrite") == 0
    assert len(pd.read_csv("a.csv")) == 3


@pytest.mark.parametrize(
    ("get_result", "options", "message"),
    [
        (get_static_result, "--names 1=a,7=b", "'b' has 0 pixels"),
        (get_static_result, "--csv labels.csv --overwrite", "also an input"),
        (get_static_result, "--quantities-csv a.csv", "another output"),
        (get_static_result, "--quantities-csv b.csv", "add a --ratio"),
        (get_static_result, "--background liver", "no region 'liver'"),
        (get_static_result, "--background left right", "or pairs"),
        (get_static_result, "--background left,left", "its own background"),
        (get_static_result, "--ratio left", "specify two of"),
        (get_static_result, "--above split=0.4", "one of sum, mean"),
        (get_static_result, "--split left,right --window 0,5", "requires frame start times"),
        (get_static_result, "--peak-after 5", "no frames"),
        (get_dynamic_result, "--split left,right", "require each other"),
        (get_dynamic_result, "--peak-after 99", "at most 41 s"),
    ],
)
def test_invalid_options_are_rejected_without_output(get_result, options, message, capsys):
    assert run_regions_command(get_result(), f"--csv a.csv {options}") == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["labels.csv"]
