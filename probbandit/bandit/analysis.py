"""What a bandit makes of its model. None of it changes with the rewards."""

import functools
import json
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.bandit.conflict import PriorPredictiveBounds
from probbandit.checks import ModelError
from probbandit.engines import Engine, StatisticsEngine, check_engine_name, select_engine
from probbandit.engines.pseudo_observations import completed
from probbandit.fitting import Prior
from probbandit.fitting.adapting import applied
from probbandit.fitting.prior import encoding_of, specimen, unwrapped
from probbandit.logs import Encoding, Input, Log
from probbandit.logs.features import size_of
from probbandit.models.ready_made import MAKERS, ReadyMade
from probbandit.structure import (
    BoundModel,
    Model,
    WithInputs,
    bind,
    implied_variance,
    known_noise,
    plain_likelihood,
    sketch,
)
from probbandit.structure.identity import Imprint, describe_model


@dataclass(frozen=True)
class ModelAnalysis:
    engine: Engine
    """It holds no rewards, and is only ever copied."""
    model: Model | None = None
    """As the engine calls it."""
    n_features: int | None = None
    """The columns of a row's context, if it has one."""
    transform: list[float] | None = None
    """What the likelihood sees of some fixed rewards, if it sees a transform of them."""
    noise: NumpyArray | None = None
    """Each arm's reward deviation, if that is known."""
    bounds: PriorPredictiveBounds | None = None
    """Unless they depend on the contexts."""
    has_light_tails: bool = False
    identity: dict[str, Any] | None = None
    """What a saved file says of the model."""
    imprint: Imprint | None = None
    """Of a custom model."""
    completed: Callable[[Log], Log] = lambda log: log
    """From a log of summaries to one with all that the model needs of them."""
    has_alike_arms: bool = False
    """If that is known without looking."""

    def require_unchanged(self) -> None:
        """For whatever runs the model again."""
        if self.imprint is not None and self.model is not None:
            self.imprint.require_unchanged(self.model, (self.engine.n_arms, self.n_features))


def analyse(
    model: Model | None, labels: list[Hashable], encoding: Encoding, engine: str, seed: int
) -> ModelAnalysis:
    check_engine_name(engine)
    n_arms, n_features = len(labels), size_of(encoding.features)
    if model is None:
        if engine != "auto":
            raise ValueError(f"The {engine} engine needs a model.")
        return ModelAnalysis(StatisticsEngine(n_arms))
    function, params = unwrapped(model)
    if isinstance(function, ReadyMade):
        recipe = json.dumps(
            [function.__name__, function.arguments, params, n_features], default=np.ndarray.tolist
        )
        if not encoding.is_plain:
            sizes = tuple((name, encoding.size(name)) for name in encoding.levels)
            return _analyse_timed(recipe, engine, n_arms, encoding.inputs, sizes)
        if (pair := _analyse_pair(recipe, engine)) and (resized := pair.engine.for_arms(n_arms)):
            return replace(
                pair,
                engine=resized,
                model=model,
                has_alike_arms=True,
                noise=None if pair.noise is None else pair.noise[:1].repeat(n_arms),
            )
    bound = bind(applied(model, encoding, labels), n_arms, n_features)
    example = specimen(
        function, n_arms, replace(encoding, levels=encoding_of(model).levels), is_declared=True
    )
    return _analyse(bound, describe_model(example, (n_arms, bound.n_features), params), engine, seed)


@functools.lru_cache(maxsize=64)
def _analyse_pair(recipe: str, engine: str) -> ModelAnalysis | None:
    """A ready-made model whose arms are alike reads the same for any number of them."""
    model, params, n_features = _made(recipe)
    with suppress(ModelError):
        other = sketch(model, 3, n_features)  # Values by arm suit only one number of arms.
        if other.is_contextual or not other.shared_latents():
            return _analyse(
                bind(model, 2, n_features),
                describe_model(model.model, (2, n_features), params),
                engine,
                0,
                resizable=True,
            )
    return None


@functools.lru_cache(maxsize=16)
def _analyse_timed(
    recipe: str, engine: str, n_arms: int, inputs: tuple[Input, ...], sizes: tuple[tuple[str, int], ...]
) -> ModelAnalysis:
    """A ready-made model reads the same whatever its periods are called."""
    model, params, _ = _made(recipe)
    encoding = Encoding(None, inputs, levels=dict.fromkeys(dict(sizes), ()), sizes=dict(sizes))
    bound = bind(WithInputs(model.model, encoding, params=params), n_arms)
    return _analyse(bound, describe_model(model.model, (n_arms, None), params), engine, 0)


def _made(recipe: str) -> tuple[Prior, dict[str, Any], int | None]:
    name, arguments, params, n_features = json.loads(recipe)
    return Prior(MAKERS[name](**arguments), params), params, n_features


def _analyse(
    bound: BoundModel, identity: dict[str, Any], wanted: str, seed: int, resizable: bool = False
) -> ModelAnalysis:
    bound.require_values()
    generator = np.random.default_rng(seed)
    engine = select_engine(bound, wanted, generator, resizable)
    moments = engine.outcome_moments(generator, of_prior=True) if bound.has_one_prior_for_rows else []
    return ModelAnalysis(
        engine,
        bound.model,
        bound.n_features if bound.is_contextual else None,
        None if bound.observes_reward_itself else bound.observed_at_probes(),
        known_noise(bound),
        PriorPredictiveBounds.of(moments[0]) if moments and moments[0].statistics is None else None,
        bound.has_light_tails,
        identity,
        None if bound.is_ready_made else Imprint.of(bound),
        functools.partial(completed, likelihood=plain_likelihood(bound), of_mean=implied_variance(bound)),
    )
