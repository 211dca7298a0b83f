"""The mailbox's exchanges and reductions, between threads."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from distmcmc.sampling.communicator import Mailbox


def connect_mailboxes(worker_count):
    """Return the mailboxes, and a list to which the sender's rank is appended for each message."""
    mailboxes = [Mailbox(rank) for rank in range(worker_count)]
    sender_ranks = []

    def deliver_and_log(mailbox, address, message):
        sender_ranks.append(address[0])
        mailbox.deliver_message(address, message)

    for mailbox in mailboxes:
        mailbox.connect_peers([partial(deliver_and_log, peer) for peer in mailboxes])
    return mailboxes, sender_ranks


@pytest.mark.parametrize("worker_count", [1, 2, 3, 5, 8, 13])
def test_allreduce_sends_a_logarithmic_number_of_messages(worker_count):
    mailboxes, sender_ranks = connect_mailboxes(worker_count)
    values = np.random.default_rng(0).integers(-(2**40), 2**40, (worker_count, 2, 3))
    expected = values.sum(0)
    with ThreadPoolExecutor(worker_count) as pool:
        list(pool.map(lambda mailbox: mailbox.allreduce_sum(1, values[mailbox.rank]), mailboxes))
    assert (values == expected).all()
    assert np.bincount(sender_ranks, minlength=1).max() <= np.ceil(np.log2(worker_count))


def test_exchanges_are_matched_by_tag_and_sender_in_any_order():
    mailboxes, _ = connect_mailboxes(2)
    for tag in 2, 1:
        for mailbox in mailboxes:
            mailbox.start_exchange(tag, {0: np.float32([[tag, mailbox.rank]])})
    for tag in 1, 2:
        messages = mailboxes[0].wait_exchange(tag, [0, 1])
        assert {rank: values.tolist() for rank, values in messages.items()} == {
            0: [tag, 0],
            1: [tag, 1],
        }
