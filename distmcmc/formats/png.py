"""The PNG reader, based on Pillow, mainly for masks and label images."""

from pathlib import Path

import numpy as np
import xarray as xr
from PIL import Image

from distmcmc.errors import InputError
from distmcmc.formats.lazy import check_decode_size
from distmcmc.model.scan import make_scan


def read_png(path: Path) -> xr.DataArray:
    """Read the grey values or the palette indices. Fully transparent pixels are 0."""
    with Image.open(path, formats=["PNG"]) as image:
        check_decode_size(image.size)
        values = np.asarray(image)
        has_alpha = image.getbands()[-1] == "A"
    if values.ndim == 2:
        return make_scan(values, ["y", "x"], format="png")
    channels = values[..., :-1] * (values[..., -1:] > 0) if has_alpha else values
    if (channels != channels[..., :1]).any():
        raise InputError(f"{path.name} is a colour image: save it in greyscale or with a palette.")
    return make_scan(channels[..., 0], ["y", "x"], format="png")
