"""Pictures of how a model meets a log."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import LogNorm

from probbandit.plots.style import COLOURS, GREY, axes


def shrinkage(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot each arm's raw mean against its posterior mean.

    Arms with few rewards lie furthest from the diagonal.

    Parameters
    ----------
    table
        A frame with the columns `n`, `raw` and `posterior`, as from `Prior.shrinkage`.
    ax
        The Matplotlib axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import probbandit as pb
    >>> import pandas as pd
    >>> table = pd.DataFrame({"n": [2, 10, 90], "raw": [1.0, 0.1, 0.4], "posterior": [0.6, 0.3, 0.41]})
    >>> ax = pb.plots.shrinkage(table)
    """
    ax = axes(ax)
    table = table.sort_values("n")
    many = len(table) > 1000
    style: dict[str, Any] = {"s": 6 if many else 28, "linewidths": 0, "rasterized": many}
    raw, posterior = table["raw"], table["posterior"]
    if table["n"].nunique() > 1:
        points = ax.scatter(raw, posterior, c=table["n"], norm=LogNorm(), cmap="viridis_r", **style)
        ax.figure.colorbar(points, ax=ax, label="Rewards")
    else:
        ax.scatter(raw, posterior, color=COLOURS[0], **style)
    ends = [raw.min(), raw.max()]
    ax.plot(ends, ends, color=GREY, linestyle="--", linewidth=1, zorder=0, label="No shrinkage")
    ax.set(xlabel="Raw mean", ylabel="Posterior mean")
    ax.legend(frameon=False, loc="upper left")
    return ax


def predictive_check(
    replicates: ArrayLike, observed: float, *, label: str = "Statistic", ax: Axes | None = None
) -> Axes:
    """Plot a statistic of a log against a histogram of its values in replicates.

    Parameters
    ----------
    replicates
        The statistic in each log that was drawn from the model. The outer 1% at each end is not shown.
    observed
        The statistic in the real log.
    label
        The statistic's name, for the axis.
    ax
        The Matplotlib axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import probbandit as pb
    >>> ax = pb.plots.predictive_check([0.8, 0.9, 1.0, 1.0, 1.1], observed=1.6, label="Spread")
    """
    ax, values = axes(ax), np.asarray(replicates, float)
    values = values[np.isfinite(values)]
    ends = list(np.quantile(values, [0.01, 0.99])) if len(values) else []
    low, high = min([*ends, observed]), max([*ends, observed])
    margin = 0.05 * (high - low or abs(high) or 1)
    ax.hist(values, 30, range=(low - margin, high + margin), color=GREY, label="Replicates")
    ax.axvline(observed, color=COLOURS[1], linewidth=2, label="The log")
    ax.set(xlabel=label, ylabel="Replicates")
    ax.locator_params(nbins=4)
    ax.legend(frameon=False, fontsize="small")
    return ax
