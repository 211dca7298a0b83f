"""A call of `sample` or `resume`, serialized as a command line for another machine."""

import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Real
from pathlib import Path

from distmcmc.config import RunConfig
from distmcmc.config.option import AnyOption
from distmcmc.config.run import ResumeOptions, RunOptions
from distmcmc.errors import InputError
from distmcmc.parsing.values import convert_to_builtin
from distmcmc.storage.backends import S3Storage, open_storage

_MAX_LIST_LENGTH = 10_000


@dataclass(frozen=True)
class Job:
    """One `distmcmc run` or `distmcmc resume` command. All paths are absolute, or s3:// URLs.

    Attributes
    ----------
    name
        The scheduler's name for the job, and for a new run the value of --job.
    scan
        The input of a new run, or None to resume `store`.
    store
        The output store.
    config
        The parsed options.
    option_arguments
        The command-line arguments of the options that differ from their defaults.
    """

    name: str
    scan: str | None
    store: str
    config: RunConfig
    option_arguments: list[str]

    @property
    def paths(self) -> list[str]:
        """All paths and URLs that the job reads or writes."""
        scan_paths = [] if self.scan is None else [self.scan]
        return [*scan_paths, self.store, *map(str, self.config.input_paths)]

    @property
    def arguments(self) -> list[str]:
        """The command-line arguments that follow `distmcmc`."""
        if self.scan is None:
            return ["resume", self.store, *self.option_arguments]
        return ["run", self.scan, f"--output={self.store}", *self.option_arguments]


def create_job(scan: object, store: object, keywords: Mapping[str, object]) -> Job:
    """Create the job for `sample(scan, store, **keywords)`.

    If `scan` is None, create the job for `resume(store, **keywords)`. Keywords that are None are
    ignored. An `InputError` reports an unknown keyword, an invalid value, or a value that a
    command line cannot represent.
    """
    options = (ResumeOptions if scan is None else RunOptions).get_options()
    for keyword in keywords.keys() - options.keys():
        matches = get_close_matches(keyword, options, n=1)
        remedy = f"did you mean {matches[0]}?" if matches else "see help(distmcmc.submit)."
        command = "resume" if scan is None else "run"
        raise InputError(f"{keyword} is not an option of this target or of `{command}`: {remedy}")
    if keywords.get("cluster") is not None:
        raise InputError("A submitted run uses the scheduler's cluster: omit --cluster.")
    job_name = str(keywords.get("job") or f"distmcmc-{secrets.token_hex(4)}")
    keywords = {**keywords, "job": job_name}
    values = {
        name: _convert_to_portable_value(option, keywords[name])
        for name, option in options.items()
        if keywords.get(name) is not None
    }
    return Job(
        name=job_name,
        scan=None if scan is None else _convert_to_absolute_path("scan", scan),
        store=_convert_to_absolute_path("output", store),
        config=RunConfig.from_options(values),
        option_arguments=[
            _format_argument(options[name], value)
            for name, value in values.items()
            if value != options[name].default
        ],
    )


def _convert_to_portable_value(option: AnyOption, value: object) -> object:
    """Return `value` as built-in types that a command line can represent, with paths absolute."""
    parser = option.parser
    if parser.is_path(value):
        return _convert_to_absolute_path(option.name, value)
    if isinstance(value, str | os.PathLike):
        return validate_unicode_text(os.fspath(value))
    value = convert_to_builtin(value)
    if isinstance(value, Real) and parser.accepts_numbers:
        return value
    if parser.accepts_paths:
        raise _create_array_error(option.name, value)
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Iterable):
        items = list(value)
        if len(items) <= _MAX_LIST_LENGTH and all(isinstance(item, Real | str) for item in items):
            return items
    raise InputError(
        f"{option.name} is a {type(value).__name__}, which a job's command line cannot represent: "
        "pass a string or a number."
    )


def _create_array_error(name: str, value: object) -> InputError:
    return InputError(
        f"{name} is a {type(value).__name__}, which a job's command line cannot represent: "
        "save it to a file, and pass the path."
    )


def _convert_to_absolute_path(name: str, value: object) -> str:
    """Return the absolute path, or the s3:// URL, in the value of the parameter `name`.

    Symbolic links are not resolved: the link's suffix determines the format, and sidecar files
    are looked up next to the link.
    """
    if not isinstance(value, str | os.PathLike):
        raise _create_array_error(name, value)
    path = validate_unicode_text(os.fspath(value))
    if isinstance(open_storage(path), S3Storage):
        return path
    return validate_unicode_text(str(Path(path).expanduser().absolute()))


def validate_unicode_text(text: str) -> str:
    """Return `text`, or raise `InputError` if it contains a NUL or a surrogate code point."""
    if "\0" in text or any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError(f"{text!r} contains a NUL or is not valid Unicode: rename it.")
    return text


def _format_argument(option: AnyOption, value: object) -> str:
    """Return the command-line argument that sets `option` to a `value` other than its default."""
    if option.parser.action == "store_const":
        return option.flag
    return f"{option.flag}={option.parser.format_argument(value)}"
