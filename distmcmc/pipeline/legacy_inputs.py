"""Verification of the inputs against their recorded totals, for stores without manifests."""

import dask.array as da
import numpy as np
import xarray as xr

from distmcmc.formats.counts import compute_value_statistics
from distmcmc.storage.layout import POSTERIOR_KEY
from distmcmc.storage.posterior import load_posterior, read_posterior_record
from distmcmc.storage.reader import StoreReader

_COUNTS_PATH = "observed_data/counts"
_EXPOSURE_PATH = "constant_data/exposure"
_TOTAL_TOLERANCE = 1e-6  # Relative. Approximate counts are rounded to float32.


def verify_legacy_inputs(reader: StoreReader) -> None:
    """Raise `DamagedStoreError` if the inputs contradict the totals that the run recorded."""
    _verify_counts(reader)
    if reader.read(POSTERIOR_KEY) is not None:
        _verify_exposure(reader)
        _verify_graph_statistics(reader)


def _open_dask_array(reader: StoreReader, path: str) -> da.Array:
    array = reader.open_array(path)
    dask_array: da.Array = da.from_array(array, chunks=array.chunks, name=False)
    return dask_array


def _verify_exposure(reader: StoreReader) -> None:
    """Compare the mean of the non-zero exposures with the recorded `exposure_unit`."""
    exposure = _open_dask_array(reader, _EXPOSURE_PATH)
    mean = (exposure.sum(dtype=float) / da.count_nonzero(exposure)).compute()
    if not np.isclose(mean, read_posterior_record(reader).exposure_unit, _TOTAL_TOLERANCE, 0):
        reader.report_damage(_EXPOSURE_PATH, f"its mean does not match {POSTERIOR_KEY}")


def _verify_graph_statistics(reader: StoreReader) -> None:
    """Detect missing chunks of the edge weight factors, and of a mask, whose mean stays 1."""
    # This package loads numba, which opening a complete result must not do.
    from distmcmc.sampling.adaptation.graph_statistics import compute_graph_statistics

    posterior, grid = load_posterior(reader.storage)
    recomputed = compute_graph_statistics(posterior, grid.task_boxes)
    if recomputed.pixel_count != posterior.pixel_count:
        reader.report_damage(_EXPOSURE_PATH, f"it does not reproduce `pixels` in {POSTERIOR_KEY}")
    if not np.isclose(
        recomputed.resolution_cell_count, posterior.resolution_cell_count, _TOTAL_TOLERANCE, 0
    ):
        cause = f"with {_EXPOSURE_PATH}, it does not reproduce `cells` in {POSTERIOR_KEY}"
        reader.report_damage("constant_data/stiffness", cause)


def _verify_counts(reader: StoreReader) -> None:
    """Raise `DamagedStoreError` if the counts disagree with `input_checksum` or `input_total`."""
    metadata = reader.get_metadata()
    counts = _open_dask_array(reader, _COUNTS_PATH)
    if metadata.is_approximate:
        frame_totals = counts.sum(tuple(range(1, counts.ndim)), dtype=float).compute()
        total = (frame_totals * np.array(metadata.noise_scale)).sum()
        is_valid = np.isclose(total, metadata.input_total, _TOTAL_TOLERANCE, 0)
    else:
        statistics = compute_value_statistics(xr.DataArray(counts))
        total = statistics.total
        is_valid = statistics.checksum == metadata.input_checksum
    if not is_valid:
        reader.report_damage(
            _COUNTS_PATH,
            f"its values (total {total:,.0f}) do not match the recorded input_checksum and "
            f"input_total ({metadata.input_total:,.0f})",
        )
