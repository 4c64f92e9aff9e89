"""Revenue: mostly zeros, and otherwise amounts of any shape."""

import datetime
import math
from collections.abc import Callable

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

from probbandit.arrays import Array
from probbandit.families import Statistics
from probbandit.families.late import LateAmount
from probbandit.families.revenue import WINDFALL_SIZE, ZeroOrAmount
from probbandit.families.spread import between_arms, total_variance
from probbandit.logs import Log
from probbandit.logs.bars import require_bars
from probbandit.models.live_tests import (
    RATE_ERROR,
    RATE_SPREAD,
    beta_around,
    conversions,
    drift_of_rate,
    noise_of_arms,
    spread_of_rates,
)
from probbandit.models.periods import Times, levels, with_times
from probbandit.models.ready_made import Given, ready_made
from probbandit.models.scales import towards

_AMOUNT_ERROR = 2.0
"""How far off a typical amount may be, as a multiple of it."""
_AMOUNT_SPREAD = 0.3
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
    *,
    window: float | str | datetime.timedelta | None = None,
    period_sd: float | None = None,
    swing_sd: float | None = None,
) -> Callable[..., None]:
    """Rewards that are 0, or else an amount, which may be a refund. An arm's worth is its mean revenue.

    Parameters
    ----------
    typical_amount
        The size of a typical sale, to within a factor of 5 or so. It must be given or fitted.
    typical_rate
        The share of rewards that are not 0, just as roughly. It is 5% until it is given or fitted.
    rate_spread
        How much the arms' log odds of a sale differ. It is 0.5 until it is given or fitted.
    amount_spread
        How much the arms' mean amounts differ, as a share of the typical one. It is 0.3 until it is given or
        fitted.
    window
        How long after its decision a sale counts, as in `conversion`.
    period_sd
        About how much the periods' log odds of a sale differ, as in `conversion`. Periods move the mean
        amount too, by the same shares.
    swing_sd
        The same for an arm's own swing in each period.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.revenue(typical_amount=40, typical_rate=0.05), ["old", "new"])
    >>> sales = {"arm": ["old", "new", "new", "old", "new"], "reward": [0, 0, 55, 30, 42]}
    >>> _ = bandit.update_many(sales)
    >>> bandit.summary()["mean"].idxmax()
    'new'
    """
    given = Given(
        typical_amount=typical_amount,
        rate_spread=rate_spread,
        amount_spread=amount_spread,
        period_sd=period_sd,
        swing_sd=swing_sd,
    ).with_rate(typical_rate)

    def revenue(n_arms: int, arm: Array, reward: Array | None, times: Times) -> None:
        amount = given.value("typical_amount", 1.0, _typical_amount, placeholder=True)
        rate = given.value("typical_rate", 0.05, _typical_rate)
        amount_sd = given.value("amount_sd", amount, _amount_sd)
        # The more experiments a typical value was fitted to, the smaller its error.
        experiments = given.value("experiments", 1.0, lambda log: log.n_experiments)
        rate_error = RATE_ERROR**2 / (1 if typical_rate else experiments)
        amount_error = _AMOUNT_ERROR**2 / (1 if typical_amount else experiments)
        of_rates = given.value("rate_spread", RATE_SPREAD, _rate_spread)
        of_amounts = given.value("amount_spread", _AMOUNT_SPREAD, _amount_spread)
        rate_variance, amount_variance = rate_error + of_rates**2, amount**2 * (amount_error + of_amounts**2)
        if times.are_absent:
            with numpyro.plate("arms", n_arms):
                sold = numpyro.sample("rate", beta_around(rate, rate_variance))
            sd, centre = noise_of_arms(n_arms, amount_sd), amount - _PRIOR_GAIN * amount_sd
            with numpyro.plate("arms", n_arms):
                mean = numpyro.sample("amount", dist.Normal(centre, sd * amount_variance**0.5 / amount_sd))
                windfall = numpyro.sample("windfall", dist.Beta(*_WINDFALL_PRIOR))
            numpyro.sample("reward", ZeroOrAmount(sold[arm], mean[arm], sd[arm], windfall[arm]), obs=reward)
            return
        # Here the arms share a baseline, so their spreads alone say how far apart they can be.
        of_rates = rate_spread or spread_of_rates(times, given, towards(RATE_SPREAD, of_rates, experiments))
        of_amounts = amount_spread or towards(_AMOUNT_SPREAD, of_amounts, experiments)
        drift, sd = drift_of_rate(n_arms, arm, times, given), noise_of_arms(n_arms, amount_sd)[arm]
        chance, now = conversions(n_arms, arm, times, drift, rate, rate_variance**0.5, of_rates)
        usual = levels("amount", n_arms, amount, amount_variance**0.5, amount * of_amounts)[arm]
        numpyro.deterministic("expected_reward", chance * usual)
        mean = usual + amount * drift.of("amount")
        likelihood = (
            LateAmount(now, *times.waits, mean, sd)
            if times.waits
            else ZeroOrAmount(jax.nn.sigmoid(now), mean, sd, np.zeros(()))
        )
        numpyro.sample("reward", likelihood, obs=reward)

    return with_times(revenue, window)


def _amounts(log: Log) -> Statistics:
    require_bars(log, expects_spread=True)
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
