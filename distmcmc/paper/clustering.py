"""Figure 11: the posterior mean label θ, compared with the k-means clustering of the appendix."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq

from distmcmc.config import SamplerConfig
from distmcmc.errors import InputError
from distmcmc.paper.canvas import create_panels, draw_image, format_title, require_2d
from distmcmc.pipeline.result import resolve_result
from distmcmc.report.arguments import ImageOrResult, load_image
from distmcmc.storage.location import ResultOrStore


def kmeans_labels(image: ImageOrResult, seed: int = 0) -> xr.DataArray:
    """Segment an image into two clusters by k-means, on the unscaled features of table A1.

    A pixel's features are its value and its absolute differences from its four neighbours. The
    difference from a missing neighbour is 0.

    Parameters
    ----------
    image
        A 2D image as an array or a file, or a result or store whose posterior mean is used.
    seed
        The seed of the k-means initialisation.

    Returns
    -------
    xarray.DataArray
        Labels with the shape (y, x): 1 for the cluster with the higher mean value, 0 for the
        other, and NaN where the image is not finite.
    """
    image = load_image(image)
    require_2d(image)
    values = image.values.astype(float)
    is_finite = np.isfinite(values)
    features = _compute_features(values)[is_finite]
    centroids, _ = kmeans(features, 2, seed=SamplerConfig(seed=seed).seed)
    labels = np.full(values.shape, np.nan)
    labels[is_finite], _ = vq(features, centroids[centroids[:, 0].argsort()])
    return xr.DataArray(labels, image.coords, image.dims, name="cluster")


def _compute_features(image: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the features of table A1, with the shape (y, x, 5)."""
    padded_image = np.pad(image, 1, constant_values=np.nan)
    neighbours = [
        padded_image[:-2, 1:-1],
        padded_image[2:, 1:-1],
        padded_image[1:-1, :-2],
        padded_image[1:-1, 2:],
    ]
    differences = [np.nan_to_num(abs(image - neighbour)) for neighbour in neighbours]
    return np.stack([image, *differences], axis=-1)


def plot_labels(result: ResultOrStore, scene: xr.Dataset) -> Figure:
    """Plot figure 11: the mixture prior's θ, next to the k-means labels of the posterior mean.

    Parameters
    ----------
    result
        A result with a mixture prior, such as ``fit(scene, "paper")``, or the path of its store.
    scene
        The simulated scan that `result` was sampled from.

    Returns
    -------
    matplotlib.figure.Figure
        The truth, the counts and the posterior mean, above the posterior standard deviation, θ
        and `kmeans_labels`.
    """
    result = resolve_result(result)
    if "rho" not in result["posterior"]:
        raise InputError("This result's prior is not a mixture, so it has no θ: use model='paper'.")
    maps = result["maps"].to_dataset()
    figure, axes_grid = create_panels(2, 3, row_height=1.8)
    draw_image(axes_grid[0, 0], scene.truth, "truth")
    draw_image(axes_grid[0, 1], scene.counts, "counts")
    draw_image(axes_grid[0, 2], maps["mean"], format_title("posterior mean", result))
    draw_image(axes_grid[1, 0], maps["sd"], "standard deviation", cmap="viridis")
    draw_image(axes_grid[1, 1], maps["theta"], "θ", cmap="cividis", vmax=1)
    draw_image(axes_grid[1, 2], kmeans_labels(maps["mean"]), "k-means", cmap="cividis", vmax=1)
    return figure
