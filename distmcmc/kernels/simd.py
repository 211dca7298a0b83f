"""SIMD vectors of `VECTOR_WIDTH` numbers as numba types, independent of the auto-vectorizer.

In a kernel, Python's operators act lane by lane, and scalars are broadcast to every lane. A loop
has no scalar tail that could round differently, which is why draws do not depend on the tiling.
On CUDA, a thread's vector has a single lane.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen, config
from numba.core.base import BaseContext
from numba.core.typing.templates import Signature
from numba.extending import lower_builtin, models, register_model, type_callable

from distmcmc.kernels.target import IS_CUDA

# For annotations only: these values exist inside compiled code alone.
type Floats = Any  # A vector of float32.
type Words = Any  # A vector of uint32.
type Span = Any  # A pointer to float32 values: see `spans`.

type Emitter = Callable[..., ir.Value]  # From an IR builder and operands to the result.
type Lowering = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value]
type TypedLowering = tuple[Signature, Lowering]  # What the definition of an intrinsic returns.
type Intrinsic = Callable[..., Any]

INT32 = ir.IntType(32)


def define_intrinsic(definition: Callable[..., TypedLowering | None]) -> Intrinsic:
    """Apply `numba.extending.intrinsic`, whose stubs count the typing context as an argument."""
    return extending.intrinsic(definition)


def _detect_vector_width() -> int:
    """Return the floats in a register. Narrower registers than AVX's take a vector in two."""
    features = getattr(config, "CPU_FEATURES")  # noqa: B009  (numba's stubs lack it.)
    if features is None:
        features = codegen.get_host_cpu_features()
    return 16 if "+avx512f" in features else 8


#: The floats that one thread processes at once.
VECTOR_WIDTH = 1 if IS_CUDA else _detect_vector_width()
#: The consecutive pixels that one offset of a region stands for, on CUDA and on this target.
CUDA_LANE_COUNT = 8
LANE_COUNT = CUDA_LANE_COUNT if IS_CUDA else VECTOR_WIDTH
#: The largest lane count of any target. The rows of a block are multiples of it.
MAX_LANE_COUNT = 16

# "contract" allows fused multiply-adds, and no other rewriting. On CUDA the choice of them could
# differ between two specializations of a kernel, and would make draws depend on the launch shape.
_FLOAT_FLAGS = [] if IS_CUDA else ["contract"]


class VectorType(types.Type):
    """The numba type of a vector, with the type of one lane and the LLVM type of all lanes."""

    def __init__(self, name: str, scalar_type: types.Type, llvm_lane_type: ir.Type) -> None:
        self.scalar_type = scalar_type
        self.llvm_type = ir.VectorType(llvm_lane_type, VECTOR_WIDTH)
        super().__init__(name)


FLOATS = VectorType("Floats", types.float32, ir.FloatType())
_WORDS = VectorType("Words", types.uint32, INT32)
_MASK = VectorType("Mask", types.boolean, ir.IntType(1))
register_model(VectorType)(
    lambda manager, vector_type: models.PrimitiveModel(manager, vector_type, vector_type.llvm_type)
)


def emit_shuffle(
    builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int], second: ir.Value | None = None
) -> ir.Value:
    """Select `lanes` from the concatenation of `vector` and `second`."""
    mask = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, second or vector, mask)


