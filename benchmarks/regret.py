"""The regret of `RandomizedIndex` and `Horizon`, against Thompson sampling's."""

import numpy as np

import probbandit as pb
from benchmarks.timing import header, row
from probbandit.examples import movielens_halves
from probbandit.papers.problems import truth_and_prior

SCHEDULES = [(200, 1, 20_000), (2000, 20, 2000), (2000, 100, 2000), (2000, 400, 2000), (50_000, 1, 1000)]
"""Rounds, the size of a batch, and runs."""


def problems():
    """Each name's truth, prior and number of arms."""
    found = {
        f"{problem.capitalize()}, {n_arms} arms": (*truth_and_prior(problem, n_arms), n_arms)
        for problem in ("bernoulli", "beta", "gaussian")
        for n_arms in (10, 32)
    }
    history, held_out = movielens_halves(seed=0)
    clicks, uniform = pb.models.beta_bernoulli(10, 90), pb.models.beta_bernoulli(1, 1)
    return found | {
        "MovieLens, 10 arms": (held_out, pb.fit_prior(pb.models.normal_gamma(), history), 10),
        "Clicks, 5 arms": (clicks, clicks, 5),
        "Uniform rates, 10 arms": (uniform, uniform, 10),
    }


def race(truth, prior, n_arms, horizon, batch_size, runs, **policies):
    """The summary's rows for Thompson sampling, `RandomizedIndex` and any others."""
    policies = {"thompson": None, "index": pb.policies.RandomizedIndex(), **policies}
    bandits = {name: pb.Bandit(prior, n_arms, policy=policy) for name, policy in policies.items()}
    found = pb.simulate(
        truth, bandits, horizon=horizon, batch_size=batch_size, runs=runs, seed=0, progress=False
    ).summary()
    return [found.loc[name] for name in policies]


def _geometric_mean(values):
    return np.exp(np.log(values).mean(axis=0))


def in_detail(problems):
    header("Problem", "`Thompson`", "`RandomizedIndex`", "`Horizon`", "99th percentiles", "Best arm found")
    ratios, tails = [], []
    for name, problem in problems.items():
        found = race(*problem, 2000, 1, 10_000, planned=pb.policies.Horizon(2000))
        ratios.append([found[0].regret / own.regret for own in found])
        tails.append([own.q99 / found[0].q99 for own in found])
        means = [f"{own.regret:.2f} ± {own.se:.2f}" for own in found]
        means[1:] = [f"{mean} ({ratio:.2f}x)" for mean, ratio in zip(means[1:], ratios[-1][1:], strict=True)]
        worst = " / ".join(f"{own.q99:.0f}" for own in found)
        row(name, *means, worst, " / ".join(f"{own.most_pulled_best:.0%}" for own in found))
    overall = (f"{own:.2f}x" for own in _geometric_mean(ratios)[1:])
    row("All nine", "", *overall, " / ".join(f"{own:.2f}" for own in np.mean(tails, axis=0)), "")


def by_schedule(problems):
    titles = (f"Batches of {size}" if size > 1 else f"{rounds:,} rounds" for rounds, size, _ in SCHEDULES)
    header("Problem", *titles)
    ratios = []
    for name, problem in problems.items():
        pairs = [race(*problem, *schedule) for schedule in SCHEDULES]
        ratios.append([thompson.regret / index.regret for thompson, index in pairs])
        errors = [np.hypot(*(own.se / own.regret for own in pair)) for pair in pairs]
        row(name, *(f"{own:.2f} ± {own * error:.2f}" for own, error in zip(ratios[-1], errors, strict=True)))
    row("All nine", *(f"{own:.2f}" for own in _geometric_mean(ratios)))


def main():
    in_detail(nine := problems())
    print()
    by_schedule(nine)
