"""Kill drivers and actors at random times, and compare each store with an uninterrupted run.

Run with `python -m benchmarks.soak`. The checkpoint interval is so short that about half of the
kills occur while a checkpoint is written.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from distmcmc.executors.private_ray import start_private_ray
from tests.support import faults

KILL_TARGET_CYCLE = ["driver"] * 5 + ["actor"] * 4 + ["driver of actors"]


def run_trials(trial_count: int, directory: Path, seed: int) -> Counter[tuple[str, str, bool]]:
    """Count the trials by (killed process, stage of the run, whether the result is identical)."""
    rng = np.random.default_rng(seed)
    reference = faults.run_job(directory / "reference.zarr")
    outcomes: Counter[tuple[str, str, bool]] = Counter()
    target_by_store = {
        directory / f"{index}.zarr": KILL_TARGET_CYCLE[index % len(KILL_TARGET_CYCLE)]
        for index in range(trial_count)
    }
    for store, target in target_by_store.items():
        if target != "actor":
            options = {} if target == "driver" else faults.ACTOR_OPTIONS
            stage = faults.kill_driver(store, rng, **options)
            result = faults.run_job(store)
            outcomes[target, stage, faults.are_results_identical(result, reference)] += 1
    with start_private_ray(2):
        for store, target in target_by_store.items():
            if target == "actor":
                result, stage, _ = faults.signal_actor(store, rng)
                outcomes[target, stage, faults.are_results_identical(result, reference)] += 1
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        outcomes = run_trials(arguments.trials, Path(directory), arguments.seed)
    for (target, stage, is_identical), outcome_count in sorted(outcomes.items()):
        comparison = "identical" if is_identical else "DIFFERENT"
        print(f"{outcome_count:3} x {target} killed in {stage}: {comparison}")
    if not all(is_identical for *_, is_identical in outcomes):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
