"""Revenue: mostly zeros, with a heavy tail."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.util import promote_shapes, validate_sample

from probbandit.arrays import Array
from probbandit.logs import Log
from probbandit.models.hyperparameters import hyperparameter, log_odds, spread_of
from probbandit.models.ready_made import ready_made


@ready_made
def revenue(
    typical_amount: float | None = None,
    typical_rate: float | None = None,
    rate_spread: float | None = None,
    amount_spread: float | None = None,
) -> Callable[..., None]:
    """Rewards that are 0, or else a lognormal amount. An arm's worth is its mean revenue.

    Args:
        typical_amount: The median of the rewards above 0, to within a factor of 5 or so.
        typical_rate: The share of rewards above 0, as roughly; 5% until it is given or fitted.
        rate_spread: How much the arms' log odds of a sale differ; likewise 0.5.
        amount_spread: How much their log amounts differ; likewise 0.3.
    """
    amount_for = hyperparameter("typical_amount", typical_amount, estimate=_median_sale)
    log_odds_for = log_odds("typical_rate", typical_rate, 0.05, lambda log: _sales(log)[1].sum())
    rate_spread_for = spread_of("rate_spread", rate_spread, 0.5)
    amount_spread_for = spread_of("amount_spread", amount_spread, 0.3)

    def revenue(n_arms: int, arm: Array, reward: Array | None = None) -> None:
        baseline = numpyro.sample("baseline", dist.Normal(log_odds_for(), 1.5))
        level = numpyro.sample("level", dist.Normal(jnp.log(amount_for(1)), 1.0))
        # Bounded, since the mean grows as exp(sd ** 2 / 2) and the usual priors would make it infinite.
        log_sd = numpyro.sample("log_amount_sd", dist.TruncatedNormal(1.0, 0.5, low=0.02, high=3.0))
        rate_spread, amount_spread = rate_spread_for(), amount_spread_for()
        with numpyro.plate("arms", n_arms):
            logit = numpyro.sample("log_odds", dist.Normal(baseline, rate_spread))
            log_median = numpyro.sample("log_amount", dist.Normal(level, amount_spread))
        numpyro.sample("reward", ZeroOrLogNormal(logit[arm], log_median[arm], log_sd), obs=reward)

    return revenue


def _sales(log: Log) -> tuple[Array, Array]:
    """The rewards above 0, and their counts."""
    rows = log.rows
    sold = rows.reward > 0
    return rows.reward[sold], np.ones(sold.sum()) if rows.count is None else rows.count[sold]


def _median_sale(log: Log) -> float:
    amount, count = _sales(log)
    return float(np.quantile(amount, 0.5, weights=count, method="inverted_cdf")) if len(amount) else math.nan


class ZeroOrLogNormal(dist.Distribution):  # type: ignore[misc]
    """LogNormal(loc, scale) with probability sigmoid(logits), and otherwise exactly 0."""

    arg_constraints: ClassVar[dict[str, Any]] = {
        "logits": constraints.real,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.nonnegative

    def __init__(self, logits: Array, loc: Array, scale: Array, *, validate_args: bool | None = None) -> None:
        self.logits, self.loc, self.scale = promote_shapes(logits, loc, scale)
        shape = np.broadcast_shapes(np.shape(logits), np.shape(loc), np.shape(scale))
        super().__init__(shape, validate_args=validate_args)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        (sale_key, amount_key), shape = jax.random.split(key), self.shape(sample_shape)
        amount = jnp.exp(self.loc + self.scale * jax.random.normal(amount_key, shape))
        return jnp.where(jax.random.bernoulli(sale_key, jax.nn.sigmoid(self.logits), shape), amount, 0.0)

    @validate_sample  # type: ignore[untyped-decorator]
    def log_prob(self, value: Array) -> Array:
        log_amount = jnp.log(jnp.where(value > 0, value, 1.0))
        sale = self.logits + dist.Normal(self.loc, self.scale).log_prob(log_amount) - log_amount
        return jnp.where(value > 0, sale, 0.0) - jax.nn.softplus(self.logits)

    @property
    def mean(self) -> Array:
        return jax.nn.sigmoid(self.logits) * jnp.exp(self.loc + self.scale**2 / 2)

    @property
    def variance(self) -> Array:
        return self.mean**2 * (jnp.exp(self.scale**2) / jax.nn.sigmoid(self.logits) - 1)
