"""Giving a history to a model, which need not be the one that it was made for."""

import copy
from dataclasses import replace

import numpy as np

from probbandit.bandit.history import History
from probbandit.bandit.reading import Reading, is_same_lens
from probbandit.checks import ModelError
from probbandit.engines import Held, Target
from probbandit.families import Design, Rewards, Statistics
from probbandit.logs import Rows


def _plain_rows(history: History) -> Rows | None:
    """The rewards as they were given, if they were kept."""
    category_counts = history.statistics.category_counts
    if category_counts is not None and history.values is not None:
        category, arm = np.nonzero(category_counts)
        return Rows(arm, history.values[category], category_counts[category, arm])
    return history.observed if isinstance(history.observed, Rows) and history.lens is None else None


def statistics_for(rewards: Rewards, history: History) -> Statistics:
    held, rows = copy.deepcopy(history.statistics), _plain_rows(history)
    if not history.seen.any():
        return Statistics.empty(len(held.count), rewards.categories)
    if rows is not None:
        rewards.check_rows(rows.reward, lambda _: "those that the bandit holds")
    elif not np.all(
        rewards.support.can_give(held.mean, held.m2 / np.maximum(held.count, 1e-300)) | (held.count < 1e-200)
    ):
        raise ModelError(f"The model needs rewards that are {rewards.description}, and the bandit's are not.")
    if rewards.categories is None:
        return replace(held, category_counts=None)
    if held.category_counts is not None and np.array_equal(rewards.values, history.values):  # type: ignore[arg-type]
        return held
    if rows is None:
        raise _too_little()
    return Statistics.of_rows(len(held.count), rows.arm, rows.reward, rewards.categories, rows.count)


def observed_for(target: Target, reading: Reading, history: History, statistics: Statistics) -> Held:
    kept, rows = history.observed, _plain_rows(history)
    if reading.n_features is not None:
        if not isinstance(kept, Rows) or kept.context is None:
            raise _too_little()
        if rows is not None:  # Tallies have no contexts.
            rows = replace(
                kept,
                reward=kept.reward if history.values is None else history.values[kept.reward.astype(int)],
            )
    elif isinstance(kept, Rows):
        kept, rows = replace(kept, context=None), rows and replace(rows, context=None)
    same_lens = is_same_lens(reading.lens, history.lens)
    same_values = np.array_equal(reading.values, history.values)  # type: ignore[arg-type]
    if isinstance(kept, Statistics) and same_lens and same_values and target.keeps_statistics:
        return kept
    if isinstance(kept, Rows) and same_lens and rows is None:
        return kept.arm, kept.packed, kept.count
    if target.keeps_statistics and reading.lens is None:
        return statistics
    if rows is None:
        raise _too_little()
    rewards = reading.rewards(None)
    observed, allowed = target.observed(rows.arm, rewards.for_model(rows.reward), rows.context)
    if not allowed.all():
        raise rewards.refusal(rows.reward.item(allowed.argmin()), "in those that the bandit holds")
    return rows.arm, observed, rows.count


def design_for(n_features: int, history: History) -> Design:
    kept, empty = history.observed, Design.empty(len(history.seen), n_features)
    if not history.seen.any():
        return empty
    if isinstance(kept, Design):
        return kept
    if not isinstance(kept, Rows) or kept.context is None or history.lens or history.values is not None:
        raise _too_little()
    return empty.added(kept.arm, kept.packed, kept.count)


def _too_little() -> ModelError:
    return ModelError(
        "The model needs the rewards themselves, and the bandit has kept only what its own model needed. "
        "Make a new bandit, and give it the log with update_many."
    )
