"""Options that describe the measurement: the scan, its timing, the forward operator and noise."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from distmcmc.config.option import ConfigSection, Option
from distmcmc.config.parsers import (
    DECIMAL_LIST_SEPARATOR,
    AutoOffParser,
    ChoiceParser,
    FlagParser,
    NumberParser,
    PathOrNumberParser,
    PathParser,
    SelectionParser,
    SpacingParser,
    TextParser,
)
from distmcmc.config.prior import PriorConfig
from distmcmc.parsing.values import parse_relative_sd

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import sparray, spmatrix

#: A path, an s3:// URL, or a NumPy, xarray, Dask or Zarr array.
type ImageSource = str | os.PathLike[str] | ArrayLike
type MatrixSource = ImageSource | sparray | spmatrix
type RowOrder = Literal["same", "reversed"]

DEFAULT_FWHM_SD = 0.05

_ROW_ORDER_PARSER = ChoiceParser[RowOrder](["same", "reversed"])
_TIMING_GROUP = "timing"
_OPERATOR_GROUP = "forward operator (set one of --fwhm, --psf and --matrix)"
_LIKELIHOOD_GROUP = "likelihood"


@dataclass(frozen=True, kw_only=True)
class DataConfig(ConfigSection):
    """The options that preprocessing applies to a scan. `distmcmc.sample` describes each."""

    HELP_GROUP = "scan"

    axes: Option[str | None] = Option(
        None,
        TextParser(),
        "Axis names, such as tyx, for an input that does not name its axes.",
        is_stored=False,
    )
    select: Option[Mapping[str, int] | str | None] = Option(
        None,
        SelectionParser(),
        "One index along each of the named axes, such as detector=0,window=1.",
        is_stored=False,
    )
    spacing: Option[float | str | Sequence[float] | None, float | list[float] | None] = Option(
        None,
        SpacingParser(),
        "Pixel size in mm, for a scan that has none: one number, or one per axis.",
        is_stored=False,
    )

    frame_duration: Option[float | str | Sequence[float] | None] = Option(
        None,
        TextParser(separator=DECIMAL_LIST_SEPARATOR),
        "Frame duration in seconds, for a scan that has none: one number, one per frame, or "
        "repeat counts and durations such as 30x2,90x15.",
        metavar="SECONDS",
        group=_TIMING_GROUP,
        is_stored=False,
    )
    half_life: Option[float | str | None] = Option(
        None,
        TextParser(),
        "Half-life: a duration such as 6.01h, a nuclide such as Tc-99m, or none. The default is "
        "the file's, unless the scan is already decay-corrected. The result is the activity at "
        "time 0.",
        group=_TIMING_GROUP,
        is_stored=False,
    )
    time_link: Option[float | str | None, float | None] = Option(
        None,
        AutoOffParser("an edge weight", maximum=100),
        "Weight of the prior's edges between adjacent frames: a number, off, or auto (default).",
        metavar="WEIGHT",
        group=_TIMING_GROUP,
        is_stored=False,
    )

    fwhm: Option[str | None] = Option(
        None,
        TextParser(separator=DECIMAL_LIST_SEPARATOR),
        "Full width at half maximum of a Gaussian PSF: 7.5mm, 3.1px, or 9,7,7mm for z, y and x.",
        group=_OPERATOR_GROUP,
    )
    fwhm_sd: Option[float | str, float] = Option(
        DEFAULT_FWHM_SD,
        TextParser(parse_relative_sd),
        "Standard deviation of the PSF's width, which regional intervals include: a percentage "
        "such as 5%, the same as a fraction, or 0 for an exact PSF.",
        metavar="PERCENT",
        group=_OPERATOR_GROUP,
    )
    psf: Option[ImageSource | None] = Option(
        None, PathParser(), "Measured PSF: the image of a point source.", group=_OPERATOR_GROUP
    )
    psf_origin: Option[str | Sequence[float] | None] = Option(
        None,
        TextParser(),
        "Position of the point source in `psf`: centre, centroid, peak, or pixel indices such as "
        "22,23.5.",
        metavar="POSITION",
        group=_OPERATOR_GROUP,
        is_stored=False,
    )
    psf_spacing: Option[float | str | Sequence[float] | None, float | list[float] | None] = Option(
        None,
        SpacingParser(),
        "Pixel size of `psf` in mm, if it has none.",
        group=_OPERATOR_GROUP,
        is_stored=False,
    )
    matrix: Option[MatrixSource | None] = Option(
        None,
        PathParser(),
        "SciPy sparse system matrix, with one row per scan value and one column per image pixel.",
        metavar="FILE.npz",
        group=_OPERATOR_GROUP,
    )
    shape: Option[str | Sequence[int] | None] = Option(
        None,
        TextParser(),
        "Shape of the image whose pixels are the columns of `matrix`, such as 64,64.",
        group=_OPERATOR_GROUP,
        is_stored=False,
    )

    noise: Option[str] = Option(
        "poisson",
        ChoiceParser(["poisson", "approximate"]),
        "Noise model: poisson for raw counts, or approximate to model reconstructed values as "
        "counts times `noise_scale`.",
        group=_LIKELIHOOD_GROUP,
    )
    noise_scale: Option[float | None] = Option(
        None,
        NumberParser(),
        "Value of one count, in the scan's unit. The default is estimated from the scan.",
        metavar="PHI",
        group=_LIKELIHOOD_GROUP,
        is_stored=False,
    )
    mask: Option[ImageSource | None] = Option(
        None, PathParser(), "Image that is 0 where data are missing.", group=_LIKELIHOOD_GROUP
    )
    whole_frame: Option[bool] = Option(
        False,
        FlagParser(),
        "Treat zeros outside the detector's field of view as data, not as missing.",
        group=_LIKELIHOOD_GROUP,
        is_stored=False,
    )
    background: Option[ImageSource | None] = Option(
        None,
        PathOrNumberParser(keyword="scatter"),
        "Expected background in each pixel, in the scan's unit: an image, one number, or scatter "
        "for an estimate from the file's other energy windows.",
        group=_LIKELIHOOD_GROUP,
    )
    sensitivity: Option[ImageSource | None] = Option(
        None, PathParser(), "Image of the relative detector efficiency.", group=_LIKELIHOOD_GROUP
    )
    row_order: Option[RowOrder | None] = Option(
        None,
        _ROW_ORDER_PARSER,
        "Row order of the mask, label and other image files relative to the scan, where their "
        "formats leave it ambiguous: same or reversed.",
        group=_LIKELIHOOD_GROUP,
        is_stored=False,
    )

    labels: Option[ImageSource | None] = Option(
        None,
        PathParser(),
        "Image of known mixture labels: 0 for Gaussian, 1 for Laplace and 2 for unknown.",
        group=PriorConfig.HELP_GROUP,
    )
    boundaries: Option[ImageSource | None] = Option(
        None,
        PathParser(),
        "Label image whose region boundaries are known edges, such as from CT or MR.",
        metavar="LABELS",
        group=PriorConfig.HELP_GROUP,
    )
    grain: Option[float | str | None, float | None] = Option(
        None,
        AutoOffParser("a sigma in pixels", maximum=10),
        "Standard deviation of the prior's smoothing kernel in pixels: a number, off, or auto "
        "(default).",
        metavar="SIGMA",
        group=PriorConfig.HELP_GROUP,
        is_stored=False,
    )


def validate_row_order(row_order: object) -> None:
    """Raise `InputError` unless `row_order` is None, "same" or "reversed"."""
    if row_order is not None:
        _ROW_ORDER_PARSER.parse(row_order, "--row-order")
