"""The models to reach for in a live test of a rate or of a mean. `revenue` joins the two."""

import datetime
import math
from collections.abc import Callable

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.special

from probbandit.arrays import Array, Numbers, namespace
from probbandit.families.late import LateConversion, chance_of
from probbandit.families.spread import grand_mean, noise_variance
from probbandit.logs import Log
from probbandit.models.delays import log_shares
from probbandit.models.periods import Drift, Times, levels, with_times
from probbandit.models.ready_made import Given, by_row, ready_made
from probbandit.models.scales import Table

RATE_ERROR = 1.5
"""How far off a typical rate may be, in log odds."""
RATE_SPREAD = 0.5
_RATE_DRIFT = {"period": 0.15, "swing": 0.05}
_MOST_DRIFT = 0.8
_METRIC_SPREAD = 0.5
_METRIC_DRIFT = {"period": 0.05, "swing": 0.01}
"""These two are shares of a reward's noise."""


@ready_made
def conversion(
    typical_rate: float | None = None,
    *,
    window: float | str | datetime.timedelta | None = None,
    spread: float | None = None,
    period_sd: float | None = None,
    swing_sd: float | None = None,
) -> Callable[..., None]:
    """Rewards of 0 or 1, such as clicks or purchases, in a live test.

    If the log has a column `period`, each period has its own baseline, and an arm's worth is its rate in a
    typical one.

    Parameters
    ----------
    typical_rate
        The rate to within a factor of 5 or so. It is 5% until it is given or fitted.
    window
        How long after its decision a conversion counts. The log then needs a column `elapsed`: the time from
        each decision to its conversion, or until now if there has been none. Both are durations, such as
        "7D", or both are numbers in one unit.
    spread
        How much the arms' log odds differ. It is 0.5 until it is given or fitted.
    period_sd
        About how much the periods' log odds differ. It is 0.15 until it is given or fitted, and the bandit
        learns the rest.
    swing_sd
        The same for an arm's own swing in each period. It is 0.05 until it is given or fitted.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.conversion(0.05), ["old", "new"])
    >>> _ = bandit.update_many({"arm": ["old", "new"], "trials": [5000, 5000], "successes": [200, 235]})
    >>> bandit.summary()["mean"].round(3).to_dict()
    {'old': 0.04, 'new': 0.047}
    """
    given = Given(spread=spread, period_sd=period_sd, swing_sd=swing_sd).with_rate(typical_rate)

    def conversion(n_arms: int, arm: Array, reward: Array | None, times: Times) -> None:
        rate = given.value("typical_rate", 0.05, _typical_rate)
        error = given.value("baseline_sd", RATE_ERROR, _rate_error)
        spread = spread_of_rates(times, given, RATE_SPREAD)
        if times.are_absent:
            with numpyro.plate("arms", n_arms):
                rates = numpyro.sample("rate", beta_around(rate, error**2 + spread**2))
            numpyro.sample("reward", dist.Bernoulli(rates[arm]), obs=reward)
            return
        drift = drift_of_rate(n_arms, arm, times, given)
        chance, now = conversions(n_arms, arm, times, drift, rate, error, spread)
        numpyro.deterministic("expected_reward", chance)
        likelihood = LateConversion(now, *times.waits) if times.waits else dist.Bernoulli(logits=now)
        numpyro.sample("reward", likelihood, obs=reward)

    return with_times(conversion, window)


