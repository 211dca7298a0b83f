"""The options of a run, each declared and validated once.

To add an option, add one `Option` field to a section of `RunConfig`. That declaration defines the
command-line flag, the TOML key, the keyword of `sample`, `run_batch` and `submit`, its entry in the
docstring of `sample`, and its entry in the stored `settings`.

This package imports no numerical library, so that `distmcmc --help` stays fast.
"""

from distmcmc.config.data import DataConfig
from distmcmc.config.execution import ExecutionConfig, Progress, ProgressCallback
from distmcmc.config.prior import PriorConfig
from distmcmc.config.run import OutputConfig, RunConfig
from distmcmc.config.sampler import DEFAULT_KEEP_COUNT, SamplerConfig

__all__ = [
    "DEFAULT_KEEP_COUNT",
    "DataConfig",
    "ExecutionConfig",
    "OutputConfig",
    "PriorConfig",
    "Progress",
    "ProgressCallback",
    "RunConfig",
    "SamplerConfig",
]
