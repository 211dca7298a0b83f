"""The Laplace-Gaussian mixture prior, its hyperpriors, and the named models."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Literal

from distmcmc.errors import InputError
from distmcmc.parsing.values import convert_to_builtin

if TYPE_CHECKING:
    from pydantic import TypeAdapter

#: The lower bound of every sampled τ. Without it, the posteriors of the paper are improper.
TAU_MIN = 1e-3


def _convert_fields_to_builtin(instance: object) -> None:
    """Convert the numbers of a frozen dataclass to built-in types, which JSON can hold."""
    for name, value in list(vars(instance).items()):
        object.__setattr__(instance, name, convert_to_builtin(value))


@dataclass(frozen=True)
class Hyperprior:
    """The base class of hyperpriors, whose constants must be finite and positive.

    Attributes
    ----------
    kind
        The tag that identifies the subclass in a stored prior. It is part of the store format.
    """

    kind: str = field(kw_only=True, repr=False)

    def __post_init__(self) -> None:
        _convert_fields_to_builtin(self)
        if not all(0 < getattr(self, name) < math.inf for name in self.list_constant_names()):
            raise InputError(f"The constants of {self} must be finite and above 0.")

    @classmethod
    def list_constant_names(cls) -> list[str]:
        """List the positional parameters of the hyperprior."""
        return [constant.name for constant in fields(cls) if not constant.kw_only]


@dataclass(frozen=True)
class Fixed(Hyperprior):
    """A hyperparameter that is not sampled.

    Parameters
    ----------
    value
        Its value: above 0, and below 1 for ρ.
    """

    kind: Literal["Fixed"] = field(default="Fixed", kw_only=True, repr=False)
    value: float


@dataclass(frozen=True)
class Normal(Hyperprior):
    """A normal density for a τ, truncated to positive values.

    Parameters
    ----------
    mean, sd
        The mean and the standard deviation before truncation.
    """

    kind: Literal["Normal"] = field(default="Normal", kw_only=True, repr=False)
    mean: float
    sd: float


@dataclass(frozen=True)
class LogNormal(Hyperprior):
    """A log-normal density for a τ.

    Parameters
    ----------
    median
        The median of τ.
    log_sd
        The standard deviation of log τ.
    """

    kind: Literal["LogNormal"] = field(default="LogNormal", kw_only=True, repr=False)
    median: float
    log_sd: float


#: A weakly informative hyperprior for a τ.
VAGUE = LogNormal(1, 3)


@dataclass(frozen=True)
class Frugal(Hyperprior):
    """A shrinkage hyperprior for τ_g: `VAGUE` times (1 + k n τ / s)^-s, on n resolution cells.

    Without shrinkage, a single τ adapts to the steepest gradients and undersmooths the rest of the
    image. Shrinking τ biases the fitted total count downwards by half the slope of the log density
    in log τ, which is at most s / 2. For N observed counts, s = 2 √N therefore bounds the bias by
    one Poisson standard deviation. The lower bound of τ also depends on the scan.

    Parameters
    ----------
    k
        The shrinkage rate per resolution cell.
    """

    kind: Literal["Frugal"] = field(default="Frugal", kw_only=True, repr=False)
    k: float


@dataclass(frozen=True)
class Reciprocal(Hyperprior):
    """The improper density 1 / τ."""

    kind: Literal["Reciprocal"] = field(default="Reciprocal", kw_only=True, repr=False)


@dataclass(frozen=True)
class Ratio(Hyperprior):
    """τ_l as a fixed multiple of τ_g.

    Parameters
    ----------
    ratio
        τ_l / τ_g.
    """

    kind: Literal["Ratio"] = field(default="Ratio", kw_only=True, repr=False)
    ratio: float


@dataclass(frozen=True)
class Beta(Hyperprior):
    """A beta density for ρ.

    Parameters
    ----------
    alpha, beta
        The shape parameters.
    """

    kind: Literal["Beta"] = field(default="Beta", kw_only=True, repr=False)
    alpha: float
    beta: float


@dataclass(frozen=True)
class Anchored(Hyperprior):
    """A symmetric beta density for ρ, scaled to m pixels: Beta(k m + 1/2, k m + 1/2).

    It concentrates ρ near 1/2 at every image size, so that neither mixture component empties.

    Parameters
    ----------
    k
        The pseudo-count of each label per pixel.
    """

    kind: Literal["Anchored"] = field(default="Anchored", kw_only=True, repr=False)
    k: float


ScaleHyperprior = Fixed | Normal | LogNormal | Frugal | Reciprocal


@dataclass(frozen=True)
class Prior:
    """The prior of the latent image u and of its hyperparameters. docs/model.md has the density.

    Parameters
    ----------
    tau_l, tau_g
        The hyperpriors of the scales of the Laplace and the Gaussian component. None omits that
        component.
    rho
        The hyperprior of the probability of a Laplace label. It is None unless both components
        are present.
    squared
        Whether the activity is u² rather than u.
    offset
        The constant c that is added to the log weight of the Laplace component. None selects 1.0
        in 2D and 1.3 in 3D.
    normalised
        Whether the density has a factor τ_g for each connected component of the pixel graph, whose
        mean level the prior does not constrain.
    weighted
        Whether the weight of a spatial edge depends on its length and on its frame's exposure.
        Otherwise it is 1.
    adaptive
        Whether the edge weight factors and the smoothing kernel are estimated from the scan before
        sampling.

    Raises
    ------
    InputError
        If the hyperpriors are inconsistent, such as `rho` with only one component.
    """

    tau_l: ScaleHyperprior | Ratio | None
    tau_g: ScaleHyperprior | None
    rho: Fixed | Beta | Anchored | None = None
    squared: bool = False
    offset: float | None = 0.0
    normalised: bool = False
    weighted: bool = False
    adaptive: bool = False

    def __post_init__(self) -> None:
        _convert_fields_to_builtin(self)
        if self.tau_g is None and (not isinstance(self.tau_l, ScaleHyperprior) or self.normalised):
            raise InputError(
                f"A prior with tau_l={self.tau_l} and normalised={self.normalised} needs tau_g: "
                "specify a value or a hyperprior for it."
            )
        is_mixture = self.tau_l is not None and self.tau_g is not None
        if (self.rho is not None) != is_mixture:
            raise InputError(
                f"rho is {self.rho}, but a prior has rho if and only if it is a mixture: specify "
                "all of tau_l, tau_g and rho, or only one tau."
            )
        if isinstance(self.rho, Fixed) and self.rho.value >= 1:
            raise InputError(f"rho is {self.rho.value}: specify a value between 0 and 1.")

    @property
    def hyperparameters(self) -> tuple[str, ...]:
        """The names of the hyperparameters that this prior has."""
        return tuple(name for name in ("tau_l", "tau_g", "rho") if getattr(self, name))

    @property
    def sampled_hyperparameters(self) -> tuple[str, ...]:
        """The names of the hyperparameters that are neither `Fixed` nor a `Ratio`."""
        return tuple(
            name
            for name in self.hyperparameters
            if not isinstance(getattr(self, name), Fixed | Ratio)
        )

    @property
    def has_free_scale(self) -> bool:
        """Whether no τ is fixed, so that all of them can be multiplied by a common factor."""
        return not isinstance(self.tau_l, Fixed) and not isinstance(self.tau_g, Fixed)

    def to_dict(self) -> dict[str, object]:
        """Serialize the prior.

        Returns
        -------
        dict
            The fields as JSON values. A hyperprior is a dictionary of its `kind` and its constants.
        """
        return dict(_get_type_adapter().dump_python(self))

    @classmethod
    def from_dict(cls, serialized: Mapping[str, object]) -> Prior:
        """Deserialize and validate a prior.

        Parameters
        ----------
        serialized
            A result of `to_dict`, such as the `prior` attribute of a result.

        Returns
        -------
        Prior
        """
        return _get_type_adapter().validate_python(serialized)

    def get_laplace_offset(self, axis_count: float) -> float:
        """Return `offset`, or its default.

        Parameters
        ----------
        axis_count
            The effective number of axes of the pixel graph, which may be fractional.

        Returns
        -------
        float
            The constant c, in units of log density.
        """
        return 0.4 + 0.3 * axis_count if self.offset is None else self.offset


@cache
def _get_type_adapter() -> TypeAdapter[Prior]:
    from pydantic import TypeAdapter  # Deferred, because `distmcmc --help` imports this module.

    return TypeAdapter(Prior)


#: The priors that `--model` selects, by name.
MODELS = {
    "default": Prior(
        tau_l=Ratio(10),
        tau_g=Frugal(1.5),
        rho=Anchored(2),
        squared=True,
        offset=None,
        normalised=True,
        weighted=True,
        adaptive=True,
    ),
    "paper": Prior(tau_l=Normal(100, 1), tau_g=Normal(10, 1), rho=Beta(0.5, 0.5)),
    "paper-laplace": Prior(tau_l=Reciprocal(), tau_g=None),
    "paper-gaussian": Prior(tau_l=None, tau_g=Reciprocal()),
}
