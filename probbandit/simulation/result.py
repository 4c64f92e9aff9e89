"""What a simulation found."""

from collections.abc import Hashable, Mapping
from typing import Self

import jax
import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from probbandit import display
from probbandit.arrays import NumpyArray, record
from probbandit.checks import suggestion
from probbandit.simulation.rules import Ending, Outcome
lazy from probbandit import plots


@record
class Record:
    """One bandit's results. The last axis is the runs."""

    regret: NumpyArray
    """At each checkpoint."""
    most_pulled_best: NumpyArray
    """Whether the most pulled arm was a best one."""
    best_share: NumpyArray
    leaders_pulls: NumpyArray
    """As in `Outcome`, summed over each batch of runs."""
    ending: Ending | None
    """If there is a rule for stopping."""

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
        return cls(outcome.regret[:, :n_runs], found[:n_runs], share[:n_runs], leaders_pulls, outcome.ending)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        whole: Self = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *parts)
        return whole


def record_of(simulation: Simulation, name: str) -> Record:
    """With `max_loss`, its `ending` has each run's last posterior draws beside the true worth."""
    if name not in simulation._records:
        raise ValueError(f"There is no bandit {name!r}. {suggestion(name, simulation._records)}")
    return simulation._records[name]


class Simulation:
    """The result of `simulate`. Regret is the worth lost against always pulling the best arm.

    Examples
    --------
    >>> import probbandit as pb
    >>> model = pb.models.beta_bernoulli(1, 1)
    >>> bandits = {"Thompson": pb.Bandit(model, 3)}
    >>> simulation = pb.simulate(model, bandits, horizon=100, runs=20, seed=0)
    >>> simulation.regret.shape
    (20, 1)
    """

    def __init__(
        self, records: Mapping[str, Record], rounds: NumpyArray, truth: str, arms: list[Hashable]
    ) -> None:
        self._records, self._arms = records, arms
        self._rounds = rounds
        self.truth = truth
        """Where the rewards came from, in words."""

    @property
    def regret(self) -> pd.DataFrame:
        """The final regret of each run, with a column for each bandit. A row's bandits met the same arms."""
        return pd.DataFrame({name: record.regret[-1] for name, record in self._records.items()}).rename_axis(
            "run"
        )

    def summary(self) -> pd.DataFrame:
        """Tabulate each bandit's results over all the runs.

        Returns
        -------
        pandas.DataFrame
            A row for each bandit. `regret` and `se` are the mean final regret and its standard error.
            `excess` is the regret above the best bandit's, and `excess_se` its paired error. `median`, `q90`
            and `q99` are quantiles over runs. `most_pulled_best` is the share of runs whose most pulled arm
            was the best, and `best_share` the share of all pulls that went to the best arm.

            With `max_loss`, it also has the means of these columns of `runs`: `rounds_to_stop`, `stopped`,
            `picked_best` and `saved`.

        Examples
        --------
        >>> import probbandit as pb
        >>> model = pb.models.beta_bernoulli(1, 1)
        >>> bandits = {"Thompson": pb.Bandit(model, 3)}
        >>> simulation = pb.simulate(model, bandits, horizon=100, runs=20, seed=0)
        >>> bool(simulation.summary().loc["Thompson", "best_share"] > 0.5)
        True
        """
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
            "most_pulled_best": [record.most_pulled_best.mean() for record in self._records.values()],
            "best_share": [record.best_share.mean() for record in self._records.values()],
        }
        if all(record.ending for record in self._records.values()):
            tables = [self.runs(name) for name in self._records]
            for column in ("rounds_to_stop", "stopped", "picked_best", "saved"):
                columns[column] = [table[column].mean() for table in tables]
        return pd.DataFrame(columns).rename_axis("bandit")

    def runs(self, name: str) -> pd.DataFrame:
        """Tabulate each run of one bandit.

        Parameters
        ----------
        name
            The bandit's name, as it was given to `simulate`.

        Returns
        -------
        pandas.DataFrame
            A row for each run, with its `regret` and `best_share`.

            With `max_loss`, `rounds_to_stop` is when the run `stopped`, or the horizon if it did not.
            `picked` is the arm with the least expected loss then, and `prob_best` the bandit's belief in it.
            `picked_best` is whether it was truly the best, and `loss` how much less it was worth than that.
            `saved` is the regret of an even split up to the horizon, less the run's own.

        Examples
        --------
        >>> import probbandit as pb
        >>> model = pb.models.beta_bernoulli(1, 1)
        >>> bandits = {"Thompson": pb.Bandit(model, 3)}
        >>> simulation = pb.simulate(model, bandits, horizon=100, runs=20, seed=0)
        >>> len(simulation.runs("Thompson"))
        20
        """
        record = record_of(self, name)
        table = pd.DataFrame({"regret": record.regret[-1], "best_share": record.best_share}).rename_axis(
            "run"
        )
        if (ending := record.ending) is None:
            return table
        return table.assign(
            rounds_to_stop=ending.rounds,
            stopped=ending.stopped,
            picked=[self._arms[arm] for arm in ending.picked],
            prob_best=ending.prob_best,
            picked_best=ending.loss == 0,
            loss=ending.loss,
            saved=ending.saved,
        )

    def curves(self) -> pd.DataFrame:
        """Tabulate the mean regret over time, at up to 50 rounds.

        Returns
        -------
        pandas.DataFrame
            The columns `bandit` and `round`, the mean `regret`, its `se`, and its `sd` over runs.

        Examples
        --------
        >>> import probbandit as pb
        >>> model = pb.models.beta_bernoulli(1, 1)
        >>> bandits = {"Thompson": pb.Bandit(model, 3)}
        >>> simulation = pb.simulate(model, bandits, horizon=100, runs=20, seed=0)
        >>> simulation.curves()["round"].tail(3).tolist()
        [93, 97, 100]
        """

        def curve(name: str, record: Record) -> pd.DataFrame:
            by_run = pd.DataFrame(record.regret.T)
            columns = {"round": self._rounds, "regret": by_run.mean(), "se": by_run.sem(), "sd": by_run.std()}
            return pd.DataFrame({"bandit": [name] * len(self._rounds), **columns})

        return pd.concat([curve(*item) for item in self._records.items()], ignore_index=True)

    def allocation(self, name: str) -> pd.DataFrame:
        """Tabulate one bandit's shares of traffic over time, by the arms' true ranks.

        Parameters
        ----------
        name
            The bandit's name, as it was given to `simulate`.

        Returns
        -------
        pandas.DataFrame
            Indexed by round, the shares of the decisions since the round of the row before.

        Examples
        --------
        >>> import probbandit as pb
        >>> model = pb.models.beta_bernoulli(1, 1)
        >>> bandits = {"Thompson": pb.Bandit(model, 3)}
        >>> simulation = pb.simulate(model, bandits, horizon=100, runs=20, seed=0)
        >>> simulation.allocation("Thompson").columns.tolist()
        ['best', 'second', 'third']
        """
        record = record_of(self, name)
        pulls = record.leaders_pulls.sum(axis=-1) / len(record.most_pulled_best)
        shares = np.diff(pulls, axis=0, prepend=0) / np.diff(self._rounds, prepend=0)[:, None]
        ranks = ["best", "second", "third", "fourth"][: shares.shape[1]]
        table = pd.DataFrame(shares, pd.Index(self._rounds, name="round"), ranks)
        rest = 1 - shares.sum(axis=1)
        return table.assign(others=rest.clip(0)) if rest.max() > 1e-9 else table

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the mean regret over time, in bands of two standard errors.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on. By default a new figure is made.

        Examples
        --------
        >>> import probbandit as pb
        >>> model = pb.models.beta_bernoulli(1, 1)
        >>> bandits = {"Thompson": pb.Bandit(model, 3)}
        >>> simulation = pb.simulate(model, bandits, horizon=100, runs=20, seed=0)
        >>> ax = simulation.plot()
        """
        return plots.regret(self.curves(), ax=ax)

    def _title(self) -> str:
        return f"{len(self.regret):,} runs of {self._rounds[-1]:,} rounds on {self.truth}"

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.summary().to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        return display.as_html(self._title(), self.summary())
