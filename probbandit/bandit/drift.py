"""Noticing a baseline that moves while traffic does, which biases a model without time."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from probbandit.arrays import Array, NumpyArray
from probbandit.families import Rewards, Statistics
from probbandit.logs import Encoding
from probbandit.logs.stretches import FEWEST_REWARDS, among_arms, how_many, most_stretches, of_rewards, pooled

_LEAST_EVIDENCE = math.log(200)
"""By Ville's inequality, still rewards ever reach this Bayes factor in about one experiment in 200."""
_SPANS = 1, 4, 16
"""The numbers of stretches for which a baseline may hold."""
_SIZES = 8.0 ** -np.arange(9)
"""The variances of a stretch's baseline that are tried, as shares of a reward's."""
_LEAST_BIAS = 0.5
"""In standard errors of a comparison. So much makes a 90% interval an 86% one."""
_MOST_LUCK = 0.5
"""In standard errors of an arm's mean. An arm is played until its luck turns, so its early rewards lie above
its late ones by up to this much. Over hundreds of arms that would add up to look like drift."""
_TINY = 1e-200


class DriftWarning(UserWarning):
    """Rewards changed over time while traffic shares moved, and the model knows nothing of time.

    Each arm is then credited with the days on which it ran, so `Bandit.should_stop` is false while the bias
    lasts. Use `models.conversion`, `models.metric` or `models.revenue`, with a `period` column.
    """


def is_timeless(encoding: Encoding) -> bool:
    """Whether the model has no column that could explain a change in the rewards."""
    return encoding.features is None and encoding.names() == ["elapsed"] * bool(encoding.window)


@dataclass(frozen=True)
class Drift:
    """Rewards that plainly differ between stretches of time, among which traffic shares plainly moved."""

    held: Statistics
    """Of all stretches together."""
    bias: NumpyArray
    """What each arm's mean owes to when it had its traffic."""

    @classmethod
    def among(cls, stretches: Statistics) -> Self | None:
        if np.count_nonzero(size := stretches.count.sum(axis=1)) < 2:
            return None
        held = Statistics(*(leaf[0] for leaf in _leaves(pooled(stretches, np.zeros(len(size), int)))))
        count, gap, variance = stretches.count, stretches.mean - held.mean, _variances(held)
        if variance.min() < _TINY:
            return None
        # The greater of a stretch's own squares and the usual ones holds for any tails.
        score = (count * gap) @ variance**-0.5
        noise = np.maximum((stretches.m2 + count * gap**2) @ (1 / variance), size)
        luck = _MOST_LUCK * count @ np.maximum(held.count, 1) ** -0.5
        sums = (np.add.reduceat([score, noise, luck], range(0, len(size), span), axis=1) for span in _SPANS)
        spans = [(score, np.maximum(noise, luck**2)) for score, noise, luck in sums]
        evidence = [_evidence(*own) for own in spans]
        if _log_mean(evidence) < _LEAST_EVIDENCE or not _have_shares_moved(count):
            return None
        score, noise = spans[np.argmax(evidence)]
        ridge = len(score) / (score**2 / np.maximum(noise, _TINY)).sum()
        count, gap, size = (part[size > 0] for part in (count, gap, size))
        # Least squares with an effect for each arm and stretch. The ridge shrinks what is only noise, and
        # finds no bias between arms that never ran together.
        exposure = count / np.maximum(held.count, _TINY)
        baseline = np.linalg.solve(
            np.diag((1 + ridge) * size) - exposure @ count.T, (count * gap).sum(axis=1)
        )
        return cls(held, baseline @ exposure)

    def finding(self, labels: Sequence[Hashable], available: NumpyArray, rewards: Rewards) -> str | None:
        """In words, if it matters to how the busiest of these arms compares with another of them."""
        held, busiest = self.held, int(np.where(available, self.held.count, -1).argmax())
        with np.errstate(divide="ignore", over="ignore"):
            doubt = _variances(held) / held.count
        shift = self.bias - self.bias[busiest]
        of_gap = doubt + doubt[busiest]
        size, standard_error = available * abs(shift), np.sqrt(of_gap)
        errors = size / standard_error
        if errors[other := int(errors.argmax())] < _LEAST_BIAS:
            return None
        return (
            "The rewards changed over time while traffic shares moved, and the model has no time in it, so "
            f"it credits arms with when they ran. That puts arm {labels[other]!r} about "
            f"{abs(shift[other]):.2g} too {'high' if shift[other] > 0 else 'low'} against "
            f"{labels[busiest]!r}, which is {errors[other]:.1f} standard errors. Use "
            f"pb.models.{_model_for(held, rewards)}(), and give every row of the log a 'period' column, such "
            "as its date."
        )


