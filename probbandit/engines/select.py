"""Choosing the engine for a model."""

from dataclasses import dataclass

import numpy as np

from probbandit.checks import ModelError
from probbandit.engines.exact import ExactEngine
from probbandit.engines.sampling import CollapsedTarget, GeneralTarget, Target
from probbandit.families.support import Support
from probbandit.structure import (
    Declaration,
    NotConjugate,
    check_many_rows,
    recognise_mixed_hierarchy,
    recognise_mixture,
)

ENGINES = ("auto", "exact", "collapsed", "mcmc")


@dataclass(frozen=True)
class Selection:
    source: ExactEngine | Target
    """An engine, or what a sampled one is made from."""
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
            conjugate = recognise_mixture(declaration)
        except NotConjugate as refusal:
            if wanted == "exact":
                raise
            obstacle = refusal.reason
        else:
            prior = conjugate.prior
            reason = f"The model is {prior.name}, with the latents {latents}."
            return Selection(ExactEngine(prior, conjugate.worth), prior.support, prior.name, reason)
    if wanted == "collapsed" or (wanted == "auto" and declaration.shared_latents()):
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
    target = GeneralTarget(declaration, generator)
    reason = f"NUTS samples {latents}, because {obstacle}."
    likelihood = type(declaration.table.reward).__name__
    return Selection(target, target.support, f"{likelihood} rewards", reason)
