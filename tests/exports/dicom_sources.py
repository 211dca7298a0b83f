"""DICOM sources for export tests: static, dynamic and gated, each planar and as a volume.

All have the oblique geometry of `tests.exports.scans`, a half-life, an injection and a decay
state. Planar sources are Poisson counts. Volumes need `noise="approximate", noise_scale=1`.

| Frames | Planar | Volume |
|---|---|---|
| static | NM STATIC, not corrected | PET, corrected to the injection (ADMIN) |
| dynamic | NM DYNAMIC, not corrected | PET, not corrected |
| gated | NM GATED, not corrected | NM RECON GATED TOMO, corrected to the series start |
"""

import numpy as np

from tests.exports import scans
from tests.formats.dicom.builders import (
    build_item,
    build_pet_slice,
    build_phase,
    draw_counts,
    save_dataset,
)

HALF_LIFE_S = 1200.0
INJECTION_START_S = -3600.0
FIRST_START_S = 5.0
STATIC_DURATION_S = 60.0
FRAME_STARTS_S = (5.0, 35.0, 70.0)
FRAME_DURATIONS_S = (30.0, 30.0, 60.0)
GATE_COUNT = 4
SLICE_COUNT = 6


def build_dicom_source(directory, *, frames, volume):
    """Write a source below `directory`, and return the path of its file or series directory.

    `frames` is "static", "dynamic" or "gated".
    """
    directory.mkdir(parents=True, exist_ok=True)
    if volume and frames != "gated":
        return build_pet_series(directory / "pet", is_dynamic=frames == "dynamic")
    if frames == "static":
        values = draw_counts(*scans.PLANE_SHAPE)
        image_type = "STATIC"
        elements = {"ActualFrameDuration": round(1000 * STATIC_DURATION_S)}
    elif frames == "dynamic":
        values = draw_counts(3, *scans.PLANE_SHAPE, mean=np.reshape(FRAME_DURATIONS_S, (3, 1, 1)))
        image_type = "DYNAMIC"
        elements = {
            "AcquisitionTime": "100000",
            "PhaseVector": [1, 1, 2],
            "TimeSliceVector": [1, 2, 1],
            "PhaseInformationSequence": [
                build_phase(2, 30_000, 5000),
                build_phase(1, 60_000, 5000),
            ],
        }
    elif volume:
        values = draw_counts(GATE_COUNT * SLICE_COUNT, *scans.PLANE_SHAPE)
        image_type = "RECON GATED TOMO"
        gate_numbers, slice_numbers = np.indices((GATE_COUNT, SLICE_COUNT)).reshape(2, -1) + 1
        elements = {
            "TimeSlotVector": gate_numbers.tolist(),
            "SliceVector": slice_numbers.tolist(),
            "SpacingBetweenSlices": -4,
            "CorrectedImage": ["ATTN", "DECY"],
            "DecayCorrection": "START",
        }
    else:
        values = draw_counts(GATE_COUNT, *scans.PLANE_SHAPE)
        image_type = "GATED"
        elements = {"TimeSlotVector": list(range(1, GATE_COUNT + 1))}
    elements.setdefault("AcquisitionTime", "100100")
    elements["RadiopharmaceuticalInformationSequence"] = [build_radiopharmaceutical()]
    return scans.write_nm_file(directory / "source.dcm", values, image_type, **elements)


def build_radiopharmaceutical():
    """Build an injection one hour before the series of `create_study_elements`."""
    return build_item(
        RadionuclideCodeSequence=[scans.create_code_item("40565003", "^11^Carbon")],
        RadionuclideHalfLife=HALF_LIFE_S,
        RadiopharmaceuticalStartTime="090000",
    )


def build_pet_series(directory, *, is_dynamic):
    directory.mkdir()
    starts_s = FRAME_STARTS_S if is_dynamic else (FIRST_START_S,)
    durations_s = FRAME_DURATIONS_S if is_dynamic else (STATIC_DURATION_S,)
    values = draw_counts(len(starts_s), SLICE_COUNT, *scans.PLANE_SHAPE)
    for time_index, slice_index in np.ndindex(values.shape[:2]):
        minutes, seconds = divmod(round(starts_s[time_index]), 60)
        elements = scans.create_study_elements() | {
            "SeriesType": ["DYNAMIC" if is_dynamic else "STATIC", "IMAGE"],
            "ImageOrientationPatient": [*scans.X_DIRECTION.tolist(), *scans.Y_DIRECTION.tolist()],
            "RescaleSlope": 1.5,
            "AcquisitionTime": f"10{minutes:02}{seconds:02}",
            "ActualFrameDuration": round(1000 * durations_s[time_index]),
            "CountsSource": "EMISSION",
            "CorrectedImage": ["ATTN"] if is_dynamic else ["ATTN", "DECY"],
            "DecayCorrection": "NONE" if is_dynamic else "ADMIN",
            "RadiopharmaceuticalInformationSequence": [build_radiopharmaceutical()],
        }
        position = scans.compute_voxel_position(0, 0, slice_index)
        dataset = build_pet_slice(values[time_index, slice_index], position, **elements)
        save_dataset(dataset, directory / f"{time_index}_{slice_index}.dcm")
    return directory
