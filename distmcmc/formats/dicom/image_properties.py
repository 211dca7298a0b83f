"""Image type, units, corrections and compression, as a DICOM header specifies them."""

import numpy as np
from pydicom import Dataset, uid

from distmcmc.formats.dicom.elements import get_values, read_integers, read_number

# The defined terms for value 3 of an NM ImageType.
RAW_IMAGE_TYPES = ("STATIC", "DYNAMIC", "GATED", "WHOLE BODY", "TOMO", "GATED TOMO")
RECONSTRUCTED_IMAGE_TYPES = ("RECON TOMO", "RECON GATED TOMO")
# The defined terms of CorrectedImage.
CORRECTION_CODES = (
    *("UNIF", "COR", "NCO", "DECY", "ATTN", "SCAT", "DTIM", "NRGY", "LIN", "MOTN", "PMOT"),
    *("CLN", "RAN", "RADL", "DCAL", "NORM"),
)
# An Enhanced PET image has an element with the value YES or NO for each correction.
CORRECTION_CODE_BY_KEYWORD = {
    "DecayCorrected": "DECY",
    "AttenuationCorrected": "ATTN",
    "ScatterCorrected": "SCAT",
    "DeadTimeCorrected": "DTIM",
    "GantryMotionCorrected": "MOTN",
    "PatientMotionCorrected": "PMOT",
    "CountLossNormalizationCorrected": "CLN",
    "RandomsCorrected": "RAN",
    "NonUniformRadialSamplingCorrected": "RADL",
    "SensitivityCalibrated": "DCAL",
    "DetectorNormalizationCorrection": "NORM",
}
FACTOR_KEYWORD_BY_CORRECTION = {"DECY": "DecayFactor", "DTIM": "DeadTimeFactor"}
NO_UNITS = "no units"
# The keys are defined terms of Units, and UCUM codes. The writer uses the first key of each unit.
UNITS_BY_CODE = {
    **{"CNTS": "counts", "{counts}": "counts", "CPS": "counts/s", "{counts}/s": "counts/s"},
    **{"BQML": "Bq/ml", "Bq/ml": "Bq/ml", "Bq/mL": "Bq/ml", "GML": "SUV", "CM2ML": "SUV (cm2/ml)"},
    **{"PROPCNTS": "proportional to counts", "PROPCPS": "proportional to counts/s"},
    **{"PCNT": "percent", "1CM": "1/cm", "HU": "HU", "{SUVbw}g/ml": "SUV", "g/ml{SUVbw}": "SUV"},
    **{"%": "percent", "NONE": NO_UNITS, "1": NO_UNITS, "[arb'U]": NO_UNITS},
}
LOSSY_TRANSFER_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)


def read_image_type(header: Dataset) -> str | None:
    """Return value 3 of ImageType if it is a defined term for NM, and None otherwise."""
    values = get_values(header, "ImageType")
    if len(values) >= 3 and values[2] in RAW_IMAGE_TYPES + RECONSTRUCTED_IMAGE_TYPES:
        return str(values[2])
    return None


def is_reconstructed(header: Dataset) -> bool:
    """Return whether the image is a tomographic reconstruction.

    Some reconstructions have a raw ImageType, so SliceVector and ReconstructionMethod count too.
    """
    return (
        header.get("Modality") == "PT"
        or any("RECON" in str(value) for value in get_values(header, "ImageType"))
        or len(set(read_integers(header, "SliceVector").tolist())) > 1
        or bool(header.get("ReconstructionMethod"))
    )


def is_lossy(header: Dataset) -> bool:
    """Return whether the pixel data have undergone lossy compression."""
    lossy_flag = header.get("LossyImageCompression")
    has_lossy_syntax = header.file_meta.TransferSyntaxUID in LOSSY_TRANSFER_SYNTAXES
    return lossy_flag == "01" or (has_lossy_syntax and lossy_flag != "00")


def read_correction_factors(header: Dataset) -> dict[str, float]:
    """Return the decay and dead-time factors that were applied to raw counts, by correction code.

    The reader divides by them to recover the counts. A reconstruction has none.
    """
    if is_reconstructed(header):
        return {}
    applied_codes = get_values(header, "CorrectedImage")
    factors = {}
    for code, keyword in FACTOR_KEYWORD_BY_CORRECTION.items():
        if code in applied_codes and (factor := read_number(header, keyword)):
            factors[code] = factor
    return factors


def compute_total_correction_factor(header: Dataset) -> float:
    """Return the product of `read_correction_factors`, which is 1 if there are none."""
    return float(np.prod(list(read_correction_factors(header).values())))


def list_corrections(header: Dataset) -> list[str]:
    """Return the codes, among `CORRECTION_CODES`, of the corrections that were applied."""
    codes = [str(code) for code in get_values(header, "CorrectedImage") if code in CORRECTION_CODES]
    for keyword, code in CORRECTION_CODE_BY_KEYWORD.items():
        if header.get(keyword) == "YES":
            codes.append(code)
    return list(dict.fromkeys(codes))
