"""The base class of the JSON records in a store."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

#: A parsed JSON object whose schema belongs to Zarr, to a file format or to another package.
type JsonObject = dict[str, Any]

#: Unlike `float`, this keeps an integer an integer, so that a round trip writes the same JSON.
type Number = int | float


class StoredRecord(BaseModel):
    """A JSON object whose stored keys are the aliases of its fields.

    A round trip keeps unknown keys, which a later release may have written, and adds no defaults.
    """

    model_config = ConfigDict(
        extra="allow",
        validate_assignment=True,
        validate_by_name=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,  # A traceback must not print a store's attributes.
        defer_build=True,  # Most commands use only a few of the schemas.
    )

    def to_json(self) -> bytes:
        """Serialize with the standard library, which writes NaN and floats as Zarr does."""
        return json.dumps(self.model_dump(exclude_unset=True)).encode()


def describe_validation_error(error: ValidationError) -> str:
    """Return the key and the cause of the first error, on one line."""
    first_error = error.errors()[0]
    key = ".".join(map(str, first_error["loc"]))
    return f"{key}: {first_error['msg']}"
