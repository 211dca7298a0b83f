"""The arrays of a tile and of a sweep that kernels read and write, and their rows and columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.philox import RandomKey
from distmcmc.kernels.primitives import Floats, Span, get_span, jit_inline, prefetch

# Rows of TileArrays.constants. Two optional rows follow: the smoothing gain, and the field of view.
COUNTS = 0
GAIN = 1  # Expected counts for each unit of blurred activity.
BACKGROUND_OVER_GAIN = 2
LIKELIHOOD_CURVATURE = 3  # 0 for a dropped pixel.
LABEL_BIAS = 4  # Added to the log odds of θ = 1, to fix known labels.
EDGE_WEIGHT = 5  # Plus the axis: γ of the edge to the next pixel.

# Rows of TileArrays.chain_rows. Those before ACTIVITY are a checkpoint's rows, in stored order.
U = 0
SCALING_CENTRE = 1
MOMENT_REFERENCE = 2  # x at the last reset of the three sums that follow.
DEVIATION_SUM = 3  # Of x - MOMENT_REFERENCE.
SQUARED_DEVIATION_SUM = 4
THETA_SUM = 5
ACTIVITY = 6  # x after the last sweep.
CHAIN_ROW_COUNT = 7
SCALING_PROPOSAL = ACTIVITY  # The row is recomputed at the end of each sweep.
NEXT_SCALING_CENTRE = MOMENT_REFERENCE  # The sums are not used in warm-up.

# Columns of TileArrays.block_statistics, which are summed over all blocks.
LAPLACE_COUNT = 0  # Pixels with θ = 1.
S1_SUM = 1  # Over the pixels with θ = 1.
S2_SUM = 2  # Over the pixels with θ = 0.
TOTAL_ACTIVITY = 3
BLOCK_COUNT = 4
ACCEPTANCE_PROBABILITY = 5
STEP_SIZE = 6
LOG_LIKELIHOOD_CHANGE = 7
LOG_PRIOR_CHANGE = 8
STATISTIC_COUNT = 9

# Columns of SweepParameters.hyperparameters, in stored order.
TAU_L = 0
TAU_G = 1
RHO = 2
LOG_ODDS = 3  # Of θ = 1 at a pixel that equals all its neighbours.
CENTRED_LOG_SCALE = 4  # The log of the factor that the next centred scaling move proposes.
GLOBAL_LOG_SCALE = 5  # The same for the next global scaling move.
HYPERPARAMETER_COLUMN_COUNT = 6

# Columns of SweepParameters.scaling_moves.
SCALE_MINUS_ONE = 0  # Rounded to float32: over many pixels, any other rounding would bias the test.
SCALING_PROBABILITY = 1  # Of acceptance.
IS_SCALING_ACCEPTED = 2
SCALING_COLUMN_COUNT = 3

# Columns of TileArrays.blocks.
BLOCK_OFFSET = 0  # Of its first pixel in a row of the tile's arrays.
BLOCK_SHAPE_INDEX = 1  # Into BufferLayout.region_bounds.
BLOCK_ID = 2  # Its index on the global grid.

#: Log odds that make a label deterministic.
MAX_LOG_ODDS = 1e30

_PREFETCH_DISTANCE = 64  # pixels


class TileArrays(NamedTuple):
    """A tile with its halo, flattened and padded with dropped pixels."""

    strides: tuple[int, ...]
    is_squared: bool  # Whether the activity is u², and not u.
    constants: NDArray[np.float32]  # (rows, pixels)
    chain_rows: NDArray[np.float32]  # (chains, CHAIN_ROW_COUNT, pixels)
    blocks: NDArray[np.int64]  # (blocks, 3): those of even sweeps, then those of odd sweeps
    step_sizes: NDArray[np.float32]  # (chains, blocks): of the leapfrog integrator
    block_statistics: NDArray[np.float64]  # (chains, blocks, STATISTIC_COUNT)


class SweepParameters(NamedTuple):
    """What keys the random numbers of one sweep, and the chains' hyperparameters."""

    seed: int
    sweep_index: int
    chain_ids: NDArray[np.int64]  # (chains,)
    hyperparameters: NDArray[np.float64]  # (chains, HYPERPARAMETER_COLUMN_COUNT)
    scaling_moves: NDArray[np.float64]  # (chains, SCALING_COLUMN_COUNT)


class BlockView(NamedTuple):
    """One chain's arrays in the tile, from the first pixel of a block on."""

    strides: tuple[int, ...]
    row_stride: int  # The distance between two rows of constants, or of a chain.
    is_squared: bool
    u: Span
    constants: Span


@jit_inline
def get_block_view(arrays: TileArrays, chain: int, block: int) -> BlockView:
    """Return the view of one chain at one block. Both indices are local to the tile."""
    offset = arrays.blocks[block, BLOCK_OFFSET]
    u = get_span(arrays.chain_rows[chain], offset)
    constants = get_span(arrays.constants, offset)
    return BlockView(arrays.strides, arrays.constants.shape[1], arrays.is_squared, u, constants)


@jit_inline
def get_constant_row(view: BlockView, row: int) -> Span:
    """Return a row of the constants, from the block's first pixel on."""
    return get_span(view.constants, row * view.row_stride)


@jit_inline
def get_chain_row(view: BlockView, row: int) -> Span:
    """Return a row of the chain's state, from the block's first pixel on."""
    return get_span(view.u, row * view.row_stride)


@jit_inline
def create_random_key(sweep: SweepParameters, chain: int, block_id: int) -> RandomKey:
    """Create the key of the worker's chain with local index `chain`, for one block."""
    return RandomKey(sweep.seed, sweep.chain_ids[chain], sweep.sweep_index, block_id)


@jit_inline
def load_with_prefetch(source: Span, j: int) -> Floats:
    """Load from the tile, and prefetch for later blocks.

    A block's rows are too short for the hardware prefetcher.
    """
    prefetch(source, j + _PREFETCH_DISTANCE)
    return source[j]


@jit_inline
def load_constant(view: BlockView, row: int, j: int) -> Floats:
    """Load from a row of the constants, with prefetching."""
    return load_with_prefetch(get_constant_row(view, row), j)


@jit_inline
def load_activity(view: BlockView, j: int) -> Floats:
    """Load the activity before smoothing: u² or u."""
    u = load_with_prefetch(view.u, j)
    return u * u if view.is_squared else u
