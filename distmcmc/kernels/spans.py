"""Vector loads and stores through spans, which are pointers to float32 values.

In a kernel, ``u = get_span(array, 0)`` makes ``u[i]`` the vector that starts at flat offset ``i``.
Nothing here checks bounds: callers pad their arrays.
"""

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.context import Context
from numba.core.typing.templates import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from distmcmc.kernels.simd import (
    FLOATS,
    INT32,
    VECTOR_WIDTH,
    Intrinsic,
    TypedLowering,
    VectorType,
    define_intrinsic,
    emit_shuffle,
)
from distmcmc.kernels.target import IS_CUDA


class SpanType(types.Type):
    """The numba type of a span."""


SPAN = SpanType("Span")
register_model(SpanType)(
    lambda manager, span_type: models.PrimitiveModel(
        manager, span_type, ir.PointerType(ir.FloatType())
    )
)


def _emit_address(builder: ir.IRBuilder, span: ir.Value, offset: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(span, [offset]), ir.PointerType(FLOATS.llvm_type))


def emit_load(builder: ir.IRBuilder, span: ir.Value, offset: ir.Value) -> ir.Value:
    """Load the vector at `offset`, which need not be aligned."""
    return builder.load(_emit_address(builder, span, offset), align=4, typ=FLOATS.llvm_type)


def emit_store(builder: ir.IRBuilder, span: ir.Value, offset: ir.Value, vector: ir.Value) -> None:
    """Store `vector` at `offset`, which need not be aligned."""
    builder.store(vector, _emit_address(builder, span, offset), align=4)


def emit_invariant_load(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    """Load a scalar that no kernel modifies. The load may move across stores and barriers."""
    value = builder.load(builder.gep(pointer, [index]))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def emit_shifted_load(builder: ir.IRBuilder, span: ir.Value, offset: int) -> ir.Value:
    """Load the vector at a constant `offset` from an aligned `span`.

    Two aligned loads and a shuffle are faster than one load across two cache lines.
    """
    first_lane = offset % VECTOR_WIDTH
    if not first_lane:
        return emit_load(builder, span, INT32(offset))
    lower = emit_load(builder, span, INT32(offset - first_lane))
    upper = emit_load(builder, span, INT32(offset - first_lane + VECTOR_WIDTH))
    return emit_shuffle(builder, lower, range(first_lane, first_lane + VECTOR_WIDTH), upper)


@define_intrinsic
def get_span(_: object, source: types.Array | SpanType, offset: types.Type) -> TypedLowering | None:
    """Return the span that starts at `offset` in a contiguous float32 array or another span."""
    is_array = not isinstance(source, SpanType)
    if not isinstance(source, SpanType) and (source.dtype != types.float32 or source.layout != "C"):
        return None

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        start = context.make_array(source)(context, builder, args[0]).data if is_array else args[0]
        return builder.gep(start, [args[1]])

    return SPAN(source, types.intp), lower_call


@define_intrinsic
def get_pointer(_: object, array: types.Array) -> TypedLowering | None:
    """Return a contiguous array's pointer, whose accesses do not test for a negative index."""
    if array.layout != "C":
        return None

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), lower_call


@define_intrinsic
def prefetch(_: object, source: types.Type, offset: types.Type) -> TypedLowering:
    """Prefetch ``source[offset]`` into the L2 cache. An `offset` out of bounds is safe."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        if IS_CUDA:  # A GPU hides the latency by running other warps.
            return context.get_dummy_value()
        address = builder.gep(args[0], [args[1]])
        function_type = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, INT32(0), INT32(2), INT32(1)])  # Read, locality, data.
        return context.get_dummy_value()

    return types.none(SPAN, types.intp), lower_call


def _define_shifted_load(shift: int) -> Intrinsic:
    """Define ``load(source, i)``, which returns ``source[i + shift]`` for an aligned ``i``."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return emit_shifted_load(builder, builder.gep(args[0], [args[1]]), shift)

    return define_intrinsic(lambda _, source, offset: (FLOATS(SPAN, types.intp), lower_call))


load_previous = _define_shifted_load(-1)
load_next = _define_shifted_load(1)


def _type_load(_: Context) -> Callable[..., Signature | None]:
    return lambda source, offset: FLOATS(SPAN, types.intp) if source == SPAN else None


def _type_store(_: Context) -> Callable[..., Signature | None]:
    signature = types.none(SPAN, types.intp, FLOATS)
    return lambda target, offset, vector: signature if target == SPAN else None


def _lower_load(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    return emit_load(builder, *args)


def _lower_store(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    emit_store(builder, *args)
    return context.get_dummy_value()


type_callable(operator.getitem)(_type_load)
type_callable(operator.setitem)(_type_store)
lower_builtin(operator.getitem, SpanType, types.intp)(_lower_load)
lower_builtin(operator.setitem, SpanType, types.intp, VectorType)(_lower_store)
