"""numba intrinsics for the operations that only a CUDA thread block has.

Most call an external LLVM function named ``simt_*``. `kernels.cuda.ptx` and `kernels.cuda.emulator`
each link their own definitions, so the GPU and the emulator run the same compiled formulas.
"""

from collections.abc import Sequence

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature

from distmcmc.kernels.simd import FLOATS, Intrinsic, TypedLowering, define_intrinsic
from distmcmc.kernels.spans import SPAN, emit_invariant_load


def _define_external(name: str, signature: Signature) -> Intrinsic:
    """Define an intrinsic that calls the function ``simt_<name>``, with at most one argument."""
    symbol = f"simt_{name}"

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        binding.add_symbol(symbol, 1)  # numba links its host code, which is never executed.
        is_void = signature.return_type == types.none
        return_type = ir.VoidType() if is_void else context.get_value_type(signature.return_type)
        function_type = ir.FunctionType(return_type, [argument.type for argument in args])
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        result = builder.call(function, args)
        return context.get_dummy_value() if is_void else result

    if signature.args:
        return define_intrinsic(lambda _, argument: (signature, lower_call))
    return define_intrinsic(lambda _: (signature, lower_call))


read_thread_index = _define_external("thread_index", types.int64())
read_thread_count = _define_external("thread_count", types.int64())
read_block_index = _define_external("block_index", types.int64())
read_block_count = _define_external("block_count", types.int64())
wait_at_barrier = _define_external("barrier", types.none())
#: Sum an int64 over the 32 threads of a warp. All threads of the block must call it.
sum_over_warp = _define_external("warp_sum", types.int64(types.int64))
#: The thread block's dynamic shared memory.
get_shared_span = _define_external("shared_floats", SPAN())
#: SHARED_INTEGER_COUNT int64 values in the thread block's shared memory.
get_shared_integers = _define_external("shared_integers", types.CPointer(types.int64)())

SHARED_INTEGER_COUNT = 100


@define_intrinsic
def fetch_and_add(
    _: object, array: types.Array, index: types.Type, value: types.Type
) -> TypedLowering:
    """Atomically add `value` to an element of a contiguous int64 `array`. Return its old value."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), args[2], "monotonic")

    return types.int64(array, types.intp, types.int64), lower_call


@define_intrinsic
def load_invariant(_: object, array: types.Array, index: types.Type) -> TypedLowering:
    """Load an element of a contiguous `array` that no kernel modifies."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        data = context.make_array(array)(context, builder, args[0]).data
        return emit_invariant_load(builder, data, args[1])

    return array.dtype(array, types.intp), lower_call


@define_intrinsic
def multiply_add(
    _: object, left: types.Type, right: types.Type, addend: types.Type
) -> TypedLowering:
    """Compute ``left * right + addend`` with a single rounding."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        function_type = ir.FunctionType(FLOATS.llvm_type, [FLOATS.llvm_type] * 3)
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.fma.v1f32")
        return builder.call(function, args)

    return FLOATS(FLOATS, FLOATS, FLOATS), lower_call
