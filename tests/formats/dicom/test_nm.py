"""Read single-file NM images."""

import json

import numpy as np
import pytest
from pydicom import uid

from distmcmc.errors import InputError
from distmcmc.formats import load_scan, read
from distmcmc.formats.counts import validate_counts
from distmcmc.formats.dicom import pixels
from distmcmc.formats.patient_geometry import compute_lps_affine, compute_lps_steps
from distmcmc.formats.scatter import scatter_background
from distmcmc.model.scan import get_spacing_mm
from tests.formats.dicom.builders import (
    build_energy_window,
    build_item,
    build_nm_dataset,
    build_nm_volume,
    build_phase,
    draw_counts,
    save_dataset,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.dcm"


@pytest.mark.parametrize(
    "syntax",
    [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless],
    ids=lambda syntax: syntax.keyword,
)
@pytest.mark.parametrize("defer_size_bytes", [64, 2**20])
def test_frames_are_decoded_in_every_transfer_syntax(
    path, syntax, defer_size_bytes, loading_mode, monkeypatch
):
    monkeypatch.setattr(pixels, "DEFER_SIZE_BYTES", defer_size_bytes)
    frames = draw_counts(3, 10, 12)
    dataset = build_nm_dataset(frames, "DYNAMIC", TimeSliceVector=[3, 1, 2])
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    scan = read(save_dataset(dataset, path))
    np.testing.assert_array_equal(scan, frames[[1, 2, 0]])
    assert (scan.chunks is not None) == (loading_mode == "lazy")


def test_static_image(path):
    scan = read(
        save_dataset(build_nm_dataset(draw_counts(10, 12), ActualFrameDuration=60_000), path)
    )
    assert dict(scan.sizes) == {"y": 10, "x": 12}
    assert get_spacing_mm(scan) == {"y": 2.0, "x": 3.0}
    assert scan.attrs["duration_s"] == 60
    assert scan.attrs["detector_field"] is True


def test_file_without_preamble(path):
    dataset = build_nm_dataset(draw_counts(10, 12))
    del dataset.file_meta
    dataset.save_as(path, implicit_vr=True)
    np.testing.assert_array_equal(read(path), draw_counts(10, 12))


def test_unknown_spacing_and_timing_stay_unknown(path):
    scan = read(
        save_dataset(build_nm_dataset(draw_counts(2, 4, 4), "DYNAMIC", PixelSpacing=None), path)
    )
    assert scan.dims == ("time", "y", "x")
    assert not scan.coords


def test_phases_determine_frame_starts_and_durations(path):
    durations = np.array([2, 2, 2, 20, 20])
    dataset = build_nm_dataset(
        np.ones((5, 4, 4)) * 3 * durations[:, None, None],
        "DYNAMIC",
        PhaseVector=[1, 1, 1, 2, 2],
        TimeSliceVector=[1, 2, 3, 1, 2],
        PhaseInformationSequence=[build_phase(3, 2000), build_phase(2, 20_000, delay_ms=5000)],
    )
    scan = read(save_dataset(dataset, path))
    assert scan.time.values.tolist() == [0, 2, 4, 11, 31]
    assert (scan / scan.frame_duration == 3).all()


def test_pauses_in_an_aborted_study(path):
    dataset = build_nm_dataset(
        draw_counts(6, 4, 4),
        "DYNAMIC",
        DetectorVector=[1, 1, 1, 2, 2, 2],
        PhaseVector=[1, 1, 2] * 2,
        TimeSliceVector=[1, 2, 1] * 2,
        PhaseInformationSequence=[
            build_phase(2, 1000, pause_ms=500),
            build_phase(60, 4000),
            build_phase(9, 9000),
        ],
    )
    scan = read(save_dataset(dataset, path), select="detector=1")
    assert scan.time.values.tolist() == [0, 1.5, 2.5]
    assert scan.frame_duration.values.tolist() == [1, 1, 4]


def test_dynamic_file_of_one_frame_keeps_time(path):
    dataset = build_nm_dataset(
        draw_counts(4, 4),
        "DYNAMIC",
        TimeSliceVector=[1],
        PhaseInformationSequence=[build_phase(1, 3000)],
    )
    scan = read(save_dataset(dataset, path))
    assert scan.dims == ("time", "y", "x")
    assert scan.frame_duration.values.tolist() == [3]


@pytest.mark.parametrize(
    ("image_type", "axes"),
    [
        ("WHOLE BODY", {"detector": "Detector", "window": "EnergyWindow"}),
        ("GATED", {"detector": "Detector", "gate": "TimeSlot"}),
        ("TOMO", {"detector": "Detector", "window": "EnergyWindow", "angle": "AngularView"}),
        ("GATED TOMO", {"angle": "AngularView", "gate": "TimeSlot"}),
        ("RECON GATED TOMO", {"gate": "TimeSlot", "z": "Slice"}),
    ],
)
def test_shuffled_frames_are_sorted_into_axes(path, image_type, axes, loading_mode):
    shape = (2, 3, 4)[: len(axes)]
    expected = draw_counts(*shape, 5, 6)
    order = np.random.default_rng(1).permutation(np.prod(shape))
    indices = np.indices(shape).reshape(len(shape), -1)[:, order] + 1
    vectors = {
        f"{prefix}Vector": numbers.tolist()
        for prefix, numbers in zip(axes.values(), indices, strict=True)
    }
    scan = read(
        save_dataset(
            build_nm_dataset(expected.reshape(-1, 5, 6)[order], image_type, **vectors), path
        )
    )
    assert scan.dims == (*axes, "y", "x")
    np.testing.assert_array_equal(scan, expected)
    assert ("not_counts" in scan.attrs) == image_type.startswith("RECON")


def test_views_numbered_across_detectors(path):
    dataset = build_nm_dataset(
        draw_counts(4, 4, 4), "TOMO", DetectorVector=[1, 1, 2, 2], AngularViewVector=[1, 2, 3, 4]
    )
    assert read(save_dataset(dataset, path)).shape == (2, 2, 4, 4)


@pytest.mark.parametrize(
    ("vectors", "cause"),
    [
        ({"DetectorVector": [1, 2]}, "4 frames but its DetectorVector has 2 values"),
        (
            {"DetectorVector": [1, 1, 1, 2], "TimeSliceVector": [1, 2, 3, 1]},
            "do not form a complete grid",
        ),
        ({"DetectorVector": [1, 1, 1, 1]}, "--axes"),
    ],
)
def test_inconsistent_indexing_vectors_are_rejected(path, vectors, cause):
    with pytest.raises(InputError, match=cause):
        read(save_dataset(build_nm_dataset(draw_counts(4, 4, 4), **vectors), path))


def test_each_detector_has_its_own_orientation(path):
    detectors = [build_item(ImageOrientationPatient=[sign, 0, 0, 0, 0, -1]) for sign in (1, -1)]
    save_dataset(
        build_nm_dataset(
            draw_counts(2, 4, 4), DetectorVector=[1, 2], DetectorInformationSequence=detectors
        ),
        path,
    )
    assert compute_lps_steps(read(path, select={"detector": 0}))["x"].tolist() == [3, 0, 0]
    assert compute_lps_steps(load_scan(read(path).isel(detector=1)))["x"].tolist() == [-3, 0, 0]


@pytest.mark.parametrize("step", [4, -4])
def test_tilt_and_the_sign_of_the_slice_spacing_are_kept(path, step):
    scan = read(
        save_dataset(
            build_nm_volume(draw_counts(5, 6, 7), SpacingBetweenSlices=step, SliceThickness=9), path
        )
    )
    expected = np.array([10, 20, 30]) + 3 * step * np.array([0, -0.6, 0.8]) + [3, 3.2, 2.4]
    np.testing.assert_allclose(compute_lps_affine(scan) @ [3, 2, 1, 1], expected)
    cropped_scan = scan.isel(z=3, y=slice(None, None, -1), x=slice(1, 2))
    np.testing.assert_allclose(compute_lps_affine(cropped_scan) @ [3, 0, 1], expected)


def test_slice_thickness_is_not_used_as_spacing(path):
    scan = read(save_dataset(build_nm_volume(draw_counts(5, 6, 7), SliceThickness=9), path))
    assert get_spacing_mm(scan)["z"] is None
    assert compute_lps_affine(scan) is None


def test_real_world_value_mapping(path):
    mapping = build_item(
        RealWorldValueSlope=0.5, MeasurementUnitsCodeSequence=[build_item(CodeValue="Bq/ml")]
    )
    scan = read(
        save_dataset(
            build_nm_volume(draw_counts(2, 4, 4), RealWorldValueMappingSequence=[mapping]), path
        )
    )
    np.testing.assert_array_equal(scan, draw_counts(2, 4, 4) / 2)
    assert scan.attrs["units"] == "Bq/ml"


def test_decay_factor_of_raw_counts_is_reverted(path):
    counts = draw_counts(64, 64)
    scan = read(
        save_dataset(
            build_nm_dataset(np.rint(counts * 4.3), CorrectedImage="DECY", DecayFactor=4.3), path
        )
    )
    assert validate_counts(scan).total == counts.sum()
    assert scan.attrs["decay_corrected"] is False


@pytest.mark.parametrize(
    ("elements", "cause"),
    [
        ({"LossyImageCompression": "01"}, "lossy"),
        ({"CorrectedImage": ["UNIF", "SCAT"]}, "scatter was subtracted"),
        ({"ReconstructionMethod": "OSEM"}, "reconstruction.*--noise approximate"),
        ({"Modality": "CT"}, "modality is CT"),
    ],
)
def test_header_identifies_values_that_are_not_counts(path, elements, cause):
    with pytest.raises(InputError, match=cause):
        validate_counts(read(save_dataset(build_nm_dataset(draw_counts(32, 32), **elements), path)))


def test_attributes_contain_no_identifying_data(path):
    identifying_elements = dict.fromkeys(
        ["PatientName", "PatientID", "SeriesDescription", "RescaleType"], "DOE"
    )
    dataset = build_nm_dataset(
        draw_counts(4, 4),
        StudyDate="19990102",
        CorrectedImage=["UNIF", "DOE"],
        **identifying_elements,
    )
    dataset.ImageType[2] = "DOE"
    dataset.private_block(0x0011, "vendor", create=True).add_new(1, "LO", "DOE")
    attrs = json.dumps(read(save_dataset(dataset, path)).attrs)
    assert not [text for text in ("DOE", "1999", "1.2.3", path.name) if text in attrs]


def write_window_file(path, mean_counts, limits_kev):
    """Write a frame for each energy window with a border of zeros, and return the frames."""
    frames = np.zeros((len(mean_counts), 48, 48))
    frames[:, 4:-4, 4:-4] = [draw_counts(40, 40, mean=mean_count) for mean_count in mean_counts]
    dataset = build_nm_dataset(
        frames,
        EnergyWindowVector=list(range(1, len(mean_counts) + 1)),
        EnergyWindowInformationSequence=[
            build_energy_window(*range_kev) for range_kev in limits_kev
        ],
    )
    save_dataset(dataset, path)
    return frames


@pytest.mark.parametrize(
    ("limits_kev", "weights"),
    [
        ([(120, 126), (126, 154)], [14 / 6, 0]),
        ([(120, 126), (126, 154), (154, 158), (200, 240)], [14 / 6, 0, 14 / 4, 0]),
    ],
    ids=["dual", "triple"],
)
def test_scatter_is_the_smoothed_trapezium(path, limits_kev, weights):
    frames = write_window_file(path, [6, 50, 2, 90][: len(limits_kev)], limits_kev)
    scatter = scatter_background(path, select="window=1")
    unsmoothed = np.tensordot(weights, frames, 1)
    assert scatter.sum() == pytest.approx(unsmoothed.sum(), rel=1e-5)
    assert scatter[4:-4, 4:-4].std() < unsmoothed[4:-4, 4:-4].std() / 4
    assert not scatter[:4].any()


@pytest.mark.parametrize(("select", "cause"), [("window=0", "none adjoins"), (None, "window=N")])
def test_scatter_requires_a_photopeak_with_an_adjacent_window(path, select, cause):
    write_window_file(path, [5, 5], [(154, 188), (220, 270)])
    with pytest.raises(InputError, match=cause):
        scatter_background(path, select=select)
