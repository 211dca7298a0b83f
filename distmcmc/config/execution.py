"""Options that control where and how a run is computed.

None of them affects the draws, except that the devices differ in rounding.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, override

from distmcmc.config.option import ConfigSection, Option
from distmcmc.config.parsers import ChoiceParser, FlagParser, IntegerParser, TextParser
from distmcmc.errors import InputError


class Progress(NamedTuple):
    """The argument of a progress callback.

    Attributes
    ----------
    stage
        "warm-up" or "sampling".
    sweeps
        The number of sweeps that each chain has completed.
    expected_sweeps
        The total number of sweeps per chain. For a run without a fixed length it is an estimate,
        which each convergence check updates.
    """

    stage: str
    sweeps: int
    expected_sweeps: int


type ProgressCallback = Callable[[Progress], object]


class _ProgressParser(FlagParser[bool | ProgressCallback]):
    """A boolean, or in Python a callback."""

    @override
    def parse(self, value: object, flag: str) -> bool | ProgressCallback:
        return value if callable(value) else bool(value)


def _parse_cluster_address(value: object, flag: str) -> str:
    """Validate "auto" or a HOST:PORT address."""
    address = str(value)
    if address != "auto" and not re.fullmatch(r"[\w.\-\[\]:]+:\d{1,5}", address):
        raise InputError(
            f"{flag} is {value!r}: expected the head node's HOST:PORT, or auto, on a node of the "
            "cluster. From any other machine, use `distmcmc submit ray`."
        )
    return address


def _parse_interval(value: object, flag: str) -> float:
    """Return the seconds in a positive number or in a duration such as "10min"."""
    from distmcmc.model.decay import parse_duration  # Imports NumPy.

    if (interval_s := parse_duration(str(value), "s")) is None:
        raise InputError(f"{flag} is {value!r}: expected seconds, or a duration such as 10min.")
    return interval_s


@dataclass(frozen=True, kw_only=True)
class ExecutionConfig(ConfigSection):
    """The options that a resumed run may change. `distmcmc.sample` describes each.

    `checkpoint_interval` is in seconds. `tile` is parsed once the scan's axes are known.
    """

    HELP_GROUP = "execution"

    device: Option[str, Literal["cpu", "cuda"]] = Option(
        "cpu",
        ChoiceParser(["cpu", "cuda"]),
        "Where the chains run: cpu, or cuda for NVIDIA GPUs, with the extra distmcmc[cuda].",
        is_stored=False,  # It is in the attribute `layout`.
    )
    workers: Option[int | None] = Option(
        None,
        IntegerParser(1, 4096),
        "Number of Ray actors, each with its own GPU if `device` is cuda. By default the run uses "
        "this process, or with `cluster` all of the cluster's cores or GPUs.",
    )
    threads: Option[int | None] = Option(
        None,
        IntegerParser(1, 1024),
        "Threads per actor, or in this process. By default the cores are divided evenly.",
    )
    tile: Option[str | int | Sequence[int] | None] = Option(
        None,
        TextParser(),
        "Tile shape in pixels, such as 256,256, rounded to a multiple of the chunk shape. It "
        "splits each chain across the workers.",
        is_stored=False,
    )
    cluster: Option[str | None] = Option(
        None,
        TextParser(_parse_cluster_address),
        "Address of a running Ray cluster that includes this machine: HOST:PORT, or auto.",
        metavar="ADDRESS",
        is_stored=False,
    )
    checkpoint_interval: Option[str | float | None, float | None] = Option(
        None,
        TextParser(_parse_interval),
        "Time between checkpoints: seconds, or a duration such as 10min. The default is 1min, or "
        "longer if checkpoints are slow to write.",
        metavar="DURATION",
        is_stored=False,
    )
    progress: Option[bool | ProgressCallback] = Option(
        True,
        _ProgressParser(),
        "Whether to show a progress bar, or a function to call with a (stage, sweeps, "
        "expected_sweeps) tuple.",
        flags=("--quiet",),
        flag_help="Do not show progress.",
        is_stored=False,
    )
