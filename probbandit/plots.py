"""Drawing from plain tables. Each function takes and returns Matplotlib axes."""

import itertools
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["regret"]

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
            curve[x], curve["regret"] - margin, curve["regret"] + margin, color=colour, alpha=0.2, lw=0
        )
        names.append(str(name))
    ax.set(xlabel=x.capitalize(), ylabel=f"Regret (mean ± {widths} {unit})")
    ax.spines[["top", "right"]].set_visible(False)
    # Names are set afterwards, since Matplotlib reads "$" as maths and drops those that begin with "_".
    legend = ax.legend(lines, ["name"] * len(lines), frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False, usetex=False)
    return ax


def _new_axes() -> "Axes":
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]
