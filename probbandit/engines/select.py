"""Choosing the engine for a model."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from probbandit.checks import ModelError
from probbandit.engines.exact import ExactEngine
from probbandit.engines.linear import Regression
from probbandit.engines.sampling import CollapsedTarget, ContextTarget, GeneralTarget, Target
from probbandit.families.support import REAL, Support
from probbandit.structure import (
    Declaration,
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


def select_engine(declaration: Declaration, wanted: str, generator: np.random.Generator) -> Selection:
    """The fastest engine that can serve the model, or the one that is wanted."""
    latents = declaration.describe_latents()
    obstacle = "it was asked for"
    if wanted in ("auto", "exact"):
        try:
            return _exact(declaration)
        except NotConjugate as refusal:
            if wanted == "exact":
                raise
            obstacle = refusal.reason
    if wanted == "collapsed" and declaration.is_contextual:
        raise ModelError("The collapsed engine cannot serve the model: it takes a context.")
    if wanted == "collapsed" or (
        wanted == "auto" and declaration.shared_latents() and not declaration.is_contextual
    ):
        try:
            hierarchy = recognise_mixed_hierarchy(declaration)
        except NotConjugate as refusal:
            if wanted == "collapsed":
                raise ModelError(f"The collapsed engine cannot serve the model: {refusal.reason}.") from None
            obstacle = f"even given its shared latents, {refusal.reason}"
        else:
            family, shared = hierarchy.example, ", ".join(map(repr, declaration.shared_latents()))
            reason = (
                f"Given {shared}, the arms are {family.name}. NUTS samples those, and arms are drawn exactly."
            )
            collapsed = CollapsedTarget(declaration, hierarchy, generator)
            return Selection(collapsed, family.support, f"hierarchical {family.name}", reason)
    check_many_rows(declaration)
    target = (ContextTarget if declaration.is_contextual else GeneralTarget)(declaration, generator)
    reason = f"NUTS samples {latents}, because {obstacle}."
    likelihood = type(declaration.table.reward).__name__
    return Selection(target, target.support, f"{likelihood} rewards", reason)


def _exact(declaration: Declaration) -> Selection:
    source: Source
    if declaration.is_contextual:
        source, support = Regression(*recognise_linear(declaration)[1:]), REAL
    else:
        conjugate = recognise_mixture(declaration)
        source, support = ExactEngine(conjugate.prior, conjugate.worth), conjugate.prior.support
    reason = f"The model is {source.prior.name}, with the latents {declaration.describe_latents()}."
    return Selection(source, support, source.prior.name, reason)
