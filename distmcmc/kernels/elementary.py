"""Elementary functions of vectors, to float32 accuracy."""

import math

from distmcmc.kernels.primitives import (
    Floats,
    bitcast_to_floats,
    bitcast_to_words,
    broadcast_float,
    convert_to_floats,
    jit_inline,
    where,
)

_SIGN_MASK = 0x80000000
_SIGN_AND_EXPONENT_MASK = 0xFF800000
_SQRT_HALF_BITS = 0x3F3504F3  # 2^-1/2 as a float32.
_ROUNDING_CONSTANT = 1.5 * 2**23  # Adding this leaves a float's nearest integer in its low bits.
_LN2_HIGH = 355 / 512  # Few bits, so that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH

# Taylor coefficients, highest power first.
_ATANH_COEFFICIENTS = tuple(2 / n for n in (9, 7, 5, 3, 1))
_EXP_COEFFICIENTS = tuple(1 / math.factorial(n) for n in range(7, -1, -1))
_SIN_COEFFICIENTS = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(5, -1, -1))
_COS_COEFFICIENTS = tuple((-1) ** n / math.factorial(2 * n) for n in range(6, -1, -1))


@jit_inline
def _evaluate_polynomial(x: Floats, coefficients: tuple[float, ...]) -> Floats:
    """Evaluate a polynomial by Horner's rule."""
    value = broadcast_float(coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@jit_inline
def multiply_by_sign(value: Floats, sign_source: Floats) -> Floats:
    """Negate `value` in the lanes where `sign_source` is negative."""
    return bitcast_to_floats(bitcast_to_words(value) ^ (bitcast_to_words(sign_source) & _SIGN_MASK))


@jit_inline
def log(x: Floats) -> Floats:
    """Compute the logarithm of positive normal floats. It is exactly 0 at 1."""
    exponent_bits = (bitcast_to_words(x) - _SQRT_HALF_BITS) & _SIGN_AND_EXPONENT_MASK
    mantissa = bitcast_to_floats(bitcast_to_words(x) - exponent_bits)  # From 2^-1/2 to 2^1/2.
    s = (mantissa - 1.0) / (mantissa + 1.0)  # log(mantissa) = 2 atanh(s)
    log_power = convert_to_floats(exponent_bits) * (math.log(2) / 2**23)
    return log_power + s * _evaluate_polynomial(s * s, _ATANH_COEFFICIENTS)


@jit_inline
def compute_log_ratio(new: Floats, old: Floats) -> Floats:
    """Compute log(`new` / `old`), keeping its relative accuracy where the two are close."""
    ratio = new / old
    rounding_error = (new - old) / old - (ratio - 1.0)
    return log(ratio) + where(ratio < 2.0, rounding_error, 0.0)


@jit_inline
def exp(x: Floats) -> Floats:
    """Compute the exponential of `x` clipped to [-80, 80], by Cody-Waite range reduction."""
    x = where(x < 80.0, where(x > -80.0, x, -80.0), 80.0)
    shifted = x * (1 / math.log(2)) + _ROUNDING_CONSTANT
    exponent = shifted - _ROUNDING_CONSTANT
    remainder = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    mantissa = _evaluate_polynomial(remainder, _EXP_COEFFICIENTS)
    return bitcast_to_floats(bitcast_to_words(mantissa) + (bitcast_to_words(shifted) << 23))


@jit_inline
def compute_sin_cos(x: Floats) -> tuple[Floats, Floats]:
    """Compute the sine and the cosine of `x` in [-pi/2, pi/2]."""
    sine = x * _evaluate_polynomial(x * x, _SIN_COEFFICIENTS)
    cosine = _evaluate_polynomial(x * x, _COS_COEFFICIENTS)
    return sine, cosine
