"""Pictures of a bandit's arms. Of many arms, the `top` most likely to be best get a row each."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
lazy import xarray
lazy from matplotlib.axes import Axes
lazy from scipy.ndimage import gaussian_filter1d

from probbandit.arrays import NumpyArray
from probbandit.checks import whole_number
from probbandit.plots.style import COLOURS, GREY, axes, label_rows, legend


def _leaders(table: pd.DataFrame, top: int) -> tuple[pd.DataFrame, pd.DataFrame, list[Hashable]]:
    """The arms with a row each, the rest, and the rows' labels."""
    n_shown = whole_number("top", top) + (len(table) == top + 1)
    order = np.lexsort((table["expected_loss"], -table["prob_best"]))
    shown, rest = table.iloc[order[:n_shown]], table.iloc[order[n_shown:]]
    return shown, rest, [*shown.index, *[f"{len(rest):,} others"] * (not rest.empty)]


def posteriors(summary: pd.DataFrame, *, ax: Axes | None = None, top: int = 20) -> Axes:
    """Plot each arm's posterior mean and interval.

    Parameters
    ----------
    summary
        A table from `Bandit.summary`.
    ax
        The Matplotlib axes to draw on. By default a new figure is made.
    top
        How many of the arms most likely to be best get a row each. The other arms' means share a row.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
    >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
    >>> ax = pb.plots.posteriors(bandit.summary(interval=0.95))
    """
    shown, rest, labels = _leaders(summary, top)
    ax, row = axes(ax, labels), np.arange(len(shown))
    ax.hlines(row, shown["lower"], shown["upper"], color=COLOURS[0], linewidth=2)
    ax.plot(shown["mean"], row, "o", color=COLOURS[0])
    ax.plot(rest["mean"], np.full(len(rest), len(shown)), "|", color=GREY, markersize=10, alpha=0.6)
    ax.set(xlabel="Expected reward (posterior mean and interval)")
    label_rows(ax, labels)
    return ax


def prob_best(summary: pd.DataFrame, *, ax: Axes | None = None, top: int = 20) -> Axes:
    """Plot each arm's probability of being the best.

    Parameters
    ----------
    summary
        A table from `Bandit.summary`.
    ax
        The Matplotlib axes to draw on. By default a new figure is made.
    top
        How many of the arms most likely to be best get a row each. The others share a row.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
    >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
    >>> ax = pb.plots.prob_best(bandit.summary())
    """
    shown, rest, labels = _leaders(summary, top)
    ax, chances = axes(ax, labels), [*shown["prob_best"], rest["prob_best"].sum()][: len(labels)]
    bars = ax.barh(range(len(labels)), chances, 0.7, color=[COLOURS[0]] * len(shown) + [GREY])
    ax.bar_label(bars, fmt="{:.1%}", padding=3)
    ax.margins(x=0.15)
    ax.set(xlabel="Probability of being the best")
    label_rows(ax, labels)
    return ax


def prior_posterior(
    tree: xarray.DataTree, *, ax: Axes | None = None, site: str = "worth", top: int = 10
) -> Axes:
    """Plot each arm's prior and posterior, to show how far the rewards moved it.

    Parameters
    ----------
    tree
        Draws from `Bandit.to_arviz`.
    ax
        The Matplotlib axes to draw on. By default a new figure is made.
    site
        The name of a site that has one value for each arm.
    top
        The most arms to show. They are spread evenly from the highest posterior median to the lowest.

    Examples
    --------
    >>> import probbandit as pb
    >>> bandit = pb.Bandit(pb.models.beta_bernoulli(), ["red", "blue"], seed=0)
    >>> _ = bandit.update_many({"arm": ["red", "blue"], "trials": [100, 100], "successes": [10, 40]})
    >>> ax = pb.plots.prior_posterior(bandit.to_arviz())
    """
    if "prior" not in tree.children:
        raise ValueError("The model's prior cannot be drawn from, so there is none to plot.")
    if site not in tree["posterior"] or tree["posterior"][site].dims != ("chain", "draw", "arm"):
        raise ValueError(f"The model has no site {site!r} with one value for each arm.")
    names = tree["posterior"]["arm"].to_numpy()
    prior = tree["prior"][site].to_numpy().reshape(-1, len(names))
    posterior = tree["posterior"][site].to_numpy().reshape(-1, len(names))
    ranks = np.linspace(0, len(names) - 1, min(whole_number("top", top), len(names))).round().astype(int)
    arms = np.argsort(-np.median(posterior, axis=0))[ranks]
    ax = axes(ax, list(names[arms]))
    ends = [*np.quantile(prior[:, arms], [0.02, 0.98]), *np.quantile(posterior[:, arms], [0.002, 0.998])]
    for row, arm in enumerate(arms):
        fills = []
        for draws, colour, alpha in [(prior[:, arm], GREY, 0.4), (posterior[:, arm], COLOURS[0], 0.8)]:
            x, height = _density(draws, np.min(ends), np.max(ends))
            base = row + 0.4
            fills.append(ax.fill_between(x, base, base - 0.8 * height, color=colour, alpha=alpha, lw=0))
    above = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 2, "borderaxespad": 0}
    legend(ax, fills, ["Prior", "Posterior"], **above)
    some = f"; {len(arms)} of {len(names):,} arms" * (len(arms) < len(names))
    ax.set_xlabel(f"{site} (densities scaled to one height{some})", parse_math=False)
    label_rows(ax, list(names[arms]))
    return ax


def _density(draws: NumpyArray, low: float, high: float) -> tuple[NumpyArray, NumpyArray]:
    """A smoothed histogram, with a peak of 1, over the part of the draws' bulk that is within the limits."""
    first, last = np.clip(np.quantile(draws, [0.001, 0.999]), low, high)
    counts, edges = np.histogram(draws, 80, (first, last))
    smooth = gaussian_filter1d(counts.astype(float), 3)
    return (edges[1:] + edges[:-1]) / 2, smooth / (smooth.max() or 1)
