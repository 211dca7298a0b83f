"""Relative times and the decay state of DICOM files."""

import json

import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from distmcmc.errors import InputError
from distmcmc.formats import read
from distmcmc.formats.dicom.nuclides import NUCLIDES
from distmcmc.model.decay import ELEMENT_NAMES, HALF_LIVES
from tests.formats.dicom.builders import (
    build_enhanced_pet_dataset,
    build_item,
    build_nm_dataset,
    build_phase,
    build_tracer_elements,
    draw_counts,
    save_dataset,
    save_pet_series,
)

SERIES_ELEMENTS = {
    "SeriesDate": "20240104",
    "SeriesTime": "100000",
    "AcquisitionDate": "20240104",
    "AcquisitionTime": "100000",
    "ActualFrameDuration": 300_000,
    "DecayCorrection": "START",
}
TC_99M_HALF_LIFE_S = 6.007 * 3600


def read_static_pet_attributes(directory, **elements):
    return read(save_pet_series(directory, [{}] * 2, **SERIES_ELEMENTS | elements)).attrs


@pytest.mark.parametrize("date", ["", "19000101", "00000000"])
@pytest.mark.parametrize("has_reference_times", [True, False])
@pytest.mark.parametrize(("series_time", "first_start_s"), [("235700", 60), ("013000", 0)])
@pytest.mark.filterwarnings("ignore:Invalid value for VR DA")
def test_frames_keep_their_order_across_midnight(
    tmp_path, date, has_reference_times, series_time, first_start_s
):
    slices = []
    for index, time in enumerate(["235800", "235900", "000000"]):
        reference_ms = 1000 * (first_start_s + 60 * index + 30) if has_reference_times else None
        timing = {"AcquisitionTime": time, "FrameReferenceTime": reference_ms}
        slices += [{"z": z, "value": index + 1} | timing for z in (0, 4)]
    dates = {"SeriesDate": date, "AcquisitionDate": date, "SeriesTime": series_time}
    scan = read(save_pet_series(tmp_path, slices, ActualFrameDuration=60_000, **dates))
    assert scan.mean(["z", "y", "x"]).values.tolist() == [1, 2, 3]
    assert (scan.time - first_start_s).values.tolist() == [0, 60, 120]


def test_nm_volumes_keep_their_order_across_midnight(tmp_path):
    for index, time in enumerate(["235950", "000000"]):
        values = np.full((2, 4, 4), index)
        dataset = build_nm_dataset(values, "RECON TOMO", SliceVector=[1, 2], AcquisitionTime=time)
        save_dataset(dataset, tmp_path / f"{time}.dcm")
    scan = read(tmp_path)
    assert scan.mean(["z", "y", "x"]).values.tolist() == [0, 1]
    assert scan.time.values.tolist() == [0, 10]


@pytest.mark.parametrize(
    ("date", "second_frame", "hours"),
    [
        ("20240104", {"AcquisitionTime": "230000"}, 13),
        ("", {"AcquisitionTime": "230000"}, 13),
        ("", {"AcquisitionTime": "030000"}, 17),
        ("", {"AcquisitionTime": "110000", "FrameReferenceTime": 49 * 3_600_000}, 49),
    ],
)
def test_long_pauses_between_frames(tmp_path, date, second_frame, hours):
    dates = {"SeriesDate": date, "AcquisitionDate": date}
    slices = [{"z": 0, "value": 1}, {"z": 0, "value": 2} | second_frame]
    scan = read(save_pet_series(tmp_path, slices, **SERIES_ELEMENTS | dates))
    assert scan.mean(["y", "x"]).values.tolist() == [1, 2]
    assert scan.time.values.tolist() == [0, 3600 * hours]


@pytest.mark.parametrize(("correction", "reference_s"), [("START", 0), ("ADMIN", -3600)])
def test_decay_reference(tmp_path, correction, reference_s):
    tracer = build_tracer_elements(RadiopharmaceuticalStartTime="090000")
    attrs = read_static_pet_attributes(tmp_path, DecayCorrection=correction, **tracer)
    assert attrs["decay_corrected"] is True
    assert attrs["decay_reference_s"] == reference_s
    assert attrs["injection_start_s"] == -3600
    assert "2024" not in json.dumps(attrs)


