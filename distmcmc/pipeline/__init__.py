"""The stages of a run: preprocessing, ingestion, initialization, sampling and merging.

`distmcmc.pipeline.run` sequences them. Each stage commits its output to the store, so an
interrupted run resumes after the last commit.
"""
