"""An interactive notebook viewer for the slices and frames of a result."""

from typing import TYPE_CHECKING

from distmcmc.errors import DistmcmcError
from distmcmc.pipeline.result import resolve_result
from distmcmc.report.arguments import ImageOrResult, load_truth
from distmcmc.report.image_plots import plot_result
from distmcmc.report.indexing import drop_dims, select_point
from distmcmc.storage.accessors import get_variable
from distmcmc.storage.location import ResultOrStore

if TYPE_CHECKING:
    import ipywidgets


def slider(result: ResultOrStore, truth: ImageOrResult | None = None) -> ipywidgets.VBox:
    """Create a notebook widget that shows `plot_result`, with sliders for the frame and for z.

    Each change of a slider reads one plane. The colour scale is the same for all planes.

    Parameters
    ----------
    result
        A result from `sample` or `open_result`, or the path of its store.
    truth
        The true image of a simulation, as an array or a file, with the shape and unit of the maps.

    Returns
    -------
    ipywidgets.VBox
        The sliders above the image.

    Raises
    ------
    DistmcmcError
        If ipywidgets, of the extra ``distmcmc[notebook]``, is not installed.
    """
    try:
        import ipywidgets
    except ImportError:
        raise DistmcmcError("slider requires ipywidgets: install distmcmc[notebook].") from None
    result = resolve_result(result)
    truth = None if truth is None else load_truth(truth, result)
    mean = get_variable(result, "maps/mean")
    peak_position = select_point(result, {})
    vmax = float(mean.isel(peak_position).values)
    image_widget = ipywidgets.Image(format="png")
    sliders = {
        dim: ipywidgets.IntSlider(
            index, min=0, max=mean.sizes[dim] - 1, description=dim, continuous_update=False
        )
        for dim, index in drop_dims(peak_position, "yx").items()
    }

    def update_image(_change: object = None) -> None:
        plane = {dim: control.value for dim, control in sliders.items()}
        image_widget.value = plot_result(result, truth, top=vmax, **plane).render_png()

    for control in sliders.values():
        control.observe(update_image, "value")
    update_image()
    return ipywidgets.VBox([*sliders.values(), image_widget])
