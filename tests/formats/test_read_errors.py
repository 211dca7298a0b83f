"""Invalid metadata raises `InputError`, and a programming error in a reader does not."""

import json

import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits

from distmcmc.errors import InputError
from distmcmc.formats import lazy, load_scan, read
from distmcmc.formats.counts import validate_counts
from distmcmc.formats.tiff import imagej
from tests.formats.dicom.builders import draw_counts

COUNTS = draw_counts(4, 5)


@pytest.mark.parametrize(
    ("unit_table", "error_type"), [(None, AttributeError), ({"sec": None}, TypeError)]
)
def test_programming_error_in_a_reader_propagates(tmp_path, monkeypatch, unit_table, error_type):
    tifffile.imwrite(tmp_path / "scan.tif", COUNTS)
    monkeypatch.setattr(imagej, "SECONDS_PER_UNIT", unit_table)
    with pytest.raises(error_type):
        read(tmp_path / "scan.tif")


def test_programming_error_in_a_lazy_chunk_propagates(monkeypatch):
    monkeypatch.setattr(lazy, "MAX_EAGER_BYTES", 0)
    scan = load_scan(lazy.load_by_region(None, (4, 5), float))
    with pytest.raises(TypeError, match="not callable"):
        validate_counts(scan)


def test_library_error_of_any_type_is_an_input_error(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "scan.tif", COUNTS)
    monkeypatch.setattr(tifffile, "TiffFile", lambda path: {}["tag"])
    with pytest.raises(InputError, match=r"Cannot read .*scan\.tif as TIFF \('tag'\)"):
        read(tmp_path / "scan.tif")


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ({"CDELT1": "wide"}, "CDELT1 is 'wide'"),
        ({"CD1_1": None}, "CD1_1 is None"),
        ({"LTV1": 3, "LTM1_1": 0}, "LTM1_1 is 0"),
    ],
)
def test_invalid_fits_keyword(tmp_path, cards, cause):
    fits.writeto(tmp_path / "scan.fits", COUNTS, fits.Header(cards))
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "scan.fits")


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"finterval": "fast"}, "finterval is 'fast'"),
        ({"xorigin": "left"}, "xorigin is 'left'"),
        ({"cf": 4, "c0": 1.0}, "function 4 has 1 coefficients"),
    ],
)
def test_invalid_imagej_key(tmp_path, metadata, cause):
    tifffile.imwrite(tmp_path / "scan.tif", COUNTS, imagej=True, metadata=metadata)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "scan.tif")


@pytest.mark.parametrize(
    ("sidecar", "cause"),
    [
        ([1, 2], "is not a JSON object"),
        ({"InjectionStart": [[]]}, r"InjectionStart is '\[\[\]\]'"),
        ({"distmcmc": {"sizes": 3}}, r"annotation \(sizes: "),
        ({"distmcmc": {"stage": {"x": {}}}}, r"annotation \(stage\.x\.first: "),
    ],
)
def test_invalid_sidecar(tmp_path, sidecar, cause):
    image = nibabel.Nifti1Image(COUNTS, np.eye(4))
    image.header["descrip"] = "distmcmc mean"
    image.to_filename(tmp_path / "scan.nii")
    (tmp_path / "scan.json").write_text(json.dumps(sidecar))
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "scan.nii")


@pytest.mark.parametrize(
    ("multiscales", "cause"),
    [
        ([], "lists no dataset"),
        ([{}], r"multiscales\.0\.datasets: Field required"),
        ([{"datasets": [{"path": "0"}], "axes": [1, 2]}], r"multiscales\.0\.axes\.0"),
        ([{"datasets": [{"path": "0"}], "axes": ["x", "x"]}], "have duplicate names"),
        ([{"datasets": [{"path": "labels"}]}], "'labels' is not an array"),
    ],
)
@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
def test_invalid_ome_zarr_metadata(tmp_path, multiscales, cause):
    attributes = {"ome": {"multiscales": multiscales}}
    group = zarr.create_group(tmp_path / "scan.zarr", attributes=attributes)
    group.create_array("0", data=COUNTS)
    group.create_group("labels")
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "scan.zarr")
