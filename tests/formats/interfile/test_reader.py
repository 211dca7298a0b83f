"""Read Interfile 3.3 studies."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distmcmc.errors import InputError
from distmcmc.formats import read
from distmcmc.formats.interfile.header import InterfileHeader
from distmcmc.model.scan import get_spacing_mm
from tests.formats.dicom.builders import draw_counts

NUMBER_FORMAT_BY_DTYPE_KIND = {"u": "unsigned integer", "i": "signed integer", "f": "float"}


def write_study(directory, values, *lines, dtype=">u2", offset=0, format_key=str, newline="\n"):
    """Write a data file, and a header with the extra `lines`. Return the header's path."""
    dtype = np.dtype(dtype)
    common_lines = [
        "!name of data file := C:\\studies\\SCAN.I33",
        f"!data offset in bytes := {offset}",
        f"!matrix size [1] := {values.shape[-1]}",
        f"!matrix size [2] := {values.shape[-2]}",
        f"!number format := {NUMBER_FORMAT_BY_DTYPE_KIND[dtype.kind]}",
        f"!number of bytes per pixel := {dtype.itemsize}",
        "scaling factor (mm/pixel) [1] := +2.5+00 ; a comment",
        "scaling factor (mm/pixel) [2] := 2.5",
        "imagedata byte order := LITTLEENDIAN" if dtype.str[0] == "<" else "",
    ]
    header_lines = ["!INTERFILE :="]
    for line in [*common_lines, *lines]:
        key, separator, value = line.partition(":=")
        header_lines.append(format_key(key) + separator + value)
    (directory / "scan.h33").write_bytes(newline.join(header_lines).encode())
    (directory / "scan.i33").write_bytes(bytes(offset) + values.astype(dtype).tobytes())
    return directory / "scan.h33"


@settings(max_examples=40, deadline=None)
@given(
    shape=st.tuples(*[st.integers(1, 5)] * 3),
    dtype=st.sampled_from(["u1", ">u2", "<i2", ">i4", "<f4", ">f8"]),
    offset=st.integers(0, 9),
    format_key=st.sampled_from(
        [str.upper, lambda key: key.replace(" ", "_"), lambda key: key.strip("! ")]
    ),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n;\n\n"]),
)
def test_any_key_spelling_and_dtype_round_trips(
    tmp_path_factory, shape, dtype, offset, format_key, newline
):
    lines = ["type of data := Dynamic", f"total number of images := {shape[0]}"]
    options = {"dtype": dtype, "offset": offset, "format_key": format_key, "newline": newline}
    scan = read(
        write_study(tmp_path_factory.mktemp("interfile"), draw_counts(*shape), *lines, **options)
    )
    np.testing.assert_array_equal(scan, draw_counts(*shape))
    assert get_spacing_mm(scan) == {"y": 2.5, "x": 2.5}


@given(st.text() | st.text("0123456789+-.,e{} "))
def test_any_value_is_a_count_or_is_rejected(value):
    try:
        assert InterfileHeader(f"size := {value}").read_count("size") >= 0
    except InputError as error:
        assert "'size'" in str(error)


def format_frame_group(image_count, duration_s, pause_s=0, delay_s=0):
    return [
        f"number of images this frame group := {image_count}",
        f"image duration (sec) := {duration_s}",
        f"pause between images (sec) := {pause_s}",
        f"pause between frame groups (sec) := {delay_s}",
    ]


def test_frame_groups(tmp_path, loading_mode):
    groups = format_frame_group(3, 2) + format_frame_group(2, 20, pause_s=1, delay_s=5)
    scan = read(write_study(tmp_path, draw_counts(5, 8, 8), "type of data := Dynamic", *groups))
    assert scan.time.values.tolist() == [0, 2, 4, 11, 32]
    assert scan.frame_duration.values.tolist() == [2, 2, 2, 20, 20]
    np.testing.assert_array_equal(scan, draw_counts(5, 8, 8))


@pytest.mark.parametrize(
    ("header", "sizes"),
    [
        ("type of data=Static|number of energy windows=6", {"window": 6}),
        ("type of data=Gated|number of images in time window=6", {"gate": 6}),
        ("number of detector heads=2|number of projections=3", {"detector": 2, "angle": 3}),
        (
            "number of detector heads=2|number of projections=6|total number of images=6",
            {"angle": 6},
        ),
        ("process status=Reconstructed|number of projections=9|number of slices=6", {"z": 6}),
        ("type of data=PET|matrix size [3]=3|number of time frames=2", {"time": 2, "z": 3}),
        ("type of data=Dynamic|matrix size [3]=3|total number of images=6", {"time": 2, "z": 3}),
        (
            "type of data=GSPECT|Gated SPECT nesting outer level=SPECT|number of projections=3|"
            "number of images in time window=2",
            {"angle": 3, "gate": 2},
        ),
    ],
)
def test_axes_of_each_data_type(tmp_path, header, sizes):
    scan = read(write_study(tmp_path, draw_counts(6, 4, 5), *header.replace("=", ":=").split("|")))
    assert list(scan.sizes.items()) == [*sizes.items(), ("y", 4), ("x", 5)]
    np.testing.assert_array_equal(scan.values.reshape(6, 4, 5), draw_counts(6, 4, 5))
    assert ("not_counts" in scan.attrs) == ("z" in sizes)


@pytest.mark.parametrize(("separation", "expected_mm"), [(1, 2.5), (2, 5), (2.5, None)])
def test_slice_separation_is_in_pixels_unless_it_equals_the_pixel_size(
    tmp_path, separation, expected_mm
):
    lines = ["number of slices := 3", f"centre-centre slice separation (pixels) := {separation}"]
    scan = read(write_study(tmp_path, draw_counts(3, 4, 4), *lines))
    assert get_spacing_mm(scan)["z"] == expected_mm
    assert ("notes" in scan.attrs) == (expected_mm is None)


@pytest.mark.parametrize(
    "key",
    ["NUD/rescale slope", "data rescale slope", "quantification units", "image scaling factor[1]"],
)
def test_scale_factors(tmp_path, key):
    np.testing.assert_array_equal(
        read(write_study(tmp_path, draw_counts(4, 4), f"{key} := 0.5")), draw_counts(4, 4) / 2
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("number of projections := 3", "has 64 bytes but its header needs 96"),
        ("number of projections := 1e15", "beyond the limit"),
        ("number of projections := many", "'many', not a number"),
        ("matrix size [1] := 8", r"images differ in 'matrix size \[1\]'"),
        ("data encode := base64", "'data encode := base64' is not supported"),
        ("number of time frames := 1e15\ntype of data := Dynamic", "beyond the limit"),
        ("data compression := JPEG", "'data compression := JPEG' is not supported"),
    ],
)
def test_invalid_headers_are_rejected(tmp_path, line, cause):
    with pytest.raises(InputError, match=cause):
        read(write_study(tmp_path, draw_counts(2, 4, 4), line))
