"""The SHA-256 digests of a study and of its options, from which a batch names each result.

An existing result with that name is therefore known to match. The name also excludes the input's
file name, which may contain a patient's name.
"""

import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from dask.base import tokenize
from scipy import sparse

from distmcmc.config import ExecutionConfig
from distmcmc.config.option import AnyOption
from distmcmc.config.run import BATCH_OPTIONS
from distmcmc.formats.counts import compute_value_statistics
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.formats.sources import open_source
from distmcmc.parsing.values import convert_to_builtin


def compute_options_digest(keywords: Mapping[str, object]) -> str:
    """Hash the release, and the `keywords` that affect the draws and differ from their defaults."""
    execution_options = ExecutionConfig.get_options()
    canonical_values = {
        name: _canonicalize_value(BATCH_OPTIONS[name], value)
        for name, value in keywords.items()
        if name not in execution_options
    }
    changed_values = {
        name: value
        for name, value in canonical_values.items()
        if value != BATCH_OPTIONS[name].default
    }
    return _compute_json_digest([version("distmcmc"), changed_values])


def compute_image_digest(source: object, role: str | None = None) -> str:
    """Hash an image's values, axes, coordinates and metadata. `role` is as for `open_source`."""
    image = open_source(source, role)
    coordinates = {str(name): values.values.tolist() for name, values in image.coords.items()}
    checksum = compute_value_statistics(image).checksum
    return _compute_json_digest([checksum, image.dims, coordinates, image.attrs])


def _canonicalize_value(option: AnyOption, value: object) -> object:
    """Replace a file or array by a digest of its content, and a number by its simplest type."""
    is_path = option.parser.is_path(value)
    if is_path and str(value).lower().endswith(".npz"):
        with wrap_read_errors(str(value)), Path(str(value)).expanduser().open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if isinstance(value, sparse.sparray | sparse.spmatrix):
        return tokenize(value.tocsr())
    if is_path or getattr(value, "ndim", 0) > 1:
        return compute_image_digest(value, role=option.name)
    value = convert_to_builtin(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _compute_json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()
