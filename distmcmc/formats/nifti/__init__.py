"""The NIfTI reader and writer, and their BIDS sidecars."""
