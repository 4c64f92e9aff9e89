"""VarianceMOSS's worst regret over its claimed rate, with one noisy best arm among noiseless ones."""

import numpy as np

import probbandit as pb
from benchmarks.timing import header, row

HORIZON = 10_000


def regret(variances, gap):
    means = np.where(variances > 0, gap, 0.0)
    truth = pb.models.gaussian(means, 1e-9, np.sqrt(variances) + 1e-9)
    bandits = {"it": pb.Bandit(None, len(variances), policy=pb.policies.VarianceMOSS(HORIZON, variances))}
    return pb.simulate(truth, bandits, horizon=HORIZON, runs=1000, seed=0, progress=False).regret["it"].mean()


def main():
    header("Arms", "Worst regret over rate")
    for n_arms in (2, 8, 32):
        variances = np.eye(n_arms)[0]
        worst = max(regret(variances, gap) for gap in (0.01, 0.02, 0.04, 0.08, 0.16))
        row(n_arms, f"{worst / pb.bounds.upper_rate(variances, HORIZON):.2f}")