@pytest.mark.parametrize(
    "times",
    [
        {"AcquisitionTime": "105000"},
        {"SeriesDate": "", "AcquisitionDate": "", "SeriesTime": "233000"}
        | {"AcquisitionTime": "002000"},
        {"SeriesTime": "150000", "AcquisitionTime": "105000", "FrameReferenceTime": 3_150_000},
    ],
    ids=["series time", "midnight", "series created later"],
)
def test_a_static_frame_keeps_its_start(tmp_path, times):
    attrs = read_static_pet_attributes(tmp_path, **times)
    assert attrs["start_s"] == 3000
    assert attrs["decay_reference_s"] == 0


@pytest.mark.parametrize(
    ("series_time", "start_s", "reference_s"), [("150000", 600, 0), ("100000", 0, -600)]
)
@pytest.mark.parametrize(
    ("group", "creator", "offset"), [(0x09, "GEMS_PETD_01", 0x0D), (0x71, "SIEMENS MED PT", 0x22)]
)
def test_private_scan_start(tmp_path, group, creator, offset, series_time, start_s, reference_s):
    save_pet_series(tmp_path, [{}] * 2, **SERIES_ELEMENTS | {"SeriesTime": series_time})
    for path in tmp_path.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.private_block(group, creator, create=True).add_new(offset, "DT", "20190506095000")
        save_dataset(dataset, path)
    attrs = read(tmp_path).attrs
    assert attrs["start_s"] == start_s
    assert attrs["decay_reference_s"] == reference_s


@pytest.mark.parametrize(
    ("injection", "injection_s", "has_note"),
    [
        ({"DateTime": "20240101100000", "Time": "100000"}, -72 * 3600, False),
        ({"DateTime": "20240101", "Time": "100000"}, -72 * 3600, False),
        ({"DateTime": "20240104080000+0000"}, -3600, False),
        ({"DateTime": "20240104100030"}, 30, False),
        ({"Time": "230000"}, -11 * 3600, True),
        ({"DateTime": "20240104230000"}, -11 * 3600, True),
        ({"DateTime": "19990101090000"}, -3600, True),
    ],
    ids=["date", "date only", "zone", "after start", "no date", "placeholder", "unshifted date"],
)
def test_injection_start(tmp_path, injection, injection_s, has_note):
    elements = {f"RadiopharmaceuticalStart{name}": value for name, value in injection.items()}
    tracer = build_tracer_elements(64 * 3600, **elements)
    attrs = read_static_pet_attributes(tmp_path, TimezoneOffsetFromUTC="+0100", **tracer)
    assert attrs["injection_start_s"] == injection_s
    assert any("injection date" in note for note in attrs.get("notes", [])) == has_note


def test_enhanced_pet_times(tmp_path):
    content = build_item(
        FrameAcquisitionDateTime="20240104105000", FrameAcquisitionDuration=1_200_000
    )
    dataset = build_enhanced_pet_dataset(
        draw_counts(2, 4, 4),
        [{"FrameContentSequence": [content]}] * 2,
        SeriesDate="20240104",
        SeriesTime="100000",
        DecayCorrected="YES",
        AttenuationCorrected="YES",
        ScatterCorrected="NO",
        DecayCorrectionDateTime="20240104093000",
        **build_tracer_elements(RadiopharmaceuticalStartDateTime="20240104090000"),
    )
    attrs = read(save_dataset(dataset, tmp_path / "a.dcm")).attrs
    expected = {
        "start_s": 3000,
        "duration_s": 1200,
        "decay_reference_s": -1800,
        "injection_start_s": -3600,
        "corrections": ["DECY", "ATTN"],
    }
    assert {name: attrs.get(name) for name in expected} == expected


def test_legacy_converted_file_keeps_its_unit_and_decay_state(tmp_path):
    shared = build_item(Units="BQML", DecayCorrection="START", SeriesTime="100000")
    per_frame = build_item(AcquisitionTime="105000")
    dataset = build_enhanced_pet_dataset(
        draw_counts(2, 4, 4),
        [{"UnassignedPerFrameConvertedAttributesSequence": [per_frame]}] * 2,
        {"UnassignedSharedConvertedAttributesSequence": [shared]},
    )
    attrs = read(save_dataset(dataset, tmp_path / "a.dcm")).attrs
    assert attrs["units"] == "Bq/ml"
    assert attrs["decay_reference_s"] == 0
    assert attrs["start_s"] == 3000


