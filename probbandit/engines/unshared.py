"""Taking out of correlated arms the uncertainty that they share, which no choice among them can lessen.

Arrays are arms by columns, and loadings on standard normals have a further last axis.
"""

import numpy as np

from probbandit.arrays import Array, namespace

_LEAST_SHARE = 1e-3
"""Of the variance of an arm's lead over the others, that is taken to be its own."""
_DOUBT_IN_COUNTS = 0.3
"""The error in that share, if it is guessed from the counts of rewards alone."""
_TINY, _HUGE = 1e-100, 1e300


def own_variance(loadings: Array, variance: Array) -> Array:
    """Each arm's variance, less its covariance with the other arms. Independent arms keep all of theirs.

    `variance` is what each arm has beside its `loadings`.
    """
    xp = namespace(loadings)
    whole: Array = xp.vecdot(loadings, loadings) + variance
    if len(loadings) == 1 or not loadings.shape[-1]:
        return whole
    return _Others(whole).own_part_of_lead(loadings, variance)[0]


@np.errstate(all="ignore")
def mean_and_own_variance(draws: Array, count: Array) -> tuple[Array, Array]:
    """From joint draws. Where what is shared drowns the rest, the counts say whose a lead's variance is."""
    xp, mean, n_draws = namespace(draws), draws.mean(axis=-1), draws.shape[-1]
    loadings: Array = draws - mean[..., None]
    # An arm may be ruled out by an infinite worth.
    loadings = xp.where(xp.isfinite(loadings), loadings, 0) / n_draws**0.5
    mean, whole = xp.clip(mean, -_HUGE, _HUGE), xp.vecdot(loadings, loadings)
    if len(draws) == 1:
        return mean, whole
    others, by_count = _Others(whole), xp.reciprocal(count + 1.0)
    measured, of_lead = others.own_part_of_lead(loadings, xp.zeros_like(whole))
    guessed: Array = of_lead * by_count
    guessed = guessed / xp.add(by_count, others.variance(by_count))
    doubt: Array = n_draws * _DOUBT_IN_COUNTS**2 * of_lead
    error: Array = whole / xp.add(whole + _TINY, doubt)
    return mean, measured + error * xp.subtract(guessed, measured)


def weight_of(variance: Array, count: Array) -> Array:
    """How many rewards each variance is worth, if a reward's noise is what the arms' counts suggest."""
    xp = namespace(variance, count)
    log_variance, held = xp.log(xp.maximum(variance, _TINY)), count + 1.0
    # A geometric mean, so that neither a vague arm nor a quiet one sets it.
    say: Array = xp.where(variance > 0, held, _TINY)
    log_noise: Array = xp.log(held) + log_variance
    log_noise = xp.multiply(say, log_noise).sum(axis=0) / say.sum(axis=0)
    return xp.exp(xp.minimum(xp.maximum(log_noise - log_variance, 0), xp.log(held.sum(axis=0))))


class _Others:
    """For each arm, an average of the rest. It is by precision, so that one vague arm does not drown it."""

    def __init__(self, variance: Array) -> None:
        self._xp = xp = namespace(variance)
        precision: Array = (variance > 0) / xp.maximum(variance, _TINY)
        self._weight = xp.maximum(precision / (precision.sum(axis=0) + _TINY), 1e-6)
        self._total: Array = self._weight.sum(axis=0) - self._weight

    def own_part_of_lead(self, loadings: Array, variance: Array) -> tuple[Array, Array]:
        """Of the variance of each arm's lead over the rest; and the whole of that."""
        xp = self._xp
        weighted: Array = self._weight[..., None] * loadings
        rest: Array = xp.subtract(weighted.sum(axis=0), weighted) / self._total[..., None]
        lead: Array = loadings - rest
        of_lead: Array = xp.vecdot(lead, lead) + variance
        of_lead = of_lead + self.variance(variance)
        return xp.clip(xp.vecdot(loadings, lead) + variance, _LEAST_SHARE * of_lead, of_lead), of_lead

    def variance(self, independent: Array) -> Array:
        weighted: Array = self._xp.square(self._weight) * independent
        return self._xp.maximum(weighted.sum(axis=0) - weighted, 0) / self._xp.square(self._total)
