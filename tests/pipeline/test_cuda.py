"""Complete runs with `device="cuda"` on the emulator. Its speed allows only a few sweeps."""

import os

import numpy as np
import pytest

import distmcmc
from distmcmc.config import ExecutionConfig
from distmcmc.executors.factory import open_executor
from distmcmc.sampling.adaptation import pilot
from distmcmc.simulation import simulate
from tests.support.agreement import assert_same_draws

pytestmark = [
    pytest.mark.emulator,
    pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning"),
]

EMULATOR_VARIABLE = "DISTMCMC_CUDA_EMULATOR"
OPTIONS = {"fwhm": "2px", "chains": 1, "warmup": 1, "draws": 2, "keep": 2}
TIME_OPTIONS = {"axes": "tyx", "frame_duration": 1}


@pytest.fixture(autouse=True)
def select_emulator(ray_cluster, monkeypatch):
    """Set the variable after Ray has started, so that actors get it only from the executor."""
    monkeypatch.setenv(EMULATOR_VARIABLE, "1")


def draw_counts(shape):
    return np.random.default_rng(0).poisson(30, shape)


def assert_close_draws(result, reference):
    """Assert agreement within rounding after up to 3 sweeps, which each move a pixel by 0.1."""
    difference = np.abs(result["images/activity"] - reference["images/activity"]).values
    # Differences grow about fivefold in each sweep, and faster where they change a discrete choice.
    assert np.quantile(difference, 0.9) < 0.003
    np.testing.assert_allclose(result["posterior/total"], reference["posterior/total"], rtol=1e-3)
    # In a scan this small, a few changed labels shift τ by 0.1%.
    np.testing.assert_allclose(result["posterior/tau_g"], reference["posterior/tau_g"], rtol=5e-3)


@pytest.mark.parametrize(
    ("shape", "tile", "scan_options"),
    [
        ((30, 40), (16, 40), {}),
        # With two of five seeds, rounding changes a discrete choice, and a block then diverges.
        ((14, 8, 20), (8, 8, 20), {"axes": "zyx", "seed": 1}),
        ((12, 14, 20), (8, 14, 20), TIME_OPTIONS | {"time_link": 1.5}),
    ],
    ids=["2d", "3d", "time"],
)
def test_two_actors_equal_one_tile_and_agree_with_the_cpu(
    shape, tile, scan_options, run_short_sample
):
    counts = draw_counts(shape)
    options = OPTIONS | scan_options | {"warmup": 0}
    untiled = run_short_sample(counts, device="cuda", **options)
    tiled = run_short_sample(counts, device="cuda", workers=2, tile=tile, **options)
    assert tiled.attrs["layout"]["actors_per_chain"] == 2
    assert tiled.attrs["strip_bytes"] > 0
    assert_same_draws(tiled, untiled)
    assert_close_draws(untiled, run_short_sample(counts, **options))
    for result in untiled, tiled:
        assert result.attrs["layout"]["device"] == "cuda"
        assert "device: cuda (emulator)" in distmcmc.summary(result)


def test_the_comparison_rejects_another_seed(run_short_sample):
    counts = draw_counts((30, 40))
    with pytest.raises(AssertionError):
        assert_close_draws(
            run_short_sample(counts, device="cuda", seed=1, **OPTIONS),
            run_short_sample(counts, **OPTIONS),
        )


@pytest.mark.parametrize(
    ("first_device", "second_device"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")]
)
def test_a_checkpoint_resumes_on_either_device(first_device, second_device, run_short_sample):
    counts = draw_counts((30, 40))
    options = OPTIONS | {"chains": 2, "keep": 4, "device": first_device}
    reference = run_short_sample(counts, **options | {"draws": 4})
    first_part = run_short_sample(counts, **options)
    result = distmcmc.resume(first_part, draws=4, device=second_device, progress=False)
    assert result.attrs["layout"].get("device", "cpu") == second_device
    assert_close_draws(result, reference)
    if first_device == second_device:
        assert_same_draws(result, reference, groups=("posterior", "images"))


@pytest.mark.parametrize("has_frames", [False, True], ids=["smoothing", "temporal"])
def test_pilot_chains_run_on_the_device(has_frames, run_short_sample, monkeypatch):
    devices = []
    run_chains = pilot.run_chains

    def run_short_chains(posterior, **options):
        devices.append(options["device"])
        return run_chains(posterior, **options | {"warmup_sweep_count": 2, "draw_count": 4})

    monkeypatch.setattr(pilot, "run_chains", run_short_chains)
    if has_frames:
        counts = draw_counts((4, 14, 20))
        options = TIME_OPTIONS
    else:
        counts = simulate("organs", shape=(16, 32), peak=200, sigma=0.85).counts
        options = {"grain": "auto"}
    run_short_sample(counts, device="cuda", **OPTIONS | options)
    assert set(devices) == {"cuda"}


def test_a_cluster_runs_pilot_chains_in_a_task_with_the_same_result(run_short_sample, monkeypatch):
    counts = simulate("organs", shape=(16, 32), peak=200, sigma=0.85).counts
    options = OPTIONS | {"device": "cuda", "grain": "auto", "chains": 2}
    reference = run_short_sample(counts, **options)
    monkeypatch.setattr(pilot, "run_chains", lambda *_, **__: pytest.fail("ran in the driver"))
    result = run_short_sample(counts, cluster="auto", workers=2, **options)
    assert result.attrs["layout"]["actors"] == 2
    assert result.attrs["grain_px"] == reference.attrs["grain_px"]
    assert_same_draws(result, reference)


def test_the_input_error_of_a_gpu_task_reaches_the_driver():
    def reject_gpu():
        raise distmcmc.InputError(f"emulator={os.environ[EMULATOR_VARIABLE]}")

    with (
        open_executor(ExecutionConfig(device="cuda", cluster="auto")) as executor,
        pytest.raises(distmcmc.InputError, match=r"^emulator=1$"),
    ):
        executor.call_on_gpu(reject_gpu)
