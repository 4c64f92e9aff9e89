"""Batches of decisions and of rewards, against MABWiser and bayesianbandits; summaries; and propensities."""

import itertools
import statistics
from functools import partial

import bayesianbandits
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from mabwiser.mab import MAB, LearningPolicy

import probbandit as pb
from benchmarks.timing import against_peers, header, row, seconds, shown, side_by_side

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


def tastes(n_arms, arm, n_country, country, reward=None):
    baseline = numpyro.sample("baseline", dist.Normal(-2, 1.5))
    taste = numpyro.sample("taste", dist.Normal(0, 0.3).expand([n_arms, n_country]).to_event(2))
    numpyro.sample("reward", dist.Bernoulli(logits=baseline + taste[arm, country]), obs=reward)


def features(generator, n_rows):
    return pd.DataFrame(generator.normal(size=(n_rows, 20))).add_prefix("x")


SERVED = {
    **{kind: (model, None) for kind, model in MODELS.items()},
    "`linear`, 20 features": (pb.models.linear(0, 1, 3, 2, 20), features),
    "`logistic`, 20 features": (pb.models.logistic(0.2), features),
    "`conversion`, 7 periods": (pb.models.conversion(0.2), None),
    "A category of 5 levels": (
        tastes,
        lambda generator, n_rows: pd.DataFrame({"country": generator.choice(list("abcde"), n_rows)}),
    ),
}


def propensity_times(name, n_arms, policy, n_decisions):
    """Of `decide` after an update, at another context and repeated; and of each of `decide_many`'s rows."""
    (model, contexts), generator, floor = SERVED[name], np.random.default_rng(0), 0.1 / n_arms
    arm, reward = clicks(n_arms, n_rows := max(3000, 30 * n_arms), 0)
    log = pd.DataFrame({"arm": arm, "reward": reward}).join(contexts(generator, n_rows) if contexts else [])
    period = {"period": 6} if "periods" in name else None
    log = log.assign(period=np.arange(n_rows) * 7 // n_rows) if period else log
    bandit = pb.Bandit(
        model, n_arms, features=list(log)[2:] if contexts is features else None, policy=policy, seed=0
    )
    bandit.update_many(log)
    requests = contexts(generator, 400).to_dict("records") if contexts else [None] * 400

    def one(context):
        return seconds(partial(bandit.decide, floor=floor, context=context))

    updated = []
    for at, context in enumerate(requests[:200]):
        bandit.update(arm[at], reward[at], context=period or context)
        updated.append(one(context))
    singly = updated, map(one, requests[200:]), map(one, requests[:1] * 200)
    batch = contexts(generator, n_decisions) if contexts else None
    times = [statistics.median(own) for own in singly]
    return *times, seconds(partial(bandit.decide_many, n_decisions, context=batch, floor=floor)) / n_decisions


def propensities(policy, sizes, n_decisions):
    header(
        "Model", "Arms", "`decide()` after an update", "At another context", "Again", "`decide_many`, each"
    )
    for name, n_arms in itertools.product(SERVED, sizes):
        *singly, each = propensity_times(name, n_arms, policy, n_decisions)
        row(name, f"{n_arms:,}", *map(shown, singly), shown(each) if each > 1e-6 else f"{1e6 * each:.2f} µs")


def main():
    header("Job", "Arms", "probbandit (ms)", "MABWiser (ms)", "bayesianbandits (ms)", "Ratio to the faster")
    for job, contenders in [
        ("10,000 decisions", partial(deciders, n_decisions=10_000)),
        ("A million rewards", partial(learners, n_rows=1_000_000)),
    ]:
        for n_arms in (3, 10, 100):
            times, ratio = against_peers(*contenders(n_arms), repeats=7)
            row(job, n_arms, *(f"{1e3 * time:.1f}" for time in times), *[""] * (3 - len(times)), ratio)
    print()
    header("Rewards", "Arms", "`summary()` (ms)", "With a control (ms)")
    for kind in MODELS:
        for n_arms in (10, 10_000):
            bandit = partial(trained, n_arms, 100, kind=kind)
            times = side_by_side(
                lambda seed, bandit=bandit: bandit(seed).summary,
                lambda seed, bandit=bandit: partial(bandit(seed).summary, control=0),
            )
            row(kind, f"{n_arms:,}", *(f"{1e3 * time:.1f}" for time in times))
    print()
    propensities(pb.policies.Thompson(), (10, 100), 10_000)
    print()
    propensities(pb.policies.RandomizedIndex(), (10,), 500)
