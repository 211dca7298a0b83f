"""Actors wait for CPUs that other jobs hold."""

import pytest

from distmcmc.executors import actors
from distmcmc.executors.resources import Node


@pytest.fixture
def occupying_group(ray_cluster, monkeypatch):
    """Create a placement group that holds 3 of the 4 CPUs."""
    import ray

    monkeypatch.setattr(actors, "_PLACEMENT_POLL_S", 0.1)
    group = ray.util.placement_group([{"CPU": 3}])
    assert group.wait(120)
    yield group
    ray.util.remove_placement_group(group)


def test_a_reservation_waits_and_warns_once(occupying_group, monkeypatch, caplog):
    import ray

    poll_numbers = []

    def release_at_third_poll():
        poll_numbers.append(len(poll_numbers) + 1)
        if poll_numbers[-1] == 3:
            ray.util.remove_placement_group(occupying_group)
        return [Node(4, 1e9)]

    monkeypatch.setattr(actors, "list_cluster_nodes", release_at_third_poll)
    with actors.reserve_resources(actor_count=2, cpus_per_actor=1) as group:
        assert len(poll_numbers) >= 3
        assert ray.util.placement_group_table(group)["state"] == "CREATED"
    assert caplog.text.count("Waiting for a placement group of 2 CPUs") == 1
    assert ray.util.placement_group_table(group)["state"] == "REMOVED"


def test_a_reservation_that_no_longer_fits_reports_a_lost_node(occupying_group, monkeypatch):
    monkeypatch.setattr(actors, "list_cluster_nodes", lambda: [Node(1, 1e9)])
    with (
        pytest.raises(actors.WorkerLostError, match="lost while the run waited"),
        actors.reserve_resources(actor_count=2, cpus_per_actor=1),
    ):
        pass
