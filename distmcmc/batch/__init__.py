"""Run many studies with shared settings."""

from distmcmc.batch.runner import format_batch_table, run_batch
from distmcmc.batch.studies import read_study_list

__all__ = ["format_batch_table", "read_study_list", "run_batch"]
