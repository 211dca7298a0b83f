"""Workers in Ray actors. They send halos directly to each other; the driver only starts batches."""

import logging
import os
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from distmcmc.errors import DistmcmcError
from distmcmc.executors.gpus import count_gpus_per_worker, get_device_environment
from distmcmc.executors.planning import WorkerGroup
from distmcmc.executors.ray_session import list_cluster_nodes
from distmcmc.executors.resources import Node
from distmcmc.executors.worker import Worker, WorkerPool
from distmcmc.sampling.communicator import Mailbox
from distmcmc.sampling.sampler import DeviceName, WorkerAssignment
from distmcmc.storage.run import Run

if TYPE_CHECKING:
    from ray import ObjectRef
    from ray.util.placement_group import PlacementGroup

#: Ray generates the methods of a handle at run time.
type ActorHandle = Any

#: An actor that does not respond for this long is lost. So are actors that all wait this long.
ACTOR_TIMEOUT_S = 30.0
_STARTUP_TIMEOUT_S = 120.0  # A new actor may import its modules from a slow disk.
_PINGS_PER_TIMEOUT = 6
_PLACEMENT_POLL_S = 3.0

_logger = logging.getLogger(__name__)


class WorkerLostError(DistmcmcError):
    """A worker or its node has failed. The run can restart from its last checkpoint."""


class TileActor:
    """A `Worker` as a Ray actor. One thread samples; another receives messages and pings."""

    def __init__(self, rank: int, environment: Mapping[str, str] | None = None) -> None:
        os.environ.update(environment or {})
        self._mailbox = Mailbox(rank)

    def deliver_message(self, address: Hashable, message: bytes) -> None:
        """Receive a message from a peer."""
        self._mailbox.deliver_message(address, message)

    def get_wait_time_s(self) -> float:
        """Return how long the sampling thread has been blocked on its current message."""
        return self._mailbox.wait_time_s

    def connect_peers(self, peers: Sequence[ActorHandle]) -> None:
        """Set the actors of this actor's group, itself included, in the order of rank."""
        self._mailbox.connect_peers([peer.deliver_message.remote for peer in peers])

    def create_worker(
        self,
        run: Run,
        assignment: WorkerAssignment,
        device: DeviceName,
        peers: Sequence[ActorHandle],
    ) -> None:
        """Connect to `peers`, and allocate the sampler for `assignment`."""
        self.connect_peers(peers)
        self._worker = Worker(run, assignment, device, self._mailbox)

    def call_worker[Result](self, function: Callable[[Worker], Result]) -> Result:
        """Return `function` applied to this actor's worker."""
        return function(self._worker)


@contextmanager
def reserve_resources(
    actor_count: int, cpus_per_actor: int, gpus_per_actor: int = 0
) -> Iterator[PlacementGroup]:
    """Yield a placement group with a bundle for each actor, waiting without a timeout for it.

    Ray reserves all bundles or none, so two runs cannot block each other with partial allocations.
    """
    import ray

    bundle: dict[str, float] = {"CPU": cpus_per_actor}
    if gpus_per_actor:
        bundle["GPU"] = gpus_per_actor
    group = ray.util.placement_group([bundle] * actor_count, strategy="SPREAD")
    try:
        is_announced = False
        while not group.wait(_PLACEMENT_POLL_S):
            capacity = sum(_count_bundles(node, bundle) for node in list_cluster_nodes())
            if capacity < actor_count:
                resource_names = " and ".join(f"{name}s" for name in bundle)
                raise WorkerLostError(f"a node was lost while the run waited for {resource_names}")
            if not is_announced:
                free_counts = ray.available_resources()
                _logger.warning(
                    "Waiting for a placement group of %s: the Ray cluster has %s free. To use "
                    "fewer, interrupt the run and resume it with lower --workers or --threads.",
                    " and ".join(f"{actor_count * bundle[name]} {name}s" for name in bundle),
                    " and ".join(f"{free_counts.get(name, 0):g}" for name in bundle),
                )
                is_announced = True
        yield group
    finally:
        ray.util.remove_placement_group(group)


def _count_bundles(node: Node, bundle: Mapping[str, float]) -> float:
    """Return how many copies of `bundle` fit on `node` when it is idle."""
    totals = {"CPU": node.core_count, "GPU": node.gpu_count}
    return min(totals[name] // count for name, count in bundle.items())


@contextmanager
def start_actors(
    run: Run, groups: list[WorkerGroup], device: DeviceName, cpus_per_actor: int
) -> Iterator[WorkerPool]:
    """Start an actor for each assignment on the connected Ray, and kill all of them on exit."""
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    gpus_per_actor = count_gpus_per_worker(device)
    environment = get_device_environment(device)
    with reserve_resources(
        sum(map(len, groups)), cpus_per_actor, gpus_per_actor
    ) as placement_group:
        actor_class = ray.remote(TileActor).options(
            num_cpus=cpus_per_actor,
            num_gpus=gpus_per_actor,  # Ray makes only the actor's own GPU visible to it.
            max_concurrency=2,
            enable_task_events=False,
            scheduling_strategy=PlacementGroupSchedulingStrategy(placement_group),
        )
        actor_groups: list[list[ActorHandle]] = [
            [actor_class.remote(assignment.rank, environment) for assignment in group]
            for group in groups
        ]
        actors = [actor for actor_group in actor_groups for actor in actor_group]

        def map_workers[Result](function: Callable[[Worker], Result]) -> list[Result]:
            calls = {actor.call_worker.remote(function): actor for actor in actors}
            return _gather_results(calls, ACTOR_TIMEOUT_S)

        try:
            pings = {actor.get_wait_time_s.remote(): actor for actor in actors}
            _gather_results(pings, _STARTUP_TIMEOUT_S)
            run_reference = ray.put(run)
            creation_calls = {
                actor.create_worker.remote(run_reference, assignment, device, peers): actor
                for peers, group in zip(actor_groups, groups, strict=True)
                for actor, assignment in zip(peers, group, strict=True)
            }
            _gather_results(creation_calls, _STARTUP_TIMEOUT_S)
            yield WorkerPool(groups, map_workers)
        finally:
            for actor in actors:
                ray.kill(actor)


def _gather_results[Result](
    actor_by_call: Mapping[ObjectRef[Result], ActorHandle], timeout_s: float
) -> list[Result]:
    """Return the results of actor calls, in order, and ping the actors that are still busy.

    The first failure is raised at once, since the failed actor's neighbours would block forever.
    """
    import ray

    results: dict[ObjectRef[Result], Result] = {}
    pending_calls = list(actor_by_call)
    last_ping_time = time.monotonic()
    try:
        while pending_calls:
            finished_calls, pending_calls = ray.wait(
                pending_calls, num_returns=len(pending_calls), timeout=1.0
            )
            results |= zip(finished_calls, ray.get(finished_calls), strict=True)
            if pending_calls and time.monotonic() - last_ping_time > timeout_s / _PINGS_PER_TIMEOUT:
                pings = [actor_by_call[call].get_wait_time_s.remote() for call in pending_calls]
                if min(ray.get(pings, timeout=timeout_s)) > timeout_s:
                    raise WorkerLostError(f"all workers waited over {timeout_s:g} s for a message")
                last_ping_time = time.monotonic()
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.GetTimeoutError as error:
        raise WorkerLostError(f"a worker did not respond within {timeout_s:g} s") from error
    except ray.exceptions.RayError as error:
        raise WorkerLostError("a worker process terminated, possibly out of memory") from error
    return [results[call] for call in actor_by_call]
