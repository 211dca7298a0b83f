"""The samplers' compiled formulas, written once over the vector primitives of `primitives`.

This package imports nothing else from distmcmc, so the digest of its own sources identifies the
compiled code. Its arguments are built by `distmcmc.sampling`.
"""
