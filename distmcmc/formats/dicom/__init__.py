"""DICOM, on pydicom. `reader` reads scans and segmentations, and `writer` exports maps."""
