"""A variance for each arm against a shared one, where arms differ tenfold in noise."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import probbandit as pb
from benchmarks.timing import header, row

NOISE = np.geomspace(0.3, 3, 10)


def truth(n_arms, arm, reward=None, context=None):
    lines = numpyro.sample("lines", dist.Normal(0, 0.5).expand([n_arms, 6]).to_event(2))
    mean = lines[arm, 0] + (lines[arm, 1:] * context).sum(-1)
    numpyro.sample("reward", dist.Normal(mean, NOISE[arm]), obs=reward)


def main():
    contexts = np.random.default_rng(0).normal(size=(10_000, 5))
    arm = np.arange(20_000) % 10
    header("Prior", "Noise", "Regret", "Above the lower")
    past = [
        numpyro.handlers.trace(numpyro.handlers.seed(truth, seed)).get_trace(
            10, arm[:1000], None, contexts[:1000]
        )
        for seed in range(20)
    ]
    log = {
        "experiment": np.repeat(np.arange(20), 1000),
        "arm": arm,
        "context": np.tile(contexts[:1000], (20, 1)),
        "reward": np.concatenate([trace["reward"]["value"] for trace in past]),
    }
    for name, prior in [
        ("`linear(0, 1, 1, 1, 1)`", lambda noise: pb.models.linear(0, 1, 1, 1, 1, noise=noise)),
        ("Fitted to 20 past experiments", lambda noise: pb.fit_prior(pb.models.linear(noise=noise), log)),
    ]:
        bandits = {noise: pb.Bandit(prior(noise), 10, features=5) for noise in ("arm", "shared")}
        race = pb.simulate(truth, bandits, contexts=contexts, horizon=5000, runs=200, seed=0, progress=False)
        for noise, own in race.summary().iterrows():
            row(name, noise, f"{own.regret:.0f} ± {own.se:.0f}", f"{own.excess:.0f} ± {own.excess_se:.0f}")
