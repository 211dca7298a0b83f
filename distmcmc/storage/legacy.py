"""Damage detection in stores of release 0.3.0 and earlier, which have no manifests.

Zarr does not write a chunk that equals the fill value, so a missing chunk is damage only if the
variable cannot have that value, if another variable contradicts it, or if its directory is empty.
"""

import json
import math
import struct
from collections.abc import Callable
from pathlib import Path

import numcodecs
import numpy as np
import zarr
from zarr.types import AnyArray

from distmcmc.errors import DamagedStoreError
from distmcmc.storage.backends import LocalStorage, Storage
from distmcmc.storage.files import is_under, read_optional
from distmcmc.storage.layout import CHECKPOINTS_KEY, MOMENTS_KEY, get_variable_path
from distmcmc.storage.manifest import get_consolidated_nodes
from distmcmc.storage.records import JsonObject
from distmcmc.storage.schema import VARIABLES
from distmcmc.tiling.boxes import Box

# The variables of each tuple are NaN in the same pixels, and so have the same spatial chunks.
_SAME_SUPPORT = (
    ("maps/mean", "maps/sd", "maps/theta", "maps/lower", "maps/upper", "images/activity"),
    ("maps/r_hat", "maps/ess"),
)
# A chunk of these may equal the fill value regardless of the other chunk files.
_SPARSE_VARIABLES = (
    "maps/residual",
    "observed_data/counts",
    "constant_data/exposure",
    "constant_data/background",
    "constant_data/change",
    "constant_data/stiffness",
    "constant_data/boundaries",
    "constant_data/labels",
    "constant_data/field",
)
_WRITTEN_CODECS = (["bytes", "blosc"], ["bytes", "zstd"], ["bytes", "crc32c"])
_BLOSC_HEADER = struct.Struct("<4xI4xI")  # The decompressed and the compressed length.
_RELATIVE_TOLERANCE = 1e-3  # Far above the rounding error of float32 maps.


def find_file_damage(
    storage: Storage, document: JsonObject, key: str, content: bytes | None
) -> str | None:
    """Describe the damage to `key`, or return None. `content` is None if `key` is missing."""
    nodes = get_consolidated_nodes(document)
    path = get_variable_path(key)
    if key.endswith(".json"):
        return _find_json_damage(storage, key, content, nodes.get(path))
    if path == key:  # A checkpoint's commit file is a ZIP archive, with CRCs of its own.
        return None
    metadata = nodes.get(path) or json.loads(read_optional(storage, f"{path}/zarr.json") or b"null")
    if metadata is None:
        return f"{path}/zarr.json is missing"
    if content is None:
        return f"{key} is missing" if _is_chunk_required(storage, key, metadata) else None
    return None if _is_decodable(content, metadata) else f"{key} is truncated or corrupt"


def _find_json_damage(
    storage: Storage, key: str, content: bytes | None, consolidated: JsonObject | None
) -> str | None:
    if content is None:
        is_required = consolidated or storage.list_names(get_variable_path(key))
        return f"{key} is missing" if is_required else None
    try:
        metadata = json.loads(content)
    except ValueError:
        return f"{key} is not valid JSON"
    ignored = {"consolidated_metadata": None}
    if consolidated and metadata | ignored != consolidated | ignored:
        return f"{key} differs from the consolidated metadata"
    return None


def _parse_chunk_index(key: str) -> list[int]:
    return [int(index) for index in key.removeprefix(get_variable_path(key)).split("/")[2:]]


def _is_chunk_required(storage: Storage, key: str, metadata: JsonObject) -> bool:
    path = get_variable_path(key)
    for paths in _SAME_SUPPORT:
        if path in paths:
            spatial_index = _parse_chunk_index(key)[2 if path == "images/activity" else 0 :]
            suffix = "/".join(map(str, spatial_index))
            sibling_keys = (
                f"{other}/c/{'0/0/' if other == 'images/activity' else ''}{suffix}"
                for other in paths
            )
            return any(read_optional(storage, other) is not None for other in sibling_keys)
    if path in _SPARSE_VARIABLES:
        # Only `stiffness` was rewritten in place, which deletes a chunk that becomes all 1.
        return path != "constant_data/stiffness" and _is_parent_directory_empty(storage, key)
    if path in VARIABLES or is_under(path, [MOMENTS_KEY, CHECKPOINTS_KEY]):
        return True
    # A coordinate's fill value is NaN, or 0, which a single index such as `chain` may equal.
    return metadata["fill_value"] == "NaN" or math.prod(metadata["shape"]) > 1


def _is_parent_directory_empty(storage: Storage, key: str) -> bool:
    """Zarr creates a chunk's directory only to write into it, so an empty one has lost a chunk."""
    directory = Path(storage.address, key).parent
    return isinstance(storage, LocalStorage) and directory.is_dir() and not any(directory.iterdir())


