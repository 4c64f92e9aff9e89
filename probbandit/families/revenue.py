"""Rewards that are 0, or else an amount of any shape and sign.

The amounts get a Normal likelihood because its posterior tends to their mean and their standard error
whatever their shape. With few sales that is too sure, as the largest amounts have not come yet. So a small
share of sales, which falls as ordinary ones are seen, is taken to be windfalls far above the rest.
"""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.util import promote_shapes

from probbandit.arrays import Array, Numbers, namespace, record, sqrt
from probbandit.families.base import Family, Form, Parameters, Readable, Standardise, monomial
from probbandit.families.beta_bernoulli import BetaBernoulli
from probbandit.families.normal_gamma import NormalGamma
from probbandit.families.shapes import log_rising
from probbandit.families.statistics import ZEROS, Statistics
from probbandit.families.support import AMOUNTS
from probbandit.variates import Variates

WINDFALL_SIZE = 20.0
"""In standard deviations above the mean amount."""


class ZeroOrAmount(dist.Distribution):  # type: ignore[misc]
    """0, or with probability `probs` a Normal(loc, scale) amount, of which a share is windfalls.

    Windfalls stand for what a log has not shown, so `log_prob` scores every amount as an ordinary one.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {
        "probs": constraints.unit_interval,
        "loc": constraints.real,
        "scale": constraints.positive,
        "windfall": constraints.unit_interval,
    }
    support = constraints.real

    def __init__(self, probs: Array, loc: Array, scale: Array, windfall: Array) -> None:
        parameters = promote_shapes(probs, loc, scale, windfall)
        self.probs, self.loc, self.scale, self.windfall = parameters
        super().__init__(np.broadcast_shapes(*map(np.shape, parameters)))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        keys, shape = jax.random.split(key, 3), self.shape(sample_shape)
        is_windfall = jax.random.bernoulli(keys[1], self.windfall, shape)
        amount = self.loc + self.scale * (jax.random.normal(keys[0], shape) + WINDFALL_SIZE * is_windfall)
        return jnp.where(jax.random.bernoulli(keys[2], self.probs, shape), amount, 0.0)

    def log_prob(self, value: Array) -> Array:
        amount = dist.Normal(self.loc, self.scale).log_prob(value)
        sale = jnp.log(self.probs) + jnp.log1p(-self.windfall) + amount
        return jnp.where(value == 0, jnp.log1p(-self.probs), sale)

    @property
    def mean(self) -> Array:
        return Revenue.mean_reward(vars(self))

    @property
    def variance(self) -> Array:
        return Revenue.reward_variance(vars(self))


@record
class Revenue(Family):
    """The chance of a sale, its amount and the share of windfalls, which are independent."""

    rate: BetaBernoulli
    amount: NormalGamma
    windfall: BetaBernoulli

    name = "Beta times Normal-Gamma"
    support = AMOUNTS
    form = Form(
        ZeroOrAmount,
        {**BetaBernoulli.form.terms, **NormalGamma.form.terms, "windfall": {monomial(beta2=1)}},
        mean=monomial(beta=1, normal=1, gamma=-0.5),
        rule="the chance of a sale must be Beta, the amounts Normal-Gamma, and the share of windfalls Beta",
    )

    @classmethod
    def read(cls, probe: Readable) -> tuple[Self, Standardise]:
        (rate, of_rate), (amount, of_amount) = BetaBernoulli.read(probe), NormalGamma.read(probe)
        prior = cls(rate, amount, BetaBernoulli(*probe.shapes("beta2")))
        return prior, lambda given: {**of_rate(given), **of_amount(given), "beta2": given["windfall"]}

    def hyperparameters(self) -> dict[str, Array]:
        parts = {"rate": self.rate, "amount": self.amount, "windfall": self.windfall}.items()
        return {f"{name} {key}": own for name, part in parts for key, own in part.hyperparameters().items()}

    def updated(self, statistics: Statistics) -> Self:
        sold, amounts, windfalls = _outcomes(statistics)
        rate, amount = self.rate.updated(sold), self.amount.updated(amounts)
        return type(self)(rate, amount, self.windfall.updated(windfalls))

    def log_evidence(self, statistics: Statistics) -> Array:
        sold, amounts, windfalls = _outcomes(statistics)
        of_sales = self.rate.log_evidence(sold) + self.amount.log_evidence(amounts)
        return of_sales + self.windfall.log_evidence(windfalls)

    def draw(self, random: Variates) -> Parameters:
        of_sales = {**self.rate.draw(random), **self.amount.draw(random)}
        return {**of_sales, "windfall": self.windfall.draw_mean(random)}

    @staticmethod
    def mean_reward(parameters: Parameters) -> Array:
        return parameters["probs"] * _mean_amount(parameters)

    @staticmethod
    def reward_variance(parameters: Parameters) -> Array:
        rate, share = parameters["probs"], parameters["windfall"]
        of_amount = parameters["scale"] ** 2 * (1 + WINDFALL_SIZE**2 * share * (1 - share))
        return rate * (of_amount + (1 - rate) * _mean_amount(parameters) ** 2)

    def moments(self) -> tuple[Array, Array]:
        (rate, rate_sd), (loc, loc_sd) = self.rate.moments(), self.amount.moments()
        share, share_sd = self.windfall.moments()
        alpha, beta = self.amount.alpha, self.amount.beta
        scale = sqrt(beta) * namespace(alpha).exp(-log_rising(alpha - 0.5, 0.5))
        gain, gain_squared = share * scale, (share**2 + share_sd**2) * beta / (alpha - 1)
        amount, variance = loc + WINDFALL_SIZE * gain, loc_sd**2 + WINDFALL_SIZE**2 * (gain_squared - gain**2)
        return rate * amount, sqrt(rate_sd**2 * (amount**2 + variance) + rate**2 * variance)

    def bound(self, z: Numbers) -> Array:
        mean, sd = self.moments()
        return mean + z * sd

    @property
    def weight(self) -> Array:
        return self.rate.weight


def _mean_amount(parameters: Parameters) -> Array:
    return parameters["loc"] + WINDFALL_SIZE * parameters["windfall"] * parameters["scale"]


def _outcomes(statistics: Statistics) -> tuple[Statistics, Statistics, Statistics]:
    """Of whether each reward is a sale, of the sales' amounts, and of whether each is a windfall."""
    amounts, count = statistics.without_zeros(), statistics.count
    rate = amounts.count / (count + (count == 0))
    sold = Statistics(count, rate, count * rate * (1 - rate))
    return sold, amounts, Statistics(amounts.count, ZEROS, ZEROS)
