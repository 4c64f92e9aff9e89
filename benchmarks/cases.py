"""A job for each public feature. A case takes a size and a seed, and gives our work and its baseline's."""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import probbandit as pb
from benchmarks.baselines import NumpyThompson, group_by, scipy_fit
from models.outliers import outliers
from models.risk_averse import risk_averse
from models.robust_prior import robust_prior

ROUNDS = 200
FOLDER = tempfile.TemporaryDirectory()


class Size(NamedTuple):
    arms: int
    rows: int


SMALL, LARGE, MEDIUM = Size(2, 100), Size(10_000, 10_000_000), Size(100, 20_000)
CLICKS = pb.models.beta_bernoulli(3, 7)
MODELS = {
    "Beta-Bernoulli": (CLICKS, LARGE),
    "Normal-Gamma": (pb.models.normal_gamma(0.3, 5, 3, 0.5), LARGE),
    "Normal": (pb.models.gaussian(0.3, 0.2, 0.5), LARGE),
    "Gamma-Poisson": (pb.models.gamma_poisson(3, 10), LARGE),
    "Gamma-Exponential": (pb.models.gamma_exponential(8, 9), LARGE),
    "Dirichlet-Categorical": (pb.models.dirichlet_categorical([0, 1, 2], 1), LARGE),
    "a mixture prior": (robust_prior(0.3, 0.1, 0.5), LARGE),
    "worth that is not affine": (risk_averse(0.5), MEDIUM),
}
SAMPLED = {"collapsed": (pb.models.hierarchical_bernoulli(), MEDIUM), "MCMC": (outliers, Size(5, 20_000))}
SETTINGS = {"Horizon": [10**8], "MOSS": [10**8], "VarianceMOSS": [10**8], "EpsilonGreedy": [0.1]}


def clicks(size, seed):
    generator = np.random.default_rng(seed)
    arm = generator.integers(size.arms, size=size.rows)
    reward = 1.0 * (generator.random(size.rows) < generator.beta(3, 7, size.arms)[arm])
    return pd.DataFrame({"arm": arm, "reward": reward, "propensity": 1 / size.arms})


def trained(size, seed, model=CLICKS, policy=None):
    """A bandit, its NumPy counterpart, and what to add to a click to make a reward that suits the model."""
    log = clicks(Size(size.arms, min(size.rows, 2_000_000)), seed)
    shift = {MODELS["Gamma-Exponential"][0]: 1, outliers: 10}.get(model, 0)
    jitter = np.random.default_rng(seed).normal(size=len(log)) if model is outliers else 0
    bandit = pb.Bandit(model, size.arms, policy=policy, seed=seed)
    bandit.update_many(log.assign(reward=log["reward"] + shift + jitter))
    return bandit, NumpyThompson(size.arms, seed, log), shift


def rounds(size, seed, **settings):
    def play(agent, shift):
        for click in (np.random.default_rng(seed).random(ROUNDS) < 0.3).tolist():
            agent.update(agent.choose(), click + shift)

    bandit, baseline, shift = trained(size, seed, **settings)
    return partial(play, bandit, shift), partial(play, baseline, 0)


def on_bandit(ours, theirs):
    def case(size, seed):
        bandit, baseline, _ = trained(size, seed)
        return partial(ours, bandit), partial(theirs, baseline)

    return case


def on_log(ours, theirs=group_by):
    def case(size, seed):
        log = clicks(size, seed)
        return partial(ours, log), partial(theirs, log)

    return case


def update_many(size, seed):
    log = clicks(size, seed)
    return partial(pb.Bandit(CLICKS, size.arms).update_many, log), partial(group_by, log)


def reading(suffix, size, seed):
    path = Path(FOLDER.name) / f"{size.rows}.{suffix}"
    if not path.exists():
        getattr(clicks(size, seed)[["arm", "reward"]], f"to_{suffix}")(path, index=False)
    return partial(pb.read_log, path), lambda: group_by(getattr(pd, f"read_{suffix}")(path, engine="pyarrow"))


def evaluating(size, seed):
    bandit, log = trained(size, seed + 100)[0], clicks(size, seed)
    return partial(pb.evaluate, bandit, log), partial(group_by, log)


