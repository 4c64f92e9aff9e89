"""Posteriors over the arms' worth, behind one interface, and choosing the engine for a model."""

import itertools
from functools import partial

import numpy as np

from probbandit.checks import ModelError
from probbandit.engines.base import BY_NAME, Engine, StatisticsEngine, Unsuitable
from probbandit.engines.exact import ClosedForm, ExactEngine
from probbandit.engines.gaussian import GaussianEngine
from probbandit.engines.linear import LinearEngine
from probbandit.engines.mcmc import CollapsedEngine, MCMCEngine, SamplerWarning
from probbandit.engines.observations import KeptRows, Observations
from probbandit.engines.outcomes import OutcomesEngine
from probbandit.engines.posterior import Negated, Posterior, RewardMoments
from probbandit.structure import BoundModel, NotConjugate
from probbandit.structure.outcomes import refusal_of_row

ENGINES: list[type[Engine]] = [
    ExactEngine,
    LinearEngine,
    OutcomesEngine,
    CollapsedEngine,
    GaussianEngine,
    MCMCEngine,
]
"""In the order in which they are tried."""


def check_engine_name(wanted: str) -> None:
    if wanted not in (names := dict.fromkeys(["auto", *(kind.name for kind in ENGINES), *BY_NAME])):
        raise ValueError(
            f"engine must be one of {', '.join(map(repr, names))}, not {wanted!r}. One of your own must be "
            "defined first."
        )


def select_engine(
    bound: BoundModel, wanted: str, generator: np.random.Generator, resizable: bool = False
) -> Engine:
    """The first of the wanted name that can serve the model. If `resizable`, it must have `for_arms`."""
    engine = _first_to_serve(bound, wanted, generator, resizable)
    if bound.encoding.columns:
        engine.refusal_of_row = partial(refusal_of_row, bound)
    return engine


def _first_to_serve(
    bound: BoundModel, wanted: str, generator: np.random.Generator, resizable: bool
) -> Engine:
    named = [kind for kind in ENGINES if wanted in ("auto", kind.name)] or [BY_NAME[wanted]]
    if resizable and not (
        named := list(itertools.takewhile(lambda kind: kind.for_arms is not Engine.for_arms, named))
    ):
        raise Unsuitable(wanted, "it reads the model for each number of arms")
    *first, last = [kind for kind in named if kind.is_worth_trying(bound)] or named
    obstacle, is_limit = "it was asked for", False
    for kind in first:
        try:
            return kind.for_model(bound, generator)
        except (NotConjugate, Unsuitable) as refusal:
            obstacle, is_limit = refusal.reason, isinstance(refusal, Unsuitable) and refusal.is_limit
    try:
        engine = last.for_model(bound, generator)
    except ModelError as error:
        if is_limit:
            raise ModelError(f"{error} The model would need no NUTS, but {obstacle}.") from None
        raise
    if last is MCMCEngine:
        engine.reason = f"{engine.reason[:-1]}, because {obstacle}."
    return engine
