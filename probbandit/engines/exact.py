"""The exact engine: a conjugate prior, updated in closed form, with Thompson sampling's draws made ahead."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from probbandit.arrays import Array, Numbers, NumpyArray, as_columns, for_arm, map_leaves, namespace, record
from probbandit.engines.base import StatisticsEngine
from probbandit.engines.joint_lookahead import JointLookahead, Lookahead
from probbandit.engines.posterior import (
    Posterior,
    RewardMoments,
    draws_for_moments,
)
from probbandit.engines.ranking import Ranking, marginals_of, unless_common
from probbandit.families import Conjugacy, Mixture, Rewards, Statistics
from probbandit.structure import AffineWorth, BoundModel, ModelWorth, Trace, Worth, recognise_mixture
from probbandit.variates import NumpyVariates, SingleVariates, Variates

_MOST_ROWS = 64
_MOST_CELLS = 32_768
_MOST_CHANGED = 32
_PATIENCE = 2
"""Single draws for a changed arm, before its column is redrawn."""


@record
class ClosedForm(Posterior):
    """A conjugate prior or posterior. It is an array tree, so that it also runs under `jit`."""

    family: Conjugacy
    worth: Worth

    def updated(self, statistics: Statistics) -> Self:
        return type(self)(self.family.updated(statistics), self.worth)

    def of_arms(self, arms: Array) -> Self | None:
        return self.among(arms) if self.family.arms_are_independent else None

    def among(self, arms: Array) -> Self | None:
        return (
            jax.tree.map(lambda leaf: leaf[..., arms], self) if isinstance(self.worth, AffineWorth) else None
        )

    def in_columns(self) -> Self:
        worth = as_columns(self.worth) if isinstance(self.worth, AffineWorth) else self.worth
        return type(self)(as_columns(self.family), worth)

    def first_column(self) -> Posterior:
        return map_leaves(lambda leaf: leaf[..., 0], self)

    def draw(self, random: Variates) -> Array:
        return self.worth.draw(self.family, random)

    def bound(self, z: Numbers, random: Variates) -> Array:
        if isinstance(self.worth, AffineWorth):
            slope = self.worth.slope
            return self.worth.of(self.family.bound(z * namespace(slope).sign(slope)))
        return Posterior.bound(self, z, random)

    def many_draws(self, n_draws: int, random: Variates) -> Array:
        return self.in_columns().draw(random.resized((*random.shape, n_draws)))

    def unshared(self, count: Array, random: Variates) -> Posterior:
        return self if isinstance(self.worth, AffineWorth) else Posterior.unshared(self, count, random)

    @property
    def weight(self) -> Array:
        return self.family.weight

    def moments(self) -> tuple[Array, Array] | None:
        if not isinstance(self.worth, AffineWorth):
            return None
        # An arm of fixed worth has its moments even if its mean reward has none.
        mean, sd = (np.where(self.worth.slope == 0, 0.0, moment) for moment in self.family.moments())
        return self.worth.of(mean), sd * np.abs(np.asarray(self.worth.slope))

    def quantile(self, level: Numbers) -> Array | None:
        if not isinstance(self.worth, AffineWorth):
            return None
        mean = self.family.quantile(np.where(self.worth.slope < 0, 1 - level, level))
        return None if mean is None else self.worth.of(np.where(self.worth.slope == 0, 0.0, mean))

    def cdf(self, worth: Array) -> Array | None:
        if not isinstance(self.worth, AffineWorth) or not self.worth.slope.all():
            return None
        below = self.family.cdf((worth - self.worth.intercept) / self.worth.slope)
        return None if below is None else np.where(self.worth.slope > 0, below, 1 - below)

    def locations(self) -> list[Array] | None:
        """The numbers to which its draws add small differences, or None if it needs double precision."""
        # A mixture's weights are small differences between large log evidences.
        if not isinstance(worth := self.worth, AffineWorth) or isinstance(self.family, Mixture):
            return None
        return [self.family.bound(0.0), worth.intercept / np.where(worth.slope == 0, 1, worth.slope)]

    def exposed(self) -> Self:
        """With its worth's numbers as leaves, so that other hyperparameters share compiled code."""
        return replace(self, worth=self.worth.exposed) if isinstance(self.worth, ModelWorth) else self


