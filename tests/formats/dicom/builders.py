"""Build DICOM datasets and files for tests. `elements` are values by DICOM keyword."""

import numpy as np
from pydicom import Dataset, uid
from pydicom.datadict import tag_for_keyword
from pydicom.dataset import FileMetaDataset

AXIAL_ORIENTATION = [1, 0, 0, 0, 1, 0]
TILTED_ORIENTATION = [1, 0, 0, 0, 0.8, 0.6]


def build_item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def build_image_dataset(frames, sop_class, **elements):
    dataset = build_item(SOPClassUID=sop_class, SeriesInstanceUID="1.2.3", PixelSpacing=[2.0, 3.0])
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(np.asarray(frames, np.uint16), "MONOCHROME2", 16)
    dataset.update(elements)
    return dataset


def save_dataset(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def build_nm_dataset(frames, image_type="STATIC", **elements):
    """Build an NM image whose FrameIncrementPointer references the vectors in `elements`."""
    pointers = [tag_for_keyword(name) for name in elements if name.endswith("Vector")]
    defaults = {"Modality": "NM", "ImageType": ["ORIGINAL", "PRIMARY", image_type, "EMISSION"]}
    if pointers:
        defaults["FrameIncrementPointer"] = pointers
    return build_image_dataset(frames, uid.NuclearMedicineImageStorage, **defaults | elements)


def build_nm_volume(frames, **elements):
    """Build a RECON TOMO image with a tilted orientation and its origin at (10, 20, 30) mm."""
    detector = build_item(
        ImagePositionPatient=[10, 20, 30], ImageOrientationPatient=TILTED_ORIENTATION
    )
    slice_numbers = list(range(1, len(frames) + 1))
    return build_nm_dataset(
        frames,
        "RECON TOMO",
        SliceVector=slice_numbers,
        DetectorInformationSequence=[detector],
        **elements,
    )


def build_pet_slice(plane, position_mm, **elements):
    defaults = {
        "Modality": "PT",
        "Units": "BQML",
        "ImagePositionPatient": [round(float(coordinate), 4) for coordinate in position_mm],
        "ImageOrientationPatient": AXIAL_ORIENTATION,
        "SliceThickness": 5,
    }
    return build_image_dataset(
        plane, uid.PositronEmissionTomographyImageStorage, **defaults | elements
    )


def save_pet_series(directory, slice_elements, **elements):
    """Write one slice for each dict of `slice_elements`, in which `z` is its position in mm.

    `value` is the stored value of all its pixels. Without `z`, the slices are 4 mm apart.
    """
    directory.mkdir(exist_ok=True)
    for index, overrides in enumerate(slice_elements):
        instance_elements = elements | overrides
        plane = np.full((12, 12), instance_elements.pop("value", 100))
        position_mm = [0, 0, instance_elements.pop("z", 4 * index)]
        save_dataset(
            build_pet_slice(plane, position_mm, **instance_elements), directory / f"{index}.dcm"
        )
    return directory


def build_enhanced_pet_dataset(frames, frame_groups, shared_groups=None, **elements):
    """Build frames 4 mm apart. `frame_groups` has a dict of functional groups for each."""
    dataset = build_image_dataset(frames, uid.EnhancedPETImageStorage, Modality="PT", **elements)
    del dataset.PixelSpacing
    geometry = {
        "PlaneOrientationSequence": [build_item(ImageOrientationPatient=AXIAL_ORIENTATION)],
        "PixelMeasuresSequence": [build_item(PixelSpacing=[4, 4], SliceThickness=4)],
    }
    dataset.SharedFunctionalGroupsSequence = [build_item(**geometry | (shared_groups or {}))]
    dataset.PerFrameFunctionalGroupsSequence = [
        build_item(
            **{"PlanePositionSequence": [build_item(ImagePositionPatient=[0, 0, 4 * index])]}
            | groups
        )
        for index, groups in enumerate(frame_groups)
    ]
    return dataset


def build_value_mapping(units="Bq/ml", *, slope=None, intercept=0.0, lut=None, stored_range=None):
    """Build an item of RealWorldValueMappingSequence, with either `slope` or `lut`."""
    code = build_item(CodeValue=units, CodingSchemeDesignator="UCUM", CodeMeaning=units)
    mapping = build_item(MeasurementUnitsCodeSequence=[code])
    if lut is None:
        mapping.update({"RealWorldValueSlope": slope, "RealWorldValueIntercept": intercept})
    else:
        mapping.RealWorldValueLUTData = list(lut)
    if stored_range:
        mapping.add_new("RealWorldValueFirstValueMapped", "US", stored_range[0])
        mapping.add_new("RealWorldValueLastValueMapped", "US", stored_range[1])
    return mapping


def build_tracer_elements(half_life_s=6586.2, **elements):
    """Return RadiopharmaceuticalInformationSequence, with one item of `elements`, in a dict."""
    tracer = build_item(RadionuclideHalfLife=half_life_s, **elements)
    return {"RadiopharmaceuticalInformationSequence": [tracer]}


def build_phase(frame_count, duration_ms, delay_ms=0, pause_ms=0):
    return build_item(
        NumberOfFramesInPhase=frame_count,
        ActualFrameDuration=duration_ms,
        PhaseDelay=delay_ms,
        PauseBetweenFrames=pause_ms,
    )


def build_energy_window(lower_kev, upper_kev):
    limits = build_item(EnergyWindowLowerLimit=lower_kev, EnergyWindowUpperLimit=upper_kev)
    return build_item(EnergyWindowRangeSequence=[limits])


def draw_counts(*shape, mean=20):
    """Draw Poisson counts with a fixed seed, so that equal arguments give equal arrays."""
    return np.random.default_rng(0).poisson(mean, shape).astype(np.uint16)
