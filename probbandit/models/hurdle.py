"""Revenue: mostly zeros, and otherwise amounts of any shape."""

import math
from collections.abc import Callable

import numpy as np
import numpyro
import numpyro.distributions as dist

from probbandit.arrays import Array, Numbers
from probbandit.checks import open_probability, positive_numbers
from probbandit.families import Statistics
from probbandit.families.revenue import WINDFALL_SIZE, ZeroOrAmount
from probbandit.families.spread import between_arms, total_variance
from probbandit.logs import Log
from probbandit.models.ready_made import param, ready_made

_RATE_ERROR, _AMOUNT_ERROR = 1.5, 2.0
"""How far off a typical value may be: in log odds, and as a multiple of the amount."""
_WINDFALL_PRIOR = 0.2, 5.0
"""With the windfalls' size, this was chosen for the coverage of intervals on skewed amounts."""
_PRIOR_GAIN = WINDFALL_SIZE * _WINDFALL_PRIOR[0] / sum(_WINDFALL_PRIOR) * math.gamma(1.5)
"""What windfalls add to the mean amount under the prior, in `amount_sd`."""


@ready_made
def revenue(
    typical_amount: float | None = None,
    typical_rate: float | None = None,
    rate_spread: float | None = None,
    amount_spread: float | None = None,
) -> Callable[..., None]:
    """Rewards that are 0, or else an amount, which may be a refund. An arm's worth is its mean revenue.

    Args:
        typical_amount: The size of a typical sale, to within a factor of 5 or so.
        typical_rate: The share of rewards that are not 0, as roughly; 5% until it is given or fitted.
        rate_spread: How much the arms' log odds of a sale differ; likewise 0.5.
        amount_spread: How much their mean amounts differ, as a share of the typical one; likewise 0.3.
    """
    sizes = {"typical_amount": typical_amount, "rate_spread": rate_spread, "amount_spread": amount_spread}
    given = {
        name: float(positive_numbers(name, size, ndim=0)) for name, size in sizes.items() if size is not None
    }
    if typical_rate is not None:
        given["typical_rate"] = open_probability("typical_rate", typical_rate)

    def value(name: str, default: Numbers, measure: Callable[[Log], float]) -> Numbers:
        return given.get(name) or param(name, default, placeholder=name == "typical_amount", measure=measure)

    def revenue(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        amount = value("typical_amount", 1.0, _typical_amount)
        rate = value("typical_rate", 0.05, _typical_rate)
        amount_sd = value("amount_sd", amount, _amount_sd)
        # The more experiments a typical value was fitted to, the smaller its error.
        experiments = value("experiments", 1.0, lambda log: log.n_experiments)
        rate_error = _RATE_ERROR**2 / (1 if typical_rate else experiments)
        amount_error = _AMOUNT_ERROR**2 / (1 if typical_amount else experiments)
        rate_variance = rate_error + value("rate_spread", 0.5, _rate_spread) ** 2
        amount_variance = amount**2 * (amount_error + value("amount_spread", 0.3, _amount_spread) ** 2)
        with numpyro.plate("arms", n_arms):
            # The variance of a beta variate's log odds is about 1/alpha + 1/beta.
            alpha, beta = 1 / (rate_variance * (1 - rate)), 1 / (rate_variance * rate)
            sold = numpyro.sample("rate", dist.Beta(alpha, beta))
            sd = numpyro.sample("precision", dist.Gamma(2.0, amount_sd**2)) ** -0.5
            centre = amount - _PRIOR_GAIN * amount_sd
            mean = numpyro.sample("amount", dist.Normal(centre, sd * amount_variance**0.5 / amount_sd))
            windfall = numpyro.sample("windfall", dist.Beta(*_WINDFALL_PRIOR))
        numpyro.sample("reward", ZeroOrAmount(sold[arm], mean[arm], sd[arm], windfall[arm]), obs=reward)

    return revenue


def _amounts(log: Log) -> Statistics:
    rows = log.rows.take(log.rows.reward != 0)
    return Statistics.of_rows(len(log.labels), rows.arm, rows.reward, count=rows.count)


def _typical_rate(log: Log) -> float:
    return float(_amounts(log).count.sum() + 0.5) / (len(log) + 1)


def _typical_amount(log: Log) -> float:
    rows = log.rows.take(log.rows.reward != 0)
    return float(np.average(abs(rows.reward), weights=rows.count)) if len(rows.arm) else math.nan


def _amount_sd(log: Log) -> float:
    """Equal amounts so far do not show that all will be."""
    return max(math.sqrt(total_variance(_amounts(log))), _typical_amount(log) / 4)


def _rate_spread(log: Log) -> float:
    count, rate = log.statistics.count, _typical_rate(log)
    rates, noise = _amounts(log).count / np.maximum(count, 1), rate * (1 - rate)
    return math.sqrt(between_arms(count, rates, noise, growth=-1, regularize=True)[1]) / noise


def _amount_spread(log: Log) -> float:
    amounts = _amounts(log)
    if np.count_nonzero(amounts.count) < 2:
        return 1.0
    variance = between_arms(amounts.count, amounts.mean, _amount_sd(log) ** 2, regularize=True)[1]
    return math.sqrt(variance) / _typical_amount(log)
