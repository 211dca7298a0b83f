"""Generate the signature and docstring of a function whose `**options` are declared options."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import get_args

from distmcmc.config.option import AnyOption, ConfigSection

_DOCSTRING_WIDTH = 88
_RETURNS_HEADING = "\n\nReturns\n"


def declare_parameters[**Parameters, Result](
    parameters_class: Callable[Parameters, ConfigSection],
) -> Callable[[Callable[..., Result]], Callable[Parameters, Result]]:
    """Return a decorator that gives a function the parameters of a dataclass's constructor.

    Type checkers see them through the `ParamSpec`, and `help` through `__signature__`. The
    description of each `Option` is appended to the docstring's Parameters section, which must be
    followed by Returns. The function is not wrapped, and parses its keywords itself.
    """
    assert isinstance(parameters_class, type) and issubclass(parameters_class, ConfigSection)
    options = parameters_class.get_options()
    parameters = []
    entries = []
    for parameter in inspect.signature(parameters_class).parameters.values():
        if parameter.name in options:
            input_type = get_args(parameter.annotation)[0]
            parameter = parameter.replace(annotation=input_type)
            entries.append(_format_docstring_entry(options[parameter.name], input_type))
        parameters.append(parameter)

    def decorate(function: Callable[..., Result]) -> Callable[Parameters, Result]:
        vars(function)["__signature__"] = inspect.signature(function).replace(parameters=parameters)
        if function.__doc__:  # `python -OO` removes docstrings.
            head, heading, tail = function.__doc__.partition(_RETURNS_HEADING)
            function.__doc__ = "\n".join([head, *entries]) + heading + tail
        return function

    return decorate


def _format_docstring_entry(option: AnyOption, input_type: object) -> str:
    """Return the NumPy-style entry of `option` for a Parameters section."""
    type_text = re.sub(r"\b(\w+\.)+", "", inspect.formatannotation(input_type))  # No module names.
    default_text = "optional" if option.default is None else f"default {option.default!r}"
    description = option.help
    if option.parser.accepts_paths:
        description += " Pass a path, an s3:// URL or an array."
    description = textwrap.fill(
        description,
        _DOCSTRING_WIDTH,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
    )
    return f"{option.name} : {type_text.removesuffix(' | None')}, {default_text}\n{description}"
