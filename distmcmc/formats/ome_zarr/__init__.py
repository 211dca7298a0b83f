"""The Zarr reader and the OME-Zarr writer."""
