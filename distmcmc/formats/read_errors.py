"""Translation of the errors that invalid input causes into `InputError`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from distmcmc.errors import DistmcmcError, InputError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# C functions have no traceback frame, so their errors on invalid data appear to originate in the
# caller: `float("abc")`, `int(inf)`, `file.read()`, or an allocation of the size in a header.
_DATA_ERROR_TYPES = (OSError, EOFError, ValueError, OverflowError, MemoryError)
_MAX_CAUSE_LENGTH = 200


@contextmanager
def wrap_read_errors(
    description: str, *, extra_error_types: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Convert a failure to read or decode input into an `InputError`.

    Libraries raise arbitrary exception types on corrupt files, so everything that they raise is
    converted. An exception that originates in distmcmc, such as a `KeyError` or a `TypeError`,
    is a programming error and propagates unchanged. Readers must therefore validate metadata
    before they index it or compute with it.

    Parameters
    ----------
    description
        The input, as the object of "Cannot read", such as "scan.tif as TIFF".
    extra_error_types
        Types that are converted wherever they originate. Use them only around single expressions
        in which invalid input is their only possible cause.
    """
    try:
        yield
    except DistmcmcError:
        raise
    except Exception as error:
        if not isinstance(error, extra_error_types) and _is_programming_error(error):
            raise
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__
        raise InputError(
            f"Cannot read {description} ({cause}): check that it is complete and in that format."
        ) from error


def _is_programming_error(error: Exception) -> bool:
    """Return whether distmcmc's own code raised a built-in type that invalid data do not raise."""
    if isinstance(error, _DATA_ERROR_TYPES) or type(error).__module__ != "builtins":
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    module_name: str = frames[-1].f_globals.get("__name__", "")
    return module_name.partition(".")[0] == "distmcmc"


def validate_metadata[Schema](metadata: object, schema: type[Schema], description: str) -> Schema:
    """Validate parsed JSON against the `TypedDict` `schema`, and drop undeclared keys.

    Raise an `InputError` that names `description` and the first invalid field.
    """
    from pydantic import ValidationError

    schema_type: type = schema  # mypy does not know that `type[Schema]` is hashable.
    try:
        validated_metadata: Schema = _get_type_adapter(schema_type).validate_python(metadata)
    except ValidationError as error:
        details = error.errors()[0]
        field = ".".join(map(str, details["loc"])) or "top level"
        raise InputError(
            f"Invalid {description} ({field}: {details['msg']}): correct it, or export it again."
        ) from error
    return validated_metadata


@cache
def _get_type_adapter(schema: type) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter

    return TypeAdapter(schema)
