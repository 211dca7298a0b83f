"""Read the half-life from RadionuclideHalfLife or RadionuclideCodeSequence."""

from typing import NamedTuple

from pydicom import Dataset

from distmcmc.formats.dicom.elements import get_first_item, get_items, read_number
from distmcmc.model.decay import get_half_life


class NuclideCodes(NamedTuple):
    """An entry of the context groups CID 18 and CID 4020."""

    code: str  # SNOMED CT (SCT), unless SNOMED has none.
    legacy_code: str | None = None  # SRT, also under the designators SNM3 and 99SDM.


# The codes are listed here, because pydicom's code dictionary is slower to import than most reads.
NUCLIDES = {
    "C-11": NuclideCodes("40565003", "C-105A1"),
    "N-13": NuclideCodes("21576001", "C-107A1"),
    "O-14": NuclideCodes("424875009", "C-1018C"),
    "O-15": NuclideCodes("129504001", "C-B1038"),
    "F-18": NuclideCodes("77004003", "C-111A1"),
    "Na-22": NuclideCodes("71633006", "C-155A1"),
    "K-38": NuclideCodes("423764008", "C-135A4"),
    "Cr-51": NuclideCodes("52745005", "C-129A2"),
    "Mn-52": NuclideCodes("37225000", "C-149A1"),
    "Co-57": NuclideCodes("27054007", "C-144A3"),
    "Cu-60": NuclideCodes("425364008", "C-127A4"),
    "Cu-61": NuclideCodes("71425003", "C-127A1"),
    "Cu-62": NuclideCodes("422934004", "C-127A5"),
    "Cu-64": NuclideCodes("3932008", "C-127A2"),
    "Cu-67": NuclideCodes("53700003", "C-127A3"),
    "Ga-66": NuclideCodes("79477007", "C-131A1"),
    "Ga-67": NuclideCodes("2008008", "C-131A2"),
    "Ga-68": NuclideCodes("35337001", "C-131A3"),
    "Ge-68": NuclideCodes("53315004", "C-128A2"),
    "Se-75": NuclideCodes("43239002", "C-116A3"),
    "Br-76": NuclideCodes("79523006", "C-113A2"),
    "Kr-81m": NuclideCodes("61716009", "C-173A5"),
    "Rb-82": NuclideCodes("79197006", "C-159A2"),
    "Y-86": NuclideCodes("10738001", "C-162A3"),
    "Sr-89": NuclideCodes("7770004", "C-158A6"),
    "Zr-89": NuclideCodes("63360001", "C-168A4"),
    "Y-90": NuclideCodes("14691008", "C-162A7"),
    "Tc-94m": NuclideCodes("424079002", "C-163AA"),
    "Tc-99m": NuclideCodes("72454006", "C-163A8"),
    "In-111": NuclideCodes("56609000", "C-145A4"),
    "In-113m": NuclideCodes("48895003", "C-145A5"),
    "I-123": NuclideCodes("21572004", "C-114A4"),
    "I-124": NuclideCodes("40937006", "C-114A5"),
    "I-125": NuclideCodes("68630002", "C-114A6"),
    "Xe-127": NuclideCodes("27081007", "C-172A5"),
    "I-131": NuclideCodes("1368003", "C-114B1"),
    "Xe-133": NuclideCodes("80751004", "C-172A8"),
    "Sm-153": NuclideCodes("419804008", "C-B1134"),
    "Ho-166": NuclideCodes("C1943"),
    "Lu-177": NuclideCodes("447553000", "C-101ED"),
    "Re-186": NuclideCodes("395865006", "C-11906"),
    "Re-188": NuclideCodes("423578007", "C-1018D"),
    "Tl-201": NuclideCodes("60057003", "C-138A9"),
    "Pb-203": NuclideCodes("47588004", "C-132A8"),
    "Ra-223": NuclideCodes("24853006", "C-136A2"),
}


def read_half_life(header: Dataset) -> float | None:
    """Return the half-life in s, or None unless `header` has exactly one distinct value."""
    half_lives_s = list_half_lives(header)
    return half_lives_s[0] if len(half_lives_s) == 1 else None


def list_half_lives(header: Dataset) -> list[float]:
    """Return the distinct half-lives in s of the radiopharmaceuticals in `header`."""
    half_lives_s = set()
    for item in get_items(header, "RadiopharmaceuticalInformationSequence"):
        half_life_s = read_number(item, "RadionuclideHalfLife")
        if not (half_life_s and half_life_s > 0):
            code_item = get_first_item(item, "RadionuclideCodeSequence")
            half_life_s = get_half_life(_get_nuclide_name(code_item))
        if half_life_s:
            half_lives_s.add(half_life_s)
    return sorted(half_lives_s)


def _get_nuclide_name(code_item: Dataset) -> str:
    """Look up CodeValue under any coding scheme. For a private code, return its CodeMeaning."""
    code_value = code_item.get("CodeValue") or ""
    for nuclide, codes in NUCLIDES.items():
        if code_value in (codes.code, codes.legacy_code):
            return nuclide
    return str(code_item.get("CodeMeaning"))
