"""Interfile headers with the keys of STIR, SIMIND, CASToR, PMOD, XMedCon and Siemens."""

import numpy as np
import pytest

from distmcmc.errors import InputError
from distmcmc.formats import read, read_on_grid
from distmcmc.formats.patient_geometry import compute_lps_affine
from distmcmc.model.scan import get_spacing_mm

VALUES = np.arange(1.0, 121).reshape(2, 3, 4, 5)  # (time, z, y, x)
STIR_IMAGE = """
    !type of data := PET
    !PET data type := Image
    !matrix size [3] := 3
    scaling factor (mm/pixel) [1] := 2
    scaling factor (mm/pixel) [2] := 2
    scaling factor (mm/pixel) [3] := 3
"""
STIR_FRAMES = f"{STIR_IMAGE}number of time frames := 2\n"
PROJECTIONS = "!type of data := tomographic\n!number of projections := 6\n"


def write_study(directory, header, content=None, name="scan", encoding="utf-8"):
    """Write a header with planes of 4 x 5 floats, and its data file."""
    common_lines = f"""!INTERFILE :=
        name of data file := {name}.v
        imagedata byte order := LITTLEENDIAN
        !number format := float
        !number of bytes per pixel := 4
        !matrix size [1] := 5
        !matrix size [2] := 4
    """
    (directory / f"{name}.v").write_bytes(content or encode_values(VALUES))
    (directory / f"{name}.hv").write_text(
        f"{common_lines}{header}\n!END OF INTERFILE :=\n", encoding
    )
    return directory / f"{name}.hv"


def encode_values(values):
    return values.astype("<f4").tobytes()


def test_an_indexed_offset_is_skipped(tmp_path):
    header = f"{STIR_IMAGE}data offset in bytes[1] := 16"
    scan = read(write_study(tmp_path, header, bytes(16) + encode_values(VALUES[0])))
    np.testing.assert_array_equal(scan, VALUES[0])


def test_each_frame_has_its_own_offset_and_scale_factors(tmp_path, loading_mode):
    header = f"""{STIR_FRAMES}
        data offset in bytes[1] := 256
        data offset in bytes[2] := 8
        image scaling factor[1] := 0.5
        image scaling factor[2] := {{1,2,\\\n3}}
    """
    content = bytes(8) + encode_values(VALUES[1]) + bytes(8) + encode_values(VALUES[0])
    factors = np.array([[0.5, 0.5, 0.5], [1, 2, 3]])[:, :, None, None]
    np.testing.assert_array_equal(read(write_study(tmp_path, header, content)), VALUES * factors)


@pytest.mark.parametrize(
    ("lines", "slope", "intercept"),
    [
        ("image scaling factor[2] := 3", [1, 3], 0),
        ("image scaling factor := 3", [3, 3], 0),
        (
            "image scaling factor[1] := 3|image scaling factor[2] := 3|quantification units := 3",
            [3, 3],
            0,
        ),
        ("%image slope := 2|%image intercept := -1|quantification units := Bq/ml", [2, 2], -1),
        ("data rescale slope := 1|quantification units := 4", [4, 4], 0),
        ("quantification units := 1/cm", [1, 1], 0),
    ],
)
def test_each_value_mapping_is_applied_once(tmp_path, lines, slope, intercept):
    scan = read(write_study(tmp_path, STIR_FRAMES + lines.replace("|", "\n")))
    np.testing.assert_array_equal(scan, VALUES * np.reshape(slope, (2, 1, 1, 1)) + intercept)


def test_frame_groups_have_their_own_slope_and_start(tmp_path):
    header = "!type of data := Dynamic\n!matrix size [3] := 3\n!number of frame groups := 2\n"
    for slope, start_s in [(2, 600), (5, 900)]:
        header += f"""
            !number of images this frame group := 3
            !image duration (sec) := 60
            !image start time (sec) := {start_s}
            data rescale slope := {slope}
        """
    scan = read(write_study(tmp_path, header))
    np.testing.assert_array_equal(scan, [2 * VALUES[0], 5 * VALUES[1]])
    assert scan.time.values.tolist() == [600, 900]


@pytest.mark.parametrize("data_type", ["Static", "Dynamic"])
def test_planar_time_frames_are_all_read(tmp_path, data_type):
    header = f"!type of data := {data_type}\nnumber of time frames := 2\n"
    for index, (start_s, duration_s) in enumerate([(30, 10), (45, 20)], 1):
        header += f"image relative start time (sec)[{index}] := {start_s}\n"
        header += f"image duration (sec)[{index}] := {duration_s}\n"
    scan = read(write_study(tmp_path, header))
    np.testing.assert_array_equal(scan, VALUES[0, :2])
    assert scan.time.values.tolist() == [30, 45]
    assert scan.frame_duration.values.tolist() == [10, 20]


