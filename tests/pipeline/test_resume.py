"""An interrupted and resumed run, or an extended one, has the draws of an uninterrupted run."""

import errno
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import distmcmc
from distmcmc.cli import main
from distmcmc.errors import RunInterrupt
from distmcmc.model.prior import MODELS
from distmcmc.sampling.schedule import Schedule
from distmcmc.simulation import simulate
from tests.support.agreement import assert_same_draws

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SCENE = simulate("organs", shape=(45, 70), peak=60, sigma=1.1)
GATED_SCAN = xr.DataArray(np.random.default_rng(0).poisson(6, (5, 20, 40)), dims=("gate", "y", "x"))
LENGTH_OPTIONS = {"warmup": 30, "draws": 60, "keep": 20}
RESUME_OPTIONS = {"progress": False, "threads": 1}


def create_interrupt_callback(sweep_count, signal_number=signal.SIGTERM):
    """Return a progress callback that raises `signal_number` from `sweep_count` sweeps on."""
    return lambda progress: progress.sweeps >= sweep_count and signal.raise_signal(signal_number)


@pytest.fixture(autouse=True)
def single_sweep_batches(monkeypatch):
    monkeypatch.setattr("distmcmc.pipeline.driver.BATCH_DURATION_S", 0)


@pytest.fixture
def create_interrupted_store(run_short_sample, tmp_path):
    def create_store(sweep_count, scan=SCENE.counts, **options):
        store = tmp_path / "r.zarr"
        callback = create_interrupt_callback(sweep_count)
        with pytest.raises(RunInterrupt):
            run_short_sample(scan, output=store, progress=callback, **LENGTH_OPTIONS | options)
        return store

    return create_store


@pytest.mark.parametrize(
    ("scan", "options"),
    [
        (SCENE.counts, {"grain": 0.9}),
        (GATED_SCAN, {"time_link": 1}),
        (SCENE.counts[:20, :20], {"sampler": "metropolis", "model": "paper"}),
    ],
    ids=["grain", "gated", "metropolis"],
)
def test_resume_during_and_after_warmup_with_other_tiles(
    scan, options, create_interrupted_store, run_short_sample
):
    store = create_interrupted_store(11, scan, **options)
    tile_options = {} if "sampler" in options else {"tile": 16, "threads": 2}
    assert distmcmc.status(store).saved_sweeps == 12
    callback = create_interrupt_callback(52, signal.SIGUSR1)
    with pytest.raises(RunInterrupt):
        distmcmc.resume(store, progress=callback, **tile_options)
    assert distmcmc.status(store).saved_draws == 23
    result = distmcmc.resume(store, **RESUME_OPTIONS)
    assert_same_draws(result, run_short_sample(scan, **LENGTH_OPTIONS, **options))


def test_stopping_rule_is_reproduced_on_actors(
    create_interrupted_store, run_short_sample, ray_cluster, monkeypatch
):
    # With one chunk for each draw, unretained draws are deleted during the run.
    monkeypatch.setattr("distmcmc.storage.intermediate._SMALL_SCAN_PIXELS", 0)
    scan = SCENE.counts[:20, :40]
    options = {"warmup": None, "draws": None, "keep": 4}
    store = create_interrupted_store(299, scan, **options)
    monkeypatch.setattr("distmcmc.pipeline.driver.BATCH_DURATION_S", 0.05)
    result = distmcmc.resume(store, workers=2, checkpoint_interval=0.05, progress=False)
    assert result.attrs["converged"]
    assert result["posterior"].sizes["draw"] > 312
    assert_same_draws(result, run_short_sample(scan, **options))


