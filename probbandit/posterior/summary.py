"""The table behind `Bandit.summary`."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from probbandit.arrays import Array
from probbandit.engines import Negated, Posterior
from probbandit.posterior.contest import Contest, integrated_contest, sampled_contest
from probbandit.posterior.draws import draws
from probbandit.posterior.lift import sampled_lift, tabulated_lift
from probbandit.posterior.tails import sample_moments

_SAMPLE_CELLS = 10_000_000
_FEWEST_DRAWS = 4096
"""For an arm's own columns. Past `_SAMPLE_CELLS`, arms are drawn a few at a time."""


class Summary:
    """Closed forms and quadrature where they serve, and otherwise estimates from a fixed stream of draws."""

    def __init__(self, posterior: Posterior, available: Array, minimize: bool) -> None:
        self._posterior, self._available, self._sign = posterior, available, -1 if minimize else 1
        self.mean, self.sd = posterior.moments() or np.hstack(
            [sample_moments(part[:, 1:]) for part in self._parts(0)]
        )

    @cached_property
    def _sample(self) -> Array:
        n_arms, own = len(self._available), self._posterior.own_draws()
        fewest = 100 if self._posterior.among(np.zeros(1, int)) else _FEWEST_DRAWS // 4
        n_draws = int(np.clip(_SAMPLE_CELLS // n_arms, fewest, 200_000))
        return draws(self._posterior, n_arms, n_draws, np.random.default_rng(0)) if own is None else own

    def _parts(self, control: int) -> Iterator[Array]:
        """Draws by arms, for some of the arms at a time, after a first column for the control."""
        n_arms, generator = len(self._available), np.random.default_rng(0)
        is_small = n_arms * _FEWEST_DRAWS <= _SAMPLE_CELLS
        for start in range(0, n_arms, 256):
            own = np.arange(start, min(start + 256, n_arms))
            arms = np.append(control, own)
            some = None if is_small else self._posterior.among(arms)
            yield self._sample[:, arms] if some is None else draws(some, len(arms), _FEWEST_DRAWS, generator)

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
        levels, n_arms = [(1 - interval) / 2, (1 + interval) / 2], len(self.mean)
        lower, upper = map(self._posterior.quantile, levels)
        lift = None if control is None else tabulated_lift(self._posterior, n_arms, control, levels)
        if lower is None or (control is not None and lift is None):
            ends, lifts = [], []
            for part in self._parts(control or 0):
                ends.append(np.quantile(part[:, 1:], levels, axis=0, method="inverted_cdf"))
                lifts += [] if control is None else [sampled_lift(part[:, 1:], part[:, 0], levels)]
            lower, upper = np.hstack(ends) if lower is None else (lower, upper)
            lift = np.hstack(lifts) if lifts else None
        columns = {"mean": self.mean, "sd": self.sd, "lower": lower, "upper": upper}
        columns |= {"prob_best": self.contest.prob_best, "expected_loss": self.contest.loss}
        if control is None or lift is None:
            return columns
        lift[:, control] = 0, 0, np.nan, np.nan
        with np.errstate(all="ignore"):
            gain = np.where(np.arange(n_arms) == control, 0, self.mean - self.mean[control])
            columns |= {"lift": gain, "relative_lift": gain / abs(self.mean[control])}
        return columns | {
            "lift_lower": lift[0],
            "lift_upper": lift[1],
            "prob_beats_control": lift[2 if self._sign > 0 else 3],
        }
