"""The FITS reader and writer."""
