"""Logged rewards."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import jax
import numpy as np

from probbandit.arrays import Numbers, NumpyArray
from probbandit.checks import ModelError
from probbandit.families import Rewards, Statistics
from probbandit.logs.bars import require_bars
from probbandit.logs.contexts import Contexts, Wanted
from probbandit.logs.features import Features, count_features
from probbandit.logs.layout import NO_PROBABILITY
from probbandit.logs.levels import Levels


@dataclass(frozen=True)
class Rows:
    arm: NumpyArray
    """An index into the log's labels."""
    reward: NumpyArray
    count: NumpyArray | None = None
    """How many rewards each row stands for, if that is not 1."""
    context: NumpyArray | None = None

    @property
    def packed(self) -> NumpyArray:
        """As an engine takes them: rewards, or rows of [features, reward]."""
        return self.reward if self.context is None else np.column_stack([self.context, self.reward])

    @classmethod
    def unpacked(cls, arm: NumpyArray, packed: NumpyArray, count: NumpyArray | None) -> Rows:
        return cls(arm, packed, count) if packed.ndim == 1 else cls(arm, packed[:, -1], count, packed[:, :-1])

    def take(self, rows: NumpyArray | slice) -> Rows:
        count, context = (None if part is None else part[rows] for part in (self.count, self.context))
        return Rows(self.arm[rows], self.reward[rows], count, context)

    def at_most(self, most: int, generator: np.random.Generator) -> Rows:
        """One row for each reward, in order; or for a random `most` of them."""
        ends = (
            np.arange(1, len(self.arm) + 1) if self.count is None else self.count.cumsum().round().astype(int)
        )
        total = int(ends[-1]) if len(ends) else 0
        picked = np.arange(total) if total <= most else np.sort(generator.choice(total, most, replace=False))
        return replace(self.take(ends.searchsorted(picked, side="right")), count=None)


@dataclass(frozen=True)
class Groups:
    """Rewards with one arm and one context, of which only the count, mean and spread are known."""

    means: Rows
    m2: NumpyArray

    @classmethod
    def of(cls, means: Rows, variance: NumpyArray) -> Groups:
        count = np.asarray(means.count)
        return cls(means.take(count > 0), (np.maximum(count - 1, 0) * variance)[count > 0])

    @property
    def statistics(self) -> Statistics:
        return Statistics(np.asarray(self.means.count), self.means.reward, self.m2)


class Detail(Protocol):
    """What a log knows of its rows, which may still be in their source."""

    @property
    def witnesses(self) -> Rows | None:
        """Real rewards that are all in a family's support only if every reward is. None for summaries."""

    def rows(self, log: Log) -> Rows: ...

    def place(self, log: Log, arm: int, reward: float | None) -> str:
        """The first row with this arm and reward, in words."""


