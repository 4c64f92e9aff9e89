"""The Gaussian engine's speed: a large fit against NUTS, live rounds against its peers, and many weights."""

import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from bayesianbandits import LaplaceApproximator
from scipy.special import expit

import probbandit as pb
from benchmarks.context import ours, player
from benchmarks.peers import with_glm, with_vowpal_wabbit
from benchmarks.timing import header, row, seconds, shown, shown_ratio, side_by_side

ROUNDS = 20_000
ADF = "--cb_explore_adf --squarecb -q ca"


def clicks(n_arms, n_features, n_rows, seed):
    """Contexts, and every arm's reward at each."""
    generator = np.random.default_rng(seed)
    slopes = generator.normal(0, 0.35, (n_features, 1)) + generator.normal(0, 0.2, (n_features, n_arms))
    contexts = np.random.default_rng([seed, n_rows]).normal(size=(n_rows, n_features))
    chances = expit(-3.2 + contexts @ slopes)
    return contexts, 1.0 * (np.random.default_rng([seed, n_rows, 1]).random(chances.shape) < chances)


def large_log(seed, n_rows=200_000):
    contexts, rewards = clicks(20, 16, n_rows, seed)
    log = pd.DataFrame(contexts).add_prefix("x")
    arm = np.random.default_rng(seed).integers(20, size=n_rows)
    return log.assign(arm=arm, reward=rewards[np.arange(n_rows), arm]), list(log)


def first_decision(seed, engine="auto", pooled=True):
    """The seconds from a model and a log in memory to a decision."""
    log, names = large_log(seed)
    start = time.perf_counter()
    model = pb.models.logistic(0.5, 0.05, 1.0, pooled=pooled)
    bandit = pb.Bandit(model, 20, features=names, engine=engine, seed=seed)
    bandit.update_many(log)
    bandit.choose(context=np.zeros(16))
    assert bandit.engine == {"auto": "gaussian"}.get(engine, engine)
    return time.perf_counter() - start


def in_new_process(call, timeout=None):
    """None if it was stopped."""
    code = f"from benchmarks.gaussian import *; print({call})"
    try:
        found = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return None
    return float(found.stdout)


def fits():
    header("200,000 rows, 20 arms, 16 features", "Cold", "Warm", "NUTS, cold")
    for name, pooled in [("Pooled slopes, learnt scales", True), ("Each arm's own slopes", False)]:
        cold = in_new_process(f"first_decision(0, pooled={pooled})")
        warm = np.median([first_decision(seed, pooled=pooled) for seed in range(4)][1:])
        most = int(105 * cold) + 1
        nuts = in_new_process(f"first_decision(0, 'mcmc', {pooled})", most + 5)  # With time to import.
        verdict = f"Stopped at {most} s" if nuts is None else f"{shown(nuts)} ({shown_ratio(nuts / cold)})"
        row(name, shown(cold), shown(warm), verdict)


def between_refits(n_arms, n_features, seed, model):
    """A bandit that has had twice the rounds that it will play, so that none of them is due a refit."""
    bandit = pb.Bandit(model, n_arms, features=n_features, seed=seed)
    contexts, rewards = clicks(n_arms, n_features, 2 * ROUNDS, seed)
    arm = np.arange(len(contexts)) % n_arms
    bandit.update_many({"arm": arm, "reward": rewards[np.arange(len(arm)), arm]}, context=contexts)
    bandit.refresh()
    return np.array, lambda x: bandit.choose(context=x), lambda arm, y, x: bandit.update(arm, y, context=x)


def from_arrays(contender):
    """With the time that it takes to write each context as text, once a round."""

    def timed(*size):
        (prepare, choose, update), last = contender(*size), {}

        def choose_at(x):
            last["text"] = prepare(x)
            return choose(last["text"])

        return np.array, choose_at, lambda arm, y, _: update(arm, y, last["text"])

    return timed


