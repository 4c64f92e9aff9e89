"""Joint draws of all of a model's sites, on any engine. Draws are on the last axis of everything."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probbandit.arrays import Array, as_columns
from probbandit.engines import ExactEngine, Regression, Source, Target
from probbandit.engines.mcmc import Fit
from probbandit.families import Categories, Design, Statistics
from probbandit.families.base import Parameters
from probbandit.structure import (
    BoundModel,
    Coordinates,
    Program,
    Trace,
    map_draws,
    recognise_linear,
    recognise_mixed_hierarchy,
    recognise_mixture,
)
from probbandit.variates import NumpyVariates


class Joint:
    """An engine draws the arms' reward distributions, or a position for NUTS. This runs the model there."""

    def __init__(self, bound: BoundModel, source: Source, describe: Callable[[Trace], Any]) -> None:
        self._bound, self._source, self._describe = bound, source, describe
        self._program: Program | None = None
        self._trace: Callable[[Parameters], Trace]
        if isinstance(source, Regression):
            self._trace = recognise_linear(bound)[0].trace
        elif source.name == "exact":
            self._trace = recognise_mixture(bound).trace
        elif source.name == "collapsed":
            self._trace = recognise_mixed_hierarchy(bound).trace
        else:
            coordinates = Coordinates(bound, bound.reference.latents)
            self._trace = lambda inputs: coordinates.trace(inputs["position"])[0]

    @property
    def can_draw_prior(self) -> bool:
        return not isinstance(self._source, Target) or self._source.can_draw_prior

    def prior(self, n_draws: int, generator: np.random.Generator) -> Any:
        model, source = self._bound, self._source
        nothing: Statistics | Design
        if isinstance(source, Regression):
            nothing = Design.empty(model.n_arms, model.n_features)
        else:
            support = source.support if isinstance(source, Target) else source.prior.support
            nothing = Statistics.empty(model.n_arms, Categories.of(support, model.values))
        return self.posterior(nothing, None, n_draws, generator)

    def posterior(
        self, statistics: Any, fit: Fit | None, n_draws: int, generator: np.random.Generator
    ) -> Any:
        """A fit is thinned to `n_draws`, which divides its size. Without one, positions are the prior's."""
        source, inputs = self._source, {}
        random = NumpyVariates(generator, (self._bound.n_arms, n_draws))
        if isinstance(source, Regression):
            return self._at(source.prior.draw_variates(statistics, random))
        if isinstance(source, ExactEngine):
            family: Any = as_columns(source.prior)
        else:
            if fit is None:
                positions = generator.choice(source.prior_positions, n_draws, replace=False)
            else:
                positions = fit.draws[0, :: fit.draws.shape[1] // n_draws]
            inputs["position"] = positions.T
            family = source.table(positions[None]) if source.name == "collapsed" else None
        if family is not None:
            for name, value in family.updated(statistics.as_columns()).draw(random).items():
                inputs[name] = np.broadcast_to(value, np.broadcast_shapes(np.shape(value), random.shape))
        return self._at(inputs)

    def _at(self, inputs: dict[str, Array]) -> Any:
        if self._program is None:
            example = {name: np.array(value[..., 0]) for name, value in inputs.items()}
            self._program = Program.of(lambda one: self._describe(self._trace(one)), example)
        return map_draws(self._program, inputs)
