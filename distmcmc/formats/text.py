"""The reader of numeric matrices in plain text or CSV, including spreadsheet dialects."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.model.scan import make_scan
from distmcmc.parsing.decoding import decode_text

MAX_TEXT_BYTES = 2**27
_NUMBER_PATTERN = re.compile(r"[+-]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
# A spreadsheet's error values, such as #DIV/0! and #N/A, are cells and not comments.
_COMMENT_PATTERN = re.compile(r"%|#(?!(\S*[!?]|N/?[ADV]|##+)[,;\t])")


class _Line(NamedTuple):
    number: int  # One-based, in the file.
    text: str


class _MatrixExtent(NamedTuple):
    """The lines and the zero-based columns that contain the numbers."""

    lines: list[_Line]
    columns: range


def read_text(path: Path) -> xr.DataArray:
    """Read a 2D scan from a text file in any encoding that `decode_text` detects."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(
            f"{path.name} is over {MAX_TEXT_BYTES >> 20} MiB of text: save it as .npy."
        )
    return make_scan(parse_matrix(decode_text(path.read_bytes())), ["y", "x"], format="text")


def parse_matrix(text: str) -> np.ndarray:
    """Parse the matrix in `text`, skipping titles, comments, empty rows, and labels."""
    if "\0" in text:
        raise InputError(
            "The file is binary, or UTF-16 without a byte order mark: save it as CSV UTF-8."
        )
    lines = [
        _Line(number, line_text)
        for number, line_text in enumerate(text.splitlines(), 1)
        if (content := line_text.strip(' \t,;"\x1a')) and not _COMMENT_PATTERN.match(content)
    ]
    delimiter = _detect_delimiter(lines[len(lines) // 2 :][-3:])
    extent = _find_matrix(lines, delimiter)
    lines = extent.lines
    if delimiter == "," and any('"' in line.text for line in lines):
        # Quoted cells can contain decimal commas.
        lines = [_Line(line.number, "\t".join(_split_cells(line.text, ","))) for line in lines]
        delimiter = "\t"
    if delimiter != ",":
        lines = _replace_decimal_commas(lines, delimiter)
    values = _load_values(lines, delimiter, extent.columns)
    _reject_index_sequence(values, f"Line {lines[0].number}", "row")
    _reject_index_sequence(values.T, "The first column", "column")
    return values


def _detect_delimiter(last_lines: list[_Line]) -> str | None:
    """Return the delimiter of `last_lines`. None denotes runs of whitespace."""
    sample = "\n".join(line.text for line in last_lines)
    if ";" in sample:
        return ";"
    if re.search(r"\d +[+-]?\d", sample) and not re.search(r'\t|, |",', sample):
        return None
    return next((delimiter for delimiter in "\t,|" if delimiter in sample), None)


def _split_cells(line_text: str, delimiter: str | None) -> list[str]:
    """Split a line into stripped cells, without trailing empty cells."""
    if delimiter is None:
        return line_text.split()
    cells = [cell.strip() for cell in next(csv.reader([line_text], delimiter=delimiter))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_matrix(lines: list[_Line], delimiter: str | None) -> _MatrixExtent:
    """Locate the numbers below any titles and header row, and right of any row labels."""
    last_row = _split_cells(lines[-1].text, delimiter) if lines else []
    rows = (_split_cells(line.text, delimiter) for line in lines)
    start = next((i for i, cells in enumerate(rows) if not _is_title(cells, len(last_row))), None)
    if start is None:
        raise InputError(
            "The file contains no rows of numbers: write a matrix with one row on each line, "
            "without units or thousands separators."
        )
    left_column = next((i for i, cell in enumerate(last_row) if cell), 0)
    first_row = _split_cells(lines[start].text, delimiter)
    is_index_row = _is_index_sequence(first_row[left_column + 1 :]) and not first_row[left_column]
    if is_index_row and start + 1 < len(lines):
        start += 1
    header = _split_cells(lines[start - 1].text, delimiter) if start else []
    has_empty_corner = len(header) == len(last_row) > left_column and not header[left_column]
    left_cells = [row[left_column] for row in (first_row, last_row) if len(row) > left_column]
    has_row_labels = has_empty_corner or not any(map(_NUMBER_PATTERN.fullmatch, left_cells))
    return _MatrixExtent(lines[start:], range(left_column + has_row_labels, len(first_row)))


def _is_title(cells: list[str], column_count: int) -> bool:
    number_count = sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells)
    has_text = number_count < sum(map(bool, cells))
    return not number_count or (has_text and 2 * number_count < column_count)


def _is_index_sequence(cells: list[str]) -> bool:
    sequences = ([str(i + base) for i in range(len(cells))] for base in (0, 1))
    return len(cells) > 1 and cells in sequences


def _replace_decimal_commas(lines: list[_Line], delimiter: str | None) -> list[_Line]:
    """Replace decimal commas by points. Raise `InputError` if either may separate thousands."""
    text = "\n".join(line.text for line in lines)
    for separator in ",.":  # Locales with a decimal comma separate thousands with a point.
        if separator not in text:
            continue
        decimal_pattern = (
            rf"[{separator}](?!\d{{3}}(?![\deE]))|(?<!\d)0?[{separator}]|\d{{4}}[{separator}]"
        )
        integer_pattern = rf"(?<![\d{separator}])\d+(?![\d{separator}])"
        if re.search(decimal_pattern, text):
            continue
        if separator == "," or re.search(integer_pattern, text):
            line = next(line for line in lines if separator in line.text)
            cell = next(cell for cell in _split_cells(line.text, delimiter) if separator in cell)
            raise InputError(
                f"Line {line.number} has {cell!r}, where {separator!r} could separate thousands "
                "or decimals: save the numbers without a thousands separator (1234), and "
                "decimals with four digits (1.2340)."
            )
    return [_Line(line.number, line.text.replace(",", ".")) for line in lines]


def _load_values(lines: list[_Line], delimiter: str | None, columns: range) -> np.ndarray:
    rows = [line.text.rstrip(f" {delimiter or ''}") for line in lines]
    label_converters: dict[int | str, Callable[[str], float]] = dict.fromkeys(
        range(columns.start), lambda _: 0.0
    )
    try:
        values = np.loadtxt(
            rows,
            comments=None,
            delimiter=delimiter,
            quotechar='"',
            converters=label_converters,
            ndmin=2,
        )
    except ValueError:
        raise InputError(_describe_first_error(lines, delimiter, columns)) from None
    return values[:, columns.start :]


def _describe_first_error(lines: list[_Line], delimiter: str | None, columns: range) -> str:
    """Return a message on the first cell that is not a number, or row of another length."""
    for line in lines:
        cells = _split_cells(line.text, delimiter)
        for column_number, cell in enumerate(cells[columns.start :], columns.start + 1):
            try:
                float(cell)
            except ValueError:
                return (
                    f"Line {line.number}, column {column_number} has {cell[:20]!r}, which is not "
                    "a number: fill every cell, without units, totals or thousands separators."
                )
        if len(cells) != columns.stop:
            return (
                f"Line {line.number} has {len(cells)} values but line {lines[0].number} has "
                f"{columns.stop}: all rows must have the same length."
            )
    return "The file is not a matrix of numbers: save it as CSV, with one row on each line."


def _reject_index_sequence(values: np.ndarray, location: str, axis_name: str) -> None:
    """Raise `InputError` if only the first row is 0, 1, 2, ... or 1, 2, 3, ...

    Such a row is far more often a header than data.
    """
    has_unit_steps = [bool((np.diff(row) == 1).all()) for row in values[:2]]
    if values.shape[1] >= 6 and values[0, 0] in (0, 1) and has_unit_steps == [True, False]:
        raise InputError(
            f"{location} increases in steps of 1, like a header: delete that {axis_name}, "
            "or if it is data, save the matrix as .npy."
        )
