"""Convolution with a short, symmetric 1D kernel, which is what most passes of most PSFs are.

A loop over taps must load each input again for each tap. So the loop is unrolled for every radius:
inputs stay in registers, and two that have the same weight need one multiplication.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature

from distmcmc.kernels.simd import Intrinsic, TypedLowering, define_intrinsic, emit_broadcast
from distmcmc.kernels.spans import SPAN, emit_load, emit_shifted_load, emit_store

MAX_1D_RADIUS = 8
#: Consecutive vectors along a column that reuse their inputs. An offset stands for such a run.
COLUMN_RUN_LENGTH = 4

#: From a builder, a span, the stride and the radius to the input vectors of one offset.
type _InputLoader = Callable[[ir.IRBuilder, ir.Value, ir.Value, int], list[ir.Value]]


def _load_row_forward(
    builder: ir.IRBuilder, source: ir.Value, _: ir.Value, radius: int
) -> list[ir.Value]:
    """Load the vectors that start 0 to 2 `radius` pixels after `source`."""
    return [emit_shifted_load(builder, source, shift) for shift in range(2 * radius + 1)]


def _load_row_backward(
    builder: ir.IRBuilder, source: ir.Value, _: ir.Value, radius: int
) -> list[ir.Value]:
    """Load the vectors that start 2 `radius` to 0 pixels before `source`."""
    return [emit_shifted_load(builder, source, shift) for shift in range(-2 * radius, 1)]


def _load_column(
    builder: ir.IRBuilder, source: ir.Value, stride: ir.Value, radius: int
) -> list[ir.Value]:
    """Load the vectors of a run, and `radius` more at each end."""
    rows = range(-radius, COLUMN_RUN_LENGTH + radius)
    return [emit_load(builder, source, builder.mul(stride, stride.type(row))) for row in rows]


def _emit_symmetric_sum(
    builder: ir.IRBuilder, inputs: list[ir.Value], weights: list[ir.Value]
) -> ir.Value:
    """Compute the weighted sum of `inputs`. `weights` run from the first tap to the central one."""
    total = builder.fmul(inputs[len(weights) - 1], weights[-1])
    for tap, weight in enumerate(weights[:-1]):
        pair_sum = builder.fadd(inputs[tap], inputs[-1 - tap])
        term = builder.fmul(pair_sum, weight, flags=["contract"])
        total = builder.fadd(total, term, flags=["contract"])
    return total


def _define_convolution(load_inputs: _InputLoader) -> Intrinsic:
    """Define ``convolve(target, source, offsets, weights, radius, stride)``."""

    def emit_loop(
        builder: ir.IRBuilder, args: Sequence[ir.Value], offsets: ir.Value, radius: int
    ) -> None:
        target, source, _, weight_span, _, stride = args
        weights = [
            emit_broadcast(builder, builder.load(builder.gep(weight_span, [stride.type(tap)])))
            for tap in range(radius + 1)
        ]
        with cgutils.for_range(builder, offsets.nitems) as loop:
            offset = builder.load(builder.gep(offsets.data, [loop.index]))
            inputs = load_inputs(builder, builder.gep(source, [offset]), stride, radius)
            for row in range(len(inputs) - 2 * radius):
                total = _emit_symmetric_sum(builder, inputs[row : row + 2 * radius + 1], weights)
                row_offset = builder.add(offset, builder.mul(stride, stride.type(row)))
                emit_store(builder, target, row_offset, total)

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        offsets = context.make_array(signature.args[2])(context, builder, args[2])
        actual_radius = args[4]
        for radius in range(1, MAX_1D_RADIUS + 1):
            is_selected = builder.icmp_signed("==", actual_radius, actual_radius.type(radius))
            with builder.if_then(is_selected):
                emit_loop(builder, args, offsets, radius)
        return context.get_dummy_value()

    def type_call(
        _: object,
        target: types.Type,
        source: types.Type,
        offsets: types.Type,
        weights: types.Type,
        radius: types.Type,
        stride: types.Type,
    ) -> TypedLowering:
        return types.none(SPAN, SPAN, offsets, SPAN, types.intp, types.intp), lower_call

    return define_intrinsic(type_call)


convolve_row_valid = _define_convolution(_load_row_forward)
convolve_row_full = _define_convolution(_load_row_backward)
convolve_column = _define_convolution(_load_column)
