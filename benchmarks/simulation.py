"""`simulate` against NumPy vectorised over runs. Each baseline updates the pulled arm alone."""

from functools import partial

import numpy as np

import probbandit as pb
from benchmarks.timing import header, row, seconds, side_by_side
from probbandit.papers.problems import gaussian

HORIZON, RUNS = 2000, 1000
CLICKS = pb.models.beta_bernoulli(2, 8)


def numpy_varts(n_arms, seed):
    """Draws the Student-t marginal directly."""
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


def numpy_clicks(scores, n_arms, seed):
    """`scores` takes the generator, the round, and each arm's clicks and misses. Ties go to the first arm."""
    rng, shape, runs = np.random.default_rng(seed), (RUNS, n_arms), np.arange(RUNS)
    rates, clicks, misses, earned = rng.beta(2, 8, shape), np.zeros(shape), np.zeros(shape), np.zeros(RUNS)
    for t in range(HORIZON):
        takes_turns = t < n_arms and scores is not thompson
        at = runs * n_arms + (t if takes_turns else scores(rng, t + 1, clicks, misses).argmax(axis=1))
        rate = rates.take(at)
        clicked = rng.random(RUNS) < rate
        clicks.put(at, clicks.take(at) + clicked)
        misses.put(at, misses.take(at) + ~clicked)
        earned += rate
    return (HORIZON * rates.max(axis=1) - earned).mean()


def thompson(rng, t, clicks, misses):
    return rng.beta(2 + clicks, 8 + misses)


def ucb1(rng, t, clicks, misses):
    count = clicks + misses
    return clicks / count + np.sqrt(2 * np.log(t) / count)


def ucb1_tuned(rng, t, clicks, misses):
    count = clicks + misses
    mean, doubt = clicks / count, np.log(t) / count
    return mean + np.sqrt(doubt * np.minimum(0.25, mean * (1 - mean) + np.sqrt(2 * doubt)))


def moss(rng, t, clicks, misses):
    count = clicks + misses
    return clicks / count + np.sqrt(np.maximum(np.log(HORIZON / count.shape[1] / count), 0) / count)


def cases(n_arms):
    """Name, truth, bandit and baseline."""
    yield "VarTS", gaussian(n_arms), pb.Bandit(gaussian(n_arms), n_arms), numpy_varts
    yield "Beta-Bernoulli Thompson", CLICKS, pb.Bandit(CLICKS, n_arms), partial(numpy_clicks, thompson)
    policies = pb.policies
    for policy, scores in [
        (policies.UCB1(), ucb1),
        (policies.UCB1Tuned(), ucb1_tuned),
        (policies.MOSS(HORIZON, 0.25), moss),
    ]:
        bandit = pb.Bandit(None, n_arms, policy=policy)
        yield f"`{type(policy).__name__}`", CLICKS, bandit, partial(numpy_clicks, scores)


def ours(model, bandit, seed):
    simulation = pb.simulate(model, {"it": bandit}, horizon=HORIZON, runs=RUNS, seed=seed, progress=False)
    return simulation.regret["it"].mean()


def compare(contenders, repeats):
    regrets = [[], []]

    def setup(side, seed):
        return lambda: regrets[side].append(contenders[side](seed))

    cold = seconds(setup(0, 99))
    warm, theirs = side_by_side(partial(setup, 0), partial(setup, 1), repeats=repeats)
    both = ", ".join(f"{np.mean(own):.1f}" for own in regrets)
    return f"{cold:.2f}", f"{warm:.3f}", f"{theirs:.2f}", f"{theirs / warm:.1f}x", both


def main():
    # Once it has freed so large a block, glibc reuses the baselines' temporaries instead of mapping new ones.
    np.empty(4_000_000)
    header("Policy", "Arms", "Cold (s)", "Warm (s)", "NumPy (s)", "Ratio", "Regret, ours and NumPy's")
    for n_arms in (10, 100):
        for name, truth, bandit, baseline in cases(n_arms):
            contenders = partial(ours, truth, bandit), partial(baseline, n_arms)
            row(name, n_arms, *compare(contenders, 5 if n_arms == 10 else 3))
