"""Linear Thompson sampling, against bayesianbandits, MABWiser and River's LinUCB."""

from functools import partial

import bayesianbandits
import numpy as np
from mabwiser.mab import MAB, LearningPolicy
from river.bandit import LinUCBDisjoint

import probbandit as pb
from benchmarks.timing import header, row, side_by_side

MODEL = pb.models.linear(0, 1, 3, 2, 1)

# Each takes the numbers of arms and features and a seed. It gives a function that prepares a context as
# the library wants it, and functions that choose and update.


def ours(n_arms, n_features, seed, model=MODEL, named=False, policy=None):
    names = [f"x{at}" for at in range(n_features)]
    bandit = pb.Bandit(model, n_arms, features=names, policy=policy, seed=seed)
    return (
        (lambda x: dict(zip(names, x.tolist(), strict=True))) if named else np.array,
        lambda x: bandit.choose(context=x),
        lambda arm, reward, x: bandit.update(arm, reward, context=x),
    )


def with_learners(make_learner, n_arms, seed):
    arms = [bayesianbandits.Arm(arm, learner=make_learner()) for arm in range(n_arms)]
    agent = bayesianbandits.ContextualAgent(arms, bayesianbandits.ThompsonSampling(), random_seed=seed)
    return (
        lambda x: np.append(1, x)[None],
        lambda x: agent.pull(x)[0],
        lambda _, y, x: agent.update(x, np.array([y])),
    )


def with_bayesianbandits(n_arms, n_features, seed, **prior):
    return with_learners(partial(bayesianbandits.NormalInverseGammaRegressor, **prior), n_arms, seed)


def with_mabwiser(n_arms, n_features, seed, **settings):
    agent = MAB(list(range(n_arms)), LearningPolicy.LinTS(**settings), seed=seed)
    agent.fit(
        [0], [0.0], np.zeros((1, n_features + 1))
    )  # It must be fitted first, and this row says nothing.
    return lambda x: np.append(1, x)[None], agent.predict, lambda arm, y, x: agent.partial_fit([arm], [y], x)


def with_river(n_arms, n_features, seed):
    agent = LinUCBDisjoint(seed=seed)
    return (
        lambda x: dict(enumerate([1.0, *x.tolist()])),
        partial(agent.pull, list(range(n_arms))),
        lambda arm, y, x: agent.update(arm, x, y),
    )


def player(contender, contexts, rewards, seed):
    """Work that plays through contexts and every arm's rewards, and gives the arms that it chose."""
    prepare, choose, update = contender(rewards.shape[1], contexts.shape[1], seed)
    rounds = list(zip(map(prepare, contexts), rewards.tolist(), strict=True))

    def work():
        chosen = []
        for context, by_arm in rounds:
            chosen.append(arm := choose(context))
            update(arm, by_arm[arm], context)
        return chosen

    return work


def lines(n_arms, n_features, rounds, seed):
    generator = np.random.default_rng(seed)
    contexts = generator.normal(size=(rounds, n_features))
    means = contexts @ generator.normal(size=(n_features, n_arms)) / n_features**0.5
    return contexts, means + generator.normal(size=means.shape)


def main():
    header(
        "Arms", "Features", "probbandit (µs)", "With a dict", "bayesianbandits", "MABWiser", "River's LinUCB"
    )
    contenders = [ours, partial(ours, named=True), with_bayesianbandits, with_mabwiser, with_river]
    for n_arms, n_features, rounds in [(10, 20, 2000), (2, 3, 2000), (100, 50, 200)]:

        def setup(contender, seed, size=(n_arms, n_features, rounds)):
            return player(contender, *lines(*size, seed), seed)

        times = (
            np.array(side_by_side(*(partial(setup, each) for each in contenders), repeats=3)) * 1e6 / rounds
        )
        peers = [f"{time:,.0f} ({time / times[0]:.1f}x)" for time in times[2:]]
        row(n_arms, n_features, f"{times[0]:.0f}", f"{times[1]:.0f}", *peers)
