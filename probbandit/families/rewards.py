"""Checking rewards, and turning them into what a family counts."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import jax
import numpy as np

from probbandit.arrays import Array, Numbers, NumpyArray, in_chunks, record
from probbandit.checks import MAX_REWARD, as_float
from probbandit.families.support import (
    AMOUNTS,
    BINARY,
    REAL,
    Categories,
    Support,
    is_listed,
    nearest_category,
    within_unit_interval,
)
from probbandit.variates import NumpyVariates, Variates

_PLAIN = frozenset({bool, int, float})


@record
class Rewards:
    """The rewards that a bandit or a fit accepts."""

    support: Support
    values: Array | None
    """The only values allowed, for a categorical model."""
    binarize: tuple[float, float] | None

    @classmethod
    def checked(
        cls,
        support: Support = REAL,
        values: Array | None = None,
        binarize: Sequence[float] | None = None,
        *,
        is_unit: bool = False,
    ) -> Self:
        """`is_unit` is for a policy that takes rewards to be between 0 and 1."""
        if binarize is None and is_unit:
            support = within_unit_interval(support)
            if values is not None and not np.all(support.contains(values)):
                listed = values.tolist()
                raise ValueError(f"The model lists {listed}, but rewards must be {support.description}.")
        if binarize is None:
            return cls(support, values, None)
        if np.shape(binarize) != (2,) or not -math.inf < binarize[0] < binarize[1] < math.inf:
            raise ValueError(f"binarize must be (low, high) with low < high, not {binarize!r}.")
        if values is not None and not is_listed(values, np.array([0.0, 1.0])).all():
            raise ValueError(
                f"binarize gives rewards that are {BINARY.description}, which the model does not list."
            )
        low, high = map(float, binarize)
        return cls(AMOUNTS if support.counts_zeros else REAL, values, (low, high))

    @property
    def categories(self) -> Categories | None:
        return Categories.of(self.support, self.values)

    @property
    def needs_each_reward(self) -> bool:
        """Whether a count, mean and variance are too little."""
        return self.categories is not None or self.binarize is not None

    @property
    def description(self) -> str:
        if self.values is None or self.binarize is not None:
            return self.support.description
        return f"one of {', '.join(f'{value:g}' for value in self.values)}"

    def allows(self, reward: Numbers) -> Array | bool:
        """Elementwise, for finite rewards."""
        if self.values is None or self.binarize is not None:
            return self.support.contains(reward)
        return is_listed(self.values, reward)

    def refusal(self, reward: object, where: str) -> ValueError:
        too_large = isinstance(reward, int | float) and MAX_REWARD < abs(reward) < math.inf
        rule = f"at most {MAX_REWARD:g} in size" if too_large else self.description
        if abs(number := as_float(reward)) <= MAX_REWARD and self.allows(number):
            rule = "values to which the model gives a finite density"
        return ValueError(f"The reward {where} is {reward!r}, but rewards must be {rule}.")

    def number(self, reward: object, arm: object) -> float:
        """One reward as a float, or an error that names it."""
        support = self.support
        if support is BINARY and type(reward) in _PLAIN and reward in (0, 1):
            return 1.0 if reward else 0.0  # A click, in a third of the time.
        number = reward if type(reward) is float else as_float(reward)
        if abs(number) <= MAX_REWARD and (
            self.allows(number) if self.values is not None else support is REAL or support.contains(number)
        ):
            return number
        raise self.refusal(reward, f"for arm {arm!r}")

    def check_rows(self, reward: Array, where: Callable[[int], str]) -> None:
        for rows in in_chunks(len(reward)):
            own = reward[rows]
            is_finite, is_allowed = (own >= -MAX_REWARD) & (own <= MAX_REWARD), self.allows(own)
            if not (is_finite.all() and np.all(is_allowed)):
                row = rows.start + int((is_finite & is_allowed).argmin())
                raise self.refusal(reward.item(row), where(row))

    def rounded[Same: (NumpyArray, jax.Array, float)](self, reward: Same, random: Variates) -> Same:
        """The rewards after `binarize`, if that is set."""
        if self.binarize is None:
            return reward
        low, high = self.binarize
        return 1.0 * (random.uniform() * (high - low) <= reward - low)  # type: ignore[return-value]

    def rounded_rows(
        self, arm: NumpyArray, reward: NumpyArray, count: NumpyArray | None, generator: np.random.Generator
    ) -> tuple[NumpyArray, NumpyArray, NumpyArray | None]:
        """As `rounded`, for rows that may each stand for `count` rewards."""
        if count is None or self.binarize is None:
            return arm, self.rounded(reward, NumpyVariates(generator, reward.shape)), count
        low, high = self.binarize
        chance = np.clip((reward - low) / (high - low), 0, 1)
        ones = generator.binomial(count.astype(int), chance) + count % 1 * chance
        return np.tile(arm, 2), np.repeat([0.0, 1.0], len(arm)), np.append(count - ones, ones)

    def for_model(self, reward: NumpyArray) -> NumpyArray:
        """Rewards after rounding, as the model takes them: a categorical one takes indices."""
        return reward if self.values is None else np.asarray(nearest_category(self.values, reward), float)
