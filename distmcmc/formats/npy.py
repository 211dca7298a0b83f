"""The reader of NumPy's .npy files."""

from pathlib import Path

import numpy as np
import xarray as xr

from distmcmc.formats.lazy import load_raw_array
from distmcmc.model.scan import make_scan


def read_npy(path: Path) -> xr.DataArray:
    """Read an array with unnamed axes. Pickled objects are never loaded."""
    memory_map = np.lib.format.open_memmap(path, mode="r")
    if memory_map.flags.c_contiguous:
        values = load_raw_array(path, memory_map.shape, memory_map.dtype, memory_map.offset)
    else:
        values = load_raw_array(path, memory_map.shape[::-1], memory_map.dtype, memory_map.offset).T
    return make_scan(values, [None] * values.ndim, format="npy")
