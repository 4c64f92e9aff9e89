"""Drawing and saving the papers' figures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from probbandit import plots
from probbandit.papers import experiments


@dataclass(frozen=True)
class Recipe:
    experiment: Callable[[int, int], pd.DataFrame]
    x: str = "round"
    logarithmic: bool = False
    band: str = "se"


FIGURES = {
    "varts-1": Recipe(experiments.regret_over_time),
    "varts-2": Recipe(experiments.regret_by_arms, "arms", logarithmic=True),
    "varts-3": Recipe(experiments.regret_and_bounds, "gamma", logarithmic=True),
    "moss-1": Recipe(partial(experiments.heteroscedastic_regret, "low-variance"), band="sd"),
    "moss-2": Recipe(partial(experiments.heteroscedastic_regret, "high-variance"), band="sd"),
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