class ExactEngine(StatisticsEngine):
    name = "exact"
    closed_form: ClosedForm

    def __init__(self, prior: ClosedForm, rewards: Rewards, reason: str) -> None:
        self.closed_form = prior
        self._in_columns = prior.in_columns()
        self._own_worth = unless_common(self._in_columns.worth)
        self.form = prior.family.name
        self.reason = reason
        super().__init__(len(prior.weight), rewards)

    @classmethod
    def is_worth_trying(cls, bound: BoundModel) -> bool:
        return not bound.is_contextual

    @classmethod
    def for_model(cls, bound: BoundModel, generator: np.random.Generator) -> Self:
        found = recognise_mixture(bound)
        reason = f"The model is {found.prior.name}, with the latents {bound.describe_latents()}."
        return cls(
            ClosedForm(found.prior, found.worth), Rewards.checked(found.prior.support, bound.values), reason
        )

    def for_arms(self, n_arms: int) -> Self:
        prior = jax.tree.map(lambda leaf: leaf[..., :1].repeat(n_arms, -1), self.closed_form)
        return type(self)(prior, self.rewards, self.reason)

    def posterior(self, context: Array | None, n_decisions: int) -> ClosedForm:
        return ClosedForm(self._in_columns.family.updated(self.statistics), self._in_columns.worth)

    def inspect(self, context: Array | None, n_draws: int = 0) -> ClosedForm:
        return self.closed_form.updated(self.observations.statistics)

    def ranking(self, context: NumpyArray | None) -> Ranking | None:
        return marginals_of(self._in_columns.family.updated(self.statistics), self._own_worth)

    def thompson_sampler(
        self, generator: np.random.Generator, minimize: bool, retired: Array
    ) -> Callable[[object], int] | None:
        if not self.can_be_followed:
            return None
        lookahead: Lookahead = _Lookahead(self, generator, minimize, retired)
        worth = self.closed_form.worth
        if isinstance(worth, ModelWorth) and not worth.exposed.interpreter.needs_jax:
            lookahead = JointLookahead(
                self, worth.exposed, lookahead, generator, minimize, np.asarray(retired)
            )
        self.follow(lookahead.arm_changed)
        return lookahead.best_arm

    def describe(self) -> list[str]:
        return [describe_prior(self.closed_form.family, "Prior"), describe_worth(self.closed_form.worth)]

    def reward_moments(self, generator: np.random.Generator, of_prior: bool) -> RewardMoments:
        return moments_of((self.closed_form if of_prior else self.inspect(None)).family, generator)

    def latent_draws(self, n_draws: int, generator: np.random.Generator) -> Mapping[str, Array]:
        return draw_parameters(
            self.posterior(None, 0).family, NumpyVariates(generator, (self.n_arms, n_draws))
        )

    def tracer(self, bound: BoundModel) -> Callable[[Mapping[str, Array]], Trace]:
        return recognise_mixture(bound).trace


def draw_parameters(family: Conjugacy, random: Variates) -> dict[str, Array]:
    """Of the arms' reward distributions, with a value for every draw even where they are known."""
    drawn = family.draw(random).items()
    return {
        name: np.broadcast_to(value, np.broadcast_shapes(np.shape(value), random.shape))
        for name, value in drawn
    }


def moments_of(family: Conjugacy, generator: np.random.Generator) -> RewardMoments:
    if not family.differing_by_arm():
        family = jax.tree.map(lambda leaf: leaf[..., :1], family)
    n_rows = len(family.weight)
    return RewardMoments.of(as_columns(family), (n_rows, draws_for_moments(n_rows)), generator)


def describe_prior(family: Conjugacy, title: str) -> str:
    def brief(name: str, value: Array) -> str:
        if name in by_arm:
            return f"{name} = {value.min():.5g} to {value.max():.5g} by arm"
        shared = ", ".join(f"{number:.5g}" for number in np.ravel(value[..., 0]))
        return f"{name} = {shared}" if value.ndim == 1 else f"{name} = [{shared}]"

    prior, by_arm = family.hyperparameters(), family.differing_by_arm()
    return f"{title}: {', '.join(map(brief, prior, prior.values(), strict=True))}."


