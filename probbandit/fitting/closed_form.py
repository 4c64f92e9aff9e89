"""Arms that are conjugate, given the params and any shared latents."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import jax
import numpy as np

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.families import Conjugacy
from probbandit.fitting.sample import Sample
from probbandit.structure import (
    Declaration,
    NotConjugate,
    declare,
    recognise_mixed_hierarchy,
    recognise_mixture,
)


@dataclass(frozen=True)
class ClosedForm:
    declaration: Declaration
    shared: Array
    """For each coordinate of the shared latents, whether it stands for a bounded value. Those come first."""
    read: Callable[[Array], tuple[Array, Conjugacy]]
    """From the shared latents to their log prior density and the arms' prior. Call it `with_params`."""
    position: Array | None = None
    """Each arm's place in the model, if that matters."""

    @property
    def n_arms(self) -> int:
        return self.declaration.n_arms

    def example(self) -> tuple[Array, Conjugacy]:
        found: tuple[Array, Conjugacy] = jax.tree.map(np.asarray, self.read(np.full(len(self.shared), 0.37)))
        return found


def closed_form(declaration: Declaration, sample: Sample) -> ClosedForm | None:
    """The form at as few arms as tell the whole story, or None if the arms are not conjugate."""
    try:
        whole = _recognise(declaration)
    except NotConjugate:
        return None
    example = whole.example()
    sample.check(example[1], declaration.values)
    if by_arm := example[1].differing_by_arm():
        position = sample.positions(f"The model's {by_arm[0]} differs by arm")
        return ClosedForm(declaration, whole.shared, whole.read, position)
    if declaration.n_arms > 2 or not sample.is_one_size:
        with suppress(ModelError):
            small = _recognise(declare(declaration.model, 3 if declaration.n_arms == 2 else 2))
            if len(small.shared) == len(whole.shared) and _same(small.example(), example):
                return small
    if sample.is_one_size:
        return whole
    raise ModelError(
        "The model's prior depends on n_arms, and the log's experiments differ in size. Make it "
        "independent of n_arms, or fit experiments of one size."
    )


def _recognise(declaration: Declaration) -> ClosedForm:
    if declaration.shared_latents():
        hierarchy = recognise_mixed_hierarchy(declaration)
        order = np.argsort(~hierarchy.coordinates.bounded, kind="stable")
        bounded, in_place = hierarchy.coordinates.bounded[order], np.argsort(order)
        return ClosedForm(declaration, bounded, lambda shared: hierarchy.read(shared[in_place]))
    conjugate = recognise_mixture(declaration)
    return ClosedForm(declaration, np.zeros(0, bool), lambda shared: (0.0, conjugate.read()))


def _same(one: tuple[Array, Conjugacy], other: tuple[Array, Conjugacy]) -> bool:
    return len({jax.tree.structure(one), jax.tree.structure(other)}) == 1 and all(
        np.allclose(np.atleast_1d(first)[..., 0], np.atleast_1d(second)[..., 0], 1e-9, 0)
        for first, second in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    )
