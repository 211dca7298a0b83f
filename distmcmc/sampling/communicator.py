"""Communication between the workers of one group: halo messages and integer reductions."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

#: Calls, or schedules a call of, another worker's `Mailbox.deliver_message`.
type DeliverFunction = Callable[[Hashable, bytes], object]


class Communicator(Protocol):
    """One worker's connection to the others of its group.

    All workers use the same `tag` for the same operation, and another for each new operation.
    """

    @property
    def rank(self) -> int:
        """The worker's index in its group."""

    def start_exchange(self, tag: Hashable, messages: Mapping[int, NDArray[np.float32]]) -> None:
        """Send each array of `messages` to the rank that is its key, without waiting.

        That rank may be this worker's own.
        """

    def wait_exchange(
        self, tag: Hashable, source_ranks: Iterable[int]
    ) -> dict[int, NDArray[np.float32]]:
        """Wait for the message from each of `source_ranks`, and return them flattened, by rank."""

    def allreduce_sum(self, tag: Hashable, values: NDArray[np.int64]) -> None:
        """Replace `values` in place by their sum over all workers."""


class Mailbox:
    """A `Communicator` whose peers call `deliver_message`, from any thread and in any order.

    Until `connect_peers` is called, the group consists of this worker alone.
    """

    def __init__(self, rank: int = 0) -> None:
        self.rank = rank
        self._peers: Sequence[DeliverFunction] = [self.deliver_message]
        self._messages: dict[Hashable, bytes] = {}
        self._condition = threading.Condition()
        self._wait_start_time: float | None = None

    @property
    def wait_time_s(self) -> float:
        """How long the current `receive_message` has been blocked, or 0."""
        start_time = self._wait_start_time
        return 0.0 if start_time is None else time.monotonic() - start_time

    def connect_peers(self, peers: Sequence[DeliverFunction]) -> None:
        """Set the function that delivers a message to each rank of the group, in rank order."""
        self._peers = peers

    def deliver_message(self, address: Hashable, message: bytes) -> None:
        """Store an incoming message under its `address`: the sender's rank and the tag."""
        with self._condition:
            self._messages[address] = message
            self._condition.notify()

    def send_message(self, rank: int, tag: Hashable, message: bytes) -> None:
        """Send `message` to the worker `rank`, without waiting."""
        deliver = self.deliver_message if rank == self.rank else self._peers[rank]
        deliver((self.rank, tag), message)

    def receive_message(self, rank: int, tag: Hashable) -> bytes:
        """Wait for the message `tag` from the worker `rank`, and remove it from the mailbox."""
        with self._condition:
            self._wait_start_time = time.monotonic()
            self._condition.wait_for(lambda: (rank, tag) in self._messages)
            self._wait_start_time = None
            return self._messages.pop((rank, tag))

    def start_exchange(self, tag: Hashable, messages: Mapping[int, NDArray[np.float32]]) -> None:
        """Send each array of `messages` to the rank that is its key, without waiting."""
        for rank, values in messages.items():
            self.send_message(rank, tag, values.tobytes())

    def wait_exchange(
        self, tag: Hashable, source_ranks: Iterable[int]
    ) -> dict[int, NDArray[np.float32]]:
        """Wait for the message from each of `source_ranks`, and return them flattened, by rank."""
        return {
            rank: np.frombuffer(self.receive_message(rank, tag), np.float32)
            for rank in source_ranks
        }

    def allreduce_sum(self, tag: Hashable, values: NDArray[np.int64]) -> None:
        """Sum `values` over all workers by recursive doubling, in about log2(workers) rounds."""
        worker_count = len(self._peers)
        round_count = worker_count.bit_length() - 1
        paired_count = 1 << round_count  # Each higher rank delegates to one of these.

        def receive_values(rank: int) -> NDArray[np.int64]:
            message = self.receive_message(rank, tag)
            return np.frombuffer(message, values.dtype).reshape(values.shape)

        if self.rank >= paired_count:
            self.send_message(self.rank - paired_count, tag, values.tobytes())
            values[:] = receive_values(self.rank - paired_count)
            return
        extra_rank = self.rank + paired_count
        if extra_rank < worker_count:
            values += receive_values(extra_rank)
        for round_index in range(round_count):
            partner_rank = self.rank ^ (1 << round_index)
            self.send_message(partner_rank, tag, values.tobytes())
            values += receive_values(partner_rank)
        if extra_rank < worker_count:
            self.send_message(extra_rank, tag, values.tobytes())