def simulating(model, size, seed, runs=32):
    """The baseline plays one run after another."""
    bandit = pb.Bandit(model, size.arms)

    def baseline():
        for run in range(runs):
            agent = NumpyThompson(size.arms, run)
            for click in np.random.default_rng(run).random(ROUNDS) < 0.3:
                agent.update(agent.choose(), click)

    race = partial(pb.simulate, model, {"it": bandit}, horizon=ROUNDS, runs=runs, seed=seed, progress=False)
    return race, baseline


def save_and_load(bandit):
    bandit.save(path := Path(FOLDER.name) / "bandit.json")
    pb.Bandit.load(path)


def draw_plot(bandit):
    bandit.plot().figure.savefig(Path(FOLDER.name) / "plot.png")


def fitting(model, **options):
    return lambda log: pb.fit_prior(model, log, **options)


def all_cases():
    """By name: the case, its large size, and what its baseline is."""
    found = {}
    for name, (model, large) in MODELS.items():
        found[f"{ROUNDS} rounds, {name}"] = partial(rounds, model=model), large, "NumPy"
    for name, (model, large) in SAMPLED.items():
        found[f"{ROUNDS} rounds, {name}"] = partial(rounds, model=model), large, None
    for name, kind in pb.policies.BUILT_IN.items():
        if name != "Thompson":
            policy = kind(*SETTINGS.get(name, []))
            found[f"{ROUNDS} rounds, `{name}`"] = partial(rounds, policy=policy), LARGE, "NumPy"
    for name, ours, theirs in [
        ("`choose_many(1000)`", lambda it: it.choose_many(1000), lambda it: it.draws(1000).argmax(axis=1)),
        ("`rank(2)`", lambda it: it.rank(2), lambda it: it.draws(1).argsort()),
        ("`draws(1000)`", lambda it: it.draws(1000), lambda it: it.draws(1000)),
        ("`weights`, `decide`", lambda it: it.decide(), NumpyThompson.summary),
        ("`summary`", lambda it: it.summary(), NumpyThompson.summary),
        ("`summary(control=)`", lambda it: it.summary(control=0), NumpyThompson.summary),
        ("`should_stop`", lambda it: it.should_stop(0.001), NumpyThompson.summary),
        ("`plot`", draw_plot, NumpyThompson.summary),
        ("`to_arviz`", lambda it: it.to_arviz(), lambda it: it.draws(4096)),
        ("`add_arm`, `retire_arm`", lambda it: (it.add_arm("new"), it.retire_arm(0)), None),
        ("`save`, `load`", save_and_load, None),
        ("`Bandit`", lambda it: pb.Bandit(CLICKS, it.arms), None),
        ("`match_moments`", lambda it: pb.match_moments(CLICKS, len(it.arms)), None),
        ("`bayes_regret`", lambda it: pb.bounds.bayes_regret(MODELS["Normal"][0], len(it.arms), 10**6), None),
    ]:
        found[name] = on_bandit(ours, theirs or id), LARGE, theirs and "NumPy"
    rivals = {name: MODELS[name][0] for name in ("Beta-Bernoulli", "Gamma-Poisson")}
    found |= {
        "`update_many`": (update_many, LARGE, "Group-by"),
        "`read_log`, a frame": (on_log(pb.read_log), LARGE, "Group-by"),
        "`read_log`, CSV": (partial(reading, "csv"), LARGE, "Group-by"),
        "`read_log`, Parquet": (partial(reading, "parquet"), LARGE, "Group-by"),
        "`fit_prior`": (on_log(fitting(pb.models.beta_bernoulli()), scipy_fit), LARGE, "SciPy"),
        "`fit_prior`, moments": (
            on_log(fitting(pb.models.beta_bernoulli(), method="moments")),
            LARGE,
            "Group-by",
        ),
        "`check`": (on_log(partial(pb.check, CLICKS)), LARGE, "Group-by"),
        "`compare_models`": (on_log(partial(pb.compare_models, rivals)), LARGE, "Group-by"),
        "`evaluate`": (evaluating, LARGE, "Group-by"),
    }
    for name, (model, large) in MODELS.items():
        found[f"`simulate`, {name}"] = partial(simulating, model), large, "NumPy"
    for name, (model, large) in SAMPLED.items():
        found[f"`simulate`, {name}, 4 runs"] = partial(simulating, model, runs=4), large, None
    return found
