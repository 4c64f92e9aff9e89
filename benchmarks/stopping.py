"""How often `should_stop` ends an experiment on the wrong arm, and what that costs."""

import numpy as np
from scipy import stats

import probbandit as pb
from benchmarks.timing import header, row

_ARMS, _BATCH, _RUNS, _MOST_BATCHES = 3, 1000, 400, 400
_TRUTH = (10, 190)


def experiment(prior, rates, max_loss, generator):
    """The arm that is picked, and the rewards that it took."""
    bandit = pb.Bandit(prior, _ARMS)
    for _ in range(_MOST_BATCHES):
        trials = generator.multinomial(_BATCH, bandit.weights(floor=0.05))
        successes = generator.binomial(trials, rates)
        bandit.update_many({"arm": range(_ARMS), "trials": trials, "successes": successes})
        if bandit.should_stop(max_loss):
            break
    summary = bandit.summary()
    return summary["expected_loss"].idxmin(), summary["n"].sum()


def main():
    header("Prior", "`max_loss`", "Median rewards", "Not the best arm", "Loss over `max_loss`", "Mean loss")
    priors = {
        "The true one": pb.models.beta_bernoulli(*_TRUTH),
        "Beta(1, 1)": pb.models.beta_bernoulli(),
        "Ten times too sure": pb.models.beta_bernoulli(*(10 * value for value in _TRUTH)),
    }
    for name, prior in priors.items():
        for max_loss in (0.001, 0.0002):
            generator = np.random.default_rng(0)
            rates = generator.beta(*_TRUTH, (_RUNS, _ARMS))
            picked, rewards = np.transpose([experiment(prior, own, max_loss, generator) for own in rates])
            loss = rates.max(axis=1) - rates[np.arange(_RUNS), picked]
            shares = (f"{(loss > least).mean():.1%}" for least in (0, max_loss))
            mean = f"{loss.mean():.5f} ± {stats.sem(loss):.5f}"
            row(name, max_loss, f"{np.median(rewards):,.0f}", *shares, mean)
