"""Assembly of a run's data from the scan and its auxiliary images."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from distmcmc.config.data import DataConfig, ImageSource, RowOrder
from distmcmc.errors import InputError
from distmcmc.formats import load_scan, read_on_grid
from distmcmc.formats.grid import ImageKind
from distmcmc.formats.sources import open_source
from distmcmc.model.frames import Frames
from distmcmc.model.scan import LEADING_DIMS
from distmcmc.pipeline.preprocessing.blur import BlurModel, create_blur_model
from distmcmc.pipeline.preprocessing.noise import NoiseModel, create_noise_model
from distmcmc.pipeline.preprocessing.timing import (
    assign_frame_durations,
    compute_decay,
    describe_frames,
)
from distmcmc.tiling.boxes import Shape

UNKNOWN_LABEL = 2


@dataclass(frozen=True)
class PreparedData:
    """The validated inputs of a run. The arrays may be lazy.

    Attributes
    ----------
    counts, exposure, background
        Arrays on the data grid. All three are 0 where data are missing.
    field
        (y, x): the fraction of each pixel inside the detected field of view, if there is one.
    blur
        The forward operator and its image grid.
    noise
        The conversion of the scan's values to counts.
    labels
        Known mixture labels on the image grid: 0, 1, or -1 if unknown.
    boundaries
        A label image on the image grid, whose outlines are known edges.
    frames
        The first image axis, if it is time or gates.
    smoothing_sigma_px
        The sigma of the smoothing kernel. None means that it is estimated.
    half_life_s
        The half-life of the decay in `exposure`, or None if no decay is applied.
    notes
        Messages for the user on how the inputs were interpreted.
    """

    counts: xr.DataArray
    exposure: xr.DataArray
    background: xr.DataArray
    field: xr.DataArray | None
    blur: BlurModel
    noise: NoiseModel
    labels: xr.DataArray | None
    boundaries: xr.DataArray | None
    frames: Frames | None
    smoothing_sigma_px: float | None
    half_life_s: float | None
    notes: list[str]

    @property
    def image_template(self) -> xr.DataArray:
        """An array with the dimensions, coordinates and attributes of the activity."""
        return self.blur.image_template

    def get_store_arrays(self) -> dict[str, xr.DataArray]:
        """Return the arrays that a store holds of these data, by their paths."""
        constants = {
            "exposure": self.exposure,
            "background": self.background,
            "field": self.field,
            "labels": self.labels,
            "boundaries": self.boundaries,
        }
        for name, array in self.blur.operator.to_arrays(self.image_template.dims).items():
            constants[name] = xr.DataArray(array.values, dims=array.dims)
        return {"observed_data/counts": self.counts} | {
            f"constant_data/{name}": array for name, array in constants.items() if array is not None
        }


@dataclass
class _ImageReader:
    """Reads auxiliary images, and collects the notes on their headers."""

    row_order: RowOrder | None
    notes: list[str]

    def read_image(self, source: ImageSource, grid: xr.DataArray, kind: ImageKind) -> xr.DataArray:
        """Read `source` onto the coordinates of `grid`."""
        image = read_on_grid(source, grid, kind, row_order=self.row_order)
        self.notes += image.attrs.pop("notes", [])
        return image


def prepare_data(
    source: ImageSource, config: DataConfig, validate_shape: Callable[[Shape], None] | None = None
) -> PreparedData:
    """Read and validate the scan and its auxiliary images, and convert them to the model's units.

    Parameters
    ----------
    source
        The scan, as a path, a URL or an array.
    config
        The options that describe the measurement.
    validate_shape
        Called with the shape of the image before the pass over the scan's values.

    Returns
    -------
    PreparedData
    """
    scan = _open_scan(source, config)
    blur = create_blur_model(scan, config)
    template = blur.image_template
    if validate_shape:
        validate_shape(template.shape)

    reader = _ImageReader(config.row_order, notes=list(scan.attrs.get("notes", [])))
    efficiency = _read_efficiency(scan, config, reader)
    background = _read_background(source, scan, config, reader)
    if efficiency is not None:  # The value of a missing pixel must not fail validation.
        scan = scan.where(efficiency > 0, 0)
    noise = create_noise_model(scan, config)
    decay = compute_decay(scan, config)
    notes = list(noise.notes)

    if (coverage := _estimate_field_coverage(scan, config)) is not None:
        efficiency = coverage if efficiency is None else efficiency * coverage
        notes.append(
            f"{float((coverage == 0).mean()):.1%} of the frame is outside the field of view, and "
            "is treated as missing (see --whole-frame)."
        )
    if efficiency is not None and config.background is not None:
        background = background.where(efficiency > 0, 0)
    counts = scan
    if noise.is_approximate:
        counts = noise.scan * noise.counts_per_value
        background = background * noise.counts_per_value
    frame_exposure = decay.factors * noise.frame_duration_s * noise.counts_per_value
    exposure = frame_exposure if efficiency is None else efficiency * frame_exposure

    labels = _read_labels(template, config, reader)
    frames = describe_frames(template, frame_exposure, config)
    boundaries = None
    if config.boundaries is not None:
        boundaries = reader.read_image(config.boundaries, template, "labels")

    data = PreparedData(
        counts=counts,
        exposure=xr.DataArray(exposure.variable.set_dims(dict(counts.sizes)), counts.coords),
        background=background,
        field=None if coverage is None else coverage.clip(max=1),
        blur=blur,
        noise=noise,
        labels=labels,
        boundaries=boundaries,
        frames=frames,
        smoothing_sigma_px=config.grain,
        half_life_s=decay.half_life_s,
        notes=notes + reader.notes,
    )
    return data if config.matrix is None else _rename_data_dims(data)


def _rename_data_dims(data: PreparedData) -> PreparedData:
    """Prefix the dimensions of the data grid, so that they differ from those of the image grid."""
    dims = [f"data_{dim}" for dim in data.counts.dims]
    return replace(
        data,
        counts=xr.DataArray(data.counts.data, dims=dims),
        exposure=xr.DataArray(data.exposure.data, dims=dims),
        background=xr.DataArray(data.background.data, dims=dims),
    )


def _open_scan(source: ImageSource, config: DataConfig) -> xr.DataArray:
    if config.matrix is not None:  # The data axes need no names, and `spacing` is the image's.
        array = open_source(source)
        if array.ndim == 1 or (array.ndim == 3 and array.dims[0] == "dim_0" and not config.axes):
            return load_scan(array.data.reshape(-1, array.shape[-1]))
        return load_scan(array, axes=config.axes, select=config.select)
    scan = load_scan(source, axes=config.axes, select=config.select, spacing=config.spacing)
    dim = scan.dims[0]
    if dim in LEADING_DIMS and (dim != "gate" or "time" in scan.dims):
        raise InputError(
            f"The scan has {scan.sizes[dim]} frames along {dim}: select one with --select {dim}=0."
        )
    if not {"y", "x"} <= set(scan.dims):
        raise InputError(f"The scan's axes are {', '.join(map(str, scan.dims))}: expected y and x.")
    return assign_frame_durations(scan, config.frame_duration)


def _read_efficiency(
    scan: xr.DataArray, config: DataConfig, reader: _ImageReader
) -> xr.DataArray | None:
    """Return the product of the mask and the sensitivity, or None if neither is specified."""
    mask = None if config.mask is None else reader.read_image(config.mask, scan, "mask")
    if config.sensitivity is None:
        return mask
    sensitivity = reader.read_image(config.sensitivity, scan, "sensitivity")
    return sensitivity if mask is None else sensitivity * mask


def _estimate_field_coverage(scan: xr.DataArray, config: DataConfig) -> xr.DataArray | None:
    """Estimate the fraction of each (y, x) pixel inside the field of view. None means all."""
    has_detector_field = scan.attrs.get("detector_field")
    is_field_limited = has_detector_field or config.noise == "approximate"
    if config.whole_frame or config.matrix is not None or not is_field_limited:
        return None
    from distmcmc.calibration import field

    if has_detector_field:
        coverage = field.estimate_detector_coverage(scan)
    else:
        coverage = field.reconstruction_field(scan)
    return None if coverage is None else xr.DataArray(coverage.astype(np.float32), dims=("y", "x"))


def _read_background(
    scan_source: ImageSource, scan: xr.DataArray, config: DataConfig, reader: _ImageReader
) -> xr.DataArray:
    """Read the expected background, or estimate it from the scan's scatter windows."""
    source = 0 if config.background is None else config.background
    if isinstance(source, str) and source == "scatter":
        from distmcmc.formats.scatter import scatter_background

        source = scatter_background(scan_source, select=config.select, axes=config.axes)
    return reader.read_image(source, scan, "background")


def _read_labels(
    template: xr.DataArray, config: DataConfig, reader: _ImageReader
) -> xr.DataArray | None:
    """Read the known mixture labels, with `UNKNOWN_LABEL` mapped to -1."""
    if config.labels is None:
        return None
    labels = reader.read_image(config.labels, template, "labels")
    if (max_label := int(labels.max().compute())) > UNKNOWN_LABEL:
        raise InputError(
            f"The maximum of --labels is {max_label}: expected 0 (Gaussian), 1 (Laplace) or "
            f"{UNKNOWN_LABEL} (unknown)."
        )
    return labels.where(labels < UNKNOWN_LABEL, -1)