def _is_decodable(content: bytes, metadata: JsonObject) -> bool:
    codec_names = [codec["name"] for codec in metadata["codecs"]]
    if codec_names not in _WRITTEN_CODECS or not isinstance(metadata["data_type"], str):
        return bool(content)  # Text, or a copy that another program has encoded.
    codec_name = codec_names[-1]
    chunk_shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    byte_count = math.prod(chunk_shape) * np.dtype(metadata["data_type"]).itemsize
    expected_header = (byte_count, len(content))
    try:
        # Blosc trusts its header, and would read past the end of a truncated frame.
        if codec_name == "blosc" and _BLOSC_HEADER.unpack_from(content) != expected_header:
            return False
        return len(numcodecs.get_codec({"id": codec_name}).decode(content)) == byte_count
    except RuntimeError, ValueError, struct.error:
        return False


def find_inconsistency(get_root: Callable[[], zarr.Group], key: str) -> str | None:
    """Compare a chunk of a complete store's inputs with the maps that were derived from it."""
    path = get_variable_path(key)
    if path not in _CONSISTENCY_CHECKS or key.endswith(".json"):
        return None
    is_consistent, cause = _CONSISTENCY_CHECKS[path]
    root = get_root()
    array = _get_array(root, path)
    chunk_shape = np.array(array.chunks)
    start = chunk_shape * _parse_chunk_index(key)
    stop = np.minimum(start + chunk_shape, array.shape)
    try:
        if is_consistent(root, Box(tuple(start.tolist()), tuple(stop.tolist()))):
            return None
    except DamagedStoreError:  # Damage to a reference is reported when it is read itself.
        return None
    return cause.format(key=key)


def _get_array(root: zarr.Group, path: str) -> AnyArray:
    array = root[path]
    assert isinstance(array, zarr.Array)
    return array


def _read_box(root: zarr.Group, path: str, box: Box) -> np.ndarray:
    return np.asarray(_get_array(root, path)[box.slices])


def _are_counts_consistent(root: zarr.Group, box: Box) -> bool:
    """Return whether the Pearson residuals and the expected counts reproduce the counts."""
    counts = _read_box(root, "observed_data/counts", box)
    expected = _read_box(root, "maps/expected_counts", box).astype(float)
    residual = _read_box(root, "maps/residual", box)
    error = expected + residual * np.sqrt(expected.clip(0)) - counts
    return not (np.abs(error) > _RELATIVE_TOLERANCE * (1 + expected + counts)).any()


def _has_all_residuals(root: zarr.Group, box: Box) -> bool:
    is_defined = _read_box(root, "maps/expected_counts", box) > 0
    return not np.isnan(_read_box(root, "maps/residual", box)[is_defined]).any()


def _is_prediction_consistent(root: zarr.Group, box: Box) -> bool:
    """Return whether the forward model maps the posterior mean to the expected counts."""
    # These load SciPy, which stores with manifests do not need.
    from distmcmc.model.forward import ConvolutionModel
    from distmcmc.model.operators import ConvolutionOperator
    from distmcmc.model.psf import Psf

    if "constant_data/psf" not in root:  # A system matrix would need the whole mean image.
        return True
    counts = _get_array(root, "observed_data/counts")
    psf = Psf.from_kernel(np.asarray(_get_array(root, "constant_data/psf")[...]))
    forward = ConvolutionModel(
        counts,
        _get_array(root, "constant_data/exposure"),
        _get_array(root, "constant_data/background"),
        ConvolutionOperator(psf, counts.shape),
    )
    sensitivity = forward.compute_sensitivity(box)
    is_observed = sensitivity > _RELATIVE_TOLERANCE * sensitivity.max()
    if np.isnan(_read_box(root, "maps/mean", box)[is_observed]).any():
        return False
    expected = _read_box(root, "maps/expected_counts", box)
    predicted = forward.predict_counts(_get_array(root, "maps/mean"), box)[0]
    return np.allclose(predicted, expected, _RELATIVE_TOLERANCE, 1e-6 * (1 + expected.max()))


_PREDICTION_CHECK = (
    _is_prediction_consistent,
    "constant_data/exposure, constant_data/background, constant_data/psf and maps/mean do not "
    "reproduce maps/expected_counts at {key}",
)
_CONSISTENCY_CHECKS = {
    "observed_data/counts": (
        _are_counts_consistent,
        "{key} is missing, or disagrees with maps/expected_counts and maps/residual",
    ),
    "maps/residual": (_has_all_residuals, "{key} is missing or has NaN where counts are expected"),
    "constant_data/exposure": _PREDICTION_CHECK,
    "constant_data/background": _PREDICTION_CHECK,
}