def test_extended_run_equals_the_longer_run(run_short_sample, tmp_path):
    store = tmp_path / "r.zarr"
    run_short_sample(SCENE.counts, output=store, **LENGTH_OPTIONS)
    result = distmcmc.resume(store, draws=120, tile=32, **RESUME_OPTIONS)
    expected = run_short_sample(SCENE.counts, **LENGTH_OPTIONS | {"draws": 120})
    assert_same_draws(result, expected, ("posterior", "sample_stats", "images"))
    for name in "mean", "sd", "theta":  # The segments of their sums differ.
        np.testing.assert_allclose(result["maps"][name], expected["maps"][name], 1e-4, 1e-6)
    images = distmcmc.resume(store, draws=131, **RESUME_OPTIONS)["images/activity"]
    total = xr.open_datatree(store)["posterior/total"]
    np.testing.assert_allclose(images.sum(["y", "x"]), total.sel(draw=images.draw), rtol=1e-5)
    with pytest.raises(distmcmc.InputError, match="has 131 draws"):
        distmcmc.resume(store, draws=100)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1, 120), st.none() | st.integers(1, 900), st.data())
def test_changed_schedule_retains_only_stored_or_future_draws(max_retained_draws, draw_count, data):
    schedule = Schedule(draw_count, max_retained_draws)
    completed_count = 0
    for _ in range(3):
        max_count = min(schedule.check_draws[-1], 2000 + completed_count)
        completed_count = data.draw(st.integers(completed_count, max_count))
        stored_draws = set(schedule.get_retained_draws(completed_count))
        is_repacked = completed_count == schedule.draw_count
        previous_slots = schedule.slot_by_draw
        new_count = completed_count + data.draw(st.integers(1, 900))
        schedule = schedule.change_draw_count(new_count, completed_count, is_repacked)
        retained_draws = schedule.get_retained_draws(new_count)
        assert 0 < len(retained_draws) <= max_retained_draws
        for draw in retained_draws:
            assert draw in schedule.slot_by_draw
            assert draw > completed_count or draw in stored_draws
        if not is_repacked:
            assert all(schedule.slot_by_draw[draw] == previous_slots[draw] for draw in stored_draws)
        assert set(schedule.get_batch_boundaries(new_count)) <= set(schedule.segment_boundaries)


def test_partial_result_opens_with_a_warning(create_interrupted_store, run_short_sample, capsys):
    store = create_interrupted_store(30 + 39, keep=60)
    with pytest.warns(distmcmc.ConvergenceWarning, match="PARTIAL"):
        result = distmcmc.open_result(store)
    assert result.attrs["status"] == "interrupted"
    assert result.attrs["partial"] is True
    expected = run_short_sample(SCENE.counts, warmup=30, draws=40, keep=40)
    assert_same_draws(result, expected, ("posterior", "images"))
    np.testing.assert_allclose(result["maps/sd"], expected["maps/sd"], 1e-4, 1e-6)
    assert "PARTIAL" in distmcmc.summary(result)
    assert not distmcmc.measure_regions(store, SCENE.regions).table.converged.any()
    assert main(["status", str(store)]) == 0
    assert "70 sweeps, of which 40 are draws" in capsys.readouterr().out
    assert main(["resume", str(store), "--draws", "50", "--quiet"]) == 0
    assert "partial" not in distmcmc.open_result(store).attrs


def test_run_in_warmup_opens_with_only_its_inputs(create_interrupted_store, tmp_path):
    store = create_interrupted_store(3)
    result = distmcmc.open_result(store)
    assert set(result.children) == {"observed_data", "constant_data"}
    assert result.attrs["partial"]
    with pytest.raises(distmcmc.InputError, match="no draws yet"):
        distmcmc.write_report(store, tmp_path / "page.html")


def flip_middle_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("key", "corrupt_file"),
    [
        ("rows/c/1/0/1/0", flip_middle_bit),
        ("rows/c/0/0/0/1", Path.unlink),
        ("steps/c/0/0/0/0", lambda path: path.write_bytes(b"")),
        ("commit.npz", flip_middle_bit),
    ],
)
def test_corrupt_checkpoint_falls_back_to_the_previous_one(
    key, corrupt_file, create_interrupted_store, run_short_sample
):
    store = create_interrupted_store(40)
    with pytest.raises(RunInterrupt):
        distmcmc.resume(store, progress=create_interrupt_callback(60))
    corrupt_file(store / "work/checkpoints/61" / key)
    events = []
    result = distmcmc.resume(store, progress=events.append)
    assert events[0].sweeps == 41
    assert_same_draws(result, run_short_sample(SCENE.counts, **LENGTH_OPTIONS))


