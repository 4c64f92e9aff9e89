"""`simulate` against NumPy vectorised over runs."""

from functools import partial

import numpy as np

import probbandit as pb
from benchmarks.timing import header, row, seconds, side_by_side
from probbandit.papers.problems import gaussian

HORIZON, RUNS = 2000, 1000


def numpy_varts(n_arms, seed):
    """Draws the Student-t marginal directly, and updates the pulled arm alone."""
    rng, shape, runs = np.random.default_rng(seed), (RUNS, n_arms), np.arange(RUNS)
    mu = np.tile(np.arange(1, n_arms + 1) / (n_arms + 1), (RUNS, 1))
    kappa, df, beta = np.full(shape, float(n_arms)), np.full(shape, 8.0), np.ones(shape)
    true_sd = rng.gamma(4, size=shape) ** -0.5
    true_mean = rng.normal(mu, true_sd / n_arms**0.5)
    scale, earned = np.sqrt(2 * beta / (df * kappa)), np.zeros(RUNS)
    for _ in range(HORIZON):
        at = runs * n_arms + (mu + scale * rng.standard_t(df)).argmax(axis=1)
        mean, weight = true_mean.take(at), kappa.take(at)
        surprise = mean + true_sd.take(at) * rng.standard_normal(RUNS) - mu.take(at)
        rate, degrees = beta.take(at) + weight * surprise**2 / (2 * weight + 2), df.take(at) + 1
        mu.put(at, mu.take(at) + surprise / (weight + 1))
        for array, value in [(kappa, weight + 1), (beta, rate), (df, degrees)]:
            array.put(at, value)
        scale.put(at, np.sqrt(2 * rate / (degrees * (weight + 1))))
        earned += mean
    return (HORIZON * true_mean.max(axis=1) - earned).mean()


def ours(model, bandit, seed):
    simulation = pb.simulate(model, {"it": bandit}, horizon=HORIZON, runs=RUNS, seed=seed, progress=False)
    return simulation.regret["it"].mean()


def main():
    header("VarTS, arms", "Cold (s)", "Warm (s)", "NumPy (s)", "Ratio", "Regret", "NumPy's regret")
    for n_arms in (10, 100):
        model = gaussian(n_arms)
        contenders = [partial(ours, model, pb.Bandit(model, n_arms)), partial(numpy_varts, n_arms)]
        cold = seconds(partial(contenders[0], 0))
        warm, baseline = side_by_side(
            *(partial(partial, run) for run in contenders), repeats=5 if n_arms == 10 else 3
        )
        regrets = [f"{run(0):.1f}" for run in contenders]
        row(n_arms, f"{cold:.2f}", f"{warm:.3f}", f"{baseline:.2f}", f"{baseline / warm:.1f}x", *regrets)
