import os
import warnings
from pathlib import Path

import pytest

SHORT_RUN_OPTIONS = {
    "fwhm": "2.5px",
    "chains": 2,
    "warmup": 10,
    "draws": 10,
    "keep": 5,
    "grain": "off",  # The pilot chains that choose it would take longer than the run.
    "threads": 1,
    "progress": False,
}


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        action="store_true",
        help="run the CUDA tests, and every block sampler that they do not configure, on a GPU",
    )


@pytest.fixture(scope="session", autouse=True)
def default_backend(request):
    """With --gpu, replace the default back end, so that the tests of exactness run on the GPU."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--gpu"):
            from distmcmc.sampling import factory

            patch.setattr(factory, "CpuBackend", factory.create_cuda_backend)
        yield


@pytest.fixture(scope="session")
def test_data_directory():
    """Return the directory of public scans and scenes, which is not part of the repository."""
    directory = os.environ.get("DISTMCMC_TEST_DATA")
    if not directory:
        pytest.skip("DISTMCMC_TEST_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def ray_cluster():
    """Start one private Ray instance for all tests, because its start-up takes seconds."""
    from distmcmc.executors.private_ray import start_private_ray

    with start_private_ray(4):
        yield


@pytest.fixture
def run_short_sample(tmp_path_factory):
    """Return `distmcmc.sample` with short chains, for tests that do not need convergence."""
    import distmcmc

    def sample_scan(scan, **options):
        options.setdefault("output", tmp_path_factory.mktemp("run") / "result.zarr")
        with warnings.catch_warnings(action="ignore", category=distmcmc.errors.ResultWarning):
            return distmcmc.sample(scan, **SHORT_RUN_OPTIONS | options)

    return sample_scan
