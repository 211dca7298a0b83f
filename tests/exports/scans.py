"""Small scans of each kind, as arrays and as DICOM files."""

import numpy as np
from pydicom import uid
from scipy.spatial.transform import Rotation

from distmcmc.formats.patient_geometry import make_geometry
from distmcmc.model.scan import make_scan
from tests.formats.dicom.builders import (
    build_energy_window,
    build_item,
    build_nm_dataset,
    build_pet_slice,
    build_phase,
    draw_counts,
    save_dataset,
)

# The directions of x, y and their normal: oblique, so that tests detect any flip or permutation.
X_DIRECTION, Y_DIRECTION, NORMAL = (
    Rotation.from_euler("xyz", [20, -30, 50], degrees=True).as_matrix().T.round(8)
)
ORIGIN = np.array([-31.5, 12.25, 140.0])
STEPS = {"z": -4.0 * NORMAL, "y": 2.0 * Y_DIRECTION, "x": 3.0 * X_DIRECTION}  # Left-handed.
SPACING = {"z": 4.0, "y": 2.0, "x": 3.0}
FRAME_STARTS_S = [0.0, 2.0, 4.0, 11.0, 31.0]
FRAME_DURATIONS_S = [2.0, 2.0, 2.0, 20.0, 20.0]
PLANE_SHAPE = (12, 14)
SENSITIVE_NAME = "Hidden^Name"


def compute_voxel_position(x, y, z=0):
    """Return the position of a voxel of these scans, in LPS mm."""
    return ORIGIN + x * STEPS["x"] + y * STEPS["y"] + z * STEPS["z"]


def create_positioned_scan(sizes, **labels):
    dims = [*sizes, "y", "x"]
    geometry = make_geometry(ORIGIN, {dim: STEPS[dim] for dim in dims if dim in STEPS})
    values = draw_counts(*sizes.values(), *PLANE_SHAPE)
    return make_scan(values, dims, spacing=SPACING, patient_geometry=geometry, **labels)


def create_code_item(value, meaning):
    return build_item(CodeValue=value, CodingSchemeDesignator="SCT", CodeMeaning=meaning)


def add_private_name(dataset):
    dataset.private_block(0x0009, "VENDOR", create=True).add_new(0x01, "LO", SENSITIVE_NAME)
    return dataset


def create_study_elements():
    """Return Latin-1 study elements, with `SENSITIVE_NAME` in those that exports must omit."""
    nuclide = build_item(
        RadionuclideCodeSequence=[add_private_name(create_code_item("72454006", "Tc-99m"))],
        RadionuclideHalfLife=21_600,
        RadiopharmaceuticalRoute=SENSITIVE_NAME,
    )
    return {
        "SpecificCharacterSet": "ISO_IR 100",
        "PatientName": "Müller^Zoë",
        "PatientID": "42",
        "StudyInstanceUID": "1.2.826.0.1.7",
        "FrameOfReferenceUID": "1.2.826.0.1.8",
        "SeriesDate": "20240102",
        "SeriesTime": "100000",
        "AcquisitionDate": "20240102",
        "AcquisitionTime": "100005",
        "RadiopharmaceuticalInformationSequence": [add_private_name(nuclide)],
    } | dict.fromkeys(
        ["OperatorsName", "ReferringPhysicianName", "SeriesDescription", "ImageComments"],
        SENSITIVE_NAME,
    )


def create_detector_item(x=X_DIRECTION, y=Y_DIRECTION):
    orientation = [*x.tolist(), *y.tolist()]
    return add_private_name(
        build_item(ImagePositionPatient=[*ORIGIN], ImageOrientationPatient=orientation)
    )


def write_nm_file(path, frames, image_type, **elements):
    defaults = create_study_elements() | {"DetectorInformationSequence": [create_detector_item()]}
    return save_dataset(
        add_private_name(build_nm_dataset(frames, image_type, **defaults | elements)), path
    )


def write_static_nm(directory):
    """Write a static image with a decay factor, in the implicit VR encoding of old systems."""
    elements = {"CorrectedImage": ["UNIF", "DECY"], "DecayFactor": 2, "ActualFrameDuration": 60_000}
    dataset = build_nm_dataset(
        2 * draw_counts(*PLANE_SHAPE),
        DetectorInformationSequence=[create_detector_item()],
        **create_study_elements(),
        **elements,
    )
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return save_dataset(add_private_name(dataset), directory / "static.dcm")


def write_whole_body_nm(directory):
    """Write frames out of order. The second detector has the geometry of the other scans."""
    return write_nm_file(
        directory / "body.dcm",
        draw_counts(4, *PLANE_SHAPE),
        "WHOLE BODY",
        EnergyWindowVector=[2, 2, 1, 1],
        DetectorVector=[2, 1, 2, 1],
        EnergyWindowInformationSequence=[
            build_energy_window(100, 120),
            build_energy_window(126, 154),
        ],
        DetectorInformationSequence=[create_detector_item(x=-X_DIRECTION), create_detector_item()],
        ActualFrameDuration=900_000,
    )


def write_dynamic_nm(directory):
    return write_nm_file(
        directory / "dynamic.dcm",
        draw_counts(5, *PLANE_SHAPE, mean=10 * np.array(FRAME_DURATIONS_S)[:, None, None]),
        "DYNAMIC",
        PhaseVector=[1, 1, 1, 2, 2],
        TimeSliceVector=[1, 2, 3, 1, 2],
        PhaseInformationSequence=[build_phase(3, 2000), build_phase(2, 20_000, delay_ms=5000)],
    )


def write_gated_nm(directory):
    return write_nm_file(
        directory / "gated.dcm", draw_counts(3, *PLANE_SHAPE), "GATED", TimeSlotVector=[1, 2, 3]
    )


def write_nm_volume(directory, name="volume.dcm", mean=20, **elements):
    stack = {"SliceVector": [1, 2, 3, 4], "SpacingBetweenSlices": -4, "SliceThickness": 5}
    return write_nm_file(
        directory / name, draw_counts(4, *PLANE_SHAPE, mean=mean), "RECON TOMO", **stack, **elements
    )


def write_nm_volume_series(directory):
    for name, acquisition_time, duration_ms in ("b.dcm", "100005", 3000), ("a.dcm", "100010", 8000):
        timing = {"AcquisitionTime": acquisition_time, "ActualFrameDuration": duration_ms}
        write_nm_volume(
            directory, name, duration_ms / 100, Units="BQML", RescaleSlope=2500.5, **timing
        )
    return directory


def write_pet_series(directory, times=("100005",), shear=0.0):
    """Write slices with different rescale slopes, and values that exceed 16 bits."""
    values = draw_counts(len(times), 4, *PLANE_SHAPE, mean=50)
    for frame_index, z in np.ndindex(values.shape[:2]):
        elements = create_study_elements() | {
            "SeriesType": ["DYNAMIC" if len(times) > 1 else "STATIC", "IMAGE"],
            "ImageOrientationPatient": [*X_DIRECTION.tolist(), *Y_DIRECTION.tolist()],
            "RescaleSlope": 5000 + 100 * z,
            "AcquisitionTime": times[frame_index],
            "ActualFrameDuration": 4000 * (frame_index + 1),
            "FrameReferenceTime": 5000 * (frame_index + 1),
            "CountsSource": "EMISSION",
            "DecayCorrection": "START",
            "DecayFactor": 1.01,
        }
        position = compute_voxel_position(0, shear * z, z)
        save_dataset(
            add_private_name(build_pet_slice(values[frame_index, z], position, **elements)),
            directory / f"{z}{9 - frame_index}.dcm",
        )
    return directory