@ready_made
def metric(
    typical_reward: float | None = None,
    reward_sd: float | None = None,
    *,
    spread: float | None = None,
    period_sd: float | None = None,
    swing_sd: float | None = None,
) -> Callable[..., None]:
    """Rewards that are any number, with an unknown variance for each arm, in a live test.

    It takes periods as `conversion` does, and with no `period` it is VarTS. All the arguments are in the
    rewards' units. The first two must be given or fitted.

    Parameters
    ----------
    typical_reward
        The mean reward, give or take half of itself or `reward_sd`.
    reward_sd
        The standard deviation of one reward, to within a factor of 3 or so.
    spread
        How much the arms' means differ. It is half of `reward_sd` until it is given or fitted.
    period_sd
        About how much the periods' means differ. It is a twentieth of `reward_sd` until it is given or
        fitted, and the bandit learns the rest.
    swing_sd
        The same for an arm's own swing in each period. It is a hundredth of `reward_sd` until it is given or
        fitted.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.metric(typical_reward=60, reward_sd=30), ["old", "new"])
    >>> _ = bandit.update_many({"arm": ["old", "new"], "count": [900, 900], "mean": [58, 63], "sd": [25, 31]})
    >>> bandit.summary()["mean"].round().to_dict()
    {'old': 58.0, 'new': 63.0}
    """
    given = Given(reward_sd=reward_sd, spread=spread, period_sd=period_sd, swing_sd=swing_sd)
    given = given.with_number("typical_reward", typical_reward)

    def metric(n_arms: int, arm: Array, reward: Array | None, times: Times) -> None:
        typical = given.value(
            "typical_reward", 0.0, lambda log: grand_mean(log.statistics), placeholder=True, positive=False
        )
        noise = given.value("reward_sd", 1.0, _noise, placeholder=True)

        def scale(name: str, between: str, share: float) -> Numbers:
            def measure(log: Log) -> float:
                table = Table.of_means(log, times.period is not None)
                return table.deviation(between, share * (reward_sd or _noise(log)))

            return given.value(name, share * noise, measure)

        error = (noise**2 + typical**2 / 4 + given.value("baseline_sd", noise, _mean_error) ** 2) ** 0.5
        spread = scale("spread", "arm", _METRIC_SPREAD)
        sd = noise_of_arms(n_arms, noise)
        if times.are_absent:
            with numpyro.plate("arms", n_arms):
                mean = numpyro.sample(
                    "mean", dist.Normal(typical, sd * (error**2 + spread**2) ** 0.5 / noise)
                )
            numpyro.sample("reward", dist.Normal(mean[arm], sd[arm]), obs=reward)
            return
        drift = Drift(
            n_arms,
            arm,
            times,
            lambda: [scale(f"{key}_sd", key, own) for key, own in _METRIC_DRIFT.items()],
            error / 2,
        )
        mean = numpyro.deterministic("expected_reward", levels("mean", n_arms, typical, error, spread)[arm])
        numpyro.sample("reward", dist.Normal(mean + drift.of("mean"), by_row(sd, arm)), obs=reward)

    return with_times(metric, None)


def beta_around(rate: Numbers, variance: Numbers) -> dist.Beta:
    """The variance of a beta variate's log odds is about 1/alpha + 1/beta."""
    return dist.Beta(1 / (variance * (1 - rate)), 1 / (variance * rate))


def noise_of_arms(n_arms: int, typical: Numbers) -> Array:
    with numpyro.plate("arms", n_arms):
        sd: Array = numpyro.sample("precision", dist.Gamma(2.0, typical**2)) ** -0.5
    return sd


def spread_of_rates(times: Times, given: Given, default: Numbers) -> Numbers:
    def measure(log: Log) -> float:
        return Table.of_log_odds(log, times.period is not None).deviation("arm", RATE_SPREAD)

    return given.value("spread", default, measure)


def drift_of_rate(n_arms: int, arm: Array, times: Times, given: Given) -> Drift:
    def typical(between: str, default: float) -> Numbers:
        return given.value(
            f"{between}_sd", default, lambda log: Table.of_log_odds(log, True).deviation(between, default)
        )

    return Drift(n_arms, arm, times, lambda: [typical(*each) for each in _RATE_DRIFT.items()], _MOST_DRIFT)


def conversions(
    n_arms: int,
    arm: Array,
    times: Times,
    drift: Drift,
    rate: Numbers,
    error: Numbers,
    spread: Numbers,
) -> tuple[Array, Array]:
    """Each row's chance in a typical period; and in its own, the log odds or else each bin's log hazard."""
    xp = namespace(rate)
    if times.waits is None:
        usual = levels("log_odds", n_arms, xp.log(rate / (1 - rate)), error, spread)[arm]
        return jax.nn.sigmoid(usual), usual + drift.of("log_odds")
    level = levels("log_hazard", n_arms, xp.log(-xp.log1p(-rate)), error, spread)
    usual = level[arm, None] + log_shares(n_arms)[arm]
    return chance_of(usual), usual + drift.of("log_hazard")[..., None]


def _by_experiment(log: Log) -> tuple[Array, Array]:
    """Their counts and totals."""
    count, total = (np.bincount(log.experiment, own) for own in (log.statistics.count, log.statistics.total))
    return count[count > 0], total[count > 0]


def _log_odds(log: Log) -> Array:
    count, total = _by_experiment(log)
    return np.log((total + 0.5) / (count - total + 0.5))


def _typical_rate(log: Log) -> float:
    return float(scipy.special.expit(_log_odds(log).mean()))


def _rate_error(log: Log) -> float:
    """The more experiments a typical rate was fitted to, the more its error is just how they differ."""
    return math.sqrt((own := _log_odds(log)).var() + RATE_ERROR**2 / len(own))


def _noise(log: Log) -> float:
    return math.sqrt(noise_variance(log.statistics))


def _mean_error(log: Log) -> float:
    count, total = _by_experiment(log)
    return math.sqrt((total / count).var() + _noise(log) ** 2 / len(count))
