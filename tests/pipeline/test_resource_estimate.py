"""Memory and disk estimates, and the rejection of runs that exceed the limits."""

import math

import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster

import distmcmc
from distmcmc.config import ExecutionConfig, SamplerConfig
from distmcmc.executors import resources
from distmcmc.executors.factory import create_executor
from distmcmc.executors.planning import plan_cluster
from distmcmc.pipeline.resource_estimate import estimate_resources, validate_scan_size
from distmcmc.sampling.schedule import Schedule
from distmcmc.simulation import simulate
from distmcmc.tiling.blocks import Grid
from tests.support.agreement import assert_same_draws

COUNTS = simulate("organs", shape=(70, 90), peak=40, sigma=1.1).counts


def test_slurm_and_cgroups_limit_the_local_node(monkeypatch, tmp_path):
    monkeypatch.setattr(resources, "cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    (tmp_path / "memory.max").write_text("max\n")
    node = resources.detect_local_node()
    assert node.core_count == 3
    assert node.memory_bytes == 300 * 2**20
    (tmp_path / "memory.max").write_text("123456\n")
    assert resources.detect_local_node().memory_bytes == 123456


def test_run_above_the_memory_limit_is_rejected_before_any_write(
    run_short_sample, monkeypatch, tmp_path
):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "600")
    with pytest.raises(distmcmc.InputError, match=r"of memory.*--chains"):
        run_short_sample(np.ones((1000, 1000), np.uint8), chains=16, output=tmp_path / "r.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("shape", "radius", "chain_count", "draw_count", "worker_count", "peak_bytes"),
    [
        ((128, 128), (4, 4), 4, 2000, None, 1487e6),
        ((512, 512), (4, 4), 4, 200, None, 1465e6),
        ((160, 160, 160), (4, 4, 4), 2, 8, None, 1478e6),
        ((128, 128), (4, 4), 4, 8, 1, 789e6),
    ],
)
def test_estimate_matches_measured_peaks(
    shape, radius, chain_count, draw_count, worker_count, peak_bytes
):
    """The peaks are from `python -m benchmarks.memory`, with every draw retained."""
    config = ExecutionConfig(workers=worker_count, threads=1 if worker_count else 2)
    estimate = estimate_resources(
        Grid.from_radius(shape, radius),
        create_executor(config, "zyx"[-len(shape) :]),
        Schedule(draw_count, draw_count),
        chain_count=chain_count,
        warmup_sweep_count=None,
    )
    assert estimate.memory_bytes == pytest.approx(peak_bytes, rel=0.25)


def test_merge_above_the_memory_limit_is_rejected(run_short_sample, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    with pytest.raises(distmcmc.InputError, match=r"needs 1\.\d GB of memory.*--keep"):
        run_short_sample(np.ones((128, 128), np.uint8), chains=4, draws=2000, keep=2000)


@pytest.mark.parametrize(
    ("memory_limit", "free_bytes", "message"),
    [
        (64e9, math.inf, "needs at least 5,600.0 GB of memory, but the limit is 64.0 GB"),
        (math.inf, 1e12, "on disk, but the limit is 1,000.0 GB"),
    ],
)
def test_oversized_scan_is_rejected_by_its_shape(memory_limit, free_bytes, message):
    with pytest.raises(distmcmc.InputError, match=message):
        validate_scan_size((200_000, 200_000), SamplerConfig(), free_bytes, lambda: memory_limit)


def test_oversized_scan_is_rejected_before_its_pixels_are_read(run_short_sample, tmp_path):
    scan_path = tmp_path / "scan.zarr"
    zarr.create_array(scan_path, shape=(200_000, 200_000), chunks=(4096, 4096), dtype="uint16")
    (scan_path / "c" / "0").mkdir(parents=True)
    (scan_path / "c" / "0" / "0").write_bytes(b"Reading this chunk would raise another error.")
    with pytest.raises(distmcmc.InputError, match=r"needs at least 3,360\.0 GB of memory"):
        run_short_sample(scan_path)
    with pytest.raises(distmcmc.InputError, match="on disk, but the limit is"):
        distmcmc.submit("slurm", scan_path, tmp_path / "r.zarr", fwhm="2px", dry_run=True)


def test_estimate_includes_the_metropolis_system_matrix(run_short_sample, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "600")
    with pytest.raises(distmcmc.InputError, match="MB of memory, but the limit is 629 MB"):
        run_short_sample(np.ones((384, 384), np.uint8), sampler="metropolis", model="paper")


def test_numpy_scalars_set_the_budget_and_the_layout(run_short_sample):
    result = run_short_sample(COUNTS, disk_budget=np.float32(1e9), threads=np.int64(2))
    assert result.attrs["layout"]["threads"] == 2


def test_retained_draws_fit_the_disk_budget(run_short_sample, tmp_path):
    options = {"draws": 200, "keep": None, "disk_budget": "5MB"}
    result = run_short_sample(COUNTS, output=tmp_path / "r.zarr", **options)
    assert 5 < result["images"].sizes["draw"] < 50
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < 5e6
    with pytest.raises(distmcmc.InputError, match="the limit is 5 MB"):
        run_short_sample(COUNTS, **options | {"keep": 100})
    with pytest.raises(distmcmc.InputError, match="50GB"):
        run_short_sample(COUNTS, **options | {"disk_budget": "much"})


@pytest.mark.parametrize(
    ("shape", "node_core_counts", "actor_count", "thread_count"),
    [((128, 128), [64] * 4, 4, 1), ((128, 128), [1] * 3, 2, 1), ((512,) * 3, [64] * 16, 128, 8)],
)
def test_cluster_plan_scales_with_the_scan_size(shape, node_core_counts, actor_count, thread_count):
    grid = Grid.from_radius(shape, (3,) * len(shape))
    groups = plan_cluster(grid, 4, node_core_counts, None, None, None)
    assert sum(map(len, groups)) == actor_count
    assert groups[0][0].thread_count == thread_count


def test_merge_uses_an_active_dask_client(run_short_sample):
    loopback_options = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    reference = run_short_sample(COUNTS)
    with LocalCluster(n_workers=1, **loopback_options) as cluster, Client(cluster) as client:
        result = run_short_sample(COUNTS)
        task_names = client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.task_prefixes)
        )
    assert "write_fit_chunk" in task_names
    assert_same_draws(result, reference)