def _variances(held: Statistics) -> Array:
    """With one made-up reward of the usual spread, for an arm whose own have not varied yet."""
    rounding = (1e-12 * held.mean) ** 2
    return (held.m2 + held.m2.sum() / max(held.count.sum(), 1)) / (held.count + 1) + rounding


def _evidence(score: Array, noise: Array) -> float:
    """The log Bayes factor for a Normal effect in each score, against none."""
    growth = 1 + _SIZES[:, None] * noise
    return _log_mean((_SIZES[:, None] * score**2 / growth - np.log(growth)).sum(axis=1) / 2)


def _log_mean(logs: Sequence[float]) -> float:
    return float(np.logaddexp.reduce(logs) - np.log(len(logs)))


def _have_shares_moved(count: Array) -> bool:
    """By more than a constant split does by chance."""
    expected = np.outer(count.sum(axis=1), count.sum(axis=0) / count.sum())
    return _evidence((count - expected).ravel(), np.maximum(count, expected).ravel()) > _LEAST_EVIDENCE


def _model_for(held: Statistics, rewards: Rewards) -> str:
    if np.allclose(held.m2, held.total * (1 - held.mean), 1e-6, 1e-9):
        return "conversion"
    return "revenue" if rewards.support.counts_zeros else "metric"


@dataclass(frozen=True)
class Timeline:
    """A bandit's rewards as a bounded number of stretches of time."""

    parts: Mapping[Hashable | None, Statistics] = field(default_factory=dict)
    """Stretches by arms: of each batch that may be restated under its id, and of all else under None."""

    def with_stretches(
        self, later: Statistics, discount: float | None, restated_as: Hashable | None = None
    ) -> Self:
        """A batch that is restated takes the place of the last of its id."""
        if not len(later.count) and restated_as is None:
            return self
        parts, n_new = dict(self.parts), later.count.sum()
        if restated_as is not None and restated_as in parts:
            n_new = max(n_new - parts.pop(restated_as).count.sum(), 0)
        if discount is not None:
            parts = {name: own.discounted(discount**n_new) for name, own in parts.items()}
        if (past := parts.get(restated_as)) is not None:
            return type(self)(parts | {None: _joined([past, later], len(past.count) - 1)})
        return type(self)(parts | {restated_as: _joined([later])})

    def with_rewards(self, n_arms: int, arm: NumpyArray, reward: NumpyArray, discount: float | None) -> Self:
        """Single ones. If they were sent in sorted order, so perhaps were the earlier ones."""
        if not how_many(n_arms, arm, reward):
            return type(self)({name: own for name, own in self.parts.items() if name is not None})
        return self.with_stretches(of_rewards(n_arms, arm, reward, 1), discount)

    def with_new_arms(self, n_new: int) -> Self:
        def grown(own: Statistics) -> Statistics:
            return among_arms(own, (n_arms := own.count.shape[1]) + n_new, np.arange(n_arms))

        return type(self)({name: grown(own) for name, own in self.parts.items()}) if n_new else self

    @cached_property
    def drift(self) -> Drift | None:
        parts = list(self.parts.values())
        return Drift.among(_joined(parts, len(parts[0].count))) if parts else None


def _joined(parts: list[Statistics], n_closed: int = 0) -> Statistics:
    """End to end, within the limit on stretches. After the first `n_closed`, short ones are pooled."""
    joined = Statistics(*map(np.concatenate, zip(*map(_leaves, parts), strict=True)))
    sizes, most = joined.count.sum(axis=1).tolist(), most_stretches(joined.count.shape[1])
    least, filled, is_last = max(sum(sizes) / (2 * most), FEWEST_REWARDS), 0.0, [True] * n_closed
    for size in sizes[n_closed:]:
        is_last.append((filled := filled + size) >= least)
        filled *= not is_last[-1]
    if not all(is_last[:-1]):
        joined = pooled(joined, np.cumsum([0, *is_last[:-1]]))
    while (n_pairs := len(joined.count) // 2) and len(joined.count) > most:
        # Neighbours with the same shares hide no bias from each other, so they merge first.
        size = joined.count.sum(axis=1) + _TINY
        root = np.sqrt(joined.count / size[:, None])
        cost = (np.diff(root, axis=0) ** 2).sum(axis=1) / (1 / size[:-1] + 1 / size[1:])
        is_first = np.ones(len(size), int)
        is_first[1::2][cost[::2].argsort()[: n_pairs // 2 + 1]] = 0
        joined = pooled(joined, is_first.cumsum() - 1)
    return joined


def _leaves(own: Statistics) -> tuple[Array, Array, Array]:
    return own.count, own.mean, own.m2
