"""Iteration over the regions of a block, by all the threads that share it."""

from collections.abc import Iterable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.imputils import RefType, iternext_impl
from numba.core.types.common import SimpleIterableType, SimpleIteratorType
from numba.core.typing.templates import Signature
from numba.extending import lower_builtin, models, register_model
from numpy.typing import NDArray

from distmcmc.kernels import primitives
from distmcmc.kernels.layout import BlockBuffers, BufferLayout, VectorOffsets
from distmcmc.kernels.primitives import (
    get_scratch_span,
    get_thread_count,
    get_thread_index,
    jit_inline,
)
from distmcmc.kernels.simd import LANE_COUNT, VECTOR_WIDTH, TypedLowering, define_intrinsic
from distmcmc.kernels.spans import emit_invariant_load

_THREADS_PER_VECTOR = LANE_COUNT // VECTOR_WIDTH
_OFFSET_TYPE = types.int32 if _THREADS_PER_VECTOR > 1 else types.int64
_ITEM_TYPE = types.UniTuple(types.intp, 3)


class _RegionIteratorType(SimpleIteratorType):
    pass


class _RegionType(SimpleIterableType):
    pass


_ITERATOR = _RegionIteratorType("RegionIterator", _ITEM_TYPE)
_REGION = _RegionType("Region", _ITERATOR)
_REGION_FIELDS = [
    ("buffer_offsets", types.CPointer(_OFFSET_TYPE)),
    ("tile_offsets", types.CPointer(_OFFSET_TYPE)),
    ("random_offsets", types.CPointer(_OFFSET_TYPE)),
    ("vector_count", _OFFSET_TYPE),
    ("thread_index", _OFFSET_TYPE),
    ("thread_count", _OFFSET_TYPE),
]
_ITERATOR_FIELDS = [("region", _REGION), ("vector", types.EphemeralPointer(_OFFSET_TYPE))]
register_model(_RegionType)(lambda manager, kind: models.StructModel(manager, kind, _REGION_FIELDS))
register_model(_RegionIteratorType)(
    lambda manager, kind: models.StructModel(manager, kind, _ITERATOR_FIELDS)
)


@define_intrinsic
def _create_region(
    _: object,
    offsets: types.NamedTuple,
    region: types.Type,
    thread_index: types.Type,
    thread_count: types.Type,
) -> TypedLowering:
    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        def get_data(field: str) -> ir.Value:
            index = offsets.fields.index(field)
            array = builder.extract_value(args[0], index)
            return context.make_array(offsets[index])(context, builder, array).data

        bounds = builder.gep(get_data("region_bounds"), [builder.add(args[1], args[1])])
        start = emit_invariant_load(builder, bounds, args[1].type(0))
        stop = emit_invariant_load(builder, bounds, args[1].type(1))
        result = context.make_helper(builder, _REGION)
        result.buffer_offsets = builder.gep(get_data("buffer_offsets"), [start])
        result.tile_offsets = builder.gep(get_data("tile_offsets"), [start])
        result.random_offsets = builder.gep(get_data("random_offsets"), [start])
        result.vector_count = builder.sub(stop, start)
        result.thread_index = args[2]
        result.thread_count = args[3]
        return result._getvalue()

    return _REGION(offsets, types.intp, _OFFSET_TYPE, _OFFSET_TYPE), lower_call


def _lower_getiter(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    thread = context.make_helper(builder, _REGION, args[0]).thread_index
    iterator = context.make_helper(builder, _ITERATOR)
    iterator.region = args[0]
    first_vector = builder.udiv(thread, thread.type(_THREADS_PER_VECTOR))
    iterator.vector = cgutils.alloca_once_value(builder, first_vector)
    return iterator._getvalue()


def _lower_iternext(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    args: Sequence[ir.Value],
    result: ir.Value,
) -> None:
    iterator = context.make_helper(builder, _ITERATOR, args[0])
    region = context.make_helper(builder, _REGION, iterator.region)
    vector = builder.load(iterator.vector)
    is_valid = builder.icmp_signed("<", vector, region.vector_count)
    result.set_valid(is_valid)
    with builder.if_then(is_valid):
        threads_per_vector = vector.type(_THREADS_PER_VECTOR)
        lane = builder.urem(region.thread_index, threads_per_vector)
        starts = [
            emit_invariant_load(builder, region.buffer_offsets, vector),
            emit_invariant_load(builder, region.tile_offsets, vector),
            emit_invariant_load(builder, region.random_offsets, vector),
        ]
        values = [
            context.cast(builder, builder.add(start, lane), _OFFSET_TYPE, types.intp)
            for start in starts
        ]
        result.yield_(context.make_tuple(builder, _ITEM_TYPE, values))
        step = builder.udiv(region.thread_count, threads_per_vector)
        builder.store(builder.add(vector, step, flags=["nsw"]), iterator.vector)


lower_builtin("getiter", _RegionType)(_lower_getiter)
lower_builtin("iternext", _RegionIteratorType)(iternext_impl(RefType.UNTRACKED)(_lower_iternext))


@jit_inline
def iterate_region(offsets: VectorOffsets, region: int) -> Iterable[tuple[int, int, int]]:
    """Wait for the job's other threads, and iterate over this thread's vectors of `region`.

    Each item is (i, j, k): the offsets in a buffer, in a `BlockView` and in the random numbers.
    """
    primitives.synchronize_threads()
    vectors: Iterable[tuple[int, int, int]] = _create_region(
        offsets, region, get_thread_index(), get_thread_count()
    )
    return vectors


@jit_inline
def count_random_numbers(offsets: VectorOffsets, region: int) -> int:
    """Return the length of the random numbers that the vectors of `region` read."""
    return int(offsets.random_offsets[offsets.region_bounds[region, 1] - 1] + LANE_COUNT)


@jit_inline
def iterate_range(start: int, stop: int) -> range:
    """Iterate over this thread's vectors of the consecutive pixels from `start` to `stop`."""
    return range(start + VECTOR_WIDTH * get_thread_index(), stop, VECTOR_WIDTH * get_thread_count())


@jit_inline
def get_buffers(scratch: NDArray[np.float32], layout: BufferLayout) -> BlockBuffers:
    """Locate the named buffers, whose starts are in the order of the fields of `BlockBuffers`."""
    starts = layout.buffer_starts
    return BlockBuffers(
        u=get_scratch_span(scratch, starts[0]),
        u_next=get_scratch_span(scratch, starts[1]),
        precision=get_scratch_span(scratch, starts[2]),
        momentum=get_scratch_span(scratch, starts[3]),
        step_over_mass=get_scratch_span(scratch, starts[4]),
        initial_force=get_scratch_span(scratch, starts[5]),
        theta=get_scratch_span(scratch, starts[6]),
        normal=get_scratch_span(scratch, starts[7]),
        uniform=get_scratch_span(scratch, starts[8]),
        counts=get_scratch_span(scratch, starts[9]),
        gain=get_scratch_span(scratch, starts[10]),
        initial_rate=get_scratch_span(scratch, starts[11]),
        data=get_scratch_span(scratch, starts[12]),
        read=get_scratch_span(scratch, starts[13]),
        convolution_input=get_scratch_span(scratch, starts[14]),
        scratch=scratch,
    )