@dataclass(frozen=True)
class Decided:
    """Goes with a log whose `rows` are in memory and in the source's order."""

    propensity: NumpyArray | None
    describe: Callable[[int], str]

    def take(self, rows: NumpyArray) -> Decided:
        """For the rows at these indices."""
        propensity = None if self.propensity is None else self.propensity[rows]
        return Decided(propensity, lambda row: self.describe(rows[row]))

    def checked_propensity(self) -> NumpyArray | None:
        if self.propensity is None:
            return None
        if not (is_valid := (self.propensity > 0) & (self.propensity <= 1)).all():
            row = int(is_valid.argmin())
            value = self.propensity.item(row)
            fault = (
                f"is {value!r}, which {NO_PROBABILITY}" if np.isfinite(value) else "is missing or no number"
            )
            raise ValueError(f"The propensity in {self.describe(row)} {fault}.")
        return self.propensity


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Rewards by arm, as `read_log` returns them.

    Pass it to whatever takes a log, such as `Bandit.update_many`, `fit_prior` or `check`. Its length is the
    number of rewards, and `labels` has its arms' labels, each of which is local to its experiment.

    Examples
    --------
    >>> import probbandit as pb
    >>> log = pb.read_log({"arm": ["blue", "red", "blue"], "reward": [1, 0, 1]})
    >>> len(log), log.labels
    (3, ['blue', 'red'])
    """

    labels: list[Hashable]
    """One for each arm."""
    experiment: NumpyArray
    """For each arm, an index into `experiments`."""
    experiments: list[Hashable]
    statistics: Statistics
    shape: str
    """What the source's rows were: "rewards", "trials", "summaries" or another of `layout`'s shapes."""
    detail: Detail
    se: NumpyArray | None = None
    """For estimates, each arm's standard error. Such an arm counts as one reward."""
    path: str | None = None
    """The file or pattern, if there was one. Its labels match others by how they print."""
    features: Features | None = None
    """Those of the rows' context. They are fixed if they were named as columns."""
    decisions: Decided | Callable[[], Log] | None = None
    """For single rewards: what is known of their order, or a way to read them whole."""
    files: tuple[str, ...] = ()
    """Those that were read, in order."""
    dropped: dict[Hashable, int] = field(default_factory=dict)
    """How many rows of each arm `drop_missing` left out. Those with no arm are under None."""
    n_totals: int = 0
    """The rows of totals that were left out."""
    inputs: tuple[str, ...] = ()
    """The names of the columns of the rows' context that come before the features."""
    levels: Mapping[str, Levels] = field(default_factory=dict)
    """Of the inputs and features whose numbers are codes."""
    groups: Groups | None = None
    """If its rows were summaries with contexts."""
    source_rows: Groups | None = None
    """If its rows were aggregated and an arm has several: those, in the source's order."""
    wanted: Wanted = field(default_factory=Wanted)
    read_again: Callable[[Wanted], Log] | None = None
    """From its source, with the columns that some model reads."""

    def __len__(self) -> int:
        return max(round(total := float(self.statistics.count.sum())), total > 0)

    @property
    def left_out(self) -> str:
        """In words, or empty."""
        n_dropped, most = sum(self.dropped.values()), sorted(self.dropped.items(), key=lambda pair: -pair[1])
        arms = [f"{n:,} {'with no arm' if arm is None else f'of {arm!r}'}" for arm, n in most[:5]] + [
            "and others"
        ] * (len(most) > 5)
        parts = [f"{n_dropped:,} row{'s' * (n_dropped != 1)} with an empty cell ({', '.join(arms)})"] * bool(
            n_dropped
        )
        return " and ".join(
            parts + [f"{self.n_totals:,} row{'s' * (self.n_totals != 1)} of totals"] * bool(self.n_totals)
        )

    def with_variance(self, of_mean: Callable[[NumpyArray], Numbers] | None) -> Log:
        """Means with the spreads that a model implies, if it does. Other logs are left as they are."""
        if self.shape != "means" or of_mean is None:
            return self
        if self.groups is None:
            held, groups = self.statistics, None
            held = replace(held, m2=held.count * of_mean(np.asarray(held.mean)))
        else:
            means = self.groups.means
            groups = Groups(means, np.multiply(np.asarray(means.count), of_mean(means.reward)))
            held = groups.statistics.by_arm(len(self.labels), means.arm)
        return replace(self, statistics=held, groups=groups, shape="summaries")

    @property
    def n_experiments(self) -> int:
        return len(self.experiments)

    @property
    def has_rewards(self) -> bool:
        """Whether the rewards themselves are known, and not only their means."""
        return self.detail.witnesses is not None

    @cached_property
    def rows(self) -> Rows:
        """The rewards, fetched from the source if it was too large to hold."""
        if not self.has_rewards:
            raise ModelError(
                "This needs the rewards themselves, and the log has only their means and spreads. Those "
                "are enough only to learn or fit from, with Normal, Bernoulli, Poisson or Exponential "
                "rewards and without binarize. For such totals of revenue, use pb.models.metric."
            )
        return self.detail.rows(self)

    @property
    def context_rows(self) -> Rows:
        """The rewards or, of summaries with contexts, the means."""
        return self.rows if self.groups is None else self.groups.means

    @property
    def contexts(self) -> Contexts:
        def describe(row: int) -> str:
            if isinstance(self.decisions, Decided):
                return self.decisions.describe(row)
            return f"a row of arm {self.labels[rows.arm[row]]!r}"

        rows = self.context_rows
        return replace(self.contexts_of(rows), describe=describe)

    def contexts_of(self, rows: Rows) -> Contexts:
        """Some of its own."""
        features = self.features or Features(0)
        context = np.zeros((len(rows.arm), 0)) if rows.context is None else rows.context
        inputs = dict(zip(self.inputs, context.T, strict=False))
        return Contexts(
            context[:, len(inputs) :],
            features.names,
            True,
            features.is_fixed,
            inputs,
            self.levels,
            has_features=self.features is not None,
        )

    def in_order(self) -> tuple[Log, Decided]:
        """The same log with all its rows in memory."""
        if self.decisions is None:
            raise ValueError(f"This needs one row for each decision, and the log's rows are {self.shape}.")
        if callable(self.decisions):
            return replace(
                self.decisions(), files=self.files, wanted=self.wanted, read_again=self.read_again
            ).in_order()
        return self, self.decisions

    @property
    def observations(self) -> Rows:
        """What a likelihood scores: the rewards, or one estimate for each arm."""
        means = np.asarray(self.statistics.mean)
        return self.rows if self.se is None else Rows(np.arange(len(means)), means)

    def describe(self, arm: int, reward: float | None = None) -> str:
        return f"{self.detail.place(self, arm, reward)} (arm {self.labels[arm]!r})"

    def describer(self, rows: Rows) -> Callable[[int], str]:
        return lambda row: f"in {self.describe(rows.arm[row], rows.reward[row])}"

    def check(self, rewards: Rewards) -> None:
        """Raise an error that names the value and its row, unless every reward is one that is allowed."""
        if self.shape == "means":
            raise ModelError(
                "This needs the rewards' spread, and the log has only counts and means. Name its column "
                "with sd= or variance=. With means alone, bandits and priors can learn from Bernoulli, "
                "Poisson and Exponential rewards, and from Normal ones of known noise."
            )
        if rewards.support.counts_zeros:
            require_bars(self, expects_spread=True)
        if (witnesses := self.detail.witnesses) is not None:
            rewards.check_rows(witnesses.reward, self.describer(witnesses))
        if rewards.needs_each_reward:
            rewards.check_rows(self.rows.reward, self.describer(self.rows))
        elif witnesses is None:
            held = self.statistics if self.groups is None else self.groups.statistics
            variance = held.m2 / np.maximum(held.count, 1)
            if (wrong := np.logical_not(np.asarray(rewards.support.can_give(held.mean, variance)))).any():
                at = int(wrong.argmax())
                arm = at if self.groups is None else self.groups.means.arm[at]
                raise ValueError(
                    f"The mean in {self.describe(arm)} is {held.mean[at]:g} and the deviation "
                    f"{variance[at] ** 0.5:g}, which cannot come from rewards that are "
                    f"{rewards.description}."
                )

    def __repr__(self) -> str:
        experiments = f" in {self.n_experiments:,} experiments" if self.n_experiments > 1 else ""
        counted = ("estimate" if self.se is not None else "reward") + "s" * (len(self) != 1)
        arms = f"{len(self.labels):,} arm{'s' * (len(self.labels) != 1)}"
        features = "" if self.features is None else f", with {count_features(self.features.size)}"
        features += f", by {', '.join(self.inputs)}" * bool(self.inputs)
        without = self.left_out and f", without {self.left_out}"
        return f"<Log of {len(self):,} {counted} for {arms}{experiments}{features}{without}>"


