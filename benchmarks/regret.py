"""The regret figures in the manual's page on policies."""

import numpy as np

import probbandit as pb
from benchmarks.timing import header, row
from probbandit.examples import movielens_halves
from probbandit.papers.problems import truth_and_prior

HORIZON = 2000


def race(truth, prior, n_arms, runs, planned=HORIZON, **options):
    """Thompson sampling's row of the summary, and Horizon's."""
    policies = {"thompson": None, "horizon": pb.policies.Horizon(planned)}
    bandits = {name: pb.Bandit(prior, n_arms, policy=policy) for name, policy in policies.items()}
    found = pb.simulate(
        truth, bandits, horizon=HORIZON, runs=runs, seed=0, progress=False, **options
    ).summary()
    return found.loc["thompson"], found.loc["horizon"]


def show(name, thompson, horizon):
    ratio = thompson["regret"] / horizon["regret"]
    both = (thompson, horizon)
    means = [f"{one['regret']:.2f} ± {one['se']:.2f}" for one in both]
    tails = " / ".join(f"{one['q99']:.0f}" for one in both)
    row(name, *means, f"{ratio:.2f}", tails, " / ".join(f"{one['most_pulled_best']:.0%}" for one in both))
    return ratio


def main():
    columns = ["Thompson", "`Horizon`", "Ratio", "99th percentiles", "Best arm found"]
    header("Problem", *columns)
    ratios = [
        show(
            f"{problem.capitalize()}, {n_arms} arms",
            *race(*truth_and_prior(problem, n_arms), n_arms, 100_000),
        )
        for problem in ("bernoulli", "beta", "gaussian")
        for n_arms in (10, 32)
    ]
    print(f"\nGeometric mean of the ratios: {np.exp(np.log(ratios).mean()):.2f}\n")

    history, held_out = movielens_halves(seed=0)
    fitted = pb.fit_prior(pb.models.normal_gamma(), history)
    header("MovieLens", *columns)
    show("Fitted prior", *race(held_out, fitted, 10, 10_000))
    show("Vague prior", *race(held_out, pb.models.normal_gamma(3, 0.01, 0.5, 0.5), 10, 10_000))
    for size in (20, 100, 500):
        show(f"Fitted, batches of {size}", *race(held_out, fitted, 10, 10_000, batch_size=size))
    show("Fitted, delay of 100", *race(held_out, fitted, 10, 10_000, delay=100))
    for planned in (200, 20_000):
        show(f"Fitted, planned for {planned:,} rounds", *race(held_out, fitted, 10, 10_000, planned))
