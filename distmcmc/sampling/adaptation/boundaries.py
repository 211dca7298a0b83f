"""The test of known boundaries against the counts, so that a wrong outline does no harm."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from distmcmc.model.arrays import SliceableArray, read_zero_padded
from distmcmc.model.forward import ConvolutionModel
from distmcmc.model.operators import ConvolutionOperator
from distmcmc.model.psf import Psf
from distmcmc.outlines.filters import FrameData, Observation, RegionFilters, compute_reliability
from distmcmc.outlines.profiles import ProfilePosterior
from distmcmc.outlines.window import Window
from distmcmc.tiling.boxes import Box, join_boxes
from distmcmc.tiling.tasks import map_chunks

_MIN_EDGE_PROBABILITY = 0.4  # About twice the prior odds.
# With a smaller factor, an outline that is wrong by less than a pixel would increase the error.
TESTED_BOUNDARY_FACTOR = 0.15
# Of a larger outline, the central slab of its bounding box is tested.
_MAX_TESTED_PIXELS = 2**20
_MAX_TESTED_PIXELS_IN_ALL_FRAMES = 2**24


def detect_boundary_edges(
    forward: ConvolutionModel, labels: SliceableArray, task_boxes: Sequence[Box], has_frames: bool
) -> dict[int, bool]:
    """Return for each label whether the counts, summed over frames, show a sharp edge there."""
    boxes_by_label: dict[int, list[Box]] = {}
    for boxes in map_chunks(partial(_find_label_boxes, labels), task_boxes):
        for label, box in boxes.items():
            boxes_by_label.setdefault(label, []).append(box)

    def has_edge(label: int) -> bool:
        start, stop = join_boxes(boxes_by_label[label])
        bounds = Box(start[int(has_frames) :], stop[int(has_frames) :])
        probability = _compute_edge_probability(forward, labels, label, bounds, has_frames)
        return probability >= _MIN_EDGE_PROBABILITY

    label_values = sorted(boxes_by_label)
    return dict(zip(label_values, map_chunks(has_edge, label_values), strict=True))


def _find_label_boxes(labels: SliceableArray, box: Box) -> dict[int, Box]:
    values, indices = np.unique(np.asarray(labels[box.slices]), return_inverse=True)
    return {
        int(value): Box.from_slices(slices).add_margin(np.negative(box.start), box.start)
        for value, slices in zip(values, ndimage.find_objects(indices + 1), strict=True)
        if value
    }


def _compute_edge_probability(
    forward: ConvolutionModel, labels: SliceableArray, label: int, bounds: Box, has_frames: bool
) -> float:
    psf = Psf.from_kernel(forward.psf.kernel[0]) if has_frames else forward.psf
    frame_count = forward.image_shape[0] if has_frames else 1
    max_pixels = min(_MAX_TESTED_PIXELS, _MAX_TESTED_PIXELS_IN_ALL_FRAMES // frame_count)
    thickness = max(max_pixels * bounds.shape[0] // bounds.size, 1)
    trim = np.zeros(len(bounds.shape), int)
    trim[0] = max(bounds.shape[0] - thickness, 0) // 2
    operator = ConvolutionOperator(psf, forward.image_shape[int(has_frames) :])
    window = Window(operator, bounds.add_margin(-trim))

    def sum_frames(array: SliceableArray) -> np.ndarray:
        values = read_zero_padded(array, window.image_box)
        return np.asarray(values.sum(0)) if has_frames else values

    is_labelled = np.asarray(labels[..., *window.image_box.slices]) == label
    mask = is_labelled.mean(0) >= 0.5 if has_frames else is_labelled
    counts, exposure, background = map(
        sum_frames, (forward.counts, forward.exposure, forward.background)
    )
    activity = psf.convolve(counts - background).clip(0) / psf.convolve(exposure).clip(1e-30)
    frame = FrameData(counts, exposure, background, exposure * activity + background, activity)
    filters = RegionFilters(window, mask, compute_reliability(window, exposure))
    observation, _ = filters.observe_frame(frame)
    observations = Observation._make(values[None] for values in observation)
    return ProfilePosterior(observations).compute_edge_probability()
