import jax
import numpy as np
import pytest
from scipy import special, stats

from probbandit.variates import JaxVariates, NumpyVariates, SingleVariates, child_key, seed_words
from probbandit.variates.splitmix import random_words

N = 200_000


def from_jax(double):
    def draw(method, *parameters):
        with jax.enable_x64(double):
            sample = jax.jit(lambda key, *given: getattr(JaxVariates(key, (N,)), method)(*given))
            return np.asarray(sample(seed_words(np.random.default_rng(0)), *parameters), float)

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
        ("gamma", (1e6,), stats.gamma(1e6)),
        ("beta", (0.2, 5.0), stats.beta(0.2, 5)),
        ("beta", (1.0, 1.0), stats.beta(1, 1)),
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


@pytest.mark.parametrize("double", [False, True])
def test_words_are_those_of_splitmix64(double):
    # The generator's usual test vector, for the seed 1234567.
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    key = np.array([0, 1234567], np.uint32)
    with jax.enable_x64(double):
        words = jax.jit(lambda key: random_words(key, (4,)))(key).tolist()
        high, low = jax.jit(child_key)(key, 2).tolist()
    assert words == [word if double else word >> 32 for word in published]
    assert high << 32 | low == published[2]


def test_rounds_requests_and_cells_are_independent():
    def two_requests(t):
        random = JaxVariates(child_key(np.zeros(2, np.uint32), t), (500,))
        return random.uniform(), random.uniform()

    first, second = map(np.asarray, jax.vmap(two_requests)(np.arange(500)))
    for one, other in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        cells = np.histogram2d(one.ravel(), other.ravel(), 20, [(0, 1), (0, 1)])[0]
        assert stats.chisquare(cells.ravel()).pvalue > 1e-3
