"""Options that select the prior and its hyperpriors."""

from dataclasses import dataclass

from distmcmc.config.option import ConfigSection, Option
from distmcmc.config.parsers import ChoiceParser, NumberParser, TextParser
from distmcmc.model.prior import MODELS, Prior
from distmcmc.model.prior_options import build_prior, format_hyperprior_syntax


def _describe_values(name: str) -> str:
    """Return the part of the help text that lists the values of the hyperparameter `name`."""
    return f"a fixed value, or one of the hyperpriors {format_hyperprior_syntax(name)}"


@dataclass(frozen=True, kw_only=True)
class PriorConfig(ConfigSection):
    """A preset prior and the changes to it. `distmcmc.sample` describes each option."""

    HELP_GROUP = "prior"

    model: Option[str | Prior] = Option(
        "default",
        ChoiceParser(MODELS, instance_type=Prior),
        f"Preset prior, which `tau_l`, `tau_g`, `rho` and `offset` modify: {', '.join(MODELS)}.",
    )
    # The root attribute `prior` records the effect of the following options.
    tau_l: Option[float | str | None] = Option(
        None,
        TextParser(),
        f"Scale of the Laplace component: {_describe_values('tau_l')}.",
        metavar="VALUE",
        is_stored=False,
    )
    tau_g: Option[float | str | None] = Option(
        None,
        TextParser(),
        f"Scale of the Gaussian component: {_describe_values('tau_g')}.",
        metavar="VALUE",
        is_stored=False,
    )
    rho: Option[float | str | None] = Option(
        None,
        TextParser(),
        f"Mixture weight: {_describe_values('rho')}.",
        metavar="VALUE",
        is_stored=False,
    )
    offset: Option[float | None] = Option(
        None,
        NumberParser(),
        "Constant added to the log weight of the Laplace component.",
        metavar="C",
        is_stored=False,
    )

    def __post_init__(self) -> None:
        self.create_prior()  # Rejects invalid hyperpriors, and those that the model lacks.

    def create_prior(self) -> Prior:
        """Return the preset `model` with the other options applied."""
        return build_prior(
            self.model, self.offset, tau_l=self.tau_l, tau_g=self.tau_g, rho=self.rho
        )
