"""Options that select the MCMC algorithm and the number and length of the chains."""

from dataclasses import dataclass

from distmcmc.config.option import ConfigSection, Option
from distmcmc.config.parsers import ChoiceParser, IntegerParser, TextParser
from distmcmc.errors import InputError
from distmcmc.parsing.values import parse_byte_count

#: The number of draws that each chain stores, unless `keep` or the disk budget limits it.
DEFAULT_KEEP_COUNT = 100
MAX_SWEEP_COUNT = 10**7


def _parse_disk_budget(value: object, flag: str) -> int:
    """Return the number of bytes in a size such as "50GB"."""
    byte_count = parse_byte_count(value)
    if byte_count is None or byte_count <= 0:
        raise InputError(f"{flag} is {value!r}: expected a size such as 50GB.")
    return byte_count


@dataclass(frozen=True, kw_only=True)
class SamplerConfig(ConfigSection):
    """The options of the chains. `distmcmc.sample` describes each; `disk_budget` is in bytes."""

    HELP_GROUP = "sampler"

    sampler: Option[str | None] = Option(
        None,
        ChoiceParser(["block", "metropolis"]),
        "MCMC algorithm: block (default), or metropolis, the paper's single-pixel sampler (default "
        "with `matrix`).",
    )
    chains: Option[int] = Option(4, IntegerParser(1, 256), "Number of chains.")
    warmup: Option[int | None] = Option(
        None,
        IntegerParser(0, MAX_SWEEP_COUNT),
        "Warm-up sweeps per chain. By default the length adapts to the scan.",
    )
    draws: Option[int | None] = Option(
        None,
        IntegerParser(1, MAX_SWEEP_COUNT),
        "Sweeps per chain after warm-up. By default, until convergence or at most 10,000.",
    )
    keep: Option[int | None] = Option(
        None,
        IntegerParser(1, 10**5),
        f"Number of draws that each chain stores. The default is {DEFAULT_KEEP_COUNT}, or fewer if "
        "the store would exceed `disk_budget`.",
    )
    disk_budget: Option[str | float | None, int | None] = Option(
        None,
        TextParser(_parse_disk_budget),
        "Maximum size of the store, such as 50GB. The default is half the free disk space.",
        metavar="SIZE",
        is_stored=False,
    )
    seed: Option[int] = Option(
        0,
        IntegerParser(0, 2**63 - 1),
        "Random seed. The same seed gives the same draws for any `workers`, `threads` and `tile`.",
    )
