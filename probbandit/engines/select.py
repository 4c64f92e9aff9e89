"""Choosing the engine for a model."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from probbandit.checks import ModelError
from probbandit.engines.exact import ExactEngine
from probbandit.engines.linear import Regression
from probbandit.engines.mcmc import CollapsedTarget, ContextTarget, GeneralTarget, Target
from probbandit.families.support import REAL, Support
from probbandit.structure import (
    BoundModel,
    NotConjugate,
    check_many_rows,
    recognise_linear,
    recognise_mixed_hierarchy,
    recognise_mixture,
)

Source: TypeAlias = ExactEngine | Regression | Target
ENGINES = ("auto", "exact", "collapsed", "mcmc")


@dataclass(frozen=True)
class Selection:
    source: Source
    """An engine, or what one that holds rewards is made from."""
    support: Support
    form: str
    """The family that was found, in a few words."""
    reason: str
    """Why it is this engine, in a sentence."""


def select_engine(bound: BoundModel, wanted: str, generator: np.random.Generator) -> Selection:
    """The fastest engine that can serve the model, or the one that is wanted."""
    latents = bound.describe_latents()
    obstacle = "it was asked for"
    if wanted in ("auto", "exact"):
        try:
            return _exact(bound)
        except NotConjugate as refusal:
            if wanted == "exact":
                raise
            obstacle = refusal.reason
    if wanted == "collapsed" and bound.is_contextual:
        raise ModelError("The collapsed engine cannot serve the model: it takes a context.")
    if wanted == "collapsed" or (wanted == "auto" and bound.shared_latents() and not bound.is_contextual):
        try:
            hierarchy = recognise_mixed_hierarchy(bound)
        except NotConjugate as refusal:
            if wanted == "collapsed":
                raise ModelError(f"The collapsed engine cannot serve the model: {refusal.reason}.") from None
            obstacle = f"even given its shared latents, {refusal.reason}"
        else:
            family, shared = hierarchy.example, ", ".join(map(repr, bound.shared_latents()))
            reason = (
                f"Given {shared}, the arms are {family.name}. NUTS samples those, and arms are drawn exactly."
            )
            collapsed = CollapsedTarget(bound, hierarchy, generator)
            return Selection(collapsed, family.support, f"hierarchical {family.name}", reason)
    check_many_rows(bound)
    target = (ContextTarget if bound.is_contextual else GeneralTarget)(bound, generator)
    reason = f"NUTS samples {latents}, because {obstacle}."
    likelihood = type(bound.reference.reward).__name__
    return Selection(target, target.support, f"{likelihood} rewards", reason)


def _exact(bound: BoundModel) -> Selection:
    source: Source
    if bound.is_contextual:
        source, support = Regression(*recognise_linear(bound)[1:]), REAL
    else:
        conjugate = recognise_mixture(bound)
        source, support = ExactEngine(conjugate.prior, conjugate.worth), conjugate.prior.support
    reason = f"The model is {source.prior.name}, with the latents {bound.describe_latents()}."
    return Selection(source, support, source.prior.name, reason)
