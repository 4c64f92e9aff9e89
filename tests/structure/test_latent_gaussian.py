"""Each spelling must give NumPyro's own log density and worth, and each near miss must be refused."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan

import probbandit as pb
from probbandit.fitting.adapting import applied
from probbandit.logs import Encoding
from probbandit.structure import LatentGaussian, NotLatentGaussian, bind, encoding_for
from tests.engines.latent_gaussians import normal

N_ARMS, PRICES = 5, np.array([5.0, 7, 9, 14, 19])


def recognised(model, n_arms=N_ARMS):
    encoding = encoding_for(model, n_arms, Encoding(), None)
    return LatentGaussian(bind(applied(model, encoding, list(range(n_arms))), n_arms))


def of_logits(logits):
    """A model of clicks, from a function of `n_arms`, `arm`, `n_days`, `day` and `age`."""

    def model(n_arms, arm, n_days, day, age, reward=None):
        value = logits(n_arms, arm, n_days, day, age) + 0.1 * age + normal("swing", (n_days,), 0.1)[day]
        numpyro.sample("reward", dist.Bernoulli(logits=value), obs=reward)

    return model


def of_likelihood(distribution):
    """From a function of a linear predictor, `n_arms` and `arm`."""

    def model(n_arms, arm, age, reward=None):
        predictor = normal("level", (n_arms,))[arm] + normal("slope") * age
        numpyro.sample("reward", distribution(predictor, n_arms, arm), obs=reward)

    return model


def scale(name="scale", shape=()):
    return numpyro.sample(name, dist.HalfNormal(1.0).expand(shape).to_event(len(shape)))


def walk_by_scan(n_days):
    def step(last, _):
        now = numpyro.sample("walk", dist.Normal(0.9 * last, sd))
        return now, now

    sd = scale()
    return scan(step, 0.3, None, length=n_days)[1]


def kernel(length):
    return jnp.exp(-((PRICES[:, None] - PRICES) ** 2) / length**2) + 0.01 * np.eye(N_ARMS)


PREDICTORS = {
    "centred": lambda k, arm, n, day, age: normal("own", (k,), scale(), normal("mean"))[arm],
    "not centred": lambda k, arm, n, day, age: normal("mean") + scale() * normal("own", (k,))[arm],
    "a Normal log of a scale": lambda k, arm, n, day, age: normal("own", (k,), jnp.exp(normal("log")))[arm],
    "a scale for each arm": lambda k, arm, n, day, age: (
        scale(shape=(k,))[arm] * normal("z", (k, n))[arm, day]
    ),
    "a sum of steps": lambda k, arm, n, day, age: (scale() * normal("z", (k, n))).cumsum(axis=1)[arm, day],
    "GaussianRandomWalk": lambda k, arm, n, day, age: numpyro.sample(
        "w", dist.GaussianRandomWalk(scale(), n)
    )[day],
    "a walk by scan": lambda k, arm, n, day, age: walk_by_scan(n)[day],
    "ZeroSumNormal": lambda k, arm, n, day, age: numpyro.sample("own", dist.ZeroSumNormal(scale(), (k,)))[
        arm
    ],
    "a Gaussian process": lambda k, arm, n, day, age: numpyro.sample(
        "curve", dist.MultivariateNormal(jnp.ones(k), kernel(jnp.exp(normal("log_length", mean=1.0))))
    )[arm],
    "a precision matrix": lambda k, arm, n, day, age: numpyro.sample(
        "own", dist.MultivariateNormal(0.0, precision_matrix=kernel(3.0))
    )[arm],
    "a NumPy array by arm": lambda k, arm, n, day, age: normal("slope") * np.log(PRICES)[arm],
    "a positive slope": lambda k, arm, n, day, age: -scale() * jnp.log(PRICES)[arm],
    "a square": lambda k, arm, n, day, age: normal("bend", (k,))[arm] * (age - 0.2) ** 2,
    "a threshold": lambda k, arm, n, day, age: jnp.where(
        age > 0.5, normal("old", (k,))[arm], normal("young")
    ),
    "a reference level": lambda k, arm, n, day, age: jnp.append(0.0, normal("lift", (k - 1,)))[arm],
    "a level set to 0": lambda k, arm, n, day, age: normal("lift", (k,)).at[0].set(0.0)[arm],
    "one level raised": lambda k, arm, n, day, age: normal("own", (k,)).at[1].add(normal("extra"))[arm],
    "less their mean": lambda k, arm, n, day, age: ((own := normal("own", (k,))) - own.mean())[arm] / 3,
    "one-hot": lambda k, arm, n, day, age: jax.nn.one_hot(arm, k) @ normal("own", (k,)),
    "einsum": lambda k, arm, n, day, age: jnp.einsum(
        "rf,rf->r", normal("slopes", (2, k)).T[arm], jnp.stack([age, 1 - age], axis=1)
    ),
    "single precision": lambda k, arm, n, day, age: (
        normal("slope") * (2.0 * jnp.asarray(PRICES, jnp.float32) + 1)[(arm.astype(jnp.int32) + 1) % k]
    ),
    "a read with a fill": lambda k, arm, n, day, age: jnp.take(normal("own", (n,)), day + 1, fill_value=0),
    "vmap": lambda k, arm, n, day, age: jax.vmap(jnp.dot)(normal("own", (k, 2))[arm], jnp.c_[age, age**2]),
    "a flat index": lambda k, arm, n, day, age: normal("cell", (k * n,))[arm * n + day],
}
LIKELIHOODS = {
    "probabilities": lambda value, k, arm: dist.Bernoulli(jax.nn.sigmoid(value)),
    "probit": lambda value, k, arm: dist.Bernoulli(jax.scipy.stats.norm.cdf(value)),
    "complementary log-log": lambda value, k, arm: dist.Bernoulli(-jnp.expm1(-jnp.exp(value))),
    "Binomial": lambda value, k, arm: dist.Binomial(7, logits=value),
    "Poisson": lambda value, k, arm: dist.Poisson(jnp.exp(value)),
    "Poisson by softplus": lambda value, k, arm: dist.Poisson(jax.nn.softplus(value)),
    "negative binomial": lambda value, k, arm: dist.NegativeBinomial2(jnp.exp(value), scale(shape=(k,))[arm]),
    "geometric": lambda value, k, arm: dist.Geometric(logits=value),
    "Gamma": lambda value, k, arm: dist.Gamma(shape := jnp.exp(normal("log_shape")), shape * jnp.exp(-value)),
    "exponential": lambda value, k, arm: dist.Exponential(jnp.exp(value)),
    "Normal": lambda value, k, arm: dist.Normal(value, 2.0),
    "Normal with a log noise": lambda value, k, arm: dist.Normal(value, jnp.exp(normal("log", (k,)))[arm]),
    "lognormal": lambda value, k, arm: dist.LogNormal(value, scale()),
    "Laplace": lambda value, k, arm: dist.Laplace(value, 0.5),
    "logistic": lambda value, k, arm: dist.Logistic(value, scale()),
}


class Hazards(dist.Distribution):
    """Whether something happened in the last of some spans of time, each with its own log hazard."""

    support, pytree_data_fields = dist.constraints.boolean, ("logs",)

    def __init__(self, logs):
        self.logs = logs
        super().__init__(logs.shape[:-1])

    def log_prob(self, value):
        return value * self.logs[..., -1] - jnp.exp(self.logs).sum(axis=-1)


def several_predictors(n_arms, arm, age, reward=None):
    logs = normal("log_hazard", (n_arms, 3))[arm] + normal("slope") * age[:, None]
    numpyro.deterministic("expected_reward", -jnp.expm1(-jnp.exp(logs).sum(axis=-1)))
    numpyro.sample("reward", Hazards(logs), obs=reward)


def masked_amounts(n_arms, arm, bought=None, amount=None):
    rate, size = jax.nn.sigmoid(normal("appeal", (n_arms,))), normal("size", (n_arms,), 1.0, normal("usual"))
    noise = scale(shape=(n_arms,))
    numpyro.deterministic("expected_reward", (rate * size)[arm])
    numpyro.sample("bought", dist.Bernoulli(rate[arm]), obs=bought)
    with numpyro.handlers.mask(mask=bought == 1):
        numpyro.sample("amount", dist.Normal(size[arm], noise[arm]), obs=amount)


SPELLINGS = {
    **{name: of_logits(own) for name, own in PREDICTORS.items()},
    **{name: of_likelihood(own) for name, own in LIKELIHOODS.items()},
    "several predictors": several_predictors,
    "a masked outcome": masked_amounts,
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.slow_after_first
def test_a_spelling_gives_the_models_own_density_and_worth(name):
    model, generator = recognised(SPELLINGS[name]), np.random.default_rng(0)
    bound, blocks = model.bound, model.blocks
    arm, rows = model.probes(np.column_stack([bound.made_up(40), bound.rows(40)[1]]), generator)
    if bound.encoding.reward != "reward":
        rows[:, -1] = rows[:, bound.encoding.place_of(bound.encoding.reward)]
    position, weights = (
        generator.normal(0, 0.3, model.start.shape),
        generator.normal(0, 0.3, blocks.n_weights),
    )
    with jax.enable_x64(True):
        latents = model.row.latents(position, weights)
        trace = bound.with_given(latents).trace(latents, arm, context=rows[:, :-1])
        log_prob, worth = trace.reward.log_prob(rows[:, -1]) + trace.other_log_prob(), trace.worth(None)

    def evaluated(predictors, has_slopes):
        table = predictors.table(blocks, position[None], arm[None], rows[None], has_slopes)
        local = np.zeros((len(arm), blocks.n_local))
        for own, block in zip(local, table.block[0], strict=True):
            is_read = np.isin(blocks.block, [-1, block])
            own[blocks.place[is_read]] = np.append(1, weights)[is_read]
        linear = np.insert(rows[:, predictors.linear], 0, 1, axis=1)
        values = np.einsum("rpfl,rf,rl->pr", table.local[0], linear[:, : table.local.shape[3]], local)
        knowns = np.einsum("rfk,rf->kr", table.knowns[0], linear[:, : table.knowns.shape[2]])
        with np.errstate(all="ignore"):
            return [own(*values, *knowns) for own in predictors.expressions]

    for has_slopes in (False, True):
        found = sum(evaluated(model.likelihood, has_slopes)[1 : 2 + len(model.terms)])
        np.testing.assert_allclose(found, log_prob, rtol=1e-9, atol=1e-9)
        np.testing.assert_allclose(evaluated(model.worth, has_slopes)[0], worth, rtol=1e-9)


def with_factor(k, arm, n, day, age):
    own = normal("own", (k,))
    numpyro.factor("order", -jnp.abs(own[0] - own[1]))
    return own[arm]


def ordinal(value):
    numpyro.deterministic("reward_values", np.arange(3))
    return dist.OrderedLogistic(value, np.array([-1.0, 1.0]))


def drawn(name, prior, size):
    return numpyro.sample(name, prior.expand([size]).to_event(1))


NEAR_MISSES = {
    "a product": of_logits(lambda k, arm, n, day, age: normal("u", (k,))[arm] * normal("v", (n,))[day]),
    "a Normal scale": of_logits(lambda k, arm, n, day, age: normal("scale") * normal("z", (k,))[arm]),
    "a square": of_logits(lambda k, arm, n, day, age: normal("own", (k,))[arm] ** 2),
    "a squashed term": of_logits(lambda k, arm, n, day, age: jnp.tanh(normal("own", (k,)))[arm]),
    "sorted": of_logits(lambda k, arm, n, day, age: jnp.sort(normal("own", (k,)))[arm]),
    "a latent's threshold": of_logits(
        lambda k, arm, n, day, age: jnp.where(normal("a", (k,))[arm] > 0, 1.0, 0)
    ),
    "Student-t effects": of_logits(lambda k, arm, n, day, age: drawn("own", dist.StudentT(3.0), k)[arm]),
    "Laplace slopes": of_logits(lambda k, arm, n, day, age: drawn("own", dist.Laplace(), k)[arm] * age),
    "truncated": of_logits(lambda k, arm, n, day, age: drawn("a", dist.TruncatedNormal(low=-9.0), k)[arm]),
    "a horseshoe": of_logits(
        lambda k, arm, n, day, age: normal("own", (k, n), scale(shape=(k, n)))[arm, day]
    ),
    "a discrete latent": of_logits(
        lambda k, arm, n, day, age: numpyro.sample("on", dist.Bernoulli(0.5)) * age
    ),
    "a factor": of_logits(with_factor),
    "a far clip": of_likelihood(lambda value, k, arm: dist.Bernoulli(logits=jnp.clip(value, -50, 50))),
    "a floor": of_likelihood(lambda value, k, arm: dist.Poisson(jnp.maximum(jnp.exp(value), 1e-30))),
    "a lapse rate": of_likelihood(lambda value, k, arm: dist.Bernoulli(0.01 + 0.98 * jax.nn.sigmoid(value))),
    "a linear rate": of_likelihood(lambda value, k, arm: dist.Poisson(value + 20)),
    "a curved Normal mean": of_likelihood(lambda value, k, arm: dist.Normal(jnp.exp(value), 1.0)),
    "noise that follows the mean": of_likelihood(lambda value, k, arm: dist.Normal(value, jnp.exp(value))),
    "three categories": of_likelihood(lambda value, k, arm: ordinal(value)),
    "Student-t rewards": of_likelihood(lambda value, k, arm: dist.StudentT(30.0, value, 1e6)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
@pytest.mark.slow_after_first
def test_a_near_miss_is_refused(name):
    with pytest.raises(NotLatentGaussian):
        recognised(NEAR_MISSES[name])


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("not centred", (5, 1, 5)),
        ("a flat index", (20, 1, 4)),
        ("a sum of steps", (5, 4, 4)),
        ("einsum", (5, 2, 4)),
    ],
)
@pytest.mark.slow_after_first
def test_weights_fall_into_the_smallest_blocks(name, sizes):
    blocks = recognised(SPELLINGS[name]).blocks
    assert (blocks.n_blocks, blocks.n_own, blocks.n_shared) == sizes


def test_a_model_past_the_limits_of_both_engines_is_refused_with_both():
    def model(n_arms, arm, reward=None):
        logits = normal("own", (n_arms,))[arm] + normal("shared", (2001,)).mean()
        numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)

    with pytest.raises(
        pb.ModelError, match=r"limit is 20,000.*2,001 weights that any row may read.*is 2,000"
    ):
        pb.Bandit(model, 18_000)
