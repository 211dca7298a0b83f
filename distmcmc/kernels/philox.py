"""Counter-based random numbers: a pure function of (seed, chain, sweep, block, stream, position).

The generator is Philox4x32-7 of Salmon, Moraes, Dror and Shaw (SC 2011).
"""

import math
from typing import NamedTuple

from distmcmc.kernels.elementary import compute_sin_cos, log, multiply_by_sign
from distmcmc.kernels.primitives import (
    Floats,
    Span,
    Words,
    bitcast_to_floats,
    broadcast_word,
    convert_to_floats,
    get_first_word,
    get_lane_indices,
    jit_function,
    jit_inline,
    multiply_high,
    sqrt,
    synchronize_threads,
)
from distmcmc.kernels.regions import iterate_range
from distmcmc.kernels.simd import MAX_LANE_COUNT

_ROUND_COUNT = 7
# One counter gives the numbers of four positions that are MAX_LANE_COUNT apart, and is equal to the
# first of them. So the number at a position does not depend on the target's vector width.
_WORD_STRIDE = MAX_LANE_COUNT
_GROUP_SIZE = 4 * _WORD_STRIDE

# Independent streams of one key.
HYPERPARAMETER_STREAM = 0
STATISTICS_STREAM = 1
LABEL_STREAM = 2
MOMENTUM_STREAM = 3
TRAJECTORY_STREAM = 4
SCALING_STREAM = 5
EDGE_NORMAL_STREAM = 8  # Plus the axis.
EDGE_UNIFORM_STREAM = 16  # Plus the axis.

type FourWords = tuple[Words, Words, Words, Words]


class RandomKey(NamedTuple):
    """What identifies the random numbers of one update, however the image is tiled."""

    seed: int
    chain_id: int
    sweep_index: int
    block_id: int


@jit_inline
def apply_philox(x0: Words, x1: Words, x2: Words, x3: Words, seed: int) -> FourWords:
    """Map a counter of four words and a 64-bit `seed` to four random words."""
    key_low = broadcast_word(seed)
    key_high = broadcast_word(seed >> 32)
    multiplier_0 = broadcast_word(0xD2511F53)
    multiplier_2 = broadcast_word(0xCD9E8D57)
    for _ in range(_ROUND_COUNT):
        next_x0 = multiply_high(multiplier_2, x2) ^ x1 ^ key_low
        x1 = multiplier_2 * x2
        x2 = multiply_high(multiplier_0, x0) ^ x3 ^ key_high
        x3 = multiplier_0 * x0
        x0 = next_x0
        key_low = key_low + 0x9E3779B9
        key_high = key_high + 0xBB67AE85
    return x0, x1, x2, x3


@jit_inline
def _generate_words(key: RandomKey, stream: int, counter: Words) -> FourWords:
    return apply_philox(
        counter,
        broadcast_word(key.block_id),
        broadcast_word(key.sweep_index),
        broadcast_word(key.chain_id << 8 | stream),
        key.seed,
    )


@jit_inline
def _convert_to_uniform(bits: Words) -> Floats:
    """Map random words to the open interval (0, 1)."""
    return (convert_to_floats(bits >> 9) + 0.5) * 2.0**-23


@jit_inline
def _convert_to_normals(radius_bits: Words, angle_bits: Words) -> tuple[Floats, Floats]:
    """Apply the Box-Muller transform, with an angle in the right half plane and a random sign."""
    radius = sqrt(-2.0 * log((convert_to_floats(radius_bits >> 1) + 0.5) * 2.0**-31))
    sine, cosine = compute_sin_cos((_convert_to_uniform(angle_bits) - 0.5) * math.pi)
    return radius * sine, multiply_by_sign(radius * cosine, bitcast_to_floats(angle_bits << 31))


@jit_inline
def _iterate_counters(count: int) -> range:
    """Wait for the readers of earlier numbers, and enumerate the counters for `count` numbers."""
    synchronize_threads()
    return iterate_range(0, (count + _GROUP_SIZE - 1) // _GROUP_SIZE * _WORD_STRIDE)


@jit_inline
def _get_first_position(counter_index: int) -> int:
    return 4 * counter_index - 3 * (counter_index & _WORD_STRIDE - 1)


@jit_function
def fill_uniform(target: Span, count: int, key: RandomKey, stream: int) -> None:
    """Fill `count` floats of `target`, rounded up to a multiple of 64, with uniforms in (0, 1)."""
    for counter_index in _iterate_counters(count):
        position = _get_first_position(counter_index)
        for index, bits in enumerate(_generate_words(key, stream, get_lane_indices() + position)):
            target[position + index * _WORD_STRIDE] = _convert_to_uniform(bits)


@jit_function
def fill_normal(target: Span, count: int, key: RandomKey, stream: int) -> None:
    """Fill `count` floats of `target`, rounded up to a multiple of 64, with standard normals."""
    for counter_index in _iterate_counters(count):
        position = _get_first_position(counter_index)
        x0, x1, x2, x3 = _generate_words(key, stream, get_lane_indices() + position)
        target[position], target[position + _WORD_STRIDE] = _convert_to_normals(x0, x1)
        position += 2 * _WORD_STRIDE
        target[position], target[position + _WORD_STRIDE] = _convert_to_normals(x2, x3)


@jit_function
def draw_uniform(key: RandomKey, stream: int, position: int) -> float:
    """Draw one float64 in (0, 1), which is the same in every thread."""
    bits = _generate_words(key, stream, broadcast_word(position))[0]
    return (get_first_word(bits) + 0.5) * 2.0**-32