def test_nm_times(tmp_path):
    times = {"SeriesTime": "100000", "AcquisitionTime": "100200"}
    times |= build_tracer_elements(RadiopharmaceuticalStartTime="090000")
    static = read(
        save_dataset(build_nm_dataset(draw_counts(4, 4), **times), tmp_path / "static.dcm")
    )
    assert static.attrs["start_s"] == 120
    assert static.attrs["injection_start_s"] == -3600
    dataset = build_nm_dataset(
        draw_counts(2, 4, 4), "DYNAMIC", PhaseInformationSequence=[build_phase(2, 1000)], **times
    )
    dynamic = read(save_dataset(dataset, tmp_path / "dynamic.dcm"))
    assert dynamic.time.values.tolist() == [0, 1]
    assert dynamic.attrs["injection_start_s"] == -3720


def test_series_start_recovered_across_midnight(tmp_path):
    times = {"SeriesTime": "030000", "AcquisitionTime": "001000", "FrameReferenceTime": 1_350_000}
    tracer = build_tracer_elements(None, RadiopharmaceuticalStartDateTime="20240103225000")
    attrs = read_static_pet_attributes(tmp_path, **times | tracer)
    assert attrs["start_s"] == 1200
    assert attrs["injection_start_s"] == -3600


def build_nuclide_item(value, scheme, meaning):
    code = build_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)
    return build_item(RadionuclideCodeSequence=[code])


@pytest.mark.parametrize(
    "code",
    [
        ("72454006", "SCT", ""),
        ("C-163A8", "SRT", ""),
        ("C-163A8", "SNM3", ""),
        ("17", "99VENDOR", "Technetium 99m"),
    ],
)
def test_half_life_from_the_nuclide_code(tmp_path, code):
    dataset = build_nm_dataset(
        draw_counts(4, 4), RadiopharmaceuticalInformationSequence=[build_nuclide_item(*code)]
    )
    assert (
        read(save_dataset(dataset, tmp_path / "a.dcm")).attrs["half_life_s"] == TC_99M_HALF_LIFE_S
    )


def test_two_nuclides_leave_the_half_life_unknown(tmp_path):
    items = [build_nuclide_item(value, "SRT", "") for value in ("C-163A8", "C-138A9")]
    dataset = build_nm_dataset(draw_counts(4, 4), RadiopharmaceuticalInformationSequence=items)
    attrs = read(save_dataset(dataset, tmp_path / "a.dcm")).attrs
    assert "half_life_s" not in attrs
    assert "several half-lives" in attrs["notes"][0]


def test_nuclide_codes_agree_with_the_standard():
    concepts = [*codes.cid18.concepts.values(), *codes.cid4020.concepts.values()]
    concepts_by_meaning = {concept.meaning: concept for concept in concepts}
    assert NUCLIDES.keys() == HALF_LIVES.keys()
    for nuclide, entry in NUCLIDES.items():
        symbol, mass_number = nuclide.split("-")
        concept = concepts_by_meaning[f"^{mass_number}^{ELEMENT_NAMES[symbol]}"]
        assert entry.code == concept.value
        assert entry.legacy_code is None or Code(entry.legacy_code, "SRT", "") == concept


@pytest.mark.parametrize(
    ("image_type", "elements", "expected"),
    [
        ("RECON TOMO", {}, None),
        ("RECON TOMO", {"CorrectedImage": "ATTN"}, False),
        ("STATIC", {}, False),
        ("STATIC", {"DecayCorrection": "START", "DecayFactor": 2}, True),
    ],
)
def test_decay_state(tmp_path, image_type, elements, expected):
    scan = read(
        save_dataset(
            build_nm_dataset(draw_counts(4, 4), image_type, **elements), tmp_path / "a.dcm"
        )
    )
    assert scan.attrs.get("decay_corrected") is expected


def test_slices_with_different_decay_references_are_rejected(tmp_path):
    save_pet_series(tmp_path, [{"DecayCorrection": "START"}, {"DecayCorrection": "ADMIN"}])
    with pytest.raises(InputError, match="differ in DecayCorrection"):
        read(tmp_path)


@pytest.mark.parametrize(
    "second_bed",
    [{"AcquisitionTime": "102000"}, {"FrameReferenceTime": 1_350_000}],
    ids=["acquisition time", "reference time"],
)
def test_uncorrected_beds_keep_their_starts(tmp_path, second_bed):
    elements = SERIES_ELEMENTS | {"DecayCorrection": "NONE", "FrameReferenceTime": 150_000}
    scan = read(save_pet_series(tmp_path, [{}, {}, second_bed], **elements))
    assert scan["slice_start"].values.tolist() == [0, 0, 1200]
    assert "1200 s apart" in scan.attrs["notes"][0]
