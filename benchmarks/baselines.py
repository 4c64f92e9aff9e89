"""What a user would write with NumPy, SciPy and pandas, where no peer library has the feature."""

import numpy as np
from scipy import optimize, special


class NumpyThompson:
    """Beta-Bernoulli Thompson sampling, with no labels, checks or lock."""

    def __init__(self, n_arms, seed, log=None):
        self.generator, self.shapes = np.random.default_rng(seed), np.ones((2, n_arms))
        if log is not None:
            np.add.at(self.shapes, (1 - log["reward"].to_numpy(int), log["arm"]), 1)

    def choose(self):
        return int(self.generator.beta(*self.shapes).argmax())

    def update(self, arm, reward):
        self.shapes[int(reward <= 0.5), arm] += 1

    def draws(self, n):
        return self.generator.beta(*self.shapes, (n, self.shapes.shape[1]))

    def summary(self):
        """Good to about 0.01, where probbandit's is good to 0.001."""
        draws = self.draws(4096)
        return np.bincount(draws.argmax(axis=1)), (draws.max(axis=1, keepdims=True) - draws).mean(axis=0)


def group_by(log):
    return log.groupby("arm")["reward"].agg(["count", "mean", "var"])


def scipy_fit(log):
    """A Beta prior by maximum marginal likelihood, without standard errors."""
    count, clicks = log.groupby("arm")["reward"].agg(["count", "sum"]).to_numpy().T

    def loss(logs):
        alpha, beta = np.exp(logs)
        return (special.betaln(alpha, beta) - special.betaln(alpha + clicks, beta + count - clicks)).sum()

    return optimize.minimize(loss, [0, 0], method="L-BFGS-B")
