"""The declaration of an option, and the base class of dataclasses that consist of options."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from distmcmc.config.parsers import Parser


class Option[Input, Value = Input]:
    """Declare one option as a field of a `ConfigSection`.

    An option is a data descriptor. The section's constructor accepts an `Input`, and the attribute
    holds the parsed `Value`. On the class, the attribute is the default.

    Parameters
    ----------
    default
        The default value. If it is None, None is accepted without being parsed.
    parser
        Converts and validates values from Python, the command line and TOML. A `PathParser` marks
        the option as a path.
    help
        The description for `--help` and for docstrings. The name of another option in backticks is
        shown as its flag on the command line.
    metavar
        The placeholder for the value in `--help`. The default is the parser's.
    group
        The heading in `--help`. The default is the section's `HELP_GROUP`.
    flags
        The command-line flags, with the long flag last. The default is derived from the name.
    flag_help
        Replaces `help` on the command line, for a flag that negates the option.
    is_required
        Whether the command line or its TOML file must set the option.
    is_stored
        Whether the value is recorded in a result's `settings`. Paths and arrays never are.
    """

    def __init__(
        self,
        default: Value,
        parser: Parser[Value],
        help: str,
        *,
        metavar: str | None = None,
        group: str | None = None,
        flags: tuple[str, ...] = (),
        flag_help: str | None = None,
        is_required: bool = False,
        is_stored: bool = True,
    ) -> None:
        self.default = default
        self.parser = parser
        self.help = help
        self.metavar = metavar or parser.metavar
        self.group = group
        self.flags = flags
        self.flag_help = flag_help or help
        self.is_required = is_required
        self.is_stored = is_stored and not parser.accepts_paths

    def __set_name__(self, section: type[ConfigSection], name: str) -> None:
        self.name = name
        self.flags = self.flags or (f"--{name.replace('_', '-')}",)
        self.group = self.group or section.HELP_GROUP

    def __get__(self, section: object, section_class: type | None = None) -> Value:
        return self.default if section is None else vars(section).get(self.name, self.default)

    def __set__(self, section: object, value: Input) -> None:
        is_unset = value is None and self.default is None
        vars(section)[self.name] = None if is_unset else self.parser.parse(value, self.flag)

    @property
    def flag(self) -> str:
        """The long command-line flag, such as "--noise-scale"."""
        return self.flags[-1]


type AnyOption = Option[Any, Any]


@dataclass(frozen=True, kw_only=True)
class ConfigSection:
    """Base class of frozen, keyword-only dataclasses whose fields are `Option`s."""

    HELP_GROUP: ClassVar[str | None] = None

    @classmethod
    def get_options(cls) -> dict[str, AnyOption]:
        """Return the declarations by name, including inherited ones, in field order."""
        attributes = (inspect.getattr_static(cls, field.name, None) for field in fields(cls))
        return {option.name: option for option in attributes if isinstance(option, Option)}

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        """Parse the entries of `options` that this section declares, and ignore the others."""
        return cls(**{name: options[name] for name in cls.get_options() if name in options})

    @property
    def input_paths(self) -> list[str | os.PathLike[str]]:
        """The values that are paths or URLs."""
        return [
            getattr(self, name)
            for name, option in self.get_options().items()
            if option.parser.is_path(getattr(self, name))
        ]
