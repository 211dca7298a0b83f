"""The complete configuration of a new run and of a resumed run."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Self

from distmcmc.config.data import DataConfig
from distmcmc.config.execution import ExecutionConfig
from distmcmc.config.option import ConfigSection, Option
from distmcmc.config.parsers import FlagParser, IntegerParser, TextParser
from distmcmc.config.prior import PriorConfig
from distmcmc.config.sampler import MAX_SWEEP_COUNT, SamplerConfig
from distmcmc.errors import InputError


@dataclass(frozen=True, kw_only=True)
class OutputConfig(ConfigSection):
    """The options that decide what happens if the output store exists."""

    job: Option[str | None] = Option(
        None,
        TextParser(),
        "Name of the run. If the output contains a run with this name and the same inputs and "
        "settings, that run is resumed, so a scheduler can repeat the same call. If they differ, "
        "the error lists the differences, or with `overwrite` the run is replaced.",
        metavar="NAME",
        is_stored=False,  # It is a root attribute.
    )
    overwrite: Option[bool] = Option(
        False,
        FlagParser(),
        "Replace an existing result, which stays readable until the new one is complete.",
        is_stored=False,
    )


# A dataclass lists the fields of its bases in reverse order, so the data options come first.
@dataclass(frozen=True, kw_only=True)
class RunOptions(OutputConfig, ExecutionConfig, SamplerConfig, PriorConfig, DataConfig):
    """The options of all sections in one namespace, as the user interfaces present them."""


#: The options that all studies of a batch share. The batch sets the output options of each run.
BATCH_OPTIONS = {
    name: option
    for name, option in RunOptions.get_options().items()
    if name not in OutputConfig.get_options()
}


@dataclass(frozen=True, kw_only=True)
class _ExtensionOptions(ConfigSection):
    """The options that only `resume` has."""

    draws: Option[int | None] = Option(
        None,
        IntegerParser(1, MAX_SWEEP_COUNT),
        "New total of sweeps per chain after warm-up. It can extend a complete run, whose result "
        "stays readable until the extended one is complete.",
    )


@dataclass(frozen=True, kw_only=True)
class ResumeOptions(ExecutionConfig, _ExtensionOptions):
    """The options of `resume`. The store records all others."""


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The parsed and validated options of a run.

    Attributes
    ----------
    data
        The scan's geometry and timing, the forward operator, the noise model and auxiliary images.
    prior
        The prior and its hyperpriors.
    sampler
        The MCMC algorithm, and the number and length of the chains.
    execution
        Workers, threads, tiles, checkpoints and progress reporting.
    output
        The handling of an existing output store.
    """

    data: DataConfig = field(default_factory=DataConfig)
    prior: PriorConfig = field(default_factory=PriorConfig)
    sampler: SamplerConfig = field(default_factory=SamplerConfig)
    execution: ExecutionConfig = field(default_factory=ExecutionConfig)
    output: OutputConfig = field(default_factory=OutputConfig)

    def __post_init__(self) -> None:
        if self.data.labels is not None and self.prior.create_prior().rho is None:
            raise InputError("--labels needs a mixture prior: use --model default or paper.")
        if self.execution.device == "cuda":
            if self.data.matrix is not None:
                raise InputError("--matrix runs only on the CPU: omit --device cuda.")
            if self.sampler.sampler == "metropolis":
                raise InputError("--sampler metropolis runs only on the CPU: omit --device cuda.")

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        """Parse the keywords of `distmcmc.sample`.

        Raises
        ------
        TypeError
            If a key of `options` is not declared.
        InputError
            If a value is invalid.
        """
        reject_unknown_keywords(options, RunOptions.get_options())
        return cls(
            data=DataConfig.from_options(options),
            prior=PriorConfig.from_options(options),
            sampler=SamplerConfig.from_options(options),
            execution=ExecutionConfig.from_options(options),
            output=OutputConfig.from_options(options),
        )

    @property
    def _sections(self) -> list[ConfigSection]:
        return [getattr(self, section_field.name) for section_field in fields(self)]

    @property
    def input_paths(self) -> list[str | os.PathLike[str]]:
        """The paths and URLs among the values of all sections."""
        return [path for section in self._sections for path in section.input_paths]

    def get_stored_settings(self) -> dict[str, object]:
        """Return the values to record in the root attribute `settings` of a result.

        Paths and arrays are omitted, because they can identify a patient.
        """
        values = {
            name: getattr(section, name)
            for section in self._sections
            for name, option in section.get_options().items()
            if option.is_stored
        }
        if not isinstance(self.prior.model, str):
            values["model"] = "custom"
        return {name: value for name, value in values.items() if _is_json_value(value)}


def reject_unknown_keywords(keywords: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise `TypeError` for a keyword that is not in `valid_names`, as a function call would."""
    for name in keywords:
        if name not in valid_names:
            matches = get_close_matches(name, valid_names, n=1)
            suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
            raise TypeError(f"Got an unexpected keyword argument {name!r}.{suggestion}")


def _is_json_value(value: object) -> bool:
    """Return whether `value` consists only of JSON scalars, sequences and mappings."""
    if isinstance(value, dict):
        return all(map(_is_json_value, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_json_value, value))
    return value is None or isinstance(value, str | int | float)
