"""Readers and writers of image files, and alignment of auxiliary images with a scan.

`sources` selects a reader, and each reader returns a scan as `distmcmc.model.scan` defines it.
`distmcmc.exports` selects a writer, and each writer takes an `export_image.ExportImage`. A format's
library is imported only when a file of that format is read or written.
"""

from distmcmc.formats.grid import read_on_grid
from distmcmc.formats.sources import load_scan, read

__all__ = ["load_scan", "read", "read_on_grid"]
