"""Every group and variable of a result, declared once. docs/results.md describes them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec
from zarr.types import ArrayV3

RESULT_GROUPS = ("posterior", "sample_stats", "maps", "images")
GROUPS = (*RESULT_GROUPS, "observed_data", "constant_data")

#: A placeholder for the unit of the activity, which is the root attribute `units`.
ACTIVITY_UNITS = "activity"

_TARGET_DRAW_CHUNK_VALUES = 2**21  # 8 MB of float32.


class VariableSpec(NamedTuple):
    """The CF attributes and the Zarr encoding of a variable."""

    long_name: str
    units: str | None = None
    fill_value: float = np.nan
    dtype: str = "float32"


def _declare_trace(long_name: str, units: str | None = None) -> VariableSpec:
    return VariableSpec(long_name, units, dtype="float64")


VARIABLES = {
    "posterior/tau_l": _declare_trace("scale of the Laplace component"),
    "posterior/tau_g": _declare_trace("scale of the Gaussian component"),
    "posterior/rho": _declare_trace("prior probability of a Laplace label"),
    "posterior/total": _declare_trace("total activity", ACTIVITY_UNITS),
    "sample_stats/lp": _declare_trace("log density of the image, labels and hyperparameters"),
    "sample_stats/acceptance_rate": _declare_trace("mean acceptance probability"),
    "sample_stats/step_size": _declare_trace("mean step size"),
    "maps/mean": VariableSpec("posterior mean", ACTIVITY_UNITS),
    "maps/sd": VariableSpec("posterior standard deviation", ACTIVITY_UNITS),
    "maps/lower": VariableSpec("2.5% quantile", ACTIVITY_UNITS),
    "maps/upper": VariableSpec("97.5% quantile", ACTIVITY_UNITS),
    "maps/theta": VariableSpec("posterior probability of a Laplace label"),
    "maps/r_hat": VariableSpec("split R-hat"),
    "maps/ess": VariableSpec("effective sample size"),
    "maps/expected_counts": VariableSpec("expected counts under the posterior mean", "counts"),
    "maps/residual": VariableSpec("Pearson residual of the counts"),
    "images/activity": VariableSpec("retained draws", ACTIVITY_UNITS),
    "observed_data/counts": VariableSpec("counts", "counts", fill_value=0),
    "constant_data/exposure": VariableSpec("counts per unit activity; 0 if missing", fill_value=1),
    "constant_data/background": VariableSpec("known background", "counts", fill_value=0),
    "constant_data/field": VariableSpec("fraction inside the detected field of view", fill_value=1),
    "constant_data/psf": VariableSpec("point-spread function", dtype="float64"),
    "constant_data/link": VariableSpec("temporal edge weight", dtype="float64"),
    "constant_data/change": VariableSpec("significant difference to the next frame", fill_value=0),
    "constant_data/stiffness": VariableSpec("edge weight factor", fill_value=1),
    "constant_data/boundaries": VariableSpec(
        "region labels of known boundaries", fill_value=0, dtype="int32"
    ),
    "constant_data/labels": VariableSpec(
        "known labels; -1 if unknown", fill_value=-1, dtype="int8"
    ),
    "constant_data/matrix_row": VariableSpec(
        "system matrix row indices", fill_value=0, dtype="int64"
    ),
    "constant_data/matrix_column": VariableSpec(
        "system matrix column indices", fill_value=0, dtype="int64"
    ),
    "constant_data/matrix_value": VariableSpec("system matrix values", dtype="float64"),
}

_COMPRESSOR = BloscCodec(cname="lz4", shuffle="shuffle")


def create_variable[Dim: Hashable](
    root: zarr.Group, path: str, sizes: Mapping[Dim, int], chunk_shape: Sequence[int] | None = None
) -> ArrayV3:
    """Create or replace the entry `path` of `VARIABLES`, with the metadata that xarray reads.

    `sizes` maps each dimension name to its length. By default the array is a single chunk.
    """
    spec = VARIABLES[path]
    shape = tuple(sizes.values())
    units = root.attrs["units"] if spec.units == ACTIVITY_UNITS else spec.units
    return root.create_array(
        path,
        shape=shape,
        chunks=tuple(chunk_shape or (max(length, 1) for length in shape)),
        dtype=spec.dtype,
        fill_value=spec.fill_value,
        compressors=_COMPRESSOR,
        overwrite=True,
        dimension_names=tuple(map(str, sizes)),
        attributes={"long_name": spec.long_name, **({"units": units} if units else {})},
    )


def choose_draw_chunk_shape(image_chunk: Sequence[int], retained_count: int) -> tuple[int, ...]:
    """Return the chunk shape of `images/activity`: one chain, and about 8 MB of its draws."""
    draws_per_chunk = np.clip(_TARGET_DRAW_CHUNK_VALUES // np.prod(image_chunk), 1, retained_count)
    return (1, int(draws_per_chunk), *image_chunk)


def add_group[Dim: Hashable](root: zarr.Group, name: str, coords: Mapping[Dim, object]) -> None:
    """Create the group `name` with its coordinates, and no variables yet."""
    dataset = xr.Dataset(coords=coords)
    dataset.to_zarr(root.store, group=name, mode="a", consolidated=False, zarr_format=3)
