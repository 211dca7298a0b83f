"""The stopping rule of a run, and the message that reports it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from distmcmc.sampling.diagnostics.draws import MIN_DRAW_COUNT

MAX_R_HAT = 1.05
MIN_ESS = 100
MIN_CONVERGED_PIXEL_FRACTION = 0.99


def is_converged(r_hat: np.ndarray | float, ess: np.ndarray | float) -> np.ndarray:
    """Test elementwise whether `r_hat` and `ess` meet the stopping rule. NaN does not."""
    return np.asarray(np.logical_and(r_hat <= MAX_R_HAT, ess >= MIN_ESS))


@dataclass(frozen=True)
class ConvergenceReport:
    """The convergence diagnostics of a run.

    Attributes
    ----------
    draw_count
        The number of draws per chain.
    scalar_diagnostics
        The R-hat and the ESS of each sampled scalar, by name.
    converged_pixel_fraction
        The fraction of the pixels that meet the stopping rule. None if it was not computed, which
        is unnecessary while a scalar has not converged.
    """

    draw_count: int
    scalar_diagnostics: Mapping[str, tuple[float, float]]
    converged_pixel_fraction: float | None = None

    @property
    def unconverged_scalars(self) -> list[str]:
        """The names of the scalars that do not meet the stopping rule."""
        return [
            name
            for name, (r_hat, ess) in self.scalar_diagnostics.items()
            if not is_converged(r_hat, ess)
        ]

    @property
    def is_converged(self) -> bool:
        """Whether all scalars and `MIN_CONVERGED_PIXEL_FRACTION` of the pixels meet the rule."""
        pixel_fraction = self.converged_pixel_fraction or 0
        return not self.unconverged_scalars and pixel_fraction >= MIN_CONVERGED_PIXEL_FRACTION

    @property
    def required_draw_count(self) -> float:
        """The draws per chain at which the scalars are expected to converge.

        The extrapolation assumes that ESS and 1 / (R-hat - 1) are proportional to the draw count.
        """
        growth_factors = [
            max(MIN_ESS / ess, (r_hat - 1) / (MAX_R_HAT - 1))
            for r_hat, ess in self.scalar_diagnostics.values()
        ]
        return self.draw_count * float(np.nanmax([1, *growth_factors]))

    @property
    def diagnostic_message(self) -> str:
        """The outcome for the user, which starts with "Converged" or "NOT CONVERGED"."""
        rule = f"R-hat at most {MAX_R_HAT} and ESS at least {MIN_ESS}"
        pixel_fraction = self.converged_pixel_fraction
        if self.is_converged:
            scalar_names = ", ".join(self.scalar_diagnostics)
            return f"Converged: {scalar_names} and {pixel_fraction:.1%} of the pixels have {rule}."
        if self.draw_count < MIN_DRAW_COUNT:
            return (
                f"NOT CONVERGED: {self.draw_count} draws are too few for R-hat and ESS, which need "
                f"{MIN_DRAW_COUNT}. Run without --draws."
            )
        failures = []
        for name in self.unconverged_scalars:
            r_hat, ess = self.scalar_diagnostics[name]
            failures.append(f"{name} has R-hat {r_hat:.3f} and ESS {ess:.0f}")
        if pixel_fraction is not None and pixel_fraction < MIN_CONVERGED_PIXEL_FRACTION:
            failures.append(f"{1 - pixel_fraction:.1%} of the pixels fail")
        return (
            f"NOT CONVERGED after {self.draw_count:,} draws: {'; '.join(failures)} (the rule is "
            f"{rule}). Do not rely on these numbers: extend the run with `distmcmc resume --draws`."
        )
