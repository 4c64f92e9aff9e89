"""The papers' experiments. Each gives a table with one `panel` for each plot of its figure."""

import itertools

import numpy as np
import pandas as pd

from probbandit import bounds
from probbandit.bandit import Bandit
from probbandit.papers import problems
from probbandit.papers.contenders import moss_and_baselines, varts_and_baselines
from probbandit.simulation import simulate

VARTS_HORIZON = 2000
MOSS_HORIZON = 10_000
_PROBLEMS = ("bernoulli", "beta", "gaussian")


def _race(problem: str, n_arms: int, runs: int, seed: int) -> pd.DataFrame:
    truth, prior = problems.truth_and_prior(problem, n_arms)
    bandits = varts_and_baselines(prior, n_arms)
    simulation = simulate(truth, bandits, horizon=VARTS_HORIZON, runs=runs, seed=seed)
    return simulation.curves().assign(panel=f"{problem.capitalize()} bandit", arms=n_arms)


def regret_over_time(runs: int, seed: int) -> pd.DataFrame:
    return pd.concat([_race(problem, 10, runs, seed) for problem in _PROBLEMS])


def regret_by_arms(runs: int, seed: int) -> pd.DataFrame:
    cases = itertools.product(_PROBLEMS, (2, 4, 8, 16, 32))
    curves = pd.concat([_race(problem, n_arms, runs, seed) for problem, n_arms in cases])
    return curves[curves["round"] == VARTS_HORIZON]


def regret_and_bounds(runs: int, seed: int) -> pd.DataFrame:
    rows = []
    for n_arms, gamma in itertools.product((10, 20, 50), [2**power for power in range(9)]):
        model = problems.gaussian(n_arms, gamma)
        bandit = Bandit(model, n_arms, seed=seed)
        measured = simulate(model, {"VarTS": bandit}, horizon=VARTS_HORIZON, runs=runs, seed=seed).summary()
        terms = {
            "Theorem 2": bounds.bayes_regret(model, n_arms, VARTS_HORIZON, leading_term=True),
            "Gap-dependent (median)": np.median(bounds.gap_dependent(bandit.draws(runs), VARTS_HORIZON)),
            "Gap-free": bounds.gap_free(n_arms, VARTS_HORIZON),
        }
        case = {"panel": f"{n_arms} arms", "gamma": gamma}
        rows.append({**case, "bandit": "VarTS", **{key: measured[key].item() for key in ("regret", "se")}})
        rows += [{**case, "bandit": name, "regret": value} for name, value in terms.items()]
    return pd.DataFrame(rows)


def heteroscedastic_regret(regime: str, runs: int, seed: int) -> pd.DataFrame:
    truth, bandits = problems.heteroscedastic(regime), moss_and_baselines(regime, 10, MOSS_HORIZON)
    curves = simulate(truth, bandits, horizon=MOSS_HORIZON, runs=runs, seed=seed).curves()
    return curves.assign(panel="Variances from {:g} to {:g}".format(*problems.VARIANCE_RANGES[regime]))