def test_missing_moments_are_detected_and_recomputed(create_interrupted_store, run_short_sample):
    store = create_interrupted_store(70)
    (store / "work/moments/c/1/2/0/0/0").unlink()
    with pytest.raises(distmcmc.DistmcmcError, match="work/moments are missing or damaged"):
        distmcmc.resume(store, **RESUME_OPTIONS)
    shutil.rmtree(store / "work/checkpoints")
    result = distmcmc.resume(store, **RESUME_OPTIONS)
    assert_same_draws(result, run_short_sample(SCENE.counts, **LENGTH_OPTIONS))


@pytest.mark.parametrize(
    ("function_path", "scan", "options"),
    [
        ("initialization.save_posterior", SCENE.counts, {}),
        ("initialization.save_posterior", GATED_SCAN, {"time_link": 1, "background": 0.1}),
        ("merge._write_fit_maps", SCENE.counts, {}),
    ],
    ids=["initialization", "gated-initialization", "merge"],
)
def test_run_resumes_after_a_failure_outside_sampling(
    function_path, scan, options, run_short_sample, tmp_path, monkeypatch
):
    """A resumed initialization loads the model specification, which a first run never does."""

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = tmp_path / "r.zarr"
    with monkeypatch.context() as patch, pytest.raises(OSError, match="space"):
        patch.setattr(f"distmcmc.pipeline.{function_path}", raise_disk_full)
        run_short_sample(scan, output=store, **options)
    assert distmcmc.status(store).status == "interrupted"
    assert_same_draws(distmcmc.resume(store, **RESUME_OPTIONS), run_short_sample(scan, **options))


def test_job_resumes_only_a_run_of_the_same_name(create_interrupted_store, run_short_sample):
    store = create_interrupted_store(40, job="a")
    with pytest.raises(distmcmc.InputError, match="distmcmc resume"):
        run_short_sample(SCENE.counts, output=store, job="b")
    events = []
    options = LENGTH_OPTIONS | {"job": "a", "overwrite": True, "progress": events.append}
    run_short_sample(SCENE.counts, output=store, **options)
    assert events[0].sweeps == 41


def test_interrupted_version_1_store_resumes_with_its_stored_prior(tmp_path, monkeypatch):
    shutil.unpack_archive(DATA_DIRECTORY / "interrupted-v1.zip", tmp_path)
    partial = distmcmc.open_result(tmp_path).compute()
    monkeypatch.setitem(MODELS, "default", MODELS["paper"])
    resumed = distmcmc.resume(tmp_path, **RESUME_OPTIONS)
    assert resumed["posterior"].sizes["draw"] == 40 > partial["posterior"].sizes["draw"] > 0
    assert resumed.attrs["prior"] == partial.attrs["prior"]
    xr.testing.assert_equal(resumed["constant_data"].dataset, partial["constant_data"].dataset)
    tau = resumed["posterior/tau_g"]
    saved_tau = partial["posterior/tau_g"]
    xr.testing.assert_equal(tau.sel(draw=saved_tau.draw), saved_tau)
    np.testing.assert_allclose(tau[:, -10:].mean(), saved_tau.mean(), atol=3 * saved_tau.std())


def test_store_without_working_files_opens_but_cannot_be_extended(tmp_path):
    shutil.unpack_archive(DATA_DIRECTORY / "result-v1.zip", tmp_path)
    assert distmcmc.resume(tmp_path).attrs["converged"]
    with pytest.raises(distmcmc.InputError, match="no working files"):
        distmcmc.resume(tmp_path, draws=99_999)
    assert distmcmc.status(tmp_path).status == "complete"
