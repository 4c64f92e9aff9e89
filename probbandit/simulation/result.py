"""What a simulation found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from probbandit import display
from probbandit.arrays import NumpyArray
from probbandit.checks import suggestion
from probbandit.simulation.rules import Outcome

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Record:
    """One bandit's results. The last axis is the runs."""

    regret: NumpyArray
    """At each checkpoint."""
    found_best: NumpyArray
    """Whether the most pulled arm was a best one."""
    best_share: NumpyArray
    leaders_pulls: NumpyArray
    """As in `Outcome`, summed over each batch of runs."""

    @classmethod
    def of(cls, outcome: Outcome, gaps: NumpyArray | None, n_runs: int) -> Self:
        """Without `gaps`, the best arm changes with the context."""
        if gaps is None:
            found, best_pulls = np.full(n_runs, np.nan), outcome.leaders_pulls[-1, 0]
        else:
            is_best, favourite = gaps == 0, outcome.pulls == outcome.pulls.max(axis=0)
            found = (favourite & is_best).sum(axis=0) / favourite.sum(axis=0)
            best_pulls = (outcome.pulls * is_best).sum(axis=0)
        share = best_pulls / outcome.pulls.sum(axis=0)
        leaders_pulls = outcome.leaders_pulls[..., :n_runs].sum(axis=-1, keepdims=True)
        return cls(outcome.regret[:, :n_runs], found[:n_runs], share[:n_runs], leaders_pulls)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(
            *(
                np.concatenate(arrays, axis=-1)
                for arrays in zip(*(vars(part).values() for part in parts), strict=True)
            )
        )


class Simulation:
    """The result of `simulate`. Regret is the worth lost against always pulling the best arm."""

    def __init__(self, records: Mapping[str, Record], rounds: NumpyArray, truth: str) -> None:
        self._records = records
        self._rounds = rounds
        self.truth = truth
        """Where the rewards came from, in words."""

    @property
    def regret(self) -> "pd.DataFrame":
        """The final regret of each run, with a column for each bandit. A row's bandits met the same arms."""
        import pandas as pd

        return pd.DataFrame({name: record.regret[-1] for name, record in self._records.items()}).rename_axis(
            "run"
        )

    def summary(self) -> "pd.DataFrame":
        """One row for each bandit.

        `regret` and `se` are the mean final regret and its standard error. `excess` is the regret above
        the best bandit's, and `excess_se` its paired error. `median`, `q90` and `q99` are quantiles over
        runs. `found_best` is the share of runs whose most pulled arm was the best, and `best_share` the
        share of all pulls that went to the best arm.
        """
        import pandas as pd

        regret = self.regret
        excess = regret.sub(regret.iloc[:, int(regret.mean().to_numpy().argmin())], axis=0)
        columns = {
            "regret": regret.mean(),
            "se": regret.sem(),
            "excess": excess.mean(),
            "excess_se": excess.sem(),
            "median": regret.median(),
            "q90": regret.quantile(0.9),
            "q99": regret.quantile(0.99),
            "found_best": [record.found_best.mean() for record in self._records.values()],
            "best_share": [record.best_share.mean() for record in self._records.values()],
        }
        return pd.DataFrame(columns).rename_axis("bandit")

    def curves(self) -> "pd.DataFrame":
        """Mean regret over time: the columns `bandit`, `round`, `regret`, `se` and `sd` over runs."""
        import pandas as pd

        def curve(name: str, record: Record) -> pd.DataFrame:
            by_run = pd.DataFrame(record.regret.T)
            columns = {"round": self._rounds, "regret": by_run.mean(), "se": by_run.sem(), "sd": by_run.std()}
            return pd.DataFrame({"bandit": [name] * len(self._rounds), **columns})

        return pd.concat([curve(*item) for item in self._records.items()], ignore_index=True)

    def allocation(self, name: str) -> "pd.DataFrame":
        """One bandit's shares of traffic, since the round of the row before, by the arms' true ranks."""
        import pandas as pd

        if name not in self._records:
            raise ValueError(f"There is no bandit {name!r}. {suggestion(name, self._records)}")
        record = self._records[name]
        pulls = record.leaders_pulls.sum(axis=-1) / len(record.found_best)
        shares = np.diff(pulls, axis=0, prepend=0) / np.diff(self._rounds, prepend=0)[:, None]
        ranks = ["best", "second", "third", "fourth"][: shares.shape[1]]
        table = pd.DataFrame(shares, pd.Index(self._rounds, name="round"), ranks)
        rest = 1 - shares.sum(axis=1)
        return table.assign(others=rest.clip(0)) if rest.max() > 1e-9 else table

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Mean regret over time, in bands of two standard errors."""
        from probbandit import plots

        return plots.regret(self.curves(), ax=ax)

    def _title(self) -> str:
        return f"{len(self.regret):,} runs of {self._rounds[-1]:,} rounds on {self.truth}"

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.summary().to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        return display.as_html(self._title(), self.summary())
