"""One choice and one update, against River."""

import itertools
from functools import partial

import numpy as np
from river import bandit, proba

import probbandit as pb
from benchmarks.timing import against_peers, header, row

ROUNDS = 10_000
REPEATS = {2: 7, 10: 7, 100: 3, 1000: 1}
OTHER_POLICIES = [
    (pb.policies.UCB1(), bandit.UCB(delta=1)),
    (pb.policies.BayesUCB(), bandit.BayesUCB()),
    (pb.policies.EpsilonGreedy(0.1), bandit.EpsilonGreedy(0.1)),
]


def loop(choose, update, kind, spread, n_arms, rounds, seed):
    """The same arms and the same noise for both libraries."""
    rng = np.random.default_rng(seed)
    if kind == "Gaussian":
        means, noises = (spread * rng.normal(size=n_arms)).tolist(), rng.normal(size=rounds).tolist()
    else:
        means, noises = (0.5 + spread * rng.uniform(-0.5, 0.5, n_arms)).tolist(), rng.random(rounds).tolist()
    gaussian = kind == "Gaussian"

    def work():
        for noise in noises:
            arm = choose()
            update(arm, means[arm] + noise if gaussian else noise < means[arm])

    return work


def ours(kind, spread, n_arms, rounds, seed):
    model = pb.models.normal_gamma(0, 1, 3, 2) if kind == "Gaussian" else pb.models.beta_bernoulli()
    agent = pb.Bandit(model, n_arms, seed=seed)
    return loop(agent.choose, agent.update, kind, spread, n_arms, rounds, seed)


def river(kind, spread, n_arms, rounds, seed):
    # River's Gaussian has no prior, and needs two rewards for a spread.
    reward, burn_in = (proba.Gaussian(), 2) if kind == "Gaussian" else (proba.Beta(), 0)
    agent, arms = bandit.ThompsonSampling(reward_obj=reward, burn_in=burn_in, seed=seed), list(range(n_arms))
    return loop(partial(agent.pull, arms), agent.update, kind, spread, n_arms, rounds, seed)


def main():
    header("Rewards", "True means", "Arms", "probbandit (µs)", "River (µs)", "Ratio")
    for spread, kind, n_arms in itertools.product([1, 0], ["Gaussian", "Bernoulli"], [2, 10, 100, 1000]):
        case = (kind, spread, n_arms, ROUNDS)
        times, ratio = against_peers(partial(ours, *case), partial(river, *case), repeats=REPEATS[n_arms])
        cells = [f"{1e6 * time / ROUNDS:.1f}" for time in times]
        row(kind, "differ" if spread else "equal", f"{n_arms:,}", *cells, ratio)
    print()
    header("Policy", "Arms", "probbandit (µs)", "River (µs)", "Ratio")
    for (policy, peer), n_arms in itertools.product(OTHER_POLICIES, [2, 10, 100]):

        def mine(seed, policy=policy, n_arms=n_arms):
            agent = pb.Bandit(pb.models.beta_bernoulli(), n_arms, policy=policy, seed=seed)
            return loop(agent.choose, agent.update, "Bernoulli", 1, n_arms, ROUNDS, seed)

        def theirs(seed, peer=peer, n_arms=n_arms):
            agent = peer.clone({"seed": seed})
            return loop(
                partial(agent.pull, list(range(n_arms))), agent.update, "Bernoulli", 1, n_arms, ROUNDS, seed
            )

        times, ratio = against_peers(mine, theirs, repeats=REPEATS[n_arms])
        cells = [f"{1e6 * time / ROUNDS:.1f}" for time in times]
        row(f"`{type(policy).__name__}`", n_arms, *cells, ratio)