def describe_row(number: int, path: str | None) -> str:
    """A file's rows are counted as a spreadsheet shows them, and a data frame's as `iloc` does."""
    return f"{f'row {number}' if number >= 0 else 'a row'} of {path or 'the table'}"


def part_of(log: Log, arms: NumpyArray, labels: list[Hashable]) -> Log:
    """The arms at these indices, under new labels."""
    statistics = jax.tree.map(lambda leaf: leaf[arms], log.statistics)
    se = None if log.se is None else log.se[arms]
    experiment, detail = np.zeros(len(arms), int), _Part(log, arms)
    columns: dict[str, Any] = {
        name: getattr(log, name) for name in ("features", "inputs", "levels", "wanted")
    }
    for name in ("groups", "source_rows"):
        if (groups := getattr(log, name)) is not None:
            columns[name] = Groups(detail.own(groups.means), groups.m2[np.isin(groups.means.arm, arms)])
    return Log(labels, experiment, [None], statistics, log.shape, detail, se, **columns)


@dataclass(frozen=True)
class _Part:
    whole: Log
    arms: NumpyArray

    @property
    def witnesses(self) -> Rows | None:
        rows = self.whole.detail.witnesses
        return None if rows is None else self.own(rows)

    def rows(self, log: Log) -> Rows:
        return self.own(self.whole.rows)

    def place(self, log: Log, arm: int, reward: float | None) -> str:
        return self.whole.detail.place(self.whole, self.arms[arm], reward)

    def own(self, rows: Rows) -> Rows:
        index = np.full(len(self.whole.labels), -1)
        index[self.arms] = np.arange(len(self.arms))
        kept = index[rows.arm] >= 0
        return replace(rows.take(kept), arm=index[rows.arm[kept]])


def rows_between(log: Log, start: int, end: int) -> Log:
    """Of a log that is `in_order`."""
    rows = log.rows.take(slice(start, end))
    statistics = Statistics.of_rows(len(log.labels), rows.arm, rows.reward)
    return replace(with_rows(log, rows), statistics=statistics)


def with_rows(log: Log, rows: Rows) -> Log:
    """The same arms with other rows, which errors place as they would the old ones."""
    return replace(log, detail=_Replaced(rows, log), groups=None, read_again=None)


@dataclass(frozen=True)
class _Replaced:
    witnesses: Rows
    original: Log

    def rows(self, log: Log) -> Rows:
        return self.witnesses

    def place(self, log: Log, arm: int, reward: float | None) -> str:
        return self.original.detail.place(self.original, arm, reward)
