"""Lists of studies, in the formats that editors, file managers and spreadsheets write."""

import numpy as np
import pytest
from astropy.io import fits

from distmcmc.batch import read_study_list, run_batch

FILE_NAMES = ["scans/Müller 1.npy", "scans/37 °C.npy"]


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in FILE_NAMES:
        (tmp_path / name).touch()
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("template", ["{}", '"{}"', " '{}' ", "“{}”", "{};;", '"{}",'])
def test_quotes_empty_cells_and_encodings_are_accepted(directory, encoding, template):
    lines = ["# Monday", *map(template.format, FILE_NAMES), ";;"]
    (directory / "list.txt").write_text("\n".join(lines), encoding, newline="\r\n")
    assert read_study_list(directory / "list.txt") == [str(directory / name) for name in FILE_NAMES]


def test_an_existing_file_name_is_used_verbatim(directory):
    (directory / "'quoted',").touch()
    (directory / "list.txt").write_text("'quoted',\n\"s3://bucket/scan.npy\"\n")
    expected = [str(directory / "'quoted',"), "s3://bucket/scan.npy"]
    assert read_study_list(directory / "list.txt") == expected


def test_windows_separators_are_converted_before_a_fits_extension(directory):
    fits.writeto(directory / "scans/a.fits", np.ones((2, 2)))
    (directory / "list.txt").write_text('"scans\\a.fits[COUNTS]"\n')
    assert read_study_list(directory / "list.txt") == [f"{directory}/scans/a.fits[COUNTS]"]


def test_a_batch_reads_fits_extensions(tmp_path):
    counts = np.random.default_rng(0).poisson(20, (2, 8, 8))
    images = [fits.PrimaryHDU(counts[0]), fits.ImageHDU(counts[1], name="SECOND")]
    images.append(fits.ImageHDU(np.ones((8, 8)), name="BACKGROUND"))
    (tmp_path / "scans").mkdir()
    dataset = tmp_path / "scans/dataset.fits"
    fits.HDUList(images).writeto(dataset)
    psf = fits.ImageHDU(np.outer([1.0, 2, 1], [1, 2, 1]), name="PSF")
    fits.HDUList([fits.PrimaryHDU(), psf]).writeto(tmp_path / "scans/psf.fits")
    settings = {"psf": f"{tmp_path}/scans/psf.fits[PSF]", "background": f"{dataset}[BACKGROUND]"}
    settings |= {"chains": 1.0, "warmup": 2, "draws": 4, "grain": "none", "progress": False}

    table = run_batch(tmp_path / "scans", tmp_path / "results", **settings)
    assert table[["study", "status"]].values.tolist() == [[str(dataset), "done"]]
    (tmp_path / "list.txt").write_text('scans/dataset.fits\n"scans/dataset.fits[SECOND]"')
    table = run_batch(read_study_list(tmp_path / "list.txt"), tmp_path / "results", **settings)
    assert list(table.status) == ["skipped", "done"]