@pytest.mark.parametrize(
    ("lines", "expected_s"),
    [
        ("!time per projection (sec) := 20\nimage duration (sec) := 120", 20),
        ("!time per projection (sec) := 20", 20),
        ("!originating system := simind\nimage duration (sec) [1] := 120", 20),
        ("image duration (sec) [1] := 120", None),
    ],
)
def test_duration_is_that_of_one_projection(tmp_path, lines, expected_s):
    scan = read(write_study(tmp_path, PROJECTIONS + lines), select="angle=1")
    assert scan.attrs.get("duration_s") == expected_s


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            """image relative start time (sec)[1] := 3000
            image duration (sec)[1] := 1200
            relative time of tracer injection (sec)[1] := -60
            radionuclide halflife (sec)[1] := 6584.04""",
            {"start_s": 3000, "duration_s": 1200, "injection_start_s": -60, "half_life_s": 6584.04},
        ),
        (
            """%SMS-MI version number := 3.4
            %study date (yyyy:mm:dd) := 2020:03:01
            %study time (hh:mm:ss GMT+00:00) := 00:30:00
            %tracer injection date (yyyy:mm:dd) := 2020:02:29
            %tracer injection time (hh:mm:ss GMT+00:00) := 23:30:00
            relative time of tracer injection (sec) := 3600
            %decay correction := reftime
            %decay correction reference date (yyyy:mm:dd) := 2020:03:01
            %decay correction reference time (hh:mm:ss GMT+00:00) := 00:30:05""",
            {"injection_start_s": -3600, "decay_reference_s": 5, "decay_corrected": True},
        ),
        ("%decay correction := none", {"decay_corrected": False, "decay_reference_s": None}),
        ("applied corrections := {decay correction}", {"corrections": ["DECY"]}),
        ("study time := 23:59:00\nimage start time := 00:01:00", {"start_s": 120}),
        ("study time := 10:00:00\nimage start time := 00:00:00", {"start_s": None}),
        ("radionuclide halflife (sec)[1] := -1", {"half_life_s": None}),
        ("isotope name := O-15", {"half_life_s": pytest.approx(122.2, rel=1e-3)}),
        ("isotope name := ^15^Oxygen", {"half_life_s": pytest.approx(122.2, rel=1e-3)}),
    ],
)
def test_times_are_relative_to_the_study(tmp_path, lines, expected):
    attributes = read(write_study(tmp_path, STIR_IMAGE + lines)).attrs
    assert {name: attributes.get(name) for name in expected} == expected


def format_offsets(x, y, z):
    return "".join(
        f"first pixel offset (mm) [{axis}] := {offset_mm}\n"
        for axis, offset_mm in enumerate((x, y, z), 1)
    )


@pytest.mark.parametrize(
    ("orientation", "rotation", "expected_lps"),
    [
        ("head_in", "supine", [-2, -4, -13]),
        ("head_in", "prone", [2, 4, -13]),
        ("feet_in", "supine", [2, -4, 13]),
        ("feet_in", "prone", [-2, 4, 13]),
    ],
)
def test_stir_geometry_depends_on_patient_orientation_and_rotation(
    tmp_path, orientation, rotation, expected_lps
):
    header = f"patient orientation := {orientation}\npatient rotation := {rotation}\n"
    scan = read(write_study(tmp_path, STIR_IMAGE + header + format_offsets(-4, -6, 10)))
    assert (compute_lps_affine(scan) @ [1, 1, 1, 1]).tolist() == expected_lps
    assert "notes" not in scan.attrs


def test_a_mask_of_the_same_shape_is_positioned_by_its_offset(tmp_path):
    scan = read(write_study(tmp_path, STIR_IMAGE + format_offsets(-4, -4, 0)))
    mask = np.zeros((3, 4, 5))
    mask[0, 1, 1] = 1
    header = write_study(
        tmp_path, STIR_IMAGE + format_offsets(0, -4, 3), encode_values(mask), "mask"
    )
    assert np.argwhere(read_on_grid(header, scan, "mask").values).tolist() == [[1, 1, 3]]
    assert "head first and supine" in scan.attrs["notes"][0]


def test_castor_offsets_are_not_interpreted_as_stir_offsets(tmp_path):
    header = f"!version of keys := CASToRv3.1\n{STIR_IMAGE}{format_offsets(0, 0, 0)}"
    assert compute_lps_affine(read(write_study(tmp_path, header))) is None


def test_siemens_spacing_and_a_windows_code_page(tmp_path):
    header = STIR_IMAGE.replace("scaling factor", "scale factor")
    scan = read(write_study(tmp_path, header, name="Köln", encoding="cp1252"))
    assert get_spacing_mm(scan) == {"z": 3, "y": 2, "x": 2}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("data offset in bytes[2] := 240", "indices of 'data offset in bytes' do not match"),
        ("image scaling factor[1] := {1,2}", "lists 2 factors for 3 slices"),
        ("number of time frames := 2\ndata offset in bytes[2] := 400", "header needs 640"),
        ("matrix axis label [1] := z", "in the order x, y, z"),
        ("matrix axis label [4] := segment\n!matrix size [4] := 2", "PET sinogram"),
    ],
)
def test_inconsistent_headers_name_the_key(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read(write_study(tmp_path, STIR_IMAGE + lines))
