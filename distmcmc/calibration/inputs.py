"""The `scan` argument of the calibration functions."""

import xarray as xr

from distmcmc.config.data import ImageSource
from distmcmc.formats.sources import load_scan


def ensure_scan(source: ImageSource) -> xr.DataArray:
    """Load a path or an array as a scan. A `DataArray` is returned unchanged."""
    return source if isinstance(source, xr.DataArray) else load_scan(source)