def emit_broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Copy `scalar` to every lane."""
    zeros = ir.VectorType(scalar.type, VECTOR_WIDTH)(None)
    return emit_shuffle(
        builder, builder.insert_element(zeros, scalar, INT32(0)), [0] * VECTOR_WIDTH
    )


def _emit_cast_to_vector(
    context: BaseContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    value_type: types.Type,
    vector_type: VectorType,
) -> ir.Value:
    """Return a vector unchanged, and cast and broadcast a scalar."""
    if isinstance(value_type, VectorType):
        return value
    scalar = context.cast(builder, value, value_type, vector_type.scalar_type)
    return emit_broadcast(builder, scalar)


def _emit_llvm_call(builder: ir.IRBuilder, name: str, vector: ir.Value) -> ir.Value:
    """Call the unary LLVM intrinsic `name` on a vector of floats."""
    function_type = ir.FunctionType(vector.type, [vector.type])
    full_name = f"llvm.{name}.v{VECTOR_WIDTH}f32"
    function = cgutils.get_or_insert_function(builder.module, function_type, full_name)
    return builder.call(function, [vector])


def _register_binary_operator(
    function: Callable[..., object],
    emitters: dict[VectorType, Emitter],
    result_type: VectorType | None = None,
) -> None:
    """Overload `function` for two vectors, or a vector and a scalar, of the types in `emitters`."""

    def find_vector_type(*operand_types: types.Type) -> VectorType | None:
        candidates = (operand for operand in operand_types if isinstance(operand, VectorType))
        return next((candidate for candidate in candidates if candidate in emitters), None)

    def infer_result_type(left: types.Type, right: types.Type) -> VectorType | None:
        vector_type = find_vector_type(left, right)
        return vector_type and (result_type or vector_type)

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        vector_type = find_vector_type(*signature.args)
        assert vector_type is not None
        operands = [
            _emit_cast_to_vector(context, builder, value, value_type, vector_type)
            for value, value_type in zip(args, signature.args, strict=True)
        ]
        return emitters[vector_type](builder, *operands)

    type_callable(function)(lambda _: infer_result_type)
    lower_builtin(function, VectorType, VectorType)(lower_call)
    lower_builtin(function, VectorType, types.Number)(lower_call)
    lower_builtin(function, types.Number, VectorType)(lower_call)


def _register_arithmetic(instruction: str, *functions: Callable[..., object]) -> None:
    """Overload `functions` by the LLVM instruction `instruction`, or its floating-point form."""

    def emit_float(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        return getattr(builder, "f" + instruction)(left, right, flags=_FLOAT_FLAGS)

    emit_word = getattr(ir.IRBuilder, instruction, ir.IRBuilder.udiv)
    for function in functions:
        _register_binary_operator(function, {FLOATS: emit_float, _WORDS: emit_word})


def _register_comparison(symbol: str, function: Callable[..., object]) -> None:
    def emit_comparison(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        return builder.fcmp_ordered(symbol, left, right)

    _register_binary_operator(function, {FLOATS: emit_comparison}, _MASK)


_register_arithmetic("add", operator.add, operator.iadd)
_register_arithmetic("sub", operator.sub, operator.isub)
_register_arithmetic("mul", operator.mul, operator.imul)
_register_arithmetic("div", operator.truediv)
_register_comparison("<", operator.lt)
_register_comparison(">", operator.gt)
_register_binary_operator(operator.and_, {_WORDS: ir.IRBuilder.and_})
_register_binary_operator(operator.xor, {_WORDS: ir.IRBuilder.xor})
_register_binary_operator(operator.lshift, {_WORDS: ir.IRBuilder.shl})
_register_binary_operator(operator.rshift, {_WORDS: ir.IRBuilder.lshr})


def _define_unary(operand_type: VectorType, result_type: types.Type, emit: Emitter) -> Intrinsic:
    """Define an intrinsic of one vector, which ``emit(builder, vector)`` generates."""

    def type_call(_: object, vector: types.Type) -> TypedLowering:
        return result_type(operand_type), lambda _, builder, __, args: emit(builder, args[0])

    return define_intrinsic(type_call)


def _emit_lane_sum(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Add the lanes in float64 by a tree reduction."""
    vector = builder.fpext(vector, ir.VectorType(ir.DoubleType(), VECTOR_WIDTH))
    while half_count := vector.type.count // 2:
        lower_half = emit_shuffle(builder, vector, range(half_count))
        upper_half = emit_shuffle(builder, vector, range(half_count, 2 * half_count))
        vector = builder.fadd(lower_half, upper_half)
    return builder.extract_element(vector, INT32(0))


sqrt = _define_unary(FLOATS, FLOATS, lambda builder, x: _emit_llvm_call(builder, "sqrt", x))
fabs = _define_unary(FLOATS, FLOATS, lambda builder, x: _emit_llvm_call(builder, "fabs", x))
bitcast_to_words = _define_unary(
    FLOATS, _WORDS, lambda builder, x: builder.bitcast(x, _WORDS.llvm_type)
)
bitcast_to_floats = _define_unary(
    _WORDS, FLOATS, lambda builder, x: builder.bitcast(x, FLOATS.llvm_type)
)
#: Convert words, read as signed integers, to floats.
convert_to_floats = _define_unary(
    _WORDS, FLOATS, lambda builder, x: builder.sitofp(x, FLOATS.llvm_type)
)
#: Sum the lanes in float64, always in the same order.
sum_lanes = _define_unary(FLOATS, types.float64, _emit_lane_sum)
get_first_float = _define_unary(
    FLOATS, types.float32, lambda builder, x: builder.extract_element(x, INT32(0))
)
get_first_word = _define_unary(
    _WORDS, types.uint32, lambda builder, x: builder.extract_element(x, INT32(0))
)


def _define_broadcast(vector_type: VectorType) -> Intrinsic:
    """Define an intrinsic that copies a scalar to every lane of a `vector_type`."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return _emit_cast_to_vector(context, builder, args[0], signature.args[0], vector_type)

    return define_intrinsic(lambda _, scalar: (vector_type(scalar), lower_call))


broadcast_float = _define_broadcast(FLOATS)
broadcast_word = _define_broadcast(_WORDS)


@define_intrinsic
def get_lane_indices(_: object) -> TypedLowering:
    """Return the words 0, 1, ..., `VECTOR_WIDTH` - 1."""
    return _WORDS(), lambda *_: _WORDS.llvm_type(list(range(VECTOR_WIDTH)))


@define_intrinsic
def where(_: object, mask: types.Type, if_true: types.Type, if_false: types.Type) -> TypedLowering:
    """Select `if_true` in the lanes where the comparison `mask` holds, and `if_false` elsewhere."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        choices = [
            _emit_cast_to_vector(context, builder, args[index], signature.args[index], FLOATS)
            for index in (1, 2)
        ]
        return builder.select(args[0], *choices)

    return FLOATS(_MASK, if_true, if_false), lower_call


@define_intrinsic
def multiply_high(_: object, left: types.Type, right: types.Type) -> TypedLowering:
    """Return the upper 32 bits of each lane's 64-bit product."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        wide_type = ir.VectorType(ir.IntType(64), VECTOR_WIDTH)
        product = builder.mul(*(builder.zext(operand, wide_type) for operand in args))
        return builder.trunc(
            builder.lshr(product, wide_type([32] * VECTOR_WIDTH)), _WORDS.llvm_type
        )

    return _WORDS(_WORDS, _WORDS), lower_call
