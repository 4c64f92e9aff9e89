"""The papers' regret bounds and rates.

`bayes_regret`, `gap_free` and `gap_dependent` are from Saha and Kveton, "Only Pay for What Is Uncertain".
The rates are from "Tight Regret Bounds in Multi-Armed Bandits with Heterogeneous Variances".
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from probbandit.arrays import NumpyArray
from probbandit.checks import ModelError, positive_numbers, whole_number
from probbandit.families import Normal, NormalGamma
from probbandit.structure import Model, bind, recognise

__all__ = ["bayes_regret", "gap_dependent", "gap_free", "lower_rate", "upper_rate"]


def bayes_regret(
    model: Model, n_arms: int, horizon: int, *, delta: float | None = None, leading_term: bool = False
) -> float:
    """Bound Thompson sampling's expected regret from above, when the arms come from the model's prior.

    It is Theorem 1 for Normal rewards with known variances, and Theorem 2 for Normal-Gamma.

    Parameters
    ----------
    model
        A Normal or Normal-Gamma model, with all its values given or fitted.
    n_arms
        The number of arms.
    horizon
        The number of rounds.
    delta
        The bound holds for any value between 0 and 1. The default is `1 / horizon`.
    leading_term
        Leave out the term that `delta` multiplies, as the paper's figure 3 does.

    Examples
    --------
    >>> import probbandit as pb
    >>> round(pb.bounds.bayes_regret(pb.models.normal_gamma(0, 10, 4, 1), 10, 2000, leading_term=True), 2)
    1163.89
    """
    horizon = whole_number("horizon", horizon)
    delta = 1 / horizon if delta is None else delta
    if not 0 < delta <= 1:
        raise ValueError(f"delta must be between 0 and 1, not {delta!r}.")
    bound = bind(model, n_arms)
    bound.require_values()
    prior = recognise(bound).prior
    if bound.reference.expected_reward is not None:
        raise ModelError(
            'The theorems bound the regret in mean reward, so the model cannot have an "expected_reward".'
        )
    if isinstance(prior, Normal):
        leading, remainder = _known_variances(prior, horizon, delta)
    elif isinstance(prior, NormalGamma):
        leading, remainder = _unknown_variances(prior, horizon, delta)
    else:
        raise ModelError(f"The theorems cover Normal and Normal-Gamma models, and this one is {prior.name}.")
    return leading if leading_term else leading + remainder


def _known_variances(prior: Normal, horizon: int, delta: float) -> tuple[float, float]:
    ratio = 1 / prior.weight
    difficulty = (prior.reward_sd**2 * (np.log1p(horizon * ratio) + ratio)).sum()
    # The paper's statement has horizon * delta inside the root; its proof has it outside.
    remainder = math.sqrt(2 / math.pi) * float(prior.sd.sum()) * horizon * delta
    return math.sqrt(2 * horizon * difficulty * math.log(1 / delta)), remainder


def _unknown_variances(prior: NormalGamma, horizon: int, delta: float) -> tuple[float, float]:
    kappa, excess = prior.kappa, prior.alpha - 1
    if (excess <= 0).any():
        raise ModelError(f"Theorem 2 needs alpha above 1 for every arm, not {prior.alpha.min():g}.")
    difficulty = prior.beta / excess * ((2 + 0.5 / excess) / kappa + 5 * np.log1p(horizon / kappa))
    constant = math.sqrt(difficulty.sum())
    remainder = delta * constant * math.sqrt(horizon * len(kappa) / (2 * math.pi))
    return constant * math.sqrt(horizon * math.log(1 / delta)), remainder


def gap_free(n_arms: int, horizon: int, variance: float = 0.25) -> float:
    """Return the leading term of frequentist gap-free bounds on regret.

    It is `sqrt(8 * variance * n_arms * horizon * ln(horizon))`.

    Parameters
    ----------
    n_arms
        The number of arms.
    horizon
        The number of rounds.
    variance
        The variance of a reward. The default is the most that one between 0 and 1 can have.

    Examples
    --------
    >>> import probbandit as pb
    >>> round(pb.bounds.gap_free(10, 2000))
    551
    """
    return math.sqrt(_confidence(horizon, variance) * whole_number("n_arms", n_arms) * horizon)


def gap_dependent(means: ArrayLike, horizon: int, variance: float = 0.25) -> NumpyArray:
    """Return the leading term of frequentist gap-dependent bounds on regret.

    It is `8 * variance * ln(horizon) / gap`, summed over the arms that have a gap to the best. Under a
    continuous prior its expectation is infinite, so summarise draws from one by their median.

    Parameters
    ----------
    means
        The arms' true means. The arms are the last axis, so it may hold many draws from a prior.
    horizon
        The number of rounds.
    variance
        The variance of a reward. The default is the most that one between 0 and 1 can have.

    Examples
    --------
    >>> import probbandit as pb
    >>> round(float(pb.bounds.gap_dependent([0.5, 0.4, 0.3], 2000)))
    228
    """
    means = np.array(means, float, ndmin=1)
    if not np.isfinite(means).all():
        raise ValueError("means must be finite.")
    gaps = means.max(axis=-1, keepdims=True) - means
    total: NumpyArray = (1 / np.where(gaps > 0, gaps, np.inf)).sum(axis=-1)
    return _confidence(horizon, variance) * total


def _confidence(horizon: int, variance: float) -> float:
    variance = float(positive_numbers("variance", variance, ndim=0))
    return 8 * variance * math.log(whole_number("horizon", horizon))


def lower_rate(variances: ArrayLike, horizon: int) -> float:
    """Return how the worst-case regret of any policy must grow, `sqrt(horizon * sum(variances))`.

    The paper gives no constant, so this is a rate and not a guarantee.

    Parameters
    ----------
    variances
        The variance of each arm's rewards.
    horizon
        The number of rounds.

    Examples
    --------
    >>> import probbandit as pb
    >>> pb.bounds.lower_rate([1, 3], 100)
    20.0
    """
    total = positive_numbers("variances", variances, ndim=1, or_zero=True).sum()
    return math.sqrt(whole_number("horizon", horizon) * total)


def upper_rate(variances: ArrayLike, horizon: int, *, known: bool = True) -> float:
    """Return how the worst-case regret of `VarianceMOSS` is claimed to grow.

    This too is a rate and not a guarantee. It fails when one noisy best arm faces many noiseless ones.

    Parameters
    ----------
    variances
        The variance of each arm's rewards.
    horizon
        The number of rounds.
    known
        Whether the policy is told the variances. If it is, this is `lower_rate`, and otherwise it is larger
        by a factor of `sqrt(ln(horizon))`.

    Examples
    --------
    >>> import probbandit as pb
    >>> round(pb.bounds.upper_rate([1, 3], 100, known=False), 1)
    42.9
    """
    return lower_rate(variances, horizon) * (1 if known else math.sqrt(math.log(horizon)))
