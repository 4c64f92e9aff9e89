"""The papers' figures. Each one's experiment gives a table with a `panel` for each of its plots."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from probbandit import bounds, plots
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


@dataclass(frozen=True)
class Recipe:
    experiment: Callable[[int, int], pd.DataFrame]
    x: str = "round"
    logarithmic: bool = False
    band: str = "se"


FIGURES = {
    "varts-1": Recipe(regret_over_time),
    "varts-2": Recipe(regret_by_arms, "arms", logarithmic=True),
    "varts-3": Recipe(regret_and_bounds, "gamma", logarithmic=True),
    "moss-1": Recipe(partial(heteroscedastic_regret, "low-variance"), band="sd"),
    "moss-2": Recipe(partial(heteroscedastic_regret, "high-variance"), band="sd"),
}


def reproduce(name: str, folder: Path, runs: int, seed: int) -> pd.DataFrame:
    """Save one figure as a picture and as CSV, and return its right-hand ends, as bandits by panels."""
    recipe = FIGURES[name]
    table = recipe.experiment(runs, seed).reset_index(drop=True)
    # The byte-order mark lets a spreadsheet read the "ε" in some names.
    table.set_index(["panel", "bandit"]).to_csv(
        folder / f"{name}.csv", float_format="%.6g", encoding="utf-8-sig"
    )
    _draw(table, recipe).savefig(folder / f"{name}.png", dpi=100)
    ends: pd.DataFrame = table[table[recipe.x] == table[recipe.x].max()]
    return ends.pivot_table("regret", "bandit", "panel", sort=False).rename_axis(index=None, columns=None)


def _draw(table: pd.DataFrame, recipe: Recipe) -> Figure:
    panels = table.groupby("panel", sort=False)
    figure = Figure(figsize=(max(3.7 * panels.ngroups, 7.5), 4.2), layout="constrained")
    axes = figure.subplots(1, panels.ngroups, squeeze=False).flat
    for (title, panel), ax in zip(panels, axes, strict=True):
        plots.regret(panel, ax=ax, x=recipe.x, band=recipe.band).set_title(str(title))
        if recipe.logarithmic:
            ticks = panel[recipe.x].unique()
            ax.set(xscale="log", xticks=ticks, xticklabels=ticks)
            # Linear near zero, since a very informative prior may have no regret at all.
            ax.set_yscale("symlog", linthresh=1, linscale=0.4)
            ax.minorticks_off()
        ax.set_ylim(bottom=0)
        if legend := ax.get_legend():
            legend.remove()
    names = panel["bandit"].unique().tolist()
    figure.legend(ax.lines, names, loc="outside lower center", ncols=4, frameon=False)
    return figure
