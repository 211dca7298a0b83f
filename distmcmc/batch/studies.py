"""Enumerate the studies of a batch from a directory, a sequence of paths or a list file."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from distmcmc.batch.digests import compute_image_digest
from distmcmc.errors import InputError
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.formats.sources import FORMATS, ZARR_MARKERS, choose_reader, split_extension
from distmcmc.parsing.decoding import decode_text
from distmcmc.storage.location import PathLike

_SCAN_SUFFIXES = tuple(
    suffix for file_format in FORMATS.values() for suffix in file_format.suffixes
)
_CELL_PADDING = " \t,;\x1a"  # Empty spreadsheet cells, and the DOS end-of-file character.
_QUOTED_PATH = re.compile("[\"'\u2018\u201c\u201e](.+)[\"'\u2019\u201c\u201d]")


def read_study_list(path: PathLike) -> list[str]:
    """Read a text file with one study per line.

    Parameters
    ----------
    path : path
        The list file. Empty lines and lines that start with # are ignored.

    Returns
    -------
    list of str
        The URL or path of each study. Relative paths are joined to the list file's directory.
    """
    list_path = Path(path).expanduser()
    with wrap_read_errors(f"{path} as a list of studies"):
        lines = [line.strip() for line in decode_text(list_path.read_bytes()).splitlines()]
        entries = [line for line in lines if line.strip(_CELL_PADDING) and not line.startswith("#")]
        return [_resolve_list_entry(entry, list_path.parent) for entry in entries]


def _resolve_list_entry(entry: str, directory: Path) -> str:
    """Return the path or URL in one line of a list file.

    An existing file with exactly that name takes precedence. Otherwise the line may contain the
    quotes of Windows' "Copy as path", empty spreadsheet cells, and Windows path separators.
    """
    unquoted_entry = entry.strip(_CELL_PADDING)
    if match := _QUOTED_PATH.fullmatch(unquoted_entry):
        unquoted_entry = match[1]
    if "://" in unquoted_entry:
        return unquoted_entry
    candidates = (entry, unquoted_entry, unquoted_entry.replace("\\", "/"))
    paths = [str(directory / Path(candidate).expanduser()) for candidate in candidates]
    return next((path for path in paths if Path(split_extension(path)[0]).exists()), paths[1])


def find_studies(
    studies: PathLike | Iterable[PathLike], excluded_paths: Iterable[PathLike]
) -> dict[PathLike, bool]:
    """Return each path that `studies` refers to, and whether it is in a supported format.

    If `studies` is a directory, its hidden entries and `excluded_paths` are omitted. Paths that are
    named explicitly always count as studies.
    """
    is_study_by_path: dict[PathLike, bool]
    if not isinstance(studies, str | os.PathLike):
        is_study_by_path = dict.fromkeys(map(_normalize_path, studies), True)
    elif not (directory := Path(studies).expanduser()).is_dir() or is_zarr_store(directory):
        is_study_by_path = {_normalize_path(studies): True}
    else:
        entries = _list_directory(directory, excluded_paths)
        is_study_by_path = {path: _is_study(path) for path in entries}
    if not any(is_study_by_path.values()):
        raise InputError("There are no studies to run: check the directory or the list.")
    return is_study_by_path


def is_zarr_store(path: Path) -> bool:
    """Return whether the directory `path` contains Zarr metadata."""
    return any((path / name).exists() for name in ZARR_MARKERS)


def _list_directory(directory: Path, excluded_paths: Iterable[PathLike]) -> list[Path]:
    """Return the sorted entries of `directory`, without hidden ones and `excluded_paths`."""
    resolved_exclusions = {
        Path(_strip_default_extension(path)).expanduser().resolve() for path in excluded_paths
    }
    if directory.resolve() in resolved_exclusions:
        raise InputError(
            f"{directory} is both the directory of the studies and the output: choose another "
            "output."
        )
    return [
        path
        for path in sorted(directory.iterdir())
        if not path.name.startswith(".") and path.resolve() not in resolved_exclusions
    ]


def _normalize_path(study: object) -> PathLike:
    """Return a `Path`, except for a URL, whose double slash `Path` would collapse."""
    if not isinstance(study, str | os.PathLike):
        raise InputError(f"studies contains a {type(study).__name__}: expected only paths.")
    return study if "://" in str(study) else Path(study).expanduser()


def _strip_default_extension(source: PathLike) -> str:
    """Reduce `file.fits[NAME]` to the file's path if NAME is the image that is read by default.

    Otherwise the file contains a study in addition to the image that an option refers to.
    """
    path, extension = split_extension(os.fspath(source))
    if extension is not None and compute_image_digest(path) == compute_image_digest(source):
        return path
    return os.fspath(source)


def _is_study(path: Path) -> bool:
    """Return whether `path` is a scan. An unreadable one counts, so that it is listed as failed."""
    if path.name.lower().endswith((".img", ".img.gz")):  # The study is the matching header file.
        return False
    try:
        return path.name.lower().endswith(_SCAN_SUFFIXES) or bool(choose_reader(path))
    except InputError:
        return False
    except OSError:
        return True
