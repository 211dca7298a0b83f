"""The output of `distmcmc inspect`."""

import json

import numpy as np
import pytest

from distmcmc import cli
from tests.formats.dicom.builders import build_nm_dataset, build_phase, draw_counts, save_dataset


@pytest.fixture
def run_inspect(capsys):
    """Return a function that runs `distmcmc inspect` and returns its standard output."""

    def run_command(*arguments):
        assert cli.main(["inspect", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    return run_command


def test_dynamic_study(tmp_path, run_inspect):
    frames = draw_counts(3, 32, 32)
    dataset = build_nm_dataset(
        frames,
        "DYNAMIC",
        PhaseVector=[1, 1, 2],
        TimeSliceVector=[1, 2, 1],
        PhaseInformationSequence=[build_phase(2, 2000), build_phase(1, 20_000)],
        CorrectedImage="UNIF",
    )
    path = save_dataset(dataset, tmp_path / "scan.dcm")
    expected = {
        "sizes": {"time": 3, "y": 32, "x": 32},
        "spacing_mm": {"y": 2, "x": 3},
        "frame_start_s": [0, 2, 4],
        "frame_duration_s": [2, 2, 20],
        "units": "counts",
        "total": frames.sum(),
        "is_counts": True,
    }
    assert expected.items() <= json.loads(run_inspect(path, "--json")).items()
    text = run_inspect(path)
    for expected_text in (
        "time 3, y 32, x 32",
        "y 2 mm, x 3 mm",
        "2 x 2 s, 1 x 20 s",
        "UNIF",
        f"{frames.sum():,}",
    ):
        assert expected_text in text


def test_unlabelled_array_that_is_not_counts(tmp_path, run_inspect):
    np.save(tmp_path / "scan.npy", [[0.5, np.nan], [1, 2]])
    summary = json.loads(run_inspect(tmp_path / "scan.npy", "--json"))
    assert [summary[key] for key in ("spacing_mm", "frame_start_s", "units")] == [None] * 3
    assert summary["is_counts"] is False
    assert "1 NaN or infinite pixel:" in run_inspect(tmp_path / "scan.npy")
