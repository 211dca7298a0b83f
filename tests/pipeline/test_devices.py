"""The option `device` without kernels: its validation, the GPU checks, and the plans."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

import distmcmc
from distmcmc.batch.digests import compute_options_digest
from distmcmc.config import ExecutionConfig, SamplerConfig
from distmcmc.executors import cluster, private_ray
from distmcmc.executors.factory import create_executor
from distmcmc.executors.gpus import GpuResources
from distmcmc.executors.planning import plan_gpus
from distmcmc.executors.resources import Node
from distmcmc.executors.worker import Worker
from distmcmc.pipeline import run as run_module
from distmcmc.pipeline.resource_estimate import estimate_resources, validate_scan_size
from distmcmc.sampling.schedule import Schedule
from distmcmc.tiling.blocks import Grid

COUNTS = np.random.default_rng(0).poisson(9, (20, 40))
LARGE_GRID = Grid.from_radius((4096, 4096), (4, 4))


class FakeCudaError(RuntimeError):
    status = 100  # cudaErrorNoDevice


@pytest.fixture(autouse=True)
def disable_emulator(monkeypatch):
    monkeypatch.delenv("DISTMCMC_CUDA_EMULATOR", raising=False)


@pytest.fixture
def install_cupy(monkeypatch):
    """Return a function that installs a fake `cupy`, with a GPU for each of `free_bytes`."""

    def install_module(free_bytes=(80e9,), driver_version=13000, major=9, is_missing=False):
        def count_devices():
            if not free_bytes:
                raise FakeCudaError
            return len(free_bytes)

        properties = {"name": b"Fake GPU", "major": major, "minor": 0, "multiProcessorCount": 100}
        runtime = SimpleNamespace(
            CUDARuntimeError=FakeCudaError,
            driverGetVersion=lambda: driver_version,
            getDeviceCount=count_devices,
            getDeviceProperties=lambda index: properties,
        )
        pool = SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)
        module = SimpleNamespace(
            cuda=SimpleNamespace(
                runtime=runtime,
                Device=lambda index: nullcontext(SimpleNamespace(mem_info=(free_bytes[index], 0))),
            ),
            get_default_memory_pool=lambda: pool,
        )
        monkeypatch.setitem(sys.modules, "cupy", None if is_missing else module)

    return install_module


UNUSABLE_GPUS = [
    ({"is_missing": True}, r"distmcmc\[cuda\]"),
    ({"driver_version": 0}, "driver is not installed"),
    ({"driver_version": 12040}, "only CUDA 12: install release 580"),
    ({"free_bytes": ()}, "No GPU is visible"),
    ({"major": 6}, "compute capability 6.0"),
]
ALL_FAULTS = [*UNUSABLE_GPUS, ({"free_bytes": (1000,)}, "of GPU memory, but only .* is free")]


@pytest.mark.parametrize("worker_count", [None, 1])
@pytest.mark.parametrize(("fault", "message"), ALL_FAULTS)
def test_a_run_is_rejected_before_its_store_exists(
    fault, message, worker_count, install_cupy, run_short_sample, tmp_path
):
    install_cupy(**fault)
    with pytest.raises(distmcmc.InputError, match=f"{message}.*--device cpu"):
        run_short_sample(COUNTS, output=tmp_path / "r.zarr", device="cuda", workers=worker_count)
    assert not list(tmp_path.iterdir())


def test_a_resume_is_rejected_before_it_acquires_the_lease(
    install_cupy, run_short_sample, monkeypatch
):
    result = run_short_sample(COUNTS)
    monkeypatch.setattr(run_module, "acquire_lease", lambda _: pytest.fail("acquired the lease"))
    for fault, message in ALL_FAULTS:
        install_cupy(**fault)
        with pytest.raises(distmcmc.InputError, match=message):
            distmcmc.resume(result, draws=20, device="cuda")


@pytest.mark.parametrize(("fault", "message"), UNUSABLE_GPUS)
def test_a_batch_is_rejected_before_its_first_study(fault, message, install_cupy, tmp_path):
    np.save(tmp_path / "scan.npy", COUNTS)
    install_cupy(**fault)
    with pytest.raises(distmcmc.InputError, match=message):
        distmcmc.run_batch([tmp_path / "scan.npy"], tmp_path / "out", fwhm="2px", device="cuda")
    assert not (tmp_path / "out").exists()


def test_more_workers_than_gpus_are_rejected(install_cupy, run_short_sample):
    install_cupy(free_bytes=(80e9, 80e9))
    with pytest.raises(distmcmc.InputError, match=r"--workers is 3.*this machine is 2"):
        run_short_sample(COUNTS, device="cuda", workers=3)


def test_an_oversized_scan_is_rejected_by_its_shape():
    config = SamplerConfig()
    with pytest.raises(distmcmc.InputError, match=r"at least .* of GPU memory, but only 80\.0 GB"):
        validate_scan_size((200_000, 200_000), config, np.inf, lambda: 80e9, "cuda")


def test_the_metropolis_sampler_is_rejected(run_short_sample):
    with pytest.raises(distmcmc.InputError, match="--sampler metropolis runs only on the CPU"):
        run_short_sample(COUNTS, device="cuda", sampler="metropolis")
    with pytest.raises(distmcmc.InputError, match="--matrix runs only on the CPU"):
        distmcmc.sample(np.ones(4), matrix=sparse.eye_array(4), shape=(2, 2), device="cuda")
    result = run_short_sample(COUNTS, sampler="metropolis", model="paper")
    with pytest.raises(distmcmc.InputError, match="Metropolis sampler runs only on the CPU"):
        distmcmc.resume(result, draws=20, device="cuda")


def test_an_unknown_device_is_rejected():
    with pytest.raises(distmcmc.InputError, match="--device is 'gpu': expected cpu or cuda"):
        ExecutionConfig(device="gpu")


def test_an_allocation_failure_names_the_gpu(run_short_sample, monkeypatch):
    error_class = type("OutOfMemoryError", (MemoryError,), {"__module__": "cupy.cuda.memory"})

    def fail_allocation(*_):
        raise error_class

    monkeypatch.setattr(Worker, "__init__", fail_allocation)
    with pytest.raises(distmcmc.DistmcmcError, match=r"GPU is out of memory.*distmcmc resume"):
        run_short_sample(COUNTS)


def test_a_cpu_run_records_no_device(run_short_sample):
    result = run_short_sample(COUNTS, device="cpu")
    assert set(result.attrs["layout"]) == {"tile", "tiles", "actors", "actors_per_chain", "threads"}
    assert "device" not in result.attrs["settings"]
    assert "device" not in distmcmc.summary(result)


def test_the_device_is_not_part_of_a_job_or_batch_identity(run_short_sample, tmp_path):
    assert compute_options_digest({"device": "cuda"}) == compute_options_digest({})
    options = {"output": tmp_path / "r.zarr", "job": "first"}
    expected = run_short_sample(COUNTS, **options)
    assert run_short_sample(COUNTS, device="cuda", **options).attrs == expected.attrs


def test_the_estimate_moves_the_tile_arrays_to_the_gpu(install_cupy):
    install_cupy()
    cpu, cuda = (
        estimate_resources(
            LARGE_GRID,
            create_executor(ExecutionConfig(device=device, threads=1)),
            Schedule(10, 1),
            chain_count=2,
            warmup_sweep_count=None,
        )
        for device in ("cpu", "cuda")
    )
    assert cpu.device_bytes == 0
    assert cuda.device_bytes > 2 * 28 * 4096**2
    assert cuda.memory_bytes < cpu.memory_bytes - 2 * 28 * 4096**2 / 2
    assert "on each GPU" in str(cuda)


@pytest.mark.parametrize(("tile", "tile_count"), [(None, 1), (2048, 4)])
def test_one_worker_in_this_process_has_all_chains(tile, tile_count, install_cupy):
    install_cupy(free_bytes=(80e9, 80e9))
    executor = create_executor(ExecutionConfig(device="cuda", tile=tile), "yx")
    [[assignment]] = executor.plan_workers(LARGE_GRID, chain_count=4)
    assert assignment.chain_ids == (0, 1, 2, 3)
    assert len(assignment.tiles) == tile_count
    layout = executor.describe_layout([[assignment]]).model_dump()
    assert (layout["device"], layout["gpu"], layout["actors"]) == ("cuda", "Fake GPU", 0)
    assert executor.count_tasks() == create_executor(ExecutionConfig()).count_tasks()


@pytest.mark.parametrize(
    ("chain_count", "gpu_count", "group_sizes"),
    [(4, 2, [1, 1]), (4, 4, [1, 1, 1, 1]), (2, 4, [2, 2]), (1, 2, [2]), (4, 3, [3])],
)
def test_chains_are_distributed_before_tiles(chain_count, gpu_count, group_sizes):
    gpus = GpuResources(gpu_count, "Fake GPU", 80e9, 100)
    groups = plan_gpus(LARGE_GRID, chain_count, gpus, 16, None, None)
    assert list(map(len, groups)) == group_sizes
    assert groups[0][0].thread_count == 4


def test_a_chain_that_does_not_fit_one_gpu_is_split():
    gpus = GpuResources(4, "Fake GPU", 80e9, 100)
    for expected_sizes in [2, 2], [4]:
        plan = plan_gpus(LARGE_GRID, 4, gpus, 16, None, None)
        gpus = gpus._replace(free_bytes=gpus.estimate_max_bytes(LARGE_GRID, plan) - 1)
        groups = plan_gpus(LARGE_GRID, 4, gpus, 16, None, None)
        assert list(map(len, groups)) == expected_sizes
        assert gpus.estimate_max_bytes(LARGE_GRID, groups) <= gpus.free_bytes


@pytest.fixture
def cluster_nodes(install_cupy, monkeypatch):
    """Return the mutable nodes of a fake cluster, whose GPU tasks run in this process."""
    nodes = [Node(4, 1e10), Node(16, 1e11, gpu_count=2), Node(4, 1e11, gpu_count=2)]
    install_cupy()
    monkeypatch.setattr(cluster, "list_cluster_nodes", lambda: nodes)
    monkeypatch.setattr(
        cluster, "_run_gpu_tasks", lambda function, task_count: [function()] * task_count
    )
    return nodes


def test_a_cluster_plan_uses_all_gpus_that_are_alive(cluster_nodes):
    executor = create_executor(ExecutionConfig(device="cuda", cluster="auto"))
    groups = executor.plan_workers(LARGE_GRID, chain_count=4)
    assert list(map(len, groups)) == [1, 1, 1, 1]
    assert groups[0][0].thread_count == 2
    cluster_nodes.pop()
    assert list(map(len, executor.plan_workers(LARGE_GRID, chain_count=4))) == [1, 1]
    cluster_nodes.pop()
    with pytest.raises(distmcmc.DistmcmcError, match="has no GPUs") as error_info:
        executor.plan_workers(LARGE_GRID, chain_count=4)
    assert not isinstance(error_info.value, distmcmc.InputError)


def test_a_cluster_with_too_few_gpus_is_rejected(cluster_nodes):
    config = ExecutionConfig(device="cuda", cluster="auto", workers=5)
    with pytest.raises(distmcmc.InputError, match=r"--workers is 5.*Ray cluster is 4"):
        create_executor(config).query_gpus()
    del cluster_nodes[1:]
    with pytest.raises(distmcmc.InputError, match="has no GPUs"):
        create_executor(config).query_gpus()


@pytest.mark.parametrize(("device", "expected_gpu_count"), [("cpu", 0), ("cuda", 2)])
def test_a_private_ray_advertises_gpus_only_for_cuda(
    device, expected_gpu_count, install_cupy, monkeypatch
):
    install_cupy(free_bytes=(80e9,) * 3)
    requests = []
    monkeypatch.setattr(
        private_ray, "start_private_ray", lambda *counts: nullcontext(requests.append(counts))
    )
    monkeypatch.setattr(private_ray, "list_cluster_nodes", lambda: [Node(2, 1e9, 2)])
    monkeypatch.setattr(private_ray, "start_actors", lambda *_, **__: nullcontext())
    executor = create_executor(ExecutionConfig(device=device, workers=2))
    with executor.start_workers(None, executor.plan_workers(LARGE_GRID, chain_count=2)):
        assert requests == [(2, expected_gpu_count)]
