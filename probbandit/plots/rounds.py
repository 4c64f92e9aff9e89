"""Pictures of what happens over time."""

import itertools
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from probbandit.plots.style import COLOURS, GREY, axes, legend

_BANDS = {"se": (2, "s.e."), "sd": (1, "s.d.")}
_LINES = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))]
_MOST_BANDS = 6
_BESIDE = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}


def regret(
    curves: pd.DataFrame,
    *,
    ax: Axes | None = None,
    x: str = "round",
    band: str = "se",
    bounds: Mapping[str, Callable[[int], float]] | None = None,
) -> Axes:
    """Plot each bandit's mean regret over time, in a band of its uncertainty.

    Parameters
    ----------
    curves
        A frame with the columns `bandit` and `regret`, and those that `x` and `band` name, as from
        `Simulation.curves`.
    ax
        The Matplotlib axes to draw on. By default a new figure is made.
    x
        The column for the horizontal axis.
    band
        "se" for two standard errors on each side, or "sd" for one standard deviation over runs.
    bounds
        Functions of `x` to draw too, by name. They are often far above the regret, so with any of them the
        axis is logarithmic.

    Examples
    --------
    >>> import probbandit as pb
    >>> model = pb.models.beta_bernoulli(1, 1)
    >>> bandits = {"Thompson": pb.Bandit(model, 3)}
    >>> simulation = pb.simulate(model, bandits, horizon=100, runs=20, seed=0)
    >>> ax = pb.plots.regret(simulation.curves(), bounds={"gap-free": lambda n: pb.bounds.gap_free(3, n)})
    """
    widths, unit = _BANDS[band]
    ax, lines, names = axes(ax), [], []
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(_LINES))
    for (name, curve), (colour, line) in zip(curves.groupby("bandit", sort=False), styles, strict=False):
        mean, margin = curve["regret"], widths * curve[band].fillna(0)
        lines += ax.plot(curve[x], mean, color=colour, linestyle=line)
        ax.fill_between(curve[x], mean - margin, mean + margin, color=colour, alpha=0.2, lw=0)
        names.append(name)
    at = np.unique(curves[x]).tolist()
    for (name, bound), line in zip((bounds or {}).items(), itertools.cycle(_LINES), strict=False):
        lines += ax.plot(at, list(map(bound, at)), color="black", linestyle=line, linewidth=0.8)
        names.append(name)
        ax.set_yscale("log")
    ax.set(xlabel=x.capitalize(), ylabel=f"Regret (mean ± {widths} {unit})")
    legend(ax, lines, names, **(_BESIDE if len(lines) > 4 else {}))
    return ax


def allocation(shares: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot stacked shares of traffic over time. Of many arms, those with the least traffic share a band.

    Parameters
    ----------
    shares
        A row for each time and a column for each arm, as from `Simulation.allocation` or from
        `Bandit.weights` day by day. It may hold counts instead, and NaN for an arm that was not in play.
    ax
        The Matplotlib axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import probbandit as pb
    >>> import pandas as pd
    >>> ax = pb.plots.allocation(pd.DataFrame({"red": [0.5, 0.3, 0.1], "blue": [0.5, 0.7, 0.9]}))
    """
    shares = shares.fillna(0).div(shares.sum(axis=1), axis=0)
    bands, names, colours = shares.to_numpy().T, list(shares.columns), [*COLOURS[:_MOST_BANDS], GREY]
    if len(names) > _MOST_BANDS + 1:
        leaders, rest = np.split(np.argsort(-np.nansum(bands, axis=1), kind="stable"), [_MOST_BANDS])
        bands = np.vstack([bands[leaders], bands[rest].sum(axis=0)])
        names = [*(names[arm] for arm in leaders), f"{len(rest):,} others"]
    ax = axes(ax)
    areas = ax.stackplot(shares.index, bands, colors=colours, edgecolor="white", linewidth=0.5)
    ax.set(xlabel=str(shares.index.name or "time").capitalize(), ylabel="Share of traffic", ylim=(0, 1))
    ax.margins(x=0)
    legend(ax, areas[::-1], names[::-1], **_BESIDE)
    return ax
