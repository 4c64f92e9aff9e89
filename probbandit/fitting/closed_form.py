"""Arms that are conjugate, given the params and any shared latents."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np

from probbandit.arrays import Array, NumpyArray, map_leaves
from probbandit.checks import ModelError
from probbandit.families import Categories, Conjugacy
from probbandit.families.statistics import ZEROS
from probbandit.fitting.sample import Sample
from probbandit.structure import (
    BoundModel,
    NotConjugate,
    recognise_mixed_hierarchy,
    recognise_mixture,
    resized,
    with_params,
)
from probbandit.structure.formulas import Formulas, are_equal, is_shared, symbols


@dataclass(frozen=True)
class ClosedForm:
    bound: BoundModel
    shared: NumpyArray
    """For each coordinate of the shared latents, whether it stands for a bounded value. Those come first."""
    read: Callable[[Array], tuple[Array, Conjugacy]]
    """From the shared latents to their log prior density and the arms' prior. Call it `with_params`."""
    position: NumpyArray | None = None
    """Each arm's place in the model, if that matters."""

    @cached_property
    def _traced(self) -> Formulas:
        def read(params: dict[str, Array], shared: Array) -> tuple[Array, dict[str, Array], Conjugacy]:
            with with_params(params):
                log_prior, prior = self.read(shared)
            return log_prior, prior.hyperparameters(), prior

        return Formulas(read, *self._inputs(self.bound.point))

    def _inputs(self, params: Mapping[str, Array]) -> tuple[dict[str, Array], Array]:
        return {name: params[name] for name in self.bound.given_params}, np.zeros(len(self.shared))

    @cached_property
    def formulas(self) -> tuple[Array, dict[str, Array]]:
        """Of the shared latents' log prior density and of the arms' hyperparameters."""
        log_prior, hyperparameters, _ = self._traced(*symbols(self._inputs(self.bound.point)))
        return log_prior, hyperparameters

    def prior_at(self, params: Mapping[str, Array]) -> Conjugacy:
        """If there are no shared latents. It traces much faster than `read`, which runs the model often."""
        prior: Conjugacy = self._traced.traced.pruned()(*jax.tree.leaves(self._inputs(params)))[2]
        return prior

    @property
    def by_arm(self) -> list[str]:
        """The hyperparameters that differ by arm, at some values of the params or the shared latents."""
        return [name for name, formula in self.formulas[1].items() if not is_shared(formula)]

    @property
    def n_arms(self) -> int:
        return self.bound.n_arms

    @property
    def categories(self) -> Categories | None:
        return Categories.of(self.example[1].support, self.bound.values)

    @cached_property
    def example(self) -> tuple[Array, Conjugacy]:
        return map_leaves(np.asarray, self.read(np.full(len(self.shared), 0.37)))


def closed_form(bound: BoundModel, sample: Sample) -> ClosedForm | None:
    """The form at as few arms as tell the whole story, or None if the arms are not conjugate."""
    if any(latent.is_discrete for latent in bound.reference.latents.values()):
        return None
    try:
        whole = _recognise(bound)
    except NotConjugate:
        return None
    sample.check(whole.example[1], bound.values)
    if whole.by_arm:
        return replace(whole, position=sample.positions(f"The model's {whole.by_arm[0]} differs by arm"))
    if bound.n_arms > 2 or not sample.is_one_size:
        with suppress(ModelError):
            small = _recognise(resized(bound, 3 if bound.n_arms == 2 else 2))
            if len(small.shared) == len(whole.shared) and not small.by_arm and _same(small, whole):
                return small
    if sample.is_one_size:
        return whole
    raise ModelError(
        "The model's prior depends on n_arms, and the log's experiments differ in size. Make it "
        "independent of n_arms, or fit experiments of one size."
    )


def _recognise(bound: BoundModel) -> ClosedForm:
    if bound.shared_latents():
        hierarchy = recognise_mixed_hierarchy(bound)
        order = np.argsort(~hierarchy.coordinates.bounded, kind="stable")
        bounded, in_place = hierarchy.coordinates.bounded[order], np.argsort(order)
        return ClosedForm(bound, bounded, lambda shared: hierarchy.read(shared[in_place]))
    conjugate = recognise_mixture(bound)
    return ClosedForm(bound, np.zeros(0, bool), lambda shared: (ZEROS, conjugate.read()))


def _same(*forms: ClosedForm) -> bool:
    return are_equal(*(jax.tree.map(lambda it: np.atleast_1d(it)[..., 0], form.formulas) for form in forms))
