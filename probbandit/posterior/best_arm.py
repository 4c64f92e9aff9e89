"""Each arm's chance of being the best, and the worth lost by committing to it."""

from dataclasses import dataclass

import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.engines import Posterior
from probbandit.posterior.draws import blocks, draws
from probbandit.variates import NumpyVariates

_KNOTS = np.array([-60, -6, -2.6, -1.8, -1.2, -0.6, 0, 0.6, 1.2, 1.7, 2.2, 2.8, 4, 8, 60])
"""Where the integration starts, in the arcsinh of deviations from the leading arm's centre."""
_CELL_ERROR = 2e-5
_SAMPLING_ERROR = 5e-4
_MOST_SAMPLED_CELLS = 20_000_000


@dataclass(frozen=True)
class BestArm:
    prob_best: NumpyArray
    loss: NumpyArray


def integrated_best_arm(posterior: Posterior, available: Array, with_loss: bool = True) -> BestArm | None:
    """From the arms' distribution functions; or None if they have none, or floats cannot resolve them.

    The best arm's worth has the distribution function G, the product of the arms' own F. Within a small
    cell, each arm takes the share of G's rise that its log F has of log G's. Cells are halved as needed.
    """
    arms = np.flatnonzero(available)
    rivals = posterior.of_arms(arms)
    if rivals is None or rivals.cdf(np.zeros(len(arms))) is None or (moments := rivals.moments()) is None:
        return None
    mean = moments[0]
    leader = int(np.nan_to_num(mean, nan=np.inf).argmax())
    with_loss &= bool(mean[leader] > -np.inf and np.count_nonzero(~(mean < np.inf)) < 2)
    no_random = NumpyVariates(np.random.default_rng(0))
    low, centre, high = (rivals.bound(z, no_random)[leader] for z in (-1.0, 0.0, 1.0))
    if not (scale := (high - low) / 2) > 0:
        return None

    def log_cdfs(at: NumpyArray, needed: NumpyArray) -> NumpyArray:
        """Arms by points."""
        arm, point = np.nonzero(needed)
        found, pairs = np.zeros(needed.shape), rivals.of_arms(arm)
        assert pairs is not None
        below = np.asarray(pairs.cdf(centre + scale * np.sinh(at[point])))
        found[arm, point] = np.log(np.maximum(below, 1e-300))
        return found

    def shortfall(at: NumpyArray, logs: NumpyArray) -> NumpyArray:
        """The leader's loss is the integral of this."""
        return np.asarray((np.exp(logs[leader]) - np.exp(logs.sum(axis=0))) * scale * np.cosh(at))

    logs = log_cdfs(_KNOTS, np.ones((len(arms), len(_KNOTS)), bool))
    if not np.diff(np.exp(logs[:, [0, -1]].sum(axis=0))).item() > 1 - 1e-4:
        return None
    left, right, at_left, at_right = _KNOTS[:-1], _KNOTS[1:], logs[:, :-1], logs[:, 1:]
    chance, loss = np.zeros(len(arms)), 0.0
    for _ in range(40):
        middle = (left + right) / 2
        needed = (at_left < -1e-13) & (at_right.sum(axis=0) > -23)
        needed[leader] = True
        at_middle = np.where(needed, log_cdfs(middle, needed), at_right)
        lower, upper = _shares(at_left, at_middle), _shares(at_middle, at_right)
        rise, log_rise = (lower + upper).sum(axis=0), (at_right - at_left).sum(axis=0)
        is_smooth = (abs(lower.sum(axis=0) - rise / 2) < 0.3 * rise) & (log_rise < 1.5)
        change = abs(lower + upper - _shares(at_left, at_right)).max(axis=0)
        done = (rise * np.minimum(log_rise / 8, 1) < _CELL_ERROR) | (is_smooth & (change < _CELL_ERROR))
        if with_loss:
            ends, inside = shortfall(left, at_left) + shortfall(right, at_right), shortfall(middle, at_middle)
            simpson = (ends + 4 * inside) * (right - left) / 6
            done &= abs(ends - 2 * inside) * (right - left) < 2e-3 * max(loss + simpson.sum(), 1e-4 * scale)
            loss += simpson[done].sum()
        chance += (lower + upper)[:, done].sum(axis=1)
        if done.all():
            with np.errstate(invalid="ignore"):
                losses = loss + np.where(np.arange(len(arms)) == leader, 0, mean[leader] - mean)
            return _among_all(available, chance / chance.sum(), losses)
        left, right = np.append(left[~done], middle[~done]), np.append(middle[~done], right[~done])
        at_left = np.hstack([at_left[:, ~done], at_middle[:, ~done]])
        at_right = np.hstack([at_middle[:, ~done], at_right[:, ~done]])
    return None


def _shares(at_left: NumpyArray, at_right: NumpyArray) -> NumpyArray:
    rise = np.exp(at_right.sum(axis=0)) - np.exp(at_left.sum(axis=0))
    own = np.maximum(at_right - at_left, 0)
    return np.asarray(own * (np.maximum(rise, 0) / np.maximum(own.sum(axis=0), 1e-300)))


def sampled_best_arm(posterior: Posterior, available: Array, sample: NumpyArray) -> BestArm:
    """From a sample of draws by arms and, if the posterior's draws are exact, as many more as it takes."""
    arms = np.flatnonzero(available)
    wins, shortfall = _tally(sample[:, arms])
    chance, loss = wins / len(sample), shortfall / len(sample)
    if posterior.draws_are_exact:
        # An arm whose best draw is below the worst of the winners' will not win in further draws either.
        close = sample[:, arms].max(axis=0) >= sample[:, arms].max(axis=1).min()
        some = posterior.of_arms(arms[close])
        rivals = some or posterior
        size, columns = (close.sum(), slice(None)) if some else (len(available), arms[close])
        wanted = min((chance * (1 - chance)).max() / _SAMPLING_ERROR**2, _MOST_SAMPLED_CELLS / size)
        n_more, generator = max(int(wanted) - len(sample), 0), np.random.default_rng(1)
        for n_draws in blocks(n_more, size):
            more_wins, more_shortfall = _tally(draws(rivals, size, n_draws, generator)[:, columns])
            wins[close] += more_wins
            shortfall[close] += more_shortfall
        chance, loss = wins / (len(sample) + n_more), shortfall / (len(sample) + n_more * close)
    return _among_all(available, chance, loss)


def _tally(sample: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    best = sample.max(axis=1, keepdims=True)
    is_best = sample == best
    with np.errstate(invalid="ignore"):
        return (1 / is_best.sum(axis=1)) @ is_best, (best - sample).sum(axis=0)


def _among_all(available: Array, chance: NumpyArray, loss: NumpyArray) -> BestArm:
    best_arm = BestArm(np.zeros(len(available)), np.full(len(available), np.nan))
    best_arm.prob_best[available], best_arm.loss[available] = chance, loss
    return best_arm
