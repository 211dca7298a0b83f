"""Parsing of the options that select a model and override its hyperpriors."""

from collections.abc import Callable
from dataclasses import replace
from typing import SupportsFloat

from distmcmc.errors import InputError
from distmcmc.model.prior import (
    MODELS,
    Anchored,
    Beta,
    Fixed,
    Frugal,
    Hyperprior,
    LogNormal,
    Normal,
    Prior,
    Ratio,
    Reciprocal,
)
from distmcmc.parsing.values import convert_to_builtin, validate_number

_MAX_OFFSET = 1e6

_SCALE_HYPERPRIORS: dict[str, type[Hyperprior]] = {
    "normal": Normal,
    "lognormal": LogNormal,
    "reciprocal": Reciprocal,
}
# For each hyperparameter, its hyperprior classes by their keyword in the option's value.
_HYPERPRIORS: dict[str, dict[str, type[Hyperprior]]] = {
    "tau_l": _SCALE_HYPERPRIORS | {"ratio": Ratio},
    "tau_g": _SCALE_HYPERPRIORS | {"frugal": Frugal},
    "rho": {"beta": Beta, "anchored": Anchored},
}


def build_prior(model: str | Prior, offset: float | None = None, **overrides: object) -> Prior:
    """Build a prior from `model`, a key of `MODELS` or a `Prior`, and the user's overrides.

    The keys of `overrides` are `tau_l`, `tau_g` and `rho`. Each value is a number, which fixes the
    hyperparameter, a hyperprior such as "normal:100,1", or None to keep that of `model`.
    """
    if not isinstance(model, Prior) and model not in MODELS:
        raise InputError(f"There is no model {model!r}: choose one of {', '.join(MODELS)}.")
    prior = model if isinstance(model, Prior) else MODELS[model]
    hyperpriors = {
        name: _parse_hyperprior(name, value)
        for name, value in overrides.items()
        if value is not None
    }
    if unknown_names := hyperpriors.keys() - set(prior.hyperparameters):
        raise InputError(
            f"The selected model has no {min(unknown_names)}: its hyperparameters are "
            f"{', '.join(prior.hyperparameters)}."
        )
    offset = prior.offset if offset is None else _validate_offset(offset, prior)
    # `_HYPERPRIORS` restricts each name to the classes of its field, which mypy cannot infer.
    return replace(prior, offset=offset, **hyperpriors)  # type: ignore[arg-type]


def format_hyperprior_syntax(name: str) -> str:
    """List the hyperpriors of the hyperparameter `name`, such as "normal:MEAN,SD, reciprocal"."""
    usages = []
    for keyword, hyperprior_class in _HYPERPRIORS[name].items():
        placeholders = ",".join(hyperprior_class.list_constant_names()).upper()
        usages.append(f"{keyword}:{placeholders}" if placeholders else keyword)
    return ", ".join(usages)


def _validate_offset(argument: object, prior: Prior) -> float:
    offset = validate_number(argument, "--offset")
    if prior.rho is None or not abs(offset) < _MAX_OFFSET:
        raise InputError(
            f"--offset is {offset:g}: it weights the two components of a mixture, so specify a "
            f"mixture model and a magnitude below {_MAX_OFFSET:g}."
        )
    return offset


def _parse_hyperprior(name: str, argument: object) -> Hyperprior:
    value = convert_to_builtin(argument)
    keyword, _, constants = str(value).strip().lower().partition(":")
    try:
        if keyword in _HYPERPRIORS[name]:
            constructor: Callable[..., Hyperprior] = _HYPERPRIORS[name][keyword]
            return constructor(*(float(constant) for constant in constants.split(",") if constant))
        return Fixed(float(value if isinstance(value, SupportsFloat) else str(value)))
    except TypeError, ValueError:
        raise InputError(
            f"--{name.replace('_', '-')} is {value!r}: specify a number above 0 to fix it, or one "
            f"of {format_hyperprior_syntax(name)}, with constants above 0 and a point for decimals."
        ) from None
