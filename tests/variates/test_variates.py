import jax
import numpy as np
import pytest
from scipy import special, stats

from probbandit.variates import JaxVariates, NumpyVariates, SingleVariates, random_words

N = 200_000


def from_jax(double):
    def draw(method, *parameters):
        with jax.enable_x64(double):
            key, pool_key = jax.random.split(jax.random.key(0, impl="philox4x32"))
            sample = jax.jit(lambda pool, *given: getattr(JaxVariates(key, pool, (N,)), method)(*given))
            return np.asarray(sample(random_words(pool_key, (3 * N,)), *parameters), float)

    return draw


def from_numpy(method, *parameters):
    return getattr(NumpyVariates(np.random.default_rng(0), (N,)), method)(*parameters)


SOURCES = {"numpy": from_numpy, "jax32": from_jax(False), "jax64": from_jax(True)}
LEVELS = np.array([1e-4, 1e-3, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999, 0.9999])


def assert_follows(sample, cdf_levels):
    """The count below each quantile is within binomial error, tails included."""
    below = (cdf_levels[:, None] <= LEVELS).sum(axis=0)
    assert np.isfinite(sample).all()
    assert (abs(below - len(sample) * LEVELS) < 4 * np.sqrt(len(sample) * LEVELS * (1 - LEVELS)) + 1).all(), (
        below
    )


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("method", "parameters", "distribution"),
    [
        ("normal", (), stats.norm()),
        ("student_t", (1.0,), stats.t(1)),
        ("student_t", (8.0,), stats.t(8)),
        ("student_t", (1e6,), stats.t(1e6)),
        ("gamma", (0.4,), stats.gamma(0.4)),
        ("gamma", (3.0,), stats.gamma(3)),
        ("gamma", (1e5,), stats.gamma(1e5)),
        ("beta", (0.5, 2.0), stats.beta(0.5, 2)),
        ("beta", (30.0, 2000.0), stats.beta(30, 2000)),
    ],
)
def test_distribution(source, method, parameters, distribution):
    sample = SOURCES[source](method, *parameters)
    assert_follows(sample, distribution.cdf(sample))


@pytest.mark.parametrize("source", SOURCES)
def test_log_gamma_with_a_tiny_shape(source):
    logs = SOURCES[source]("log_gamma", 0.001)
    # Near zero the distribution function is x ** shape / Gamma(shape + 1).
    near_zero = np.exp(0.001 * logs - special.gammaln(1.001))
    assert_follows(logs, np.where(logs < -30, near_zero, special.gammainc(0.001, np.exp(logs))))


@pytest.mark.parametrize("source", SOURCES)
def test_dirichlet_margins_are_beta(source):
    probs = SOURCES[source]("dirichlet", np.array([[0.5], [2.0], [4.0]]))
    np.testing.assert_allclose(probs.sum(axis=0), 1, 1e-6)
    assert_follows(probs[0], stats.beta(0.5, 6).cdf(probs[0]))


@pytest.mark.parametrize(
    ("method", "parameters", "cdf"), [("normal", (), stats.norm.cdf), ("student_t", (3.0,), stats.t(3).cdf)]
)
def test_single_draws_are_never_reused(method, parameters, cdf):
    draw = getattr(SingleVariates(np.random.default_rng(0)), method)
    sample = np.array([draw(*parameters) for _ in range(N)])
    assert len(set(sample)) == N
    assert_follows(sample, cdf(sample))
