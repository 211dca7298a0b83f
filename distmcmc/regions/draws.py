"""Calibrated draws of regional quantities, and the same quantities of the input."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from distmcmc.regions.calibrated_sums import CalibratedSums, draw_calibrated_sums
from distmcmc.regions.curves import subtract_backgrounds
from distmcmc.regions.partition import Regions
from distmcmc.regions.query import RegionQuery, RegionTotals
from distmcmc.regions.summaries import DRAW_DIMS
from distmcmc.regions.sums import reduce_region
from distmcmc.storage.accessors import get_metadata, get_quality_flags, get_variable
from distmcmc.storage.metadata import RunMetadata


@dataclass(frozen=True)
class RegionalDraws:
    """The numerical base class of `Measurement`, which documents the fields."""

    result: xr.DataTree = field(repr=False)
    regions: Regions = field(repr=False)
    questions: RegionQuery
    inputs: xr.Dataset = field(repr=False)
    fwhm_sd: float
    progress: bool = field(repr=False)

    @cached_property
    def metadata(self) -> RunMetadata:
        """The parsed root attributes of the result."""
        return get_metadata(self.result)

    @cached_property
    def _draws(self) -> CalibratedSums:
        return draw_calibrated_sums(self.result, self.regions, self.fwhm_sd, self.progress)

    @cached_property
    def sums(self) -> xr.DataArray:
        """Calibrated draws of each region's sum, (chain, draw, region[, frame])."""
        return self._attach_quality_flags(self._draws.calibrated.where(self.inputs.pixels > 0))

    @property
    def is_dominated_by_outline(self) -> xr.DataArray:
        """Whether a sum's interval is over twice as wide as noise and the PSF's error make it."""
        return self._draws.calibrated.var(DRAW_DIMS) > 4 * self._draws.measurement_variance

    @property
    def means(self) -> xr.DataArray:
        """Draws of each region's mean: `sums` divided by the region's pixel count."""
        return self.calibrated_totals.mean

    @property
    def curves(self) -> xr.DataArray:
        """Draws of the background-subtracted sums, or `sums` if there is no background region."""
        return self.calibrated_totals.net

    @cached_property
    def calibrated_totals(self) -> RegionTotals:
        """Sums and means in each calibrated draw, before and after background subtraction."""
        return self._compute_totals(self.sums, self.inputs.pixels)

    @cached_property
    def posterior_totals(self) -> RegionTotals:
        """The same in the chains' plain draws, which R-hat and ESS describe."""
        sums = self._draws.posterior.where(self.inputs.pixels > 0)
        return self._compute_totals(self._attach_quality_flags(sums), self.inputs.pixels)

    @cached_property
    def raw_totals(self) -> RegionTotals:
        """Sums and means of the input in the result's unit, (region[, frame])."""
        return self._compute_totals(self.inputs.raw_sum, self.inputs.raw_pixels)

    def apply(self, function: Callable[[NDArray[np.floating]], float], region: str) -> xr.DataArray:
        """Apply a reduction to the pixels of one region, in each draw and frame.

        These are the chains' plain draws, whose intervals are not calibrated.

        Parameters
        ----------
        function
            A function from a 1D array of the region's non-NaN pixel values to a number, such as
            `numpy.median`.
        region
            The name of the region.

        Returns
        -------
        xarray.DataArray
            Lazy draws with the dimensions (chain, draw[, frame]).
        """
        images = get_variable(self.result, "images/activity")
        draws = reduce_region(images, self.regions.select_region(region), function)
        return self._attach_quality_flags(draws)

    def _compute_totals(self, sums: xr.DataArray, pixel_counts: xr.DataArray) -> RegionTotals:
        backgrounds = self.questions.backgrounds
        net = subtract_backgrounds(sums, pixel_counts, backgrounds) if backgrounds else sums
        return RegionTotals(
            sum=sums, mean=sums / pixel_counts, net=net, net_mean=net / pixel_counts
        )

    def _attach_quality_flags(self, draws: xr.DataArray) -> xr.DataArray:
        """Attach the flags as scalar coordinates, which arithmetic preserves."""
        return draws.assign_coords(get_quality_flags(self.metadata))
