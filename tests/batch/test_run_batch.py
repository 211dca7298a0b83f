"""`distmcmc batch`, and `run_batch`."""

import re
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import zarr

from distmcmc import InputError, open_result, run_batch
from distmcmc.cli import main
from tests.formats.dicom.builders import build_nm_dataset, draw_counts, save_dataset

SHORT_RUN_OPTIONS = {
    "fwhm": "2px",
    "grain": "off",
    "chains": 1,
    "warmup": 2,
    "draws": 4,
    "progress": False,
}
SHORT_RUN_FLAGS = "--fwhm 2px --grain off --chains 1 --warmup 2 --draws 4"


@pytest.fixture(autouse=True)
def create_input_directory(tmp_path, monkeypatch):
    """Write one study whose file name and header contain a patient's name."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    dataset = build_nm_dataset(draw_counts(8, 12), PatientName="QUIXOTE", PatientID="QUIXOTE")
    dataset.private_block(0x0011, "vendor", create=True).add_new(1, "LO", "QUIXOTE")
    save_dataset(dataset, Path("in/QUIXOTE.dcm"))


def test_the_image_file_of_a_header_is_not_a_second_study(tmp_path):
    directory = tmp_path / "studies"
    directory.mkdir()
    counts = np.random.default_rng(0).poisson(20, (12, 14)).astype(np.int16)
    nibabel.Nifti1Pair(counts, np.eye(4)).to_filename(directory / "scan.hdr")
    table = run_batch(directory, tmp_path / "results", **SHORT_RUN_OPTIONS)
    assert table.status.tolist() == ["done", "ignored"]


def test_a_failed_study_does_not_stop_the_batch_and_no_patient_name_is_stored(capsys):
    np.save("in/A.npy", -np.ones((8, 12)))
    Path("in/B.dcm").touch()
    Path("in/notes.md").write_text("Monday")
    assert main(f"batch in -o out --report --csv table.csv {SHORT_RUN_FLAGS}".split()) == 1
    captured = capsys.readouterr()
    table = pd.read_csv("table.csv")
    assert list(table.status) == ["failed", "failed", "done", "ignored"]
    assert re.search(r"A.npy +failed .*negative", captured.out)
    assert re.search(r"QUIXOTE.dcm +done +\S+\.zarr +NOT CONVERGED", captured.out)
    assert "2 of 4 studies failed" in captured.err
    assert "Study 3 of 4" in captured.err
    assert "QUIXOTE" not in captured.err
    store = Path("out", table.result[2])
    assert set(Path("out").iterdir()) == {store, store.with_suffix(".html")}
    for path in Path("out").rglob("*"):
        assert b"QUIXOTE" not in bytes(path) + (path.read_bytes() if path.is_file() else b"")

    Path("list.txt").write_text("# Monday\nin/QUIXOTE.dcm\n")
    assert main(f"batch --list list.txt -o out {SHORT_RUN_FLAGS}".split()) == 0
    assert "skipped" in capsys.readouterr().out
    assert list(run_batch("in/QUIXOTE.dcm", "out", **SHORT_RUN_OPTIONS).status) == ["skipped"]


@pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")
def test_only_a_complete_result_of_the_same_input_and_settings_is_skipped():
    def run_single_study(**overrides):
        [row] = run_batch(
            "in", "in/out", **SHORT_RUN_OPTIONS | {"mask": "in/mask.npy"} | overrides
        ).itertuples()
        return row

    mask = np.ones((8, 12))
    np.save("in/mask.npy", mask)
    first_row = run_single_study()
    Path("in/QUIXOTE.dcm").rename("in/other.dcm")
    assert [first_row.status, run_single_study(threads=1, seed=0).status] == ["done", "skipped"]
    assert open_result(Path("in/out", run_single_study(seed=1).result)).attrs["seed"] == 1

    zarr.open_group(Path("in/out", first_row.result)).attrs["status"] = "interrupted"
    assert run_single_study(overwrite=True).status == "done"

    mask[0, 0] = 0
    np.save("in/mask.npy", mask)
    assert run_single_study().status == "done"
    save_dataset(
        build_nm_dataset(draw_counts(8, 12), PixelSpacing=[2.0, 2.0]), Path("in/other.dcm")
    )
    assert run_single_study().status == "done"
    save_dataset(
        build_nm_dataset(draw_counts(8, 12) + 1, PixelSpacing=[2.0, 2.0]), Path("in/other.dcm")
    )
    assert run_single_study().status == "done"


@pytest.mark.parametrize(
    ("studies", "output", "overrides", "message"),
    [
        ([], "out", {}, "no studies"),
        ("in", "in", {}, "both the directory of the studies and the output"),
        ("in", "in/QUIXOTE.dcm", {}, "is a file or a Zarr store"),
        ("in", "out", {"chains": 0}, "--chains is 0"),
        ("in", "out", {"mask": "missing.npy"}, "does not exist"),
    ],
)
def test_an_error_common_to_all_studies_is_raised_before_the_first(
    studies, output, overrides, message
):
    with pytest.raises(InputError, match=message):
        run_batch(studies, output, **SHORT_RUN_OPTIONS | overrides)


def test_overwrite_replaces_a_complete_result_only_if_it_is_damaged():
    options = SHORT_RUN_OPTIONS | {"overwrite": True}
    [row] = run_batch("in", "out", **options).itertuples()
    assert run_batch("in", "out", **options).status.tolist() == ["skipped"]
    chunk_path = Path("out", row.result, "maps/mean/c/0/0")
    expected = chunk_path.read_bytes()
    chunk_path.unlink()
    assert run_batch("in", "out", **options).status.tolist() == ["done"]
    assert chunk_path.read_bytes() == expected
