"""Short runs on each kind of scan, shared by the export tests."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import xarray as xr

from tests.exports import scans
from tests.formats.dicom.builders import draw_counts


class CompletedRun(NamedTuple):
    result: xr.DataTree
    source: xr.DataArray | np.ndarray | Path
    store: Path


def create_uint8_scan():
    """Create an array without spacing, whose deblurred peak exceeds the range of its dtype."""
    values = np.zeros((24, 30), np.uint8)
    values[5:10, 5:10] = np.outer([1, 7, 15, 7, 1], [1, 7, 15, 7, 1])
    return values + draw_counts(24, 30, mean=2).astype(np.uint8)


def create_corner_mask():
    """Create a mask that leaves pixels of `create_uint8_scan` unobserved, so NaN in the maps."""
    mask = np.ones((24, 30))
    mask[12:, 16:] = 0
    return mask


#: For each case, a function that creates its scan, using a directory for any files.
CASES = {
    "masked array": lambda _: create_uint8_scan(),
    "plane": lambda _: scans.create_positioned_scan({}, duration_s=30.0),
    "volume": lambda _: scans.create_positioned_scan({"z": 4}),
    "frames": lambda _: scans.create_positioned_scan(
        {"time": 5}, starts=scans.FRAME_STARTS_S, durations=scans.FRAME_DURATIONS_S
    ),
    "volumes": lambda _: scans.create_positioned_scan(
        {"time": 2, "z": 4}, starts=[5, 8], durations=[3, 3]
    ),
    "nm static": scans.write_static_nm,
    "nm body": scans.write_whole_body_nm,
    "nm dynamic": scans.write_dynamic_nm,
    "nm gate": scans.write_gated_nm,
    "nm volume": scans.write_nm_volume,
    "nm slice": scans.write_nm_volume,
    "nm volumes": scans.write_nm_volume_series,
    "pet": scans.write_pet_series,
    "pet dynamic": lambda directory: scans.write_pet_series(directory, ("100005", "100010")),
    "pet tilted": lambda directory: scans.write_pet_series(directory, shear=0.5),
}
APPROXIMATE_OPTIONS = {"noise": "approximate", "noise_scale": 1000.0}
RUN_OPTIONS_BY_CASE = {
    "masked array": {"mask": create_corner_mask()},
    "nm body": {"select": "detector=1,window=1"},
    "nm gate": {"select": "gate=1"},
    "nm volume": APPROXIMATE_OPTIONS | {"noise_scale": 1.0},
    "nm slice": APPROXIMATE_OPTIONS | {"noise_scale": 1.0, "select": "z=2"},
    "nm volumes": APPROXIMATE_OPTIONS,
    "pet": APPROXIMATE_OPTIONS,
    "pet dynamic": APPROXIMATE_OPTIONS | {"sensitivity": 0.8},
    "pet tilted": APPROXIMATE_OPTIONS,
}


@pytest.fixture(scope="session")
def run_cache():
    return {}


@pytest.fixture
def get_completed_run(run_short_sample, run_cache, tmp_path_factory):
    """Return a function from a key of `CASES` to its `CompletedRun`, which is sampled once."""

    def get_run(case):
        if case not in run_cache:
            source = CASES[case](tmp_path_factory.mktemp("scan"))
            store = tmp_path_factory.mktemp("store") / "result.zarr"
            options = RUN_OPTIONS_BY_CASE.get(case, {})
            result = run_short_sample(source, output=store, chains=1, warmup=10, draws=4, **options)
            run_cache[case] = CompletedRun(result, source, store)
        run = run_cache[case]
        return run._replace(result=run.result.copy())

    return get_run
