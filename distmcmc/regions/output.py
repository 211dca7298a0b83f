"""Validate output file paths, and write text and CSV files atomically."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from distmcmc.errors import InputError
from distmcmc.storage.location import (
    PathLike,
    read_root_attributes,
    reject_existing_path,
    require_local_path,
    write_atomically,
)

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def validate_output_file(output: PathLike, overwrite: bool, inputs: Iterable[object] = ()) -> Path:
    """Return the absolute path of `output`, if writing it changes no store and none of `inputs`.

    Items of `inputs` that are not paths are ignored.
    """
    path = require_local_path(output).resolve()
    input_paths = (
        Path(item).expanduser() for item in inputs if isinstance(item, str | os.PathLike)
    )
    if path.is_dir():
        raise InputError(f"{output} is a directory: specify a file name.")
    if any(map(read_root_attributes, path.parents)):
        raise InputError(f"{output} is inside a result store: choose another path.")
    if any(path == input_path.resolve() for input_path in input_paths):
        raise InputError(f"{output} is also an input or another output: choose another path.")
    reject_existing_path(path, overwrite)
    return path


def write_text(text: str, path: Path) -> None:
    """Write `text` to `path` atomically, as UTF-8 without newline translation."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_csv(table: pd.DataFrame, output: PathLike, *, overwrite: bool = False) -> None:
    """Write a table as a UTF-8 CSV file, atomically and without its index.

    A text cell that starts with ``=``, ``+``, ``-`` or ``@`` is prefixed with an apostrophe, so
    that spreadsheets do not evaluate it as a formula.

    Parameters
    ----------
    table
        The table, such as `Measurement.table` or `Measurement.quantities`.
    output
        A local file path outside any result store.
    overwrite
        Whether to replace an existing file.

    Raises
    ------
    InputError
        If `output` is a directory, is inside a store, or exists and `overwrite` is false.
    """
    escaped_table = table.apply(
        lambda column: (
            column.astype(object).map(_escape_formula) if column.dtype.kind == "O" else column
        )
    )
    write_text(escaped_table.to_csv(index=False), validate_output_file(output, overwrite))


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{cell}" if is_formula else cell
