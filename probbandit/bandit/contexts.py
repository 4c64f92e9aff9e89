"""From the context of one call to rows of numbers, and to a state that has any levels that are new."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.bandit.state import State
from probbandit.checks import as_float, suggestion
from probbandit.logs import Contexts, Encoding, read_contexts
from probbandit.logs.contexts import no_contexts
from probbandit.logs.levels import is_missing


def require_context(state: State) -> None:
    encoding = state.settings.encoding
    if encoding.features is None and not encoding.inputs:
        raise ValueError("A context was given, but the bandit has no model that takes one.")


def for_decision(state: State, context: Any, is_batch: bool) -> tuple[State, NumpyArray | None]:
    encoding = state.settings.encoding
    if context is None and encoding.width is None:
        return state, None
    if (row := encoding.one_row(context, False)) is not None:
        state.engine.check_contexts(row, encoding.labels)
        return state, row
    if is_batch and encoding.width and isinstance(context, list) and not context:
        return state, np.zeros((0, encoding.width))
    return state.encoded(_read(state, context, is_batch, is_learning=False), is_learning=False)


def for_reward(state: State, context: Any, reward: Any) -> tuple[State, NumpyArray | None, Any]:
    """With the outcome that the state holds as the reward."""
    encoding, outcomes = state.settings.encoding, {}
    if hasattr(reward, "keys") or len(encoding.outcomes) > 1:
        outcomes = outcomes_of(encoding, reward)
        reward, outcomes = reward[encoding.reward], outcomes if len(outcomes) > 1 else {}
    whole = (
        {**(context or {}), **outcomes}
        if outcomes and (context is None or type(context) is dict)
        else context
    )
    if (whole is not context or not outcomes) and (row := encoding.one_row(whole, True)) is not None:
        state.engine.check_contexts(row, encoding.labels)
        return state, row, reward
    contexts = _read(state, context, is_batch=False, is_learning=True)
    contexts = replace(
        contexts, inputs={**contexts.inputs, **{name: np.array([own]) for name, own in outcomes.items()}}
    )
    return *state.encoded(contexts, is_learning=True), reward


def outcomes_of(encoding: Encoding, given: Mapping[str, Any]) -> dict[str, float]:
    """NaN for any that is missing, which the engine allows only where it is masked."""
    if not hasattr(given, "keys"):
        example = ", ".join(f"{name!r}: ..." for name in encoding.outcomes)
        raise TypeError(f"The model has several outcomes, so pass them by name: update(arm, {{{example}}}).")
    for name in given.keys():  # noqa: SIM118
        if name not in encoding.outcomes:
            raise ValueError(f"The model has no outcome {name!r}. {suggestion(name, encoding.outcomes)}")
    if is_missing(given.get(encoding.reward)):
        raise ValueError(f"The outcome {encoding.reward!r} is missing.")
    numbers = {name: as_float(given.get(name)) for name in encoding.outcomes}
    for name, number in numbers.items():
        if not (np.isfinite(number) or is_missing(given.get(name))):
            raise ValueError(f"The outcome {name!r} is {given[name]!r}, which is not a finite number.")
    return numbers


def _read(state: State, context: Any, is_batch: bool, is_learning: bool) -> Contexts:
    encoding = state.settings.encoding
    if context is None:
        if encoding.features is not None:
            raise ValueError("The model takes a context, so pass its features as context=.")
        return no_contexts()
    require_context(state)
    for name in encoding.arm_kinds:
        if name in getattr(context, "columns", context if hasattr(context, "keys") else ()):
            raise ValueError(
                f"The context has {name!r}, which has a value for each arm and comes from arm_features."
            )
    contexts = read_contexts(context, state.wanted(is_learning))
    if not is_batch and len(contexts) != 1:
        raise ValueError(
            f"This takes one context, not {len(contexts):,}. For a batch, use choose_many or decide_many."
        )
    return contexts
