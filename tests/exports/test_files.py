"""Overwrite protection and atomicity of exports, and the output of `distmcmc export`."""

import dask.array as da
import numpy as np
import pytest
import zarr

import distmcmc
from distmcmc import cli
from distmcmc.errors import InputError

FILE_NAMES = ["a.nii", "a.tif", "a.fits", "a.zarr", "a.dcm"]


def read_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("name", FILE_NAMES)
def test_only_overwrite_replaces_and_only_on_success(get_completed_run, name, tmp_path):
    result, source, _ = get_completed_run("pet")
    path = tmp_path / name
    distmcmc.export(result, path, source=source)
    original_files = read_directory(tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        distmcmc.export(result, path, variable="sd", source=source)
    mean = result["maps/mean"]
    failing_values = da.map_blocks(lambda _: 1 / 0, mean.data, meta=np.empty((0, 0, 0), "f4"))
    result["maps/mean"] = mean.copy(data=failing_values)
    with pytest.raises(InputError, match="Cannot read"):
        distmcmc.export(result, path, source=source, overwrite=True)
    assert read_directory(tmp_path) == original_files
    distmcmc.export(result, path, variable="sd", source=source, overwrite=True)
    step = float(result["maps/sd"].max()) / 2**15  # DICOM stores 16-bit integers.
    tolerance = {"atol": step} if name.endswith(".dcm") else {"rtol": 1e-3}
    np.testing.assert_allclose(distmcmc.read(path), result["maps/sd"], **tolerance)


def test_a_sidecar_is_not_replaced(get_completed_run, tmp_path):
    (tmp_path / "a.json").write_text("{}")
    with pytest.raises(InputError, match=r"a\.json exists"):
        distmcmc.export(get_completed_run("plane").result, tmp_path / "a.nii.gz")


@pytest.mark.parametrize("name", FILE_NAMES)
def test_foreign_directory_is_never_replaced(get_completed_run, name, tmp_path):
    result, source, _ = get_completed_run("pet")
    zarr.create_group(tmp_path / name)
    with pytest.raises(InputError, match="not an export in this format"):
        distmcmc.export(result, tmp_path / name, source=source, overwrite=True)


def test_the_result_and_the_source_are_never_changed(get_completed_run):
    for case, relative_path in ("nm static", ""), ("pet", "a.dcm"):
        result, source, store = get_completed_run(case)
        for path in store, store / "maps/a.zarr", source / relative_path:
            with pytest.raises(InputError, match="would change the"):
                distmcmc.export(result, path, source=source, overwrite=True)


def test_invalid_arguments_are_rejected(get_completed_run, tmp_path):
    result = get_completed_run("plane").result
    with pytest.raises(InputError, match=r"\.nii, \.nii\.gz, \.dcm"):
        distmcmc.export(result, tmp_path / "a.png")
    with pytest.raises(InputError, match=r"no map 'median'.*mean"):
        distmcmc.export(result, tmp_path / "a.nii", variable="median")
    with pytest.raises(InputError, match="not the root of a result"):
        distmcmc.export(result["maps/mean"], tmp_path / "a.nii")
    with pytest.raises(InputError, match="not a distmcmc result"):
        distmcmc.export(tmp_path, tmp_path / "a.nii")


def test_command_prints_the_quality_flags(get_completed_run, tmp_path, capsys):
    _, source, store = get_completed_run("pet")
    path = tmp_path / "a.dcm"
    arguments = ["export", str(store), str(path), "--source", str(source), "--variable=sd"]
    assert cli.main(arguments) == 0
    output = capsys.readouterr().out
    assert f"sd to {path}" in output and "NOT CONVERGED" in output and "APPROXIMATE" in output
