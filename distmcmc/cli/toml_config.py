"""`--config FILE.toml`: the file's values become the defaults of a command's options."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import override

from distmcmc.cli.arguments import add_options
from distmcmc.config.option import AnyOption
from distmcmc.errors import InputError
from distmcmc.launch.targets import TARGET_CONFIGS
from distmcmc.parsing.decoding import decode_text


def add_configurable_options(
    parser: argparse.ArgumentParser, options: Mapping[str, AnyOption], table: str | None = None
) -> None:
    """Add `options`, and `--config` to read them from a file. Use `parse_arguments` afterwards.

    The values are at the top level of the file, or in `table`, which is the name of a target.
    """
    parser.add_argument(
        "--config",
        action=_LoadDefaultsAction,
        actions=add_options(parser, options),
        table=table,
    )


def parse_arguments(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None
) -> argparse.Namespace:
    """Parse `argv` twice: the first pass loads any `--config`, and the second uses its defaults."""
    parser.parse_args(argv)
    return parser.parse_args(argv)


class _LoadDefaultsAction(argparse.Action):
    """Read a TOML file, and set the default of each argument that it has a key for."""

    def __init__(
        self,
        option_strings: Sequence[str],
        dest: str,
        actions: Mapping[AnyOption, argparse.Action],
        table: str | None,
    ) -> None:
        super().__init__(
            option_strings,
            dest,
            default=argparse.SUPPRESS,
            metavar="FILE.toml",
            help="Read options from a TOML file. The command line overrides it.",
        )
        self._actions_by_option = actions
        self._options_by_key = {option.flag.removeprefix("--"): option for option in actions}
        self._table = table

    @override
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        path = Path(str(values)).expanduser()
        for key, value in _read_table(path, self._table).items():
            self._set_default(key, value, path)
        if self._table:  # `submit` passes the file on to the run's parser.
            namespace.config = values

    def _set_default(self, key: str, value: object, path: Path) -> None:
        option = self._options_by_key.get(key.lower().replace("_", "-"))
        if option is None:
            suggestion = _suggest_key(key, self._options_by_key)
            raise InputError(f"{path} has the unknown key {key!r}: {suggestion}")
        try:
            default = option.parser.parse_toml(value, path.absolute().parent)
        except InputError as error:
            raise InputError(f"{key} is {value!r} in {path}: {error}") from None
        action = self._actions_by_option[option]
        if option.parser.action == "store_const":  # The value says whether the flag is present.
            default = action.const if default else option.default
        action.default = default
        action.required = False


def _read_table(path: Path, table: str | None) -> dict[str, object]:
    """Return the TOML table `table`, or for None the top level without the targets' tables."""
    import tomllib

    try:
        document = tomllib.loads(decode_text(path.read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}): check the path.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML ({error}): write key = value, with strings in "
            "'single quotes' and a point for decimals."
        ) from error
    target_tables: dict[str, dict[str, object]] = {}
    for target in TARGET_CONFIGS:
        content = document.pop(target, {})
        if not isinstance(content, dict):
            raise InputError(f"{target} is {content!r} in {path}: make it a table, [{target}].")
        target_tables[target] = content
    return target_tables[table] if table else document


def _suggest_key(key: str, valid_keys: Collection[str]) -> str:
    """Return the remedy for an unknown `key`."""
    for target, config_class in TARGET_CONFIGS.items():
        if key.replace("-", "_") in config_class.get_options():
            return f"put it under [{target}]."
    if matches := get_close_matches(key.replace("_", "-"), valid_keys, n=1):
        return f"did you mean {matches[0]}?"
    return "the keys are the options that --help lists."
