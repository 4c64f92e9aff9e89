"""Contextual models, with an intercept and a slope on each feature for each arm."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from probbandit.arrays import Array, Numbers, NumpyArray, namespace
from probbandit.checks import ModelError, positive_numbers
from probbandit.families.spread import grand_mean, noise_variance
from probbandit.logs import Log
from probbandit.models.ready_made import ByArm, by_row, hyperparameter, log_odds, param, ready_made, spread_of


@ready_made
def linear(
    mu: ByArm = None,
    kappa: ByArm = None,
    alpha: ByArm = None,
    beta: ByArm = None,
    ridge: ArrayLike | None = None,
    *,
    noise: Literal["arm", "shared"] = "arm",
    reward_sd: ByArm = None,
    pooled: bool = False,
) -> Callable[..., None]:
    """Normal rewards whose mean is linear in the features, with an intercept and slopes for each arm.

    Without features it is `normal_gamma`.

    Parameters
    ----------
    mu
        The prior mean of an arm's intercept.
    kappa
        The number of rewards that the prior of the intercept is worth.
    alpha
        The shape of the Gamma prior of the noise's precision, as in `normal_gamma`.
    beta
        The rate of that prior.
    ridge
        Each slope is Normal around 0, with the weight of this many rewards at a feature of size 1. Give one
        number, or one for each feature. If it is fitted, the features are standardised.
    noise
        Whether each "arm" has its own unknown variance, or one is "shared".
    reward_sd
        The standard deviation of the noise, if it is known. It takes the place of `alpha` and `beta`.
    pooled
        Let the arms share part of each slope, as in `logistic`. The slopes' prior then follows the typical
        noise, and not each arm's own.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.linear(mu=0, kappa=1, alpha=2, beta=2, ridge=1), ["red", "blue"])
    >>> bandit.update("red", 3, context={"age": 1.0})
    >>> bandit.summary(context={"age": 2.0})["mean"].round(2).to_dict()
    {'red': 3.0, 'blue': 0.0}
    """
    if noise not in ("arm", "shared"):
        raise ValueError(f'noise must be "arm" or "shared", not {noise!r}.')
    if reward_sd is not None and not (alpha is None and beta is None):
        raise ValueError("alpha and beta are the prior of unknown noise, so they do not go with reward_sd.")
    mu_for = hyperparameter("mu", mu, positive=False, estimate=lambda log: grand_mean(log.statistics))
    kappa_for = hyperparameter("kappa", kappa, estimate=lambda log: 1.0)
    alpha_for = hyperparameter("alpha", alpha, estimate=lambda log: 2.0)
    beta_for = hyperparameter("beta", beta, estimate=lambda log: noise_variance(log.statistics))
    reward_sd_for = hyperparameter("reward_sd", reward_sd)
    ridge_for = _for_slopes("ridge", ridge, lambda n_features: n_features)

    if _is_on("pooled", pooled) and any(
        np.size(np.array(own, object)) > 1 or hasattr(own, "keys") for own in (alpha, beta, reward_sd)
    ):
        raise ValueError(
            "Pooled slopes need one typical noise, so alpha, beta and reward_sd are one number each."
        )

    def typical_sd() -> Numbers:
        return (beta_for(1) / alpha_for(1)) ** 0.5 if reward_sd is None else reward_sd_for(1)

    def linear(n_arms: int, arm: Array, reward: Array | None = None, context: Array | None = None) -> None:
        mu, kappa, (features, ridge) = mu_for(n_arms), kappa_for(n_arms), ridge_for(context)
        if reward_sd is not None:
            sd = reward_sd_for(n_arms)
        elif noise == "shared":
            sd = numpyro.sample("precision", dist.Gamma(alpha_for(1), beta_for(1))) ** -0.5
        else:
            prior = dist.Gamma(alpha_for(n_arms), beta_for(n_arms))
            with numpyro.plate("arms", n_arms):
                sd = numpyro.sample("precision", prior) ** -0.5
        sd = sd * np.ones(n_arms)
        slope_sd = (typical_sd() if pooled else sd[:, None]) / ridge**0.5
        mean = _line(n_arms, arm, features, dist.Normal(mu, sd / kappa**0.5), slope_sd, pooled)
        numpyro.sample("reward", dist.Normal(mean, by_row(sd, arm)), obs=reward)

    return linear


@ready_made
def logistic(
    slope_sd: ArrayLike | None = None,
    typical_rate: float | None = None,
    intercept_sd: float | None = None,
    *,
    pooled: bool = False,
) -> Callable[..., None]:
    """Rewards of 0 or 1 whose log odds are linear in the features, with an intercept and slopes for each arm.

    Parameters
    ----------
    slope_sd
        How far one unit of a feature is apt to move the log odds. Give one number, or one for each feature.
        If it is fitted, the features are standardised.
    typical_rate
        The rate where all features are 0. It is 1/2 until it is given or fitted.
    intercept_sd
        How far an arm's log odds there are apt to be from those of `typical_rate`. It is 2.5 until it is
        given or fitted.
    pooled
        Make each slope one that all arms share, plus the arm's own. The bandit learns from its rewards how
        large each part is, starting from about `slope_sd` for the two together.

    Examples
    --------
    >>> import probbandit as pb
    >>> model = pb.models.logistic(slope_sd=1, typical_rate=0.05)
    >>> bandit = pb.Bandit(model, ["red", "blue"], features=["age"])
    >>> bandit.update("red", 1, context={"age": 0.5})
    >>> bandit.summary(context={"age": 0.5})["mean"].idxmax()
    'red'
    """
    _is_on("pooled", pooled)
    slope_sd_for = _for_slopes("slope_sd", slope_sd, lambda n_features: n_features**-0.5)
    log_odds_for = log_odds("typical_rate", typical_rate, 0.5, lambda log: log.statistics.total.sum())
    intercept_sd_for = spread_of("intercept_sd", intercept_sd, 2.5)

    def logistic(n_arms: int, arm: Array, reward: Array | None = None, context: Array | None = None) -> None:
        features, slope_sd = slope_sd_for(context)
        logits = _line(
            n_arms, arm, features, dist.Normal(log_odds_for(), intercept_sd_for()), slope_sd, pooled
        )
        numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)

    return logistic


def _is_on(name: str, flag: object) -> bool:
    if flag not in (True, False):
        raise ValueError(f"{name} must be True or False, not {flag!r}.")
    return bool(flag)


def _line(
    n_arms: int, arm: Array, features: Array, intercept_prior: dist.Normal, slope_sd: Numbers, pooled: bool
) -> Array:
    slope_sd, arms = slope_sd * np.ones(features.shape[1]), numpyro.plate("arms", n_arms)
    with arms:
        intercept: Array = numpyro.sample("intercept", intercept_prior)
    if pooled:
        shared_scale, own_scale = (
            numpyro.sample(name, dist.LogNormal(-0.7, 1.0)) for name in ("shared_scale", "own_scale")
        )
        shared = numpyro.sample("shared_slopes", dist.Normal(0, shared_scale * slope_sd).to_event(1))
        with arms:
            own = numpyro.sample("own_slopes", dist.Normal(0, 1).expand(slope_sd.shape).to_event(1))
            slopes = numpyro.deterministic("slopes", shared + own_scale * slope_sd * own)
    else:
        with arms:
            slopes = numpyro.sample("slopes", dist.Normal(0, slope_sd).to_event(1))
    return intercept[arm] + namespace(slopes, features).vecdot(slopes[arm], features)


def _for_slopes(
    name: str, given: ArrayLike | None, start: Callable[[int], float]
) -> Callable[[Array | None], tuple[Array, Numbers]]:
    """A function from the context to the features, and the hyperparameter that goes with their units."""
    if hasattr(given, "keys"):
        raise TypeError(f"{name} goes by the order of the features, not by their names. Pass a list.")
    value = None if given is None else positive_numbers(name, given)

    def read(context: Array | None) -> tuple[Array, Numbers]:
        if context is None:
            raise ModelError("The model needs a context.")
        size = context.shape[1]
        if value is not None:
            if value.shape not in [(), (size,)]:
                raise ModelError(f"{name} has {value.size} values, but there are {size} features.")
            return context, value.copy() if value.ndim else float(value)
        centre = param("feature_mean", np.zeros(size), positive=False, placeholder=False, measure=_centres)
        unit = param("feature_sd", np.ones(size), placeholder=False, measure=_units)
        if (
            np.ndim(centre) > 0 and (n_new := size - np.size(centre)) > 0
        ):  # The indicators of levels that came after the fit.
            centre, unit = np.append(centre, np.zeros(n_new)), np.append(unit, np.ones(n_new))
        return (context - centre) / unit, param(name, 1.0, estimate=lambda log: start(max(size, 1)))

    return read


def _centres(log: Log) -> Array:
    values, is_number = _features(log)
    return np.where(is_number, np.average(values, 0, log.rows.count), 0)


def _units(log: Log) -> Array:
    values, is_number = _features(log)
    sd = np.average((values - _centres(log)) ** 2, 0, log.rows.count) ** 0.5
    return np.where(
        is_number, np.where(np.ptp(values, axis=0) > 0, sd, np.where(values[0], abs(values[0]), 1)), 1
    )


def _features(log: Log) -> tuple[NumpyArray, NumpyArray]:
    """And which are numbers. Indicators stay 0 or 1, so that every level has one prior however rare it is."""
    assert log.features is not None
    return np.asarray(log.rows.context), np.arange(log.features.size) < log.features.n_numbers
