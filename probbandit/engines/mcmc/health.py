"""Whether a fit can be trusted, and the separate modes in which its chains may have settled."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from probbandit.arrays import Array

_MOST_DIVERGENT = 0.005
_APART = 3.0
"""In the sum of two chains' standard deviations."""


class SamplerWarning(UserWarning):
    """MCMC stayed unhealthy after it was retried harder."""


@dataclass(frozen=True)
class SamplerDiagnostics:
    """The worst of each diagnostic over a fit's coordinates."""

    n_chains: int
    n_draws: int
    r_hat: float
    ess: float
    divergent: float
    """The share of transitions."""
    worst_site: str
    has_two_sound_modes: bool = False
    """Whether that is all that the chains disagree about. Weighing them is then good enough to decide by."""

    @classmethod
    def of(cls, draws: Array, divergent: float, sites: list[str]) -> "SamplerDiagnostics":
        """From draws as chains by draws by coordinates."""
        n_draws = draws.shape[0] * draws.shape[1]
        with np.errstate(all="ignore"):
            centred = draws - draws[0, 0]
            r_hat = np.nan_to_num(split_gelman_rubin(centred), nan=np.inf, posinf=np.inf)
            ess = np.nan_to_num(effective_sample_size(centred))
        # Anticorrelated draws can turn the estimate negative; they are at least as good as independent.
        ess = np.where(ess < 0, n_draws, ess)
        return cls(len(draws), n_draws, r_hat.max(), ess.min(), divergent, sites[ess.argmin()])

    @property
    def chains_agree(self) -> bool:
        # Short chains differ by chance, and the limit allows for that.
        return self.r_hat <= 1.01 + 5 * self.n_chains / self.n_draws

    @property
    def is_good(self) -> bool:
        return self.chains_agree and self.ess >= 0.15 * self.n_draws and self.divergent <= _MOST_DIVERGENT

    def __str__(self) -> str:
        return (
            f"{self.n_chains} chains, {self.n_draws:,} draws, R-hat {self.r_hat:.3f}, ESS {self.ess:,.0f}, "
            f"{self.divergent:.1%} divergent"
        )

    def advice(self) -> str:
        if self.divergent > _MOST_DIVERGENT:
            return (
                f"Divergences come from a funnel or a hard edge, perhaps at {self.worst_site!r}. Try "
                "priors that are less vague and keep scales off zero; or write arms' latents that NUTS "
                "samples as location + scale * z."
            )
        if not self.chains_agree:
            return (
                f"The chains disagree about {self.worst_site!r}, so the posterior may have separate modes, "
                "which can be weighed only roughly. Make the model identifiable. A mixture prior is solved "
                "exactly if its parts are conjugate."
            )
        return f"{self.worst_site!r} mixes slowly. Try a tighter prior, or another parameterisation."


@dataclass(frozen=True)
class Modes:
    of_chain: Array
    log_mass: Array
    """Of each mode, less a constant: its height plus the log of its volume, as if it were Normal."""
    is_disputed: Array
    """For each coordinate, whether some two chains are apart in it."""

    @classmethod
    def of(cls, draws: Array, log_density: Array) -> Self:
        """From one run's draws, as chains by draws by coordinates."""
        centre, sd = draws.mean(axis=1), draws.std(axis=1) + 1e-300
        is_apart = abs(centre[:, None] - centre) > _APART * (sd[:, None] + sd)
        of_chain = connected_components(~is_apart.any(axis=-1))[1]
        by_chain = log_density.mean(axis=1) + np.log(sd).sum(axis=1)
        log_mass = [np.median(by_chain[of_chain == mode]) for mode in range(of_chain.max() + 1)]
        return cls(of_chain, np.array(log_mass), is_apart.any(axis=(0, 1)))

    @property
    def negligible(self) -> float:
        """A gap in log mass that leaves a mode no weight, beyond the error of the estimates."""
        return float(7 + len(self.is_disputed) ** 0.5 / 2)

    def resampled(self, n_draws: int, generator: np.random.Generator) -> Array:
        """Indices into the chains' draws end to end, under which each mode has its own share."""
        by_chain = (softmax(self.log_mass) / np.bincount(self.of_chain))[self.of_chain]
        passed = np.repeat(by_chain, n_draws).cumsum()
        return passed.searchsorted((np.arange(len(passed)) + generator.random()) / len(passed) * passed[-1])
