"""The reference density for other samplers: a float32 JAX function of one unconstrained vector."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from tests.support.chains import TimedDraws
from tests.support.density import ReferenceDensity, create_reference_density

FREE_HYPERPARAMETERS = {
    "default": ("tau_g", "rho"),
    "paper": ("tau_l", "tau_g", "rho"),
    "paper-laplace": ("tau_l",),
    "paper-gaussian": ("tau_g",),
}


@dataclass(frozen=True)
class JaxTarget:
    """A point is the sampled hyperparameters, as logs and logits, and then a v for each pixel.

    u is a softplus of v. On the organ scene that gave more effective samples a second than
    u = exp(v), which is NumPyro's default, or u = |v|.
    """

    model: str
    counts: np.ndarray
    sigma: float
    density_fields: dict[str, object]  # The other fields of `ReferenceDensity`.
    softplus_scale: float = 0.25

    @cached_property
    def density(self) -> ReferenceDensity:
        """The density of the constrained variables."""
        fields = self.density_fields
        return create_reference_density(self.model, self.counts, self.sigma, xp=jnp, **fields)

    def convert_to_unconstrained(
        self, u: np.ndarray, hyperparameters: dict[str, float]
    ) -> np.ndarray:
        """Return the point of an image and its hyperparameters."""
        transformed = [
            (logit if name == "rho" else np.log)(hyperparameters[name])
            for name in FREE_HYPERPARAMETERS[self.model]
        ]
        scaled_u = np.maximum(u.ravel(), 1e-3) / self.softplus_scale
        v = self.softplus_scale * (scaled_u + np.log(-np.expm1(-scaled_u)))
        return np.float32(np.append(transformed, v))

    def _convert_to_constrained(self, points: jax.Array) -> dict[str, jax.Array | None]:
        names = FREE_HYPERPARAMETERS[self.model]
        values = {"tau_l": None, "tau_g": None, "rho": None}
        for index, name in enumerate(names):
            values[name] = (jax.nn.sigmoid if name == "rho" else jnp.exp)(points[..., index])
        v = points[..., len(names) :].reshape(*points.shape[:-1], *self.counts.shape)
        return values | {"u": self.softplus_scale * jax.nn.softplus(v / self.softplus_scale)}

    def compute_log_density(self, point: jax.Array) -> jax.Array:
        """Compute the log posterior density of `point`, with the log Jacobian of the transform."""
        values = self._convert_to_constrained(point)
        names = FREE_HYPERPARAMETERS[self.model]
        log_density = jax.nn.log_sigmoid(point[len(names) :] / self.softplus_scale).sum()
        for name in names:
            value = values[name]
            log_density += jnp.log(value * (1 - value) if name == "rho" else value)
        log_density += self.density.compute_log_likelihood(values["u"])
        return log_density + self.density.compute_log_prior(self.model, **values)

    def convert_to_draws(
        self, points: np.ndarray, cpu_seconds: float, steps_per_draw: float
    ) -> TimedDraws:
        """Convert `points`, of shape (draw, dimension), to activities and hyperparameters."""
        values = self._convert_to_constrained(jnp.asarray(points))
        names = FREE_HYPERPARAMETERS[self.model]
        hyperparameters = {name: np.asarray(values[name]) for name in names}
        activity = np.asarray(self.density.compute_activity(values["u"]))
        return TimedDraws(activity, hyperparameters, cpu_seconds, float(steps_per_draw))
