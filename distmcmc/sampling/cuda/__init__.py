"""The CUDA back end of the block sampler."""
