"""Select the NM or PET writer, and the files that it writes."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import suppress_pydicom_warnings
from distmcmc.formats.dicom.writer.nm import is_dynamic_volume, write_nm_series
from distmcmc.formats.dicom.writer.pet import write_pet_series
from distmcmc.formats.dicom.writer.source import SourceSeries
from distmcmc.formats.export_image import ExportImage


def is_export_directory(directory: Path) -> bool:
    """Return whether `directory` contains only files that `write_dicom` creates."""
    return all(re.fullmatch(r"distmcmc-\d+\.dcm", path.name) for path in directory.iterdir())


def write_dicom(image: ExportImage, path: Path, source: SourceSeries) -> list[str]:
    """Write `image` as a series derived from `source`, and return notes on the encoding.

    `path` becomes a file if the series has one instance, and a directory otherwise.
    """
    starts_s = image.frame_starts_s
    if starts_s is not None and (starts_s[1:] <= starts_s[:-1]).any():
        raise InputError("DICOM frames must be in order of time: sort the result along time.")
    is_pet = source.modality == "PT"
    is_multi_file = image.scan.ndim > 2 if is_pet else is_dynamic_volume(image)
    if is_multi_file:
        path.mkdir()
    paths = _generate_instance_paths(path) if is_multi_file else iter([path])
    write_series = write_pet_series if is_pet else write_nm_series
    with suppress_pydicom_warnings():
        return write_series(image, paths, source)


def _generate_instance_paths(directory: Path) -> Iterator[Path]:
    return (directory / f"distmcmc-{number:06}.dcm" for number in itertools.count(1))
