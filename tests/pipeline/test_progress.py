"""The progress bar, and the status lines that accompany it."""

import numpy as np
import pytest

from distmcmc.config import Progress
from distmcmc.pipeline.progress import open_progress_callback

COUNTS = np.random.default_rng(0).poisson(5, (12, 20))


def test_bar_starts_at_the_restored_sweep_count_and_occupies_one_line(capsys):
    with open_progress_callback(True) as report_progress:
        report_progress(Progress("warm-up", 40, 100))
        report_progress(Progress("sampling", 120, 120))
    stderr = capsys.readouterr().err
    updates = [update for update in stderr.split("\r") if update.strip()]
    assert updates[0].startswith("starting")
    assert "40/100 sweeps" in updates[1]
    assert updates[1].rstrip().endswith("? left")  # Restored sweeps do not enter the rate.
    assert "120/120 sweeps" in updates[-1]
    assert stderr.count("\n") == 1


@pytest.mark.parametrize("progress", [True, False, lambda event: None])
def test_resource_estimate_is_printed_only_with_the_bar(progress, run_short_sample, capsys):
    run_short_sample(COUNTS, progress=progress)
    stderr = capsys.readouterr().err
    assert stderr.startswith("Expecting ") if progress is True else stderr == ""
