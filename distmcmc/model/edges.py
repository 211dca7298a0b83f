"""The weights γ of the edges between face neighbours in the pixel graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from distmcmc.model.arrays import SliceableArray, orient_along_axis, read_zero_padded
from distmcmc.model.forward import ForwardModel
from distmcmc.tiling.boxes import Box, Shape

#: The factor on the weight of an edge between two different labels that are taken as exact.
BOUNDARY_WEIGHT_FACTOR = 0.02


@dataclass(frozen=True, eq=False)
class Edges:
    """Edge weights, stored as the factors whose product they are.

    Attributes
    ----------
    axis_weights
        For each axis, γ of the edge from each index to the next. The last entry is 0 unless the
        axis is cyclic, in which case its edge leads to index 0. Only axis 0 may be cyclic.
    frame_scale
        (frame,): a factor on the spatial edges of each frame, if axis 0 is frames.
    temporal_difference
        For each pixel, the significant difference d in √counts to the next frame. It reduces the
        weight of that edge to γ / (1 + γ (10 d + 40 d³)). The linear term bounds the shrinkage of
        a small difference, and the cubic term nearly removes the edge at a discontinuity.
    edge_weight_factor
        A factor for each pixel. An edge is multiplied by the smaller factor of its two endpoints.
        An edge between frames is divided by it instead, if it exceeds 1.
    boundaries
        A label for each pixel. An edge between two labels is multiplied by `boundary_factor`.
    rejected_boundaries
        The labels that are read as 0, because the counts show no edge at their outline.
    """

    axis_weights: tuple[np.ndarray, ...]
    frame_scale: np.ndarray | None = None
    temporal_difference: SliceableArray | None = None
    edge_weight_factor: SliceableArray | None = None
    boundaries: SliceableArray | None = None
    boundary_factor: float = BOUNDARY_WEIGHT_FACTOR
    rejected_boundaries: tuple[int, ...] = ()

    @classmethod
    def create_uniform(cls, image_shape: Shape, weights: tuple[float, ...]) -> Edges:
        """Create edges that have one of `weights` along each axis, with no cyclic axis."""
        axis_weights = (
            np.append(np.full(length - 1, weight), 0)
            for length, weight in zip(image_shape, weights, strict=True)
        )
        return cls(tuple(axis_weights))

    @property
    def is_cyclic(self) -> bool:
        """Whether axis 0 has edges from its last index to its first."""
        return bool(self.axis_weights[0][-1])

    @property
    def effective_axis_count(self) -> float:
        """The number of axes with edges, where a mean weight below 1 counts as that fraction."""
        return sum(
            min(float(weights[:-1].mean()), 1) for weights in self.axis_weights if len(weights) > 1
        )

    def compute_weights(self, forward: ForwardModel, box: Box) -> np.ndarray:
        """Compute γ of the edge from each pixel of `box` to the next, as (axis, *box.shape).

        The result is float32. An edge has weight 0 if `forward` observes only one or neither of
        its endpoints.
        """
        axis_count = len(self.axis_weights)
        min_sensitivity = self._combine_endpoints(np.minimum, forward.compute_sensitivity, box)
        weights: np.ndarray = (min_sensitivity > 0).astype(np.float32)
        for axis, axis_weights in enumerate(self.axis_weights):
            weights[axis] *= orient_along_axis(axis_weights[box.slices[axis]], axis, axis_count)
        if self.frame_scale is not None:
            weights[1:] *= orient_along_axis(self.frame_scale[box.slices[0]], 0, axis_count)
        if self.temporal_difference is not None:
            difference = read_zero_padded(self.temporal_difference, box)
            weights[0] /= 1 + weights[0] * difference * (10 + 40 * difference * difference)
        if self.edge_weight_factor is not None:
            read_factors = partial(read_zero_padded, self.edge_weight_factor)
            factors = self._combine_endpoints(np.minimum, read_factors, box)
            if self.frame_scale is not None:
                # Larger weights between low-count frames would force them all to the same level.
                factors[0] = np.minimum(factors[0], 1 / factors[0].clip(1))
            weights *= factors
        if self.boundaries is not None:
            is_across_boundary = self._combine_endpoints(np.not_equal, self._read_labels, box)
            weights[is_across_boundary] *= self.boundary_factor
        return weights

    def _read_labels(self, box: Box) -> np.ndarray:
        assert self.boundaries is not None
        labels = read_zero_padded(self.boundaries, box)
        return np.where(np.isin(labels, self.rejected_boundaries), 0, labels)

    def _combine_endpoints(
        self, combine: np.ufunc, read_box: Callable[[Box], np.ndarray], box: Box
    ) -> np.ndarray:
        """Apply `combine` to an image's values at both ends of each edge, as (axis, *box.shape)."""
        padded_box = box.add_margin(0, 1)
        values = read_box(padded_box)
        if self.is_cyclic and box.stop[0] == len(self.axis_weights[0]):
            first_frame_box = Box((0, *padded_box.start[1:]), (1, *padded_box.stop[1:]))
            values[-1:] = read_box(first_frame_box)
        source_values = values[box.get_slices_within(padded_box)]
        combined = []
        for unit_step in np.eye(len(self.axis_weights), dtype=int):
            target_box = box.add_margin(-unit_step, unit_step)
            target_values = values[target_box.get_slices_within(padded_box)]
            combined.append(combine(source_values, target_values))
        return np.stack(combined)

    def crop_to_box(self, box: Box) -> Edges:
        """Return the edges that have both endpoints in `box`, with their arrays in memory."""

        def crop_image(image: SliceableArray | None) -> np.ndarray | None:
            return None if image is None else read_zero_padded(image, box)

        axis_weights = (
            np.append(weights[axis_slice][:-1], 0)
            for weights, axis_slice in zip(self.axis_weights, box.slices, strict=True)
        )
        return Edges(
            axis_weights=tuple(axis_weights),
            frame_scale=None if self.frame_scale is None else self.frame_scale[box.slices[0]],
            temporal_difference=crop_image(self.temporal_difference),
            edge_weight_factor=crop_image(self.edge_weight_factor),
            boundaries=crop_image(self.boundaries),
            boundary_factor=self.boundary_factor,
            rejected_boundaries=self.rejected_boundaries,
        )
