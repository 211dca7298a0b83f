"""Parsing of matrices in text and CSV dialects."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from distmcmc.errors import InputError
from distmcmc.formats import read
from distmcmc.formats.text import parse_matrix


@settings(max_examples=150, deadline=None)
@given(
    quarters=arrays(
        int, st.tuples(st.integers(2, 5), st.integers(2, 5)), elements=st.integers(0, 9999)
    ),
    separators=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]),
    title=st.sampled_from(
        ["", "Bone scan\n", "# 1 2 3\n\n", "sep=;\n", "Counts, anterior; v2.1\n"]
    ),
    line_ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    has_trailing_delimiter=st.booleans(),
)
def test_any_dialect_round_trips(quarters, separators, title, line_ending, has_trailing_delimiter):
    delimiter, decimal_separator = separators
    rows = (
        delimiter.join(f"{quarter / 4:.2f}".replace(".", decimal_separator) for quarter in row)
        for row in quarters
    )
    text = title + "".join(row + delimiter * has_trailing_delimiter + line_ending for row in rows)
    np.testing.assert_array_equal(parse_matrix(text), quarters / 4)


@settings(max_examples=300)
@given(st.text('0123456789,;.\t\n "e-x') | st.text())
def test_any_text_is_a_matrix_or_is_rejected_in_one_line(text):
    try:
        assert parse_matrix(text).ndim == 2
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff"5","0","7"\r\n"1","9","3"\r\n',
        "Zählung 3;;\n;;\n5;0;7\n1;9;3\n;;\n",
        "a,b,c\n5, 0, 7\n1, 9, 3",
        ",0,1,2\n0,5,0,7\n1,1,9,3\n",
        "row,a,b,c\nr1,5,0,7\nr2,1,9,3\n",
        '"","V1","V2","V3"\n"1",5,0,7\n"2",1,9,3\n',
        ";;;\n;5;0;7\n;1;9;3\n",
        "   5.0e+00   0   7\n   1   9   3\n",
        '"5,0","0,0","7,0"\n"1,0","9,0","3,0"\n',
    ],
)
def test_dialects_of_common_programs(tmp_path, text):
    (tmp_path / "scan.csv").write_bytes(text.encode())
    assert read(tmp_path / "scan.csv").values.tolist() == [[5, 0, 7], [1, 9, 3]]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "cp1251"])
def test_encodings_of_spreadsheets(tmp_path, encoding):
    (tmp_path / "scan.txt").write_text("Counts at 37 °C\n5\t0\t7\n1\t9\t3\n", encoding)
    assert read(tmp_path / "scan.txt").values.tolist() == [[5, 0, 7], [1, 9, 3]]


@pytest.mark.parametrize("first_cell", ["0.125", "1.5", "1234.500"])
def test_three_decimals_are_read_when_another_cell_shows_the_decimal_mark(first_cell):
    values = parse_matrix(f"{first_cell}\t2\n3\t12.345\n")
    assert values.tolist() == [[float(first_cell), 2], [3, 12.345]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1;2\n3;1,234\n", "Line 2 has '1,234'.*thousands"),
        ("1;2\n3;1.234\n", "Line 2 has '1.234'.*thousands"),
        ("1\t2\n3\t12.345\n", "Line 2 has '12.345'.*thousands"),
        ("1 2\n3 12.345\n", "Line 2 has '12.345'.*thousands"),
        ('1,2\n3,"1,234"\n', "Line 2 has '1,234'.*thousands"),
        ("1,2,3\n4,,6\n", "Line 2, column 2"),
        ("NA,2,3\n4,5,6\n", "Line 1, column 1 has 'NA'"),
        ("#DIV/0!,2,3\n4,5,6\n", "Line 1, column 1 has '#DIV/0!'"),
        ("1;2;3\n#N/A;5;6\n", "Line 2, column 1 has '#N/A'"),
        ("1,2,3\n4,5\n", "Line 2 has 2 values but line 1 has 3"),
        ("1,2\n3,4\nTotal,6\n", "Line 3, column 1"),
        ("0,1,2,3,4,5\n4,4,4,4,4,4\n", "like a header"),
        ("words only\n", "no rows of numbers"),
        ("1,2".encode("utf-16").decode("latin-1"), "UTF-16"),
    ],
)
def test_error_for_ambiguous_or_invalid_text_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_matrix(text)