def describe_worth(worth: Worth) -> str:
    if not isinstance(worth, AffineWorth):
        return (
            'Worth: "expected_reward", evaluated on joint draws, since it is not affine in the arm\'s mean.'
        )
    if (worth.slope == 1).all() and (worth.intercept == 0).all():
        return "Worth: the mean reward."
    return 'Worth: "expected_reward", which is affine in the arm\'s mean.'


class _Arm:
    """One arm of an engine in Python floats."""

    __slots__ = ("column", "due", "index", "intercept", "posterior", "prior", "slope")

    def __init__(self, prior: ClosedForm, index: int, sign: float, draws: NumpyArray) -> None:
        own = for_arm(prior, index)
        self.column: Any = draws[:, index].data
        assert isinstance(own.worth, AffineWorth)
        self.index, self.slope, self.intercept = index, sign * own.worth.slope, sign * own.worth.intercept
        self.prior: Conjugacy = own.family
        self.posterior: Conjugacy = own.family
        self.due = 0
        """The row at which its column is redrawn."""


class _Lookahead:
    """Picks the arm with the largest posterior draw, for a fraction of the cost of calling NumPy each time.

    A reward changes one arm, so the draws made ahead for the others stay valid. The changed arm is
    drawn singly while its rewards keep coming, and then gets its column of the block back. Each row is
    used once, and no decision looks at later rows, so decisions are exactly independent given the data.
    """

    def __init__(
        self, engine: ExactEngine, generator: np.random.Generator, minimize: bool, retired: Array
    ) -> None:
        self._engine = weakref.proxy(engine)  # So that an engine is freed as soon as it is replaced.
        self._sign, self._retired = -1.0 if minimize else 1.0, np.flatnonzero(retired)
        self._is_retired = set(self._retired.tolist())
        self._single = SingleVariates(generator)
        self._separable = isinstance(engine.closed_form.worth, AffineWorth)
        self._arms: dict[int, _Arm] = {}
        self._changed: list[_Arm] = []
        # An axis of categories does not broadcast along a column, so such arms stay on single draws.
        self._patience = _PATIENCE if engine.rewards.categories is None else _MOST_ROWS
        self._row = self._n_rows = min(_MOST_ROWS, -(-_MOST_CELLS // engine.n_arms))
        # NumPy orders complex numbers by real part and then imaginary, so a random one breaks ties.
        self._block = np.empty((self._n_rows, engine.n_arms), complex)
        self._rows: list[Array] = []
        self._draws = self._block.real

    def best_arm(self, _: object) -> int:
        row = self._row
        if row == self._n_rows:
            self._refill()
            row = 0
        self._row = row + 1
        due = None
        for arm in self._changed:
            if row >= arm.due and due is None:
                due = arm
            else:
                arm.column[row] = arm.intercept + arm.slope * arm.posterior.draw_mean(self._single)
        if due is not None:
            self._redraw_column(due, row)
        return self._rows[row].argmax()  # type: ignore[return-value]

    def arm_changed(self, index: int, statistics: Statistics) -> None:
        """Take note that one arm now has these statistics."""
        arm = self._arms.get(index)
        if arm not in self._changed:
            if index in self._is_retired and self._separable:
                return
            if not self._separable or self._row == self._n_rows or len(self._changed) == _MOST_CHANGED:
                self._row = self._n_rows
                return
            arm = self._arms[index] = arm or _Arm(self._engine.closed_form, index, self._sign, self._draws)
            self._changed.append(arm)
        arm.posterior = arm.prior.updated(statistics)
        arm.due = self._row + self._patience

    def _redraw_column(self, arm: _Arm, row: int) -> None:
        column = arm.posterior.draw_mean(self._single.resized((self._n_rows - row,)))
        is_mean = arm.slope == 1 and arm.intercept == 0
        worth = column if is_mean else arm.intercept + arm.slope * column
        self._draws[row:, arm.index] = worth
        self._changed.remove(arm)

    def _refill(self) -> None:
        posterior = self._engine.posterior(None, self._n_rows)
        self._draws[:] = posterior.draw(self._single.resized(self._block.shape[::-1])).T
        if self._sign < 0:
            self._draws *= -1
        self._draws[:, self._retired] = -np.inf
        self._block.imag = self._single.generator.random(self._block.shape)
        self._rows = self._rows or list(self._block)
        self._changed.clear()
