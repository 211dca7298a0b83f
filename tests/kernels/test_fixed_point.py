"""Fixed-point sums."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distmcmc.kernels import fixed_point


def compute_digits(values):
    sums = fixed_point.create_sums(chain_count=1, column_count=1)
    jobs = fixed_point.create_row_jobs(1, len(values), job_size=3)
    fixed_point.accumulate_and_reset(jobs, np.array(values, float).reshape(1, -1, 1), sums)
    return sums[0, 0]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e20, 1e20), min_size=1), st.randoms())
def test_sums_do_not_depend_on_order_or_grouping(values, random):
    shuffled = random.sample(values, len(values))
    split = random.randrange(len(values))
    digits = compute_digits(values)
    assert (digits == compute_digits(shuffled[:split]) + compute_digits(shuffled[split:])).all()
    tolerance = 1e-12 * (1 + np.abs(values).sum())
    assert fixed_point.convert_to_float(digits) == pytest.approx(sum(values), abs=tolerance)


@pytest.mark.parametrize("invalid_term", [np.nan, np.inf, -1e30])
def test_a_term_out_of_range_makes_the_sum_nan(invalid_term):
    assert np.isnan(fixed_point.convert_to_float(compute_digits([1.0, invalid_term])))
