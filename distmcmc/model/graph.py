"""Connected-component labelling of the pixel graph, one chunk at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

from distmcmc.model.edges import Edges
from distmcmc.model.forward import ForwardModel
from distmcmc.tiling.boxes import Box


class ChunkGraph(NamedTuple):
    """The components of one chunk, and their labels (from 1) on its faces.

    Attributes
    ----------
    pixel_count, component_count
        The number of observed pixels, and of the connected components that they form.
    first_faces, last_faces
        For each axis, the flattened labels on the first and the last face. A label on the last
        face is 0 unless an edge leaves the chunk there. A constant face has length 1.
    """

    pixel_count: int
    component_count: int
    first_faces: list[np.ndarray]
    last_faces: list[np.ndarray]


class GraphSize(NamedTuple):
    """The number of observed pixels, and of the connected components that they form."""

    pixel_count: int
    component_count: int


def label_chunk(forward: ForwardModel, edges: Edges, chunk: Box) -> ChunkGraph:
    """Label the connected components of the subgraph inside `chunk`."""
    is_observed = forward.compute_sensitivity(chunk) > 0
    has_edge = edges.compute_weights(forward, chunk) > 0
    axes = range(is_observed.ndim)
    # With pixels at the even indices of a doubled grid, and edges between them, the components
    # of the graph are the components of a binary image.
    pixel_slices = (slice(None, None, 2),) * is_observed.ndim
    doubled_grid = np.zeros(2 * np.array(is_observed.shape), bool)
    doubled_grid[pixel_slices] = is_observed
    for axis in axes:
        edge_slices = (*pixel_slices[:axis], slice(1, None, 2), *pixel_slices[axis + 1 :])
        doubled_grid[edge_slices] = has_edge[axis]
    labels, component_count = ndimage.label(doubled_grid)
    labels = labels[pixel_slices]
    return ChunkGraph(
        pixel_count=int(is_observed.sum()),
        component_count=component_count,
        first_faces=[_compress_face(labels.take(0, axis)) for axis in axes],
        last_faces=[_compress_face((labels * has_edge[axis]).take(-1, axis)) for axis in axes],
    )


def _compress_face(face: np.ndarray) -> np.ndarray:
    return face.ravel()[:1].copy() if face.min() == face.max() else face.ravel()


def merge_chunk_graphs(chunks: Sequence[Box], graphs: Sequence[ChunkGraph]) -> GraphSize:
    """Merge the components of adjacent `chunks`, which partition the image in C order."""
    image_shape = chunks[-1].stop
    label_offsets = np.cumsum([0, *(graph.component_count for graph in graphs)])
    index_by_start = {chunk.start: index for index, chunk in enumerate(chunks)}
    component_pairs = [np.empty((2, 0), int)]
    for index, chunk in enumerate(chunks):
        for axis, last_face in enumerate(graphs[index].last_faces):
            if not last_face.any():
                continue
            next_start = chunk.stop[axis] % image_shape[axis]  # A cyclic axis wraps to 0.
            next_index = index_by_start[(*chunk.start[:axis], next_start, *chunk.start[axis + 1 :])]
            next_face = graphs[next_index].first_faces[axis]
            label_pairs = np.stack(np.broadcast_arrays(last_face, next_face))
            label_pairs = label_pairs[:, label_pairs[0] > 0]
            component_pairs.append(label_pairs - 1 + label_offsets[[index, next_index], None])
    rows, columns = np.concatenate(component_pairs, axis=1)
    node_count = label_offsets[-1]
    adjacency = sparse.coo_array((np.ones(len(rows)), (rows, columns)), (node_count, node_count))
    component_count, _ = connected_components(adjacency, directed=False)
    return GraphSize(sum(graph.pixel_count for graph in graphs), int(component_count))
