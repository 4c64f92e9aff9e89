"""The exact engine for trials, exposures and several outcomes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import numpyro.distributions as dist

from probbandit.arrays import Array, NumpyArray, as_columns, map_leaves
from probbandit.engines.base import Engine, Unsuitable
from probbandit.engines.exact import ClosedForm, describe_prior, describe_worth, draw_parameters, moments_of
from probbandit.engines.observations import Observations
from probbandit.engines.posterior import Posterior, RewardMoments
from probbandit.families import Conjugacy, Rewards, Statistics
from probbandit.families.support import COUNTS
from probbandit.logs import Rows
from probbandit.structure import AffineWorth, BoundModel, ModelWorth, Trace
from probbandit.structure.outcomes import joint_tracer, recognise_part, separate_outcomes
from probbandit.variates import NumpyVariates, Variates


@dataclass(frozen=True)
class JointPosterior(Posterior):
    families: dict[str, Conjugacy]
    """By outcome, as arms by runs."""
    worth: ModelWorth
    context: NumpyArray | None

    def draw(self, random: Variates) -> Array:
        parameters, extra = _parameters(self.families, random), [1] * (len(random.shape) - 2)
        if self.context is not None:
            parameters["context"] = self.context.T.reshape(*self.context.shape[::-1], *extra)
        return self.worth.exposed.at(parameters, random.shape)

    def many_draws(self, n_draws: int, random: Variates) -> Array:
        deeper = replace(self, families=as_columns(self.families))
        return deeper.draw(random.resized((*random.shape, n_draws)))

    @property
    def weight(self) -> Array:
        return np.max(np.broadcast_arrays(*(family.weight for family in self.families.values())), axis=0)


class OutcomesEngine(Engine):
    """Its detail is the statistics of each outcome's units, as outcomes by cells."""

    name = "exact"
    needs_rows = True
    can_be_pickled = False
    most_runs = 512

    def __init__(self, bound: BoundModel) -> None:
        self._parts = separate_outcomes(bound)
        found = {part.name: recognise_part(part) for part in self._parts}
        self._priors = {name: own.prior for name, own in found.items()}
        self._in_columns = as_columns(self._priors)
        self._rewards = [Rewards.checked(own.prior.support, own.bound.values) for own in found.values()]
        self._trace, self._encoding = joint_tracer(bound, found), bound.encoding
        self._affine = next(
            (
                (part.name, worth)
                for part in self._parts
                if part.has_worth and isinstance(worth := found[part.name].worth, AffineWorth)
            ),
            None,
        )
        if self._affine is None:
            example = {
                f"{name}/{key}": value
                for name, own in found.items()
                for key, value in own.probe.parameters(own.bound.reference).items()
            }
            self._worth = ModelWorth(
                self._trace, example | ({} if bound.context is None else {"context": bound.context})
            )
        self.form = " and ".join(own.name for own in self._priors.values())
        forms = [
            f"{name!r} is {own.prior.name}, with the latents {own.bound.describe_latents()}"
            for name, own in found.items()
        ]
        self.reason = f"The outcome {'; '.join(forms)}."
        super().__init__(
            bound.n_arms, Rewards.checked(COUNTS) if self._parts[0].is_count else self._rewards[0]
        )

    @classmethod
    def is_worth_trying(cls, bound: BoundModel) -> bool:
        return bool(bound.encoding.columns) or type(bound.reference.reward) is dist.BinomialProbs

    @classmethod
    def for_model(cls, bound: BoundModel, generator: np.random.Generator) -> Self:
        if not cls.is_worth_trying(bound):
            raise Unsuitable(cls.name, "it has no inputs")
        return cls(bound)

    def observed(self, rows: Rows) -> tuple[Rows, NumpyArray]:
        """The context becomes each outcome's mean and count."""
        by_arm = replace(rows, arm=rows.arm // self.n_runs)
        units, allowed = zip(
            *(part.in_units(by_arm, own) for part, own in zip(self._parts, self._rewards, strict=True)),
            strict=True,
        )
        return replace(
            rows, context=np.column_stack([part for own in units for part in (own.reward, own.count)])
        ), np.all(allowed, axis=0)

    def detail_of(self, observed: Rows) -> Statistics:
        n_cells, columns = self.n_arms * self.n_runs, np.asarray(observed.context).T
        each = [
            part.statistics(Rows(observed.arm, mean, count), n_cells, rewards)
            for part, rewards, mean, count in zip(
                self._parts, self._rewards, columns[::2], columns[1::2], strict=True
            )
        ]
        most, counts = max(len(own.categories or ()) for own in self._rewards), None
        if most:
            counts = np.zeros((most, len(each), n_cells))
            for at, own in enumerate(each):
                if own.category_counts is not None:
                    counts[: len(own.category_counts), at] = own.category_counts
        count, mean, m2 = np.array([[own.count, own.mean, own.m2] for own in each]).swapaxes(0, 1)
        return Statistics(count, mean, m2, counts)

    def _held(self) -> dict[str, Statistics]:
        """By outcome."""
        held = self._observations.detail or self.detail_of(
            Rows(np.zeros(0, int), np.zeros(0), None, np.zeros((0, 2 * len(self._parts))))
        )
        assert isinstance(held, Statistics)
        counts = held.category_counts
        return {
            name: Statistics(
                held.count[at],
                held.mean[at],
                held.m2[at],
                None if counts is None or not own.categories else counts[: len(own.categories), at],
            )
            for at, (name, own) in enumerate(zip(self._priors, self._rewards, strict=True))
        }

    def restore(self, observations: Observations) -> None:
        super().restore(observations)
        self._families = {
            name: self._in_columns[name].updated(own.as_columns(self.n_runs))
            for name, own in self._held().items()
        }

    def posterior(self, context: NumpyArray | None, n_decisions: int) -> Posterior:
        if self._affine is None:
            return JointPosterior(self._families, self._worth, context)
        (name, worth), exposure = self._affine, self._encoding.exposure(context)
        return ClosedForm(
            self._families[name],
            AffineWorth(worth.slope[:, None] * exposure, worth.intercept[:, None] * exposure),
        )

    def inspect(self, context: NumpyArray | None, n_draws: int = 0) -> Posterior:
        posterior = self.posterior(context, 0)
        return posterior.first_column() or posterior

    def describe(self) -> list[str]:
        lines = [
            describe_prior(own, f"Prior of {name!r}" if len(self._priors) > 1 else "Prior")
            for name, own in self._priors.items()
        ]
        return [
            *lines,
            describe_worth(self._affine[1])
            if self._affine
            else "Worth: evaluated on joint draws of the latents.",
        ]

    def outcome_moments(self, generator: np.random.Generator, of_prior: bool) -> list[RewardMoments]:
        families = self._priors if of_prior else map_leaves(lambda leaf: leaf[..., 0], self._families)
        return [
            replace(
                moments_of(families[part.name], generator),
                statistics=held,
                outcome=part.name,
                has_light_tails=part.bound.has_light_tails,
            )
            for part, held in zip(self._parts, self._held().values(), strict=True)
        ]

    def latent_draws(self, n_draws: int, generator: np.random.Generator) -> Mapping[str, Array]:
        return _parameters(self._families, NumpyVariates(generator, (self.n_arms, n_draws)))

    def tracer(self, bound: BoundModel) -> Callable[[Mapping[str, Array]], Trace]:
        return self._trace


def _parameters(families: Mapping[str, Conjugacy], random: Variates) -> dict[str, Array]:
    return {
        f"{name}/{key}": value
        for name, own in families.items()
        for key, value in draw_parameters(own, random).items()
    }
