"""The interface that every engine meets. docs/architecture.md shows how to add one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.checks import ModelError
from probbandit.engines.observations import Detail, KeptRows, Observations
from probbandit.engines.posterior import Posterior, RewardMoments
from probbandit.engines.ranking import Ranking
from probbandit.families import Rewards, Statistics
from probbandit.logs import Rows
from probbandit.structure import BoundModel, Trace
lazy from probbandit.engines.exact import ClosedForm
lazy from probbandit.engines.mcmc import Fit

BY_NAME: dict[str, type[Engine]] = {}
"""Every engine that has been defined."""


class Unsuitable(ModelError):
    """An engine cannot serve a model."""

    def __init__(self, engine: str | None, reason: str, is_limit: bool = False) -> None:
        super().__init__(f"The {engine} engine cannot serve the model: {reason}.")
        self.reason, self.is_limit = reason, is_limit


class Engine:
    """A model's posterior, given the rewards that it holds. A subclass needs `for_model` and `posterior`.

    Rewards are taken in two steps. Preparing checks them and may fail, but changes nothing. Committing cannot
    fail, and does no harm if it is repeated, so that an update which is interrupted can be finished.
    """

    name: str | None = None
    """As `Bandit(engine=...)` takes it."""
    form = "a model"
    """The kind of model that it found, in a few words."""
    reason = "It was asked for."
    """The first sentence of `Bandit.explain`."""
    needs_rows = False
    """Whether it keeps a `detail_of` the rewards, beyond each arm's statistics."""
    most_useful_rows = 0
    """A batch of up to this many rewards is prepared faster with its rows."""
    can_be_pickled = True
    """If not, the process that gets the bandit reads its model again."""
    can_draw_prior = True
    closed_form: ClosedForm | None = None
    """What a compiled simulation runs in its place."""
    most_runs = 1
    """That it plays at once in a simulation. With more, the `arm` of its rows is `arm * n_runs + run`."""
    n_refits = n_poor_refits = 0
    refusal_of_row: Callable[[Rows, str], ValueError | None] | None = None
    """For a row that the likelihood does not allow, if its reward may not be to blame."""

    def __init_subclass__(cls) -> None:
        if name := vars(cls).get("name"):
            BY_NAME[name] = cls

    def __init__(self, n_arms: int, rewards: Rewards | None = None) -> None:
        self.n_arms, self.rewards = n_arms, rewards or Rewards.checked()
        self.n_runs, self.is_quiet = 1, False
        self.discount: float | None = None
        """The share of the past that each reward leaves, if it forgets."""
        self.generator, self.seed = np.random.default_rng(0), 0
        """For decisions, and for reports, which must not change those."""
        self.restore(Observations.empty(n_arms, self.rewards.categories))

    # Choosing it

    @classmethod
    def is_worth_trying(cls, bound: BoundModel) -> bool:
        """False if the model is nothing like those that it serves, so that its refusal would not help."""
        return True

    @classmethod
    def for_model(cls, bound: BoundModel, generator: np.random.Generator) -> Self:
        """One that holds no rewards, or an `Unsuitable` error."""
        raise NotImplementedError(f"{cls.__name__} needs the class method for_model.")

    def for_arms(self, n_arms: int) -> Self | None:
        """For this many arms like its first, if that is quicker than reading the model again."""
        return None

    # Its rewards

    @property
    def observations(self) -> Observations:
        return self._observations

    @property
    def statistics(self) -> Statistics:
        """As arms by runs."""
        return self._observations.statistics.as_columns(self.n_runs)

    @property
    def rows(self) -> Rows:
        """If it `needs_rows`. Equal ones may be merged, so each has a `count`."""
        assert self.needs_rows, f"{type(self).__name__} must set needs_rows = True to have rows."
        detail = self._observations.detail
        return (
            detail.rows if isinstance(detail, KeptRows) else Rows(np.zeros(0, int), np.zeros(0), np.zeros(0))
        )

    def restore(self, observations: Observations) -> None:
        """Hold these rewards and no others. A subclass drops whatever it worked out from the old ones."""
        self._observations = observations

    def holding(self, observations: Observations, **settings: object) -> Self:
        """A copy that holds these instead, and has these attributes. This is how a batch is taken back."""
        other = object.__new__(type(self))
        for name, value in (vars(self) | settings).items():  # Python reads these faster than a copied dict.
            setattr(other, name, value)
        other.restore(observations)
        return other

    def without_model(self) -> Engine:
        """One that holds its statistics alone, for a policy that needs no more."""
        return StatisticsEngine(self.n_arms, self.rewards).holding(
            replace(self.observations, detail=None), discount=self.discount
        )

    def check_contexts(self, contexts: NumpyArray, names: Sequence[object] | None) -> None:
        """Raise a `ValueError` if the model is not defined at one of them."""

    def observed(self, rows: Rows) -> tuple[Rows, NumpyArray]:
        """The rows as the likelihood sees them, and whether it allows each."""
        return rows, np.ones(len(rows.arm), bool)

    def detail_of(self, observed: Rows) -> Detail | None:
        return KeptRows(observed) if self.needs_rows else None

    def observe(self, rows: Rows, where: Callable[[int], str]) -> tuple[Observations, Rows]:
        """What to `prepare` with, for rewards that arrive together. `where` places a row in an error."""
        observed, allowed = self.observed(rows)
        if not allowed.all():
            row, place = rows.take(slice(at := int(allowed.argmin()), at + 1)), where(at)
            refusal = self.refusal_of_row and self.refusal_of_row(
                replace(row, arm=row.arm // self.n_runs), place
            )
            raise refusal or self.rewards.refusal(row.reward.item(), place)
        n_cells = self.n_arms * self.n_runs
        statistics = Statistics.of_rows(n_cells, rows.arm, rows.reward, self.rewards.categories, rows.count)
        return Observations.of(statistics, self.detail_of(observed)), observed

    def prepare(self, batch: Observations, observed: Rows | None = None) -> Self:
        """A copy that has learnt from the batch too. To commit, use it in place of this one."""
        return self.holding(self._followed_by(batch))

    def prepare_one(self, arm: int, reward: float, context: NumpyArray | None, label: object) -> Any:
        """Whatever its own `commit` takes."""
        where = f"for arm {label!r}" + " at this context" * (context is not None)
        return self.prepare(
            *self.observe(Rows(np.array([arm]), np.array([reward]), None, context), lambda _: where)
        )

    def commit(self, prepared: Any) -> None:
        vars(self).update(vars(prepared))

    def add(self, rows: Rows, where: Callable[[int], str]) -> None:
        """Take whole rounds of a simulation, by cell. It is one step, since an interrupt abandons them."""
        Engine.commit(self, self.prepare(*self.observe(rows, where)))

    def _followed_by(self, batch: Observations) -> Observations:
        return self.observations.followed_by(batch, self.discount and self.discount ** (1 / self.n_runs))

    # Its posterior

    @property
    def has_fit(self) -> bool:
        """Whether its decisions rest on work that a copy made by `holding` would have to do again."""
        return False

    def refresh(self) -> None:
        """Do any such work that is due."""

    def posterior(self, context: NumpyArray | None, n_decisions: int) -> Posterior:
        """For that many decisions. Its columns are the runs or, in a live bandit, any rows of the context."""
        raise NotImplementedError(f"{type(self).__name__} needs the method posterior.")

    def inspect(self, context: NumpyArray | None, n_draws: int = 0) -> Posterior:
        """For a report, at one context. It depends on the rewards alone, and changes no later decision."""
        return self.posterior(context, 0)

    @property
    def can_be_followed(self) -> bool:
        """Whether a single reward changes one arm's statistics and nothing else."""
        return False

    def follow(self, arm_changed: Callable[[int, Statistics], None]) -> None:
        """If it `can_be_followed`, call this with the arm of each single reward and its new statistics."""
        raise NotImplementedError

    def thompson_sampler(
        self, generator: np.random.Generator, minimize: bool, retired: NumpyArray
    ) -> Callable[[object], int] | None:
        """A quicker way to Thompson sampling's next arm than through `posterior`, if it has one."""
        return None

    def quick_draw(self, context: NumpyArray | None, generator: np.random.Generator) -> NumpyArray | None:
        """One draw of each arm's worth, if it has a quicker way to that than through `posterior`."""
        return None

    def ranking(self, context: NumpyArray | None) -> Ranking | None:
        """A quicker way to Thompson sampling's weights than through `posterior`, if it has one here."""
        return None

    def describe(self) -> list[str]:
        """Further lines for `Bandit.explain`."""
        return []

    def fit(self) -> Fit | None:
        """The MCMC draws behind `inspect`, if it rests on any."""
        return None

    def reward_moments(self, generator: np.random.Generator, of_prior: bool) -> RewardMoments | None:
        """With these, a bandit notices a prior that the rewards contradict."""
        return None

    def outcome_moments(self, generator: np.random.Generator, of_prior: bool) -> list[RewardMoments]:
        """As `reward_moments`, for each outcome."""
        return [] if (moments := self.reward_moments(generator, of_prior)) is None else [moments]

    def latent_draws(self, n_draws: int, generator: np.random.Generator) -> Mapping[str, Array]:
        """Posterior draws, on the last axis, of whatever `tracer` takes. By default that is the latents."""
        raise ModelError(f"The {self.name} engine does not draw a model's sites, which this needs.")

    def tracer(self, bound: BoundModel) -> Callable[[Mapping[str, Array]], Trace]:
        """From one of the `latent_draws` to the model there."""
        return bound.with_given(bound.reference.latents).trace


class StatisticsEngine(Engine):
    """One that takes single rewards in a microsecond. On its own, it is the engine of a bandit with no model.

    The arms that are getting rewards are held as Python floats, which are much faster than cells of arrays.
    """

    form, reason = "no model", "Without a model, the policy works from each arm's count, mean and variance."
    most_runs = 512

    def restore(self, observations: Observations) -> None:
        own = Observations(observations.seen, _copied(observations.statistics), observations.detail)
        self._on_commit: Callable[[int, Statistics], None] | None = None
        self._open: dict[int, Statistics] = {}
        self._observations, self._columns = own, own.statistics.as_columns(self.n_runs)
        self._forgotten = own.seen - own.statistics.count

    @property
    def statistics(self) -> Statistics:
        """The arrays are reused."""
        held = self._observations.statistics
        for arm, own in self._open.items():
            held.count[arm], held.mean[arm], held.m2[arm] = own.count, own.mean, own.m2
            if held.category_counts is not None:
                held.category_counts[:, arm] = own.category_counts
        self._open.clear()
        return self._columns

    @property
    def observations(self) -> Observations:
        own = self._current()
        return Observations(own.seen, _copied(own.statistics), own.detail)

    @property
    def can_be_followed(self) -> bool:
        return self.discount is None and type(self).commit is StatisticsEngine.commit

    def follow(self, arm_changed: Callable[[int, Statistics], None]) -> None:
        self._on_commit = arm_changed

    def _current(self) -> Observations:
        seen = np.rint(self.statistics.count.ravel() + self._forgotten)
        return Observations(seen, self._observations.statistics, self._observations.detail)

    def prepare_one(self, arm: int, reward: float, context: NumpyArray | None, label: object) -> Any:
        past = None if self.discount is None else self._current().discounted(self.discount)
        own: Any = self._open.get(arm)
        if own is None:
            held = (past or self._observations).statistics
            counts = None if held.category_counts is None else held.category_counts[:, arm]
            own = Statistics(held.count.item(arm), held.mean.item(arm), held.m2.item(arm), counts)
        counts = None if own.category_counts is None else own.category_counts + self._indicator(reward)
        count, gap = own.count + 1.0, reward - own.mean  # Welford's step, which is `merged` for one reward.
        shift = gap / count
        return past, arm, own, count, own.mean + shift, own.m2 + own.count * gap * shift, counts

    def commit(self, prepared: Any) -> None:
        past, arm, own, own.count, own.mean, own.m2, own.category_counts = prepared
        if past is not None:
            self.restore(past)
        self._open[arm] = own
        if self._on_commit is not None:
            self._on_commit(arm, own)

    def _indicator(self, reward: float) -> Array:
        categories = self.rewards.categories
        assert categories is not None
        return np.arange(len(categories)) == categories.index(np.array(reward))


def _copied(statistics: Statistics) -> Statistics:
    counts = statistics.category_counts
    return Statistics(
        statistics.count.copy(),
        statistics.mean.copy(),
        statistics.m2.copy(),
        None if counts is None else counts.copy(),
    )
