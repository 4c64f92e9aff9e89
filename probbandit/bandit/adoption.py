"""Giving the rewards that one model kept to another, or to the same one with other levels or features."""

from dataclasses import dataclass, replace

import numpy as np

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.engines import Engine, KeptRows, Observations
from probbandit.engines.observations import Detail
from probbandit.families import Design, Rewards, Statistics
from probbandit.logs import Encoding, Rows

_WHERE = "in those that the bandit holds"


@dataclass(frozen=True)
class Keeping:
    """How a model keeps its rewards."""

    values: Array | None
    transform: list[float] | None
    encoding: Encoding


def adopted(held: Observations, old: Keeping, new: Keeping, engine: Engine, rewards: Rewards) -> Observations:
    """As the engine would have kept them, or a `ModelError` if too little of them is left."""
    if not held.seen.any():
        return Observations.empty(engine.n_arms, engine.rewards.categories)
    statistics, detail, has_same_values = held.statistics, held.detail, _same(old.values, rewards.values)
    is_same_reward = (
        old.encoding.reward == new.encoding.reward or len(old.encoding.outcomes + new.encoding.outcomes) == 2
    )
    rows = _usable_rows(detail, old.encoding, new.encoding, engine) if is_same_reward else None
    given = rows if old.transform is None else None
    if old.values is not None and given is not None:
        given = replace(given, reward=np.take(old.values, given.reward.astype(int)))
    elif old.values is not None and statistics.category_counts is not None and new.encoding.width is None:
        category, arm = np.nonzero(statistics.category_counts)
        given = Rows(
            arm, np.take(old.values, category), np.asarray(statistics.category_counts)[category, arm]
        )
    if given is not None:
        rewards.check_rows(given.reward, lambda _: _WHERE)
        again = engine.observe(given, lambda _: _WHERE)[0]
        is_same_kind = (statistics.category_counts is None) == (
            rewards.categories is None
        ) and has_same_values
        return Observations(
            held.seen, statistics if is_same_kind else again.statistics, _like(held, again.detail)
        )
    variance = statistics.m2 / np.maximum(statistics.count, 1e-300)
    if not np.all(rewards.support.can_give(statistics.mean, variance) | (statistics.count < 1e-200)):
        raise ModelError(f"The model needs rewards that are {rewards.description}, and the bandit's are not.")
    if rewards.categories is None:
        statistics = replace(statistics, category_counts=None)
    is_enough = is_same_reward and (
        rewards.categories is None or (statistics.category_counts is not None and has_same_values)
    )
    if engine.needs_rows:
        detail = (
            _resized(detail, old.encoding, new.encoding, engine) if rows is None else engine.detail_of(rows)
        )
        is_enough &= detail is not None and _same(old.transform, new.transform)
    if not is_enough:
        raise ModelError(
            "The model needs the rewards themselves, and the bandit has kept only what its own model "
            "needed. Make a new bandit, and give it the log with update_many."
        )
    return Observations(held.seen, statistics, _like(held, detail) if engine.needs_rows else None)


def _usable_rows(detail: Detail | None, old: Encoding, new: Encoding, engine: Engine) -> Rows | None:
    if not isinstance(detail, KeptRows):
        return None
    if detail.sufficient_for not in (None, getattr(_of_nothing(engine, new), "sufficient_for", None)):
        return None
    rows = replace(detail.rows, context=new.translated(detail.rows.context, old))
    return rows if (rows.context is None) == (new.width is None) else None


def _of_nothing(engine: Engine, encoding: Encoding) -> Detail | None:
    """It shows what the engine keeps."""
    context = None if encoding.width is None else np.zeros((0, encoding.width))
    return engine.detail_of(engine.observed(Rows(np.zeros(0, int), np.zeros(0), None, context))[0])


def _like(held: Observations, detail: Detail | None) -> Detail | None:
    return replace(detail, is_folded=held.is_folded) if isinstance(detail, KeptRows) else detail


def _resized(detail: object, old: Encoding, new: Encoding, engine: Engine) -> Design | Statistics | None:
    """Statistics of the same columns, if they are what the engine keeps. New features have been 0 so far."""
    wanted = _of_nothing(engine, new)
    columns = [([each.name for each in own.columns], own.outcomes[1:]) for own in (old, new)]
    if isinstance(detail, Design) and isinstance(wanted, Design) and columns[0] == columns[1]:
        places = [-1] * (wanted.factor.shape[-1] - detail.factor.shape[-1])
        return Design(np.insert(np.insert(detail.factor, places, 0, axis=1), places, 0, axis=2))
    if isinstance(detail, Statistics) and isinstance(wanted, Statistics) and columns[0] == columns[1]:
        shapes = [(np.shape(own.count), np.shape(own.category_counts)) for own in (detail, wanted)]  # type: ignore[arg-type]
        return detail if shapes[0] == shapes[1] else None
    return None


def _same(one: Array | list[float] | None, other: Array | list[float] | None) -> bool:
    """Lists are transforms, of which format 1 has only the first few probes."""
    if one is None or other is None:
        return one is other
    if isinstance(one, list):
        return np.allclose(one[: len(other)], other[: len(one)], 1e-6)
    return np.array_equal(one, other)
