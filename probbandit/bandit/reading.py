"""What a bandit makes of its model. None of it changes with the rewards."""

import functools
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array
from probbandit.bandit.conflict import Envelope
from probbandit.checks import ModelError
from probbandit.engines import ENGINES, Selection, Source, select_engine
from probbandit.families import Rewards
from probbandit.families.support import REAL
from probbandit.fitting import Prior
from probbandit.fitting.prior import unwrapped
from probbandit.logs import Arms
from probbandit.models.ready_made import MAKERS, ReadyMade
from probbandit.structure import BoundModel, Model, bind, known_noise, sketch
from probbandit.structure.identity import Imprint, describe_model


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
    imprint: Imprint | None = None
    """Of a custom model."""
    has_light_tails: bool = False
    """Whether a sample's variance says anything about the true one."""

    @property
    def source(self) -> Source | None:
        return None if self.selection is None else self.selection.source

    def rewards(self, binarize: Any, is_unit: bool = False) -> Rewards:
        support = REAL if self.selection is None else self.selection.support
        return Rewards.checked(support, self.values, binarize, is_unit=is_unit)

    def require_unchanged(self, model: Model | None, n_arms: int) -> None:
        """For whatever runs the model again."""
        if self.imprint is not None and model is not None:
            self.imprint.require_unchanged(model, (n_arms, self.n_features))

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
    return _read(bind(model, len(arms), n_features), engine, seed)


@functools.lru_cache(maxsize=64)
def _read_pair(recipe: str) -> Reading | None:
    """A conjugate ready-made model whose arms are alike reads the same for any number of them."""
    name, arguments, params, n_features = json.loads(recipe)
    model = Prior(MAKERS[name](**arguments), params)
    with suppress(ModelError):
        other = sketch(model, 3, n_features)  # Values by arm suit only one number of arms.
        if other.is_contextual or not other.shared_latents():
            return _read(bind(model, 2, n_features), "exact", 0)
    return None


def _read(bound: BoundModel, engine: str, seed: int) -> Reading:
    bound.require_values()
    generator = np.random.default_rng(seed)
    selection = select_engine(bound, engine, generator)
    source: Any = selection.source
    return Reading(
        selection,
        bound.values,
        None if bound.observes_reward_itself else bound.observed_at_probes(),
        known_noise(bound),
        None if bound.is_contextual else Envelope.of(source.prior_moments(generator)),
        identify(bound),
        bound.n_features if bound.is_contextual else None,
        None if bound.is_ready_made else Imprint.of(bound),
        type(bound.reference.reward) in (dist.Normal, dist.Exponential, dist.Poisson),
    )


def identify(bound: BoundModel) -> dict[str, Any]:
    function, params = unwrapped(bound.model)
    return describe_model(function, (bound.n_arms, bound.n_features), params)


def is_same_lens(one: list[float] | None, other: list[float] | None) -> bool:
    """Format 1 has fewer probes."""
    if one is None or other is None:
        return one is other
    return np.allclose(one[: len(other)], other[: len(one)], 1e-6)
