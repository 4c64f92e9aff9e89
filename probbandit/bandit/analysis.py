"""What a bandit makes of its model. None of it changes with the rewards."""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Numbers, NumpyArray
from probbandit.bandit.conflict import PriorPredictiveBounds
from probbandit.checks import ModelError
from probbandit.engines import Engine, StatisticsEngine, check_engine_name, select_engine
from probbandit.fitting import Prior
from probbandit.fitting.prior import unwrapped
from probbandit.models.ready_made import MAKERS, ReadyMade
from probbandit.structure import BoundModel, Model, bind, implied_variance, known_noise, sketch
from probbandit.structure.identity import Imprint, describe_model


@dataclass(frozen=True)
class ModelAnalysis:
    engine: Engine
    """It holds no rewards, and is only ever copied."""
    n_features: int | None = None
    """If the model takes a context."""
    transform: list[float] | None = None
    """What the likelihood sees of some fixed rewards, if it sees a transform of them."""
    noise: NumpyArray | None = None
    """Each arm's reward deviation, if that is known."""
    bounds: PriorPredictiveBounds | None = None
    """Unless they depend on the contexts."""
    has_light_tails: bool = False
    """Whether a sample's variance says anything about the true one."""
    identity: dict[str, Any] | None = None
    """What a saved file says of the model."""
    imprint: Imprint | None = None
    """Of a custom model."""
    implied_variance: Callable[[NumpyArray], Numbers] | None = None
    has_alike_arms: bool = False
    """If that is known without looking."""

    def require_unchanged(self, model: Model | None) -> None:
        """For whatever runs the model again."""
        if self.imprint is not None and model is not None:
            self.imprint.require_unchanged(model, (self.engine.n_arms, self.n_features))


def analyse(
    model: Model | None, n_arms: int, n_features: int | None, engine: str, seed: int
) -> ModelAnalysis:
    check_engine_name(engine)
    if model is None:
        if engine != "auto":
            raise ValueError(f"The {engine} engine needs a model.")
        return ModelAnalysis(StatisticsEngine(n_arms))
    function, params = unwrapped(model)
    if isinstance(function, ReadyMade):
        recipe = json.dumps(
            [function.__name__, function.arguments, params, n_features], default=np.ndarray.tolist
        )
        if (pair := _analyse_pair(recipe, engine)) and (resized := pair.engine.for_arms(n_arms)):
            return replace(
                pair,
                engine=resized,
                has_alike_arms=True,
                noise=None if pair.noise is None else pair.noise[:1].repeat(n_arms),
            )
    return _analyse(bind(model, n_arms, n_features), engine, seed)


@functools.lru_cache(maxsize=64)
def _analyse_pair(recipe: str, engine: str) -> ModelAnalysis | None:
    """A ready-made model whose arms are alike reads the same for any number of them."""
    name, arguments, params, n_features = json.loads(recipe)
    model = Prior(MAKERS[name](**arguments), params)
    with suppress(ModelError):
        other = sketch(model, 3, n_features)  # Values by arm suit only one number of arms.
        if other.is_contextual or not other.shared_latents():
            return _analyse(bind(model, 2, n_features), engine, 0, resizable=True)
    return None


def _analyse(bound: BoundModel, wanted: str, seed: int, resizable: bool = False) -> ModelAnalysis:
    bound.require_values()
    generator, (function, params) = np.random.default_rng(seed), unwrapped(bound.model)
    engine = select_engine(bound, wanted, generator, resizable)
    moments = None if bound.is_contextual else engine.reward_moments(generator, of_prior=True)
    return ModelAnalysis(
        engine,
        bound.n_features if bound.is_contextual else None,
        None if bound.observes_reward_itself else bound.observed_at_probes(),
        known_noise(bound),
        None if moments is None else PriorPredictiveBounds.of(moments),
        type(bound.reference.reward) in (dist.Normal, dist.Exponential, dist.Poisson),
        describe_model(function, (bound.n_arms, bound.n_features), params),
        None if bound.is_ready_made else Imprint.of(bound),
        implied_variance(bound),
    )
