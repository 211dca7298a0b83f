"""Generate `argparse` arguments from option declarations, and define those that commands share."""

import argparse
import re
from collections.abc import Callable, Mapping

from distmcmc.config.data import DataConfig
from distmcmc.config.option import AnyOption
from distmcmc.errors import InputError
from distmcmc.parsing.values import parse_number_text

SCAN_HELP = "The scan: a file, a DICOM directory or a Zarr store."
STORE_HELP = "The output store of a run."

_OPTION_REFERENCE = re.compile(r"`(\w+)`")


def create_argument_type[Value](parse_text: Callable[[str], Value]) -> Callable[[str], Value]:
    """Wrap `parse_text` so that `argparse` prints the message of its `InputError`."""

    def parse_argument(text: str) -> Value:
        try:
            return parse_text(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_argument


parse_number_argument = create_argument_type(parse_number_text)


def add_options(
    parser: argparse.ArgumentParser, options: Mapping[str, AnyOption]
) -> dict[AnyOption, argparse.Action]:
    """Add an argument for each of `options` under its help heading, and return the actions."""
    titles = dict.fromkeys(option.group for option in options.values())
    groups = {title: parser.add_argument_group(title) if title else parser for title in titles}
    return {
        option: _add_option(groups[option.group].add_argument, option)
        for option in options.values()
    }


def add_data_options(add_argument: Callable[..., argparse.Action], *names: str) -> None:
    """Declare the options `names` of `DataConfig` for a command that does not start a run."""
    options = DataConfig.get_options()
    for name in names:
        _add_option(add_argument, options[name])


def _add_option(add_argument: Callable[..., argparse.Action], option: AnyOption) -> argparse.Action:
    """Declare `option` with the `add_argument` method of a parser or argument group."""
    parser = option.parser
    keywords = {
        "action": parser.action,
        "dest": option.name,
        "default": list(option.default) if parser.action == "append" else option.default,
        "required": option.is_required,
        "help": _format_help(option),
    }
    if parser.action == "store_const":
        keywords["const"] = not option.default
    else:
        keywords["type"] = create_argument_type(parser.parse_argument)
        keywords["choices"] = parser.choices
        keywords["metavar"] = option.metavar
    return add_argument(*option.flags, **keywords)


def _format_help(option: AnyOption) -> str:
    """Return the help text, with its default and with `option_name` written as --option-name."""
    text = _OPTION_REFERENCE.sub(lambda match: f"--{match[1].replace('_', '-')}", option.flag_help)
    if option.parser.action == "store" and option.default is not None:
        text += f" (default: {option.default})"
    return text.replace("%", "%%")
