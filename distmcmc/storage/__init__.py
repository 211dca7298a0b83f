"""The Zarr store of a run: schema, metadata, integrity checks, checkpoints and lease."""
