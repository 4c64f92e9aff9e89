"""What a bandit makes of its model. None of it changes with the rewards."""

import functools
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probbandit.arrays import Array
from probbandit.bandit.conflict import Envelope
from probbandit.checks import ModelError
from probbandit.engines import ENGINES, Selection, Source, Target, select_engine
from probbandit.families import Rewards
from probbandit.fitting import Prior
from probbandit.fitting.prior import unwrapped
from probbandit.logs import Arms
from probbandit.models.ready_made import MAKERS, ReadyMade
from probbandit.structure import Declaration, Model, declare, known_noise, sketch
from probbandit.structure.identity import describe_model


@dataclass(frozen=True)
class Reading:
    selection: Selection | None
    values: Array | None = None
    """What each category is worth, if rewards are categorical."""
    lens: list[float] | None = None
    """What the likelihood sees of some fixed rewards, if it sees a transform of them."""
    noise: Array | None = None
    """Each arm's reward deviation, if that is known."""
    envelope: Envelope | None = None
    identity: dict[str, Any] | None = None
    """What a saved file says of the model. It is taken now, since a notebook may later rebind its globals."""
    n_features: int | None = None
    """If the model takes a context."""

    @property
    def source(self) -> Source | None:
        return None if self.selection is None else self.selection.source

    def rewards(self, binarize: Any) -> Rewards:
        if self.selection is None:
            return Rewards.checked(binarize=binarize)
        return Rewards.checked(self.selection.support, self.values, binarize)

    def tells_arms_apart(self) -> bool:
        return self.source is not None and self.source.tells_arms_apart()


def read_model(
    model: Model | None, arms: Arms, engine: str, seed: int, n_features: int | None = None
) -> Reading:
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {', '.join(map(repr, ENGINES))}, not {engine!r}.")
    if model is None:
        if engine != "auto":
            raise ValueError(f"The {engine} engine needs a model.")
        return Reading(None)
    if (
        isinstance(model, Prior)
        and model.arms is not None
        and list(map(str, model.arms)) != list(map(str, arms.labels))
    ):
        raise ValueError(f"The prior has values by arm, fitted for the arms {model.arms} in that order.")
    function, params = unwrapped(model)
    if isinstance(function, ReadyMade) and engine in ("auto", "exact"):
        recipe = json.dumps(
            [function.__name__, function.arguments, params, n_features], default=np.ndarray.tolist
        )
        if (pair := _read_pair(recipe)) is not None:
            selection: Any = pair.selection
            selection = replace(selection, source=selection.source.for_arms(len(arms)))
            noise = None if pair.noise is None else pair.noise[:1].repeat(len(arms))
            return replace(pair, selection=selection, noise=noise)
    return _read(declare(model, len(arms), n_features), engine, seed)


@functools.lru_cache(maxsize=64)
def _read_pair(recipe: str) -> Reading | None:
    """A conjugate ready-made model whose arms are alike reads the same for any number of them."""
    name, arguments, params, n_features = json.loads(recipe)
    model = Prior(MAKERS[name](**arguments), params)
    with suppress(ModelError):
        other = sketch(model, 3, n_features)  # Values by arm suit only one number of arms.
        if other.is_contextual or not other.shared_latents():
            return _read(declare(model, 2, n_features), "exact", 0)
    return None


def _read(declaration: Declaration, engine: str, seed: int) -> Reading:
    declaration.require_values()
    generator = np.random.default_rng(seed)
    selection = select_engine(declaration, engine, generator)
    source: Any = selection.source
    is_plain = not isinstance(source, Target) or declaration.observes_reward_itself()
    return Reading(
        selection,
        declaration.values,
        None if is_plain else _lens(declaration),
        known_noise(declaration),
        Envelope.of(source, declaration, generator) if is_plain and not declaration.is_contextual else None,
        identify(declaration),
        declaration.n_features if declaration.is_contextual else None,
    )


def identify(declaration: Declaration) -> dict[str, Any]:
    function, params = unwrapped(declaration.model)
    return describe_model(function, (declaration.n_arms, declaration.n_features), params)


def _lens(declaration: Declaration) -> list[float]:
    is_discrete = declaration.table.reward.support.is_discrete
    rewards = np.array([0, 1, 2, 30, 5000] if is_discrete else [-3, 0.02, 0.7, 30, 5000])
    seen = declaration.run(declaration.point, np.zeros(5, int), rewards).observed
    return list(np.nan_to_num(np.asarray(seen, float)).tolist())
