"""Batches of decisions and of rewards, against MABWiser and bayesianbandits; and summaries."""

from functools import partial

import bayesianbandits
import numpy as np
import pandas as pd
from mabwiser.mab import MAB, LearningPolicy

import probbandit as pb
from benchmarks.timing import header, row, side_by_side

MODELS = {"Bernoulli": pb.models.beta_bernoulli(), "Gaussian": pb.models.normal_gamma(0, 1, 3, 2)}


def clicks(n_arms, n_rows, seed):
    generator = np.random.default_rng(seed)
    arm = generator.integers(n_arms, size=n_rows)
    return arm, (generator.random(n_rows) < generator.beta(4, 16, n_arms)[arm]).astype(int)


def trained(n_arms, rows_an_arm, seed, kind="Bernoulli"):
    arm, reward = clicks(n_arms, n_arms * rows_an_arm, seed)
    bandit = pb.Bandit(MODELS[kind], n_arms, seed=seed)
    noise = np.random.default_rng(seed).normal(size=len(arm)) if kind == "Gaussian" else 0
    bandit.update_many({"arm": arm, "reward": reward + noise})
    return bandit


def mabwiser(n_arms, rows_an_arm, seed):
    agent = MAB(list(range(n_arms)), LearningPolicy.ThompsonSampling(), seed=seed)
    agent.fit(*clicks(n_arms, n_arms * rows_an_arm, seed))
    return agent


def deciders(n_arms, n_decisions):
    def ours(seed):
        return partial(trained(n_arms, 100, seed).choose_many, n_decisions)

    def theirs(seed):
        # Without context, MABWiser makes one decision for each row of this array.
        return partial(mabwiser(n_arms, 100, seed).predict, np.zeros((n_decisions, 1)))

    return ours, theirs


def learners(n_arms, n_rows):
    def ours(seed):
        arm, reward = clicks(n_arms, n_rows, seed)
        return partial(trained(n_arms, 10, seed).update_many, {"arm": arm, "reward": reward})

    def with_mabwiser(seed):
        return partial(mabwiser(n_arms, 10, seed).partial_fit, *clicks(n_arms, n_rows, seed))

    def with_bayesianbandits(seed):
        arms = [
            bayesianbandits.Arm(label, learner=bayesianbandits.NormalInverseGammaRegressor())
            for label in range(n_arms)
        ]
        agent = bayesianbandits.Agent(arms, bayesianbandits.ThompsonSampling(), random_seed=seed)
        arm, reward = clicks(n_arms, n_rows, seed)
        rewards = pd.Series(reward, dtype=float)

        def work():
            for label, own in rewards.groupby(arm):
                agent.select_for_update(label).update(own.to_numpy())

        return work

    return ours, with_mabwiser, with_bayesianbandits


def main():
    header("Job", "Arms", "probbandit (ms)", "MABWiser (ms)", "bayesianbandits (ms)", "Ratio to the faster")
    for job, contenders in [
        ("10,000 decisions", partial(deciders, n_decisions=10_000)),
        ("A million rewards", partial(learners, n_rows=1_000_000)),
    ]:
        for n_arms in (3, 10, 100):
            ours, *theirs = side_by_side(*contenders(n_arms), repeats=7)
            cells = [f"{1e3 * time:.1f}" for time in (ours, *theirs)] + [""] * (2 - len(theirs))
            row(job, n_arms, *cells, f"{min(theirs) / ours:.1f}x")
    print()
    header("Rewards", "Arms", "`summary()` (ms)", "With a control (ms)", "`decide()` after an update (ms)")
    for kind in MODELS:
        for n_arms in (10, 10_000):
            bandit = partial(trained, n_arms, 100, kind=kind)
            times = side_by_side(
                lambda seed, bandit=bandit: bandit(seed).summary,
                lambda seed, bandit=bandit: partial(bandit(seed).summary, control=0),
                lambda seed, bandit=bandit: bandit(seed).decide,
            )
            row(kind, f"{n_arms:,}", *(f"{1e3 * time:.1f}" for time in times))
