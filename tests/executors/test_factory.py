"""The execution options select an executor, which plans the workers without starting them."""

import pytest

from distmcmc.config import ExecutionConfig
from distmcmc.executors.cluster import ClusterExecutor
from distmcmc.executors.factory import create_executor
from distmcmc.executors.private_ray import PrivateRayExecutor
from distmcmc.executors.threads import ThreadExecutor
from distmcmc.tiling.blocks import Grid


@pytest.mark.parametrize(
    ("options", "expected_class"),
    [
        ({"threads": 2}, ThreadExecutor),
        ({"workers": 2}, PrivateRayExecutor),
        ({"workers": 2, "cluster": "auto"}, ClusterExecutor),
    ],
)
def test_options_select_the_executor(options, expected_class):
    assert type(create_executor(ExecutionConfig(**options))) is expected_class


@pytest.mark.parametrize(
    ("options", "expected_counts"),
    [
        ({"threads": 2}, {"actors": 0, "actors_per_chain": 0, "threads": 2}),
        ({"workers": 2, "threads": 1}, {"actors": 2, "actors_per_chain": 2, "threads": 1}),
    ],
)
def test_the_layout_is_described_with_the_stored_keys(options, expected_counts):
    executor = create_executor(ExecutionConfig(tile=256, **options), ["y", "x"])
    groups = executor.plan_workers(Grid.from_radius((512, 512), (3, 3)), chain_count=2)
    layout = executor.describe_layout(groups).model_dump()
    assert layout == {"tile": (256, 256), "tiles": 4} | expected_counts
