"""Regional statistics and time-activity curves, computed in each draw and then summarised."""

from distmcmc.regions.comparison import Comparison, compare_regions
from distmcmc.regions.curves import half_time, split_function, time_to_peak, window_integral
from distmcmc.regions.definition import define_regions
from distmcmc.regions.measurement import Measurement, measure_regions
from distmcmc.regions.output import write_csv
from distmcmc.regions.partition import Regions
from distmcmc.regions.shapes import Box, Ellipse
from distmcmc.regions.summaries import probability_above, summarise
from distmcmc.regions.sums import region_sums

__all__ = [
    "Box",
    "Comparison",
    "Ellipse",
    "Measurement",
    "Regions",
    "compare_regions",
    "define_regions",
    "half_time",
    "measure_regions",
    "probability_above",
    "region_sums",
    "split_function",
    "summarise",
    "time_to_peak",
    "window_integral",
    "write_csv",
]
