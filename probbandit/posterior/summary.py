"""The table behind `Bandit.summary`."""

from functools import cached_property

import numpy as np

from probbandit.arrays import Array
from probbandit.engines import Negated, Posterior
from probbandit.posterior.contest import Contest, integrated_contest, sampled_contest
from probbandit.posterior.draws import draws
from probbandit.posterior.lift import lift, tabulated_pairs
from probbandit.posterior.tails import sample_moments

_SAMPLE_CELLS = 10_000_000


class Summary:
    """Closed forms and quadrature where they serve, and otherwise estimates from a fixed stream of draws."""

    def __init__(self, posterior: Posterior, available: Array, minimize: bool) -> None:
        self._posterior, self._available, self._sign = posterior, available, -1 if minimize else 1
        self.mean, self.sd = posterior.moments() or sample_moments(self._sample)

    @cached_property
    def _sample(self) -> Array:
        n_arms, own = len(self._available), self._posterior.own_draws()
        n_draws = int(np.clip(_SAMPLE_CELLS // n_arms, 100, 200_000))
        return draws(self._posterior, n_arms, n_draws, np.random.default_rng(0)) if own is None else own

    @cached_property
    def contest(self) -> Contest:
        available = self._available
        gains = self._posterior if self._sign > 0 else Negated(self._posterior)
        contest = integrated_contest(gains, available) or sampled_contest(
            gains, available, self._sign * self._sample
        )
        # The loss diverges with the arm's own lower tail, or with any other arm's upper tail.
        heavy_above, heavy_below = (available & ~(side * self._sign * self.mean < np.inf) for side in (1, -1))
        contest.loss[available & (heavy_below | (heavy_above.sum() > heavy_above))] = np.inf
        if available.sum() == 1:
            contest.loss[available] = 0
        return contest

    def columns(self, interval: float, control: int | None) -> dict[str, Array]:
        levels = [(1 - interval) / 2, (1 + interval) / 2]
        lower, upper = map(self._posterior.quantile, levels)
        if lower is None:
            lower, upper = np.quantile(self._sample, levels, axis=0, method="inverted_cdf")
        columns = {"mean": self.mean, "sd": self.sd, "lower": lower, "upper": upper}
        columns |= {"prob_best": self.contest.prob_best, "expected_loss": self.contest.loss}
        if control is None:
            return columns
        pairs = tabulated_pairs(self._posterior, len(self.mean), control)
        with np.errstate(all="ignore"):
            gain = np.where(np.arange(len(self.mean)) == control, 0, self.mean - self.mean[control])
            columns |= {"lift": gain, "relative_lift": gain / abs(self.mean[control])}
        return columns | lift(
            *(pairs or (self._sample, self._sample[:, control])), control, levels, self._sign
        )
