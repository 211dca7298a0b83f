"""The TIFF reader and writer, and their ImageJ and OME metadata."""
