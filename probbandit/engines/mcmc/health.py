"""Whether a fit can be trusted."""

from dataclasses import dataclass

import numpy as np
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from probbandit.arrays import Array

_MOST_DIVERGENT = 0.005


class SamplerWarning(UserWarning):
    """MCMC stayed unhealthy after it was run again with smaller steps.

    The posterior may then be wrong. The message says what to try, and `Bandit.explain` reports the health.
    """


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

    @classmethod
    def of(cls, draws: Array, divergent: float, sites: list[str]) -> SamplerDiagnostics:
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
                f"The chains disagree about {self.worst_site!r}, so the posterior may have a ridge, or "
                "more separate modes than they can visit. Make the model identifiable. A mixture prior is "
                "solved exactly if its parts are conjugate."
            )
        return f"{self.worst_site!r} mixes slowly. Try a tighter prior, or another parameterisation."