def rounds():
    plain, pooled = (pb.models.logistic(0.5, pooled=flag) for flag in (False, True))
    contenders = {
        "probbandit, between refits": (partial(between_refits, model=plain), ROUNDS),
        "probbandit, from no rewards": (partial(ours, model=plain), ROUNDS),
        "probbandit, pooled, between refits": (partial(between_refits, model=pooled), ROUNDS),
        "probbandit, pooled, from no rewards": (partial(ours, model=pooled), ROUNDS),
        "Vowpal Wabbit, `--cb_explore`": (with_vowpal_wabbit, ROUNDS),
        "Vowpal Wabbit, SquareCB": (partial(with_vowpal_wabbit, options=ADF), ROUNDS),
        "Vowpal Wabbit, `--cb_explore`, from an array": (from_arrays(with_vowpal_wabbit), ROUNDS),
        "Vowpal Wabbit, SquareCB, from an array": (
            from_arrays(partial(with_vowpal_wabbit, options=ADF)),
            ROUNDS,
        ),
        "bayesianbandits' GLM": (partial(with_glm, approximator=LaplaceApproximator(n_iter=1)), 1000),
    }

    def setup(contender, n_rounds, seed):
        return player(contender, *clicks(10, 24, n_rounds, seed), seed)

    with warnings.catch_warnings(action="ignore"):  # The GLM's one step does not converge.
        times = side_by_side(*(partial(setup, *each) for each in contenders.values()))
    header("10 arms, 24 features", "Choose and update")
    for (name, (_, n_rounds)), taken in zip(contenders.items(), times, strict=True):
        row(name, shown(taken / n_rounds))


def tastes(n_arms, arm, n_shops, shop, reward=None):
    level = numpyro.sample("level", dist.Normal(-3, 1).expand([n_arms]).to_event(1))
    taste = numpyro.sample("taste", dist.Normal(0, 0.3).expand([n_arms, n_shops]).to_event(2))
    numpyro.sample("reward", dist.Bernoulli(logits=level[arm] + taste[arm, shop]), obs=reward)


def slopes(n_arms, arm, reward=None, context=None):
    shared = numpyro.sample("shared", dist.Normal(0, 0.3).expand([10]).to_event(1))
    own = numpyro.sample("own", dist.Normal(0, 0.2).expand([n_arms, 10]).to_event(2))
    numpyro.sample("reward", dist.Bernoulli(logits=-3 + ((shared + own[arm]) * context).sum(-1)), obs=reward)


def many_weights():
    generator, n_rows = np.random.default_rng(0), 300_000
    reward, shop = 1 * (generator.random(n_rows) < 0.05), generator.permutation(n_rows) % 10_000
    features = generator.normal(size=(n_rows, 10))
    header("100,000 weights, 300,000 rows", "Fit", "Choose", "Choose and update")
    for name, model, n_arms, columns, context, contexts in [
        ("10 arms by 10,000 shops", tastes, 10, {"shop": shop}, None, [{"shop": own} for own in shop[:2000]]),
        ("10,000 arms with 10 slopes each", slopes, 10_000, {}, features, features[:2000]),
    ]:
        bandit = pb.Bandit(model, n_arms, seed=0)
        bandit.update_many(
            {"arm": generator.integers(n_arms, size=n_rows), "reward": reward, **columns}, context=context
        )
        fit = seconds(bandit.refresh)

        def play(contexts, learns, bandit=bandit):
            for context in contexts:
                arm = bandit.choose(context=context)
                if learns:
                    bandit.update(arm, 0, context=context)

        play(contexts[:10], True)
        alone, both = (seconds(partial(play, contexts[10 + learns :: 2], learns)) / 995 for learns in (0, 1))
        row(name, shown(fit), shown(alone), shown(both))


def others():
    log, names = large_log(0, 20_000)
    model, visits = pb.models.logistic(0.5, 0.1, 1.0), log[names[:5]][:2000]
    bandits = {"logistic": pb.Bandit(model, 5, features=names[:5])}
    race = partial(pb.simulate, model, bandits, horizon=1000, runs=200, contexts=visits, progress=False)
    header("Task", "Cold", "Warm")
    for name, work in [
        (
            "`fit_prior` of `logistic` to 20,000 of those rows",
            partial(pb.fit_prior, pb.models.logistic(), log, context=names),
        ),
        ("`simulate`: 200 runs of 1,000 rounds, with 5 arms and 5 features", race),
    ]:
        row(name, shown(seconds(work)), shown(seconds(work)))


def main():
    for table in (others, rounds, many_weights, fits):
        table()
        print()
