"""PSFs, forward operators and the pixel graph."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal, sparse

from distmcmc.model.edges import Edges
from distmcmc.model.forward import create_forward_model
from distmcmc.model.graph import label_chunk, merge_chunk_graphs
from distmcmc.model.operators import ConvolutionOperator, MatrixOperator, load_operator
from distmcmc.model.psf import Psf
from distmcmc.tiling.boxes import partition_box

IMAGE_SHAPE = (6, 7)


def create_kernel(is_separable):
    rng = np.random.default_rng(0)
    kernel = np.outer(rng.random(3), rng.random(5)) + (not is_separable) * rng.random((3, 5))
    return kernel / kernel.sum()


@pytest.fixture(params=["separable", "nonseparable", "matrix"])
def operator(request):
    if request.param == "matrix":
        matrix = sparse.random_array((20, 42), density=0.3, format="csc", rng=0)
        return MatrixOperator(matrix, IMAGE_SHAPE, data_shape=(4, 5))
    kernel = create_kernel(is_separable=request.param == "separable")
    return ConvolutionOperator(Psf.from_kernel(kernel), IMAGE_SHAPE)


@pytest.mark.parametrize("is_separable", [True, False])
def test_psf_matches_scipy_convolution(is_separable):
    kernel = create_kernel(is_separable)
    psf = Psf.from_kernel(kernel)
    image = np.random.default_rng(1).random(IMAGE_SHAPE)
    assert len(psf.factors) == 1 + is_separable
    np.testing.assert_allclose(psf.convolve(image), signal.convolve(image, kernel, "same"))
    assert ConvolutionOperator(psf, IMAGE_SHAPE).footprint_radius == (1, 2)


def test_operator_matches_its_matrix_and_its_adjoint(operator):
    rng = np.random.default_rng(1)
    image = rng.random(operator.image_shape)
    data = rng.random(operator.data_shape)
    projection = operator.apply(image)
    matrix = operator.to_matrix()
    np.testing.assert_allclose((matrix @ image.ravel()).reshape(operator.data_shape), projection)
    assert (projection * data).sum() == pytest.approx((image * operator.apply_adjoint(data)).sum())
    assert matrix.nnz <= operator.entry_count


def test_operator_serialization_round_trips(operator):
    arrays = operator.to_arrays(["y", "x"])
    loaded = load_operator(
        arrays, lambda name: arrays[name].values, operator.image_shape, operator.data_shape
    )
    assert loaded.footprint_radius == operator.footprint_radius
    np.testing.assert_allclose(loaded.to_matrix().toarray(), operator.to_matrix().toarray())


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 2**32), st.floats(0.3, 1), st.booleans())
def test_components_are_merged_across_chunks(seed, observed_fraction, has_temporal_edges):
    mask = np.random.default_rng(seed).random((3, 11, 13)) < observed_fraction
    identity = ConvolutionOperator(Psf.create_gaussian([0, 0, 0], mask.shape), mask.shape)
    zeros = np.zeros(mask.shape)
    forward = create_forward_model(zeros, mask.astype(float), zeros, identity)
    edges = Edges.create_uniform(mask.shape, (has_temporal_edges, 1, 1))
    chunks = list(partition_box(mask.shape, (2, 4, 5)))
    size = merge_chunk_graphs(chunks, [label_chunk(forward, edges, chunk) for chunk in chunks])
    subgraphs = [mask] if has_temporal_edges else list(mask)
    assert size.pixel_count == mask.sum()
    assert size.component_count == sum(ndimage.label(subgraph)[1] for subgraph in subgraphs)
