"""Drawing from plain tables. Each function takes and returns Matplotlib axes."""

import itertools
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["regret", "shrinkage"]

# Okabe and Ito's colours, which colour-blind readers can tell apart; line styles help too.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
_BANDS = {"se": (2, "s.e."), "sd": (1, "s.d.")}
_LINES = ["-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1))]


def regret(curves: pd.DataFrame, *, ax: "Axes | None" = None, x: str = "round", band: str = "se") -> "Axes":
    """Mean regret against `x`, in bands of two standard errors or, with band="sd", one deviation over runs.

    `curves` has the columns `bandit`, `regret`, `x` and `band`, as from `Simulation.curves`.
    """
    widths, unit = _BANDS[band]
    ax = ax or _new_axes()
    lines, names = [], []
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_LINES))
    for (name, curve), (colour, line) in zip(curves.groupby("bandit", sort=False), styles, strict=False):
        lines += ax.plot(curve[x], curve["regret"], color=colour, linestyle=line)
        margin = widths * curve[band].fillna(0)
        ax.fill_between(
            curve[x],
            curve["regret"] - margin,
            curve["regret"] + margin,
            color=colour,
            alpha=0.2,
            lw=0,
        )
        names.append(str(name))
    ax.set(xlabel=x.capitalize(), ylabel=f"Regret (mean ± {widths} {unit})")
    ax.spines[["top", "right"]].set_visible(False)
    # Names are set afterwards, since Matplotlib reads "$" as maths and drops those that begin with "_".
    legend = ax.legend(lines, ["name"] * len(lines), frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False, usetex=False)
    return ax


def shrinkage(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Each arm's raw mean against its posterior mean. Arms with few rewards lie furthest from the diagonal.

    `table` has the columns `n`, `raw` and `posterior`, as from `Prior.shrinkage`.
    """
    from matplotlib.colors import LogNorm

    ax = ax or _new_axes()
    table = table.sort_values("n")
    many = len(table) > 1000
    style: dict[str, Any] = {"s": 6 if many else 28, "linewidths": 0, "rasterized": many}
    if table["n"].nunique() > 1:
        points = ax.scatter(
            table["raw"], table["posterior"], c=table["n"], norm=LogNorm(), cmap="viridis_r", **style
        )
        ax.figure.colorbar(points, ax=ax, label="Rewards")
    else:
        ax.scatter(table["raw"], table["posterior"], color=_COLOURS[0], **style)
    ends = [table["raw"].min(), table["raw"].max()]
    ax.plot(ends, ends, color="#999999", linestyle="--", linewidth=1, zorder=0, label="No shrinkage")
    ax.set(xlabel="Raw mean", ylabel="Posterior mean")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper left")
    return ax


def _new_axes() -> "Axes":
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]
