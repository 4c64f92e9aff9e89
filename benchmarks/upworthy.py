"""Priors fitted to Upworthy's earlier headline tests, and judged on its later ones.

The data is the exploratory split of the Upworthy Research Archive (Matias, Munger, Aubin Le Quere and
Ebersole 2021), with `package` numbering the rows of each test: `python -m benchmarks.upworthy FILE`.
"""

import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.distributions.constraints import positive
from scipy import special, stats

import probbandit as pb
from benchmarks.fitting import upworthy_cold

_FIRST_LATER_WEEK = 201436
_DOUBTFUL_WEEKS = (201325, 201402)
_ARMS, _ROUNDS, _BATCH, _RUNS = 4, 10_000, 100, 600


def two_levels(n_arms, arm, reward=None):
    mean = numpyro.param("baseline_mean", 0.0)
    sd = numpyro.param("baseline_sd", 1.0, constraint=positive)
    clicks = numpyro.param("clicks", 1.0, constraint=positive)
    baseline = jax.nn.sigmoid(numpyro.sample("baseline", dist.Normal(mean, sd)))
    with numpyro.plate("arms", n_arms):
        rate = numpyro.sample("rate", dist.Beta(clicks, clicks * (1 - baseline) / baseline))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def halves(path):
    rows = pd.read_csv(path)
    rows = rows[~rows["test_week"].between(*_DOUBTFUL_WEEKS)]
    columns = {
        "experiment": "clickability_test_id",
        "arm": "package",
        "trials": "impressions",
        "successes": "clicks",
    }
    is_earlier = rows["test_week"] < _FIRST_LATER_WEEK
    return pb.read_log(rows[is_earlier], **columns), pb.read_log(rows[~is_earlier], **columns)


def _scores(log, alpha, beta, log_weights):
    """Each test's log predictive probability, by SciPy, under a weighted grid of Beta priors."""
    held = log.statistics
    by_arm = stats.betabinom(held.count[:, None].astype(int), alpha, beta).logpmf(held.total.round()[:, None])
    return special.logsumexp(pd.DataFrame(by_arm).groupby(log.experiment).sum() + log_weights, axis=1)


def main(path):
    upworthy_cold(path)
    earlier, later = halves(path)
    pooled, levels = pb.fit_prior(pb.models.beta_bernoulli(), earlier), pb.fit_prior(two_levels, earlier)
    print(earlier, later, pooled, levels, sep="\n")
    mean, sd, clicks = levels.params.values()
    z = np.linspace(-7, 7, 701)
    scores = {
        "Two levels": _scores(
            later, clicks, clicks * np.exp(-mean - sd * z), special.log_softmax(-(z**2) / 2)
        ),
        "Pooled": _scores(later, *pooled.params.values(), 0),
        "Beta(1, 1)": _scores(later, 1, 1, 0),
    }
    for name, score in scores.items():
        behind = scores["Two levels"] - score
        print(f"{name}: log score {score.mean():.3f}, {behind.mean():.3f} ± {stats.sem(behind):.3f} behind")
    priors = dict(zip(scores, [levels, pooled, pb.models.beta_bernoulli()], strict=True))
    policies = {"Thompson": pb.policies.Thompson(), "Horizon": pb.policies.Horizon(_ROUNDS)}
    bandits = {
        f"{name}, {how}": pb.Bandit(prior, _ARMS, policy=policy)
        for how, policy in policies.items()
        for name, prior in priors.items()
    }
    print(pb.simulate(later, bandits, horizon=_ROUNDS, runs=_RUNS, batch_size=_BATCH, seed=0, progress=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
