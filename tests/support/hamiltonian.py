"""Other libraries' exact samplers on a `JaxTarget`. Their times exclude compilation and warm-up."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from tests.support.chains import TimedDraws
from tests.support.jax_target import JaxTarget

#: Maps a sampler's state and a random key to the next state and an output.
type Transition = Callable[[object, jax.Array], tuple[object, object]]


class _Iterations(NamedTuple):
    final_state: object
    outputs: list
    cpu_seconds: float


def _iterate_transition(transition: Transition, state: object, count: int) -> _Iterations:
    """Apply `transition` `count` times, from a Python loop.

    A call costs little compared with a transition. In one compiled loop on one core, XLA's memory
    would grow without bound.
    """
    keys = list(jax.random.split(jax.random.PRNGKey(count), count))
    transition = jax.jit(transition)
    # Compile it for the types of both the initial state and the later ones.
    jax.block_until_ready(transition(transition(state, keys[0])[0], keys[0]))
    outputs = []
    start_time = time.process_time()
    for key in keys:
        state, output = jax.block_until_ready(transition(state, key))
        outputs.append(output)
    return _Iterations(state, outputs, time.process_time() - start_time)


def _collect_draws(
    target: JaxTarget, transition: Transition, state: object, draw_count: int
) -> TimedDraws:
    """Time a `transition` whose output is the point and the number of gradient evaluations."""
    iterations = _iterate_transition(transition, state, draw_count)
    points, step_counts = map(np.array, zip(*iterations.outputs, strict=True))
    return target.convert_to_draws(points, iterations.cpu_seconds, step_counts.mean())


def run_numpyro_nuts(
    target: JaxTarget,
    initial_point: np.ndarray,
    variance: np.ndarray | None,
    warmup: int,
    draws: int,
) -> TimedDraws:
    """Run NumPyro's NUTS. Without the posterior's `variance`, it also adapts the mass matrix."""
    from numpyro.infer import NUTS

    kernel = NUTS(
        potential_fn=lambda point: -target.compute_log_density(point),
        inverse_mass_matrix=variance,
        adapt_mass_matrix=variance is None,
        step_size=0.1,
    )

    def draw_sample(state, _):
        state = kernel.sample(state, (), {})
        return state, (state.z, state.num_steps)

    state = kernel.init(jax.random.PRNGKey(0), warmup, jax.numpy.asarray(initial_point))
    state = _iterate_transition(draw_sample, state, warmup).final_state
    return _collect_draws(target, draw_sample, state, draws)


def run_blackjax_hmc(
    target: JaxTarget,
    initial_point: np.ndarray,
    variance: np.ndarray,
    warmup: int,
    draws: int,
    steps: int,
) -> TimedDraws:
    """Run BlackJAX's HMC with 0.5 to 1.5 times `steps` leapfrog steps, tuned to 70% acceptance."""
    from blackjax.adaptation.step_size import dual_averaging_adaptation
    from blackjax.mcmc import dynamic_hmc

    def draw_step_count(key):
        return jax.random.randint(key, (), steps // 2, 3 * steps // 2 + 1)

    kernel = dynamic_hmc.build_kernel(integration_steps_fn=draw_step_count)
    initialize_adaptation, update_adaptation, get_final_step_size = dual_averaging_adaptation(0.7)

    def run_trajectory(state, key, step_size):
        inverse_mass = jax.numpy.asarray(variance)
        return kernel(key, state, target.compute_log_density, step_size, inverse_mass)

    def tune_step_size(states, key):
        state, adaptation = states
        state, info = run_trajectory(state, key, jax.numpy.exp(adaptation.log_step_size))
        return (state, update_adaptation(adaptation, info.acceptance_rate)), None

    position = jax.numpy.asarray(initial_point)
    state = dynamic_hmc.init(position, target.compute_log_density, jax.random.PRNGKey(0))
    states = (state, initialize_adaptation(0.01))
    state, final_adaptation = _iterate_transition(tune_step_size, states, warmup).final_state

    def draw_sample(state, key):
        state, info = run_trajectory(state, key, get_final_step_size(final_adaptation))
        return state, (state.position, info.num_integration_steps)

    return _collect_draws(target, draw_sample, state, draws)


def run_nutpie_nuts(
    target: JaxTarget, initial_point: np.ndarray, _variance: object, warmup: int, draws: int
) -> TimedDraws:
    """Run nutpie's NUTS, which estimates its own mass matrix from draws and gradients."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    compute_value_and_gradient = jax.jit(jax.value_and_grad(target.compute_log_density))
    timestamps = []

    def compute_log_density(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = compute_value_and_gradient(point.astype(np.float32))
        return float(value), np.asarray(gradient, float)

    def record_point(point: np.ndarray) -> dict[str, np.ndarray]:
        timestamps.append(time.process_time())
        return {"point": point.astype(np.float32)}

    model = from_pyfunc(
        len(initial_point),
        lambda: compute_log_density,
        lambda *_: record_point,
        [np.dtype("float32")],
        [initial_point.shape],
        ["point"],
        make_initial_point_fn=lambda _: initial_point.astype(float),
    )
    trace = nutpie.sample(model, tune=warmup, draws=draws, chains=1, seed=0, progress_bar=False)
    cpu_seconds = timestamps[-1] - timestamps[-draws - 1]
    steps_per_draw = trace.sample_stats["n_steps"].mean()
    return target.convert_to_draws(trace.posterior["point"].values[0], cpu_seconds, steps_per_draw)
