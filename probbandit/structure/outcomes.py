"""Outcomes that are each conjugate, where inputs and masks only say how much a row counts.

Each is read as a plain model of one trial, or of one unit of exposure, and recognised like any other.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from probbandit.arrays import Array, NumpyArray, namespace
from probbandit.families import Conjugacy, Rewards, Statistics
from probbandit.families.base import Parameters
from probbandit.families.support import COUNTS
from probbandit.logs import Kind, Rows
from probbandit.structure.bound_model import BoundModel
from probbandit.structure.conjugacy import Conjugate, NotConjugate
from probbandit.structure.contract import blamed_on_model, for_outcome, sketch
from probbandit.structure.dependence import dependence
from probbandit.structure.handlers import OneUnit
from probbandit.structure.likelihood import for_one_row
from probbandit.structure.mixtures import recognise_mixture
from probbandit.structure.program import Program, map_draws
from probbandit.structure.sites import Model, Trace

_INPUTS = "the inputs"
_ROWS_AT_ONCE = 8192
_MAY_READ_INPUTS = {(dist.BinomialProbs, "total_count"), (dist.Poisson, "rate")}


@dataclass(frozen=True)
class Part:
    """One outcome, with the latents that are its own."""

    name: str
    bound: BoundModel
    """The whole model, with this outcome as its reward."""
    latents: frozenset[str]
    has_worth: bool
    """Whether they alone settle what an arm is worth."""

    def plain(self, inputs: Callable[[Array], Array] = np.asarray) -> Model:
        """At the usual inputs, and without its mask or any other outcome's latents."""
        whole, usual = self.bound.model, self.bound.context

        def model(n_arms: int, arm: Array, reward: Array | None = None) -> None:
            row = None if usual is None else inputs(usual)
            context = (
                {} if row is None else {"context": namespace(row).broadcast_to(row, (len(arm), len(row)))}
            )
            with OneUnit(self.latents, self.has_worth):
                whole(n_arms, arm, reward=reward, **context)

        return model

    @property
    def is_count(self) -> bool:
        """Of events in some trials or some exposure."""
        return type(self.bound.reference.reward) in (dist.BinomialProbs, dist.Poisson)

    @cached_property
    def _weights(self) -> Program:
        """From a row to its scale and its exposure."""
        bound = self.bound

        def weights(arm: Array | None, context: Array | None) -> list[Array]:
            trace, exposure = bound.trace(bound.point, arm, context=context), 1.0
            if type(trace.reward) is dist.BinomialProbs:
                exposure = trace.reward.total_count
            elif type(trace.reward) is dist.Poisson:
                exposure = trace.reward.rate / bound.trace(bound.point, arm).reward.rate
            parts = 1.0 if trace.reward_scale is None else trace.reward_scale, exposure
            return [jnp.broadcast_to(jnp.asarray(part, float), trace.reward_shape) for part in parts]

        one_row = for_one_row(lambda _, arm, context: weights(arm, context), None, bound.context)
        return Program.of(lambda row: one_row(None, *row), (np.int64(0), bound.context))

    def in_units(self, rows: Rows, rewards: Rewards) -> tuple[Rows, NumpyArray]:
        """Each row as the mean of its `count` of units; and whether the likelihood allows it."""
        value = self.bound.encoding.values_of(self.name, rows)
        scale, exposure = np.ones((2, len(value)))
        for start in range(
            0, len(value) * (self.is_count or self.bound.reference.reward_scale is not None), _ROWS_AT_ONCE
        ):
            own = rows.take(block := slice(start, start + _ROWS_AT_ONCE))
            scale[block], exposure[block] = map_draws(
                self._weights, (own.arm, None if own.context is None else own.context.T)
            )
        with np.errstate(all="ignore"):
            allowed = np.isfinite(value + scale + exposure) & (scale > 0) & (exposure >= 0)
            allowed &= (
                COUNTS.contains(value) & ((exposure > 0) | (value == 0))
                if self.is_count
                else rewards.allows(value)
            )
            if type(self.bound.reference.reward) is dist.BinomialProbs:
                allowed &= (value <= exposure) & (exposure % 1 == 0)
            count = np.where(scale == 0, 0, scale * exposure * (1 if rows.count is None else rows.count))
            mean = np.where(count > 0, value / exposure, 0 if rewards.values is None else rewards.values[0])
        return Rows(rows.arm, mean, count), allowed | (scale == 0)

    def statistics(self, units: Rows, n_arms: int, rewards: Rewards) -> Statistics:
        held = Statistics.of_rows(n_arms, units.arm, units.reward, rewards.categories, units.count)
        if type(self.bound.reference.reward) is dist.BinomialProbs:
            return replace(held, m2=held.total * (1 - held.mean))
        return replace(held, m2=held.total) if self.is_count else held


def separate_outcomes(bound: BoundModel) -> list[Part]:
    """Or a `NotConjugate` error, unless they share no latent and inputs only weigh their rows."""
    if bound.reference.other_observed:
        raise NotConjugate(f"the site {next(iter(bound.reference.other_observed))!r} is a factor")
    parts, latents = list[Part](), bound.reference.latents.keys()
    for name in bound.encoding.outcomes:
        own = for_outcome(bound, name)
        with blamed_on_model("while its form was being read"):
            found = dependence(own, *own.rows(3))
        for key, polynomials in found.likelihood.items():
            if (type(own.reference.reward), key) not in _MAY_READ_INPUTS and any(
                "context" in each.reads for each in polynomials
            ):
                raise NotConjugate(f"the distribution of {name!r} depends on an input or on another outcome")
        if any(each.reads & latents for each in [*found.scale, *found.likelihood.get("total_count", [])]):
            raise NotConjugate(f"a latent masks {name!r}, or sets its trials")
        read = {
            latent for each in itertools.chain(*found.likelihood.values()) for latent in each.reads & latents
        }
        has_worth = (
            name == "reward"
            if found.expected_reward is None
            else found.expected_reward.reads & latents <= read
        )
        for latent in reversed(latents):  # A prior reads only the latents before it.
            read |= (
                {parent for each in found.priors[latent] for parent in each.reads}
                if latent in read
                else set()
            )
        is_first_with_worth = has_worth and not any(part.has_worth for part in parts)
        parts.append(
            Part(name, own, frozenset(read), is_first_with_worth and not bound.encoding.needs_context)
        )
    for latent in latents:
        if len(readers := [repr(part.name) for part in parts if latent in part.latents]) != 1:
            raise NotConjugate(f"the latent {latent!r} belongs to {' and '.join(readers) or 'no outcome'}")
    return parts


def recognise_part(part: Part) -> Conjugate[Conjugacy]:
    n_arms = part.bound.n_arms
    if type(part.bound.reference.reward) is dist.Poisson and part.bound.is_contextual:
        # As a param, the inputs may have any value, and at each the rate must be a multiple of one latent.
        anywhere = replace(part, has_worth=False).plain(lambda usual: numpyro.param(_INPUTS, usual))
        recognise_mixture(sketch(anywhere, n_arms).with_given([_INPUTS]))
    return recognise_mixture(sketch(part.plain(), n_arms))


def joint_tracer(
    bound: BoundModel, conjugates: Mapping[str, Conjugate[Conjugacy]]
) -> Callable[[Parameters], Trace]:
    """From each outcome's parameters, named as `outcome/parameter`, and any "context", to the model there."""
    known = bound.with_given(bound.reference.latents)

    def trace(parameters: Parameters) -> Trace:
        point: dict[str, Array] = {}
        for name, conjugate in conjugates.items():
            own = {
                key.rpartition("/")[2]: value
                for key, value in parameters.items()
                if key.rpartition("/")[0] == name
            }
            point |= conjugate.trace(own).values
        found = known.trace(point, context=parameters.get("context"))
        return replace(found, expected_reward=found.worth(bound.values))

    return trace


def refusal_of_row(bound: BoundModel, row: Rows, where: str) -> ValueError | None:
    """What is wrong with one row's inputs or other outcomes, if the model does not allow them."""
    inputs = zip(bound.encoding.columns, np.asarray(row.context)[0], strict=False)
    shown = ", ".join(f"{each.name} = {value:g}" for each, value in inputs if each.kind is Kind.NUMBER)
    try:
        trace = bound.trace(bound.point, row.arm, context=row.context)
    except ValueError as error:
        return ValueError(f"The model does not allow the inputs {where} ({shown}): {error}")
    if (
        isinstance(trace.reward, dist.BinomialProbs | dist.BinomialLogits)
        and (row.reward > trace.reward.total_count).any()
    ):
        return ValueError(
            f"The reward {where} is {row.reward.item():g}, which is more than its trials ({shown})."
        )
    for name, outcome in trace.outcomes.items():
        if not np.isfinite(np.asarray(outcome.log_prob())).all():
            value = bound.encoding.values_of(name, row).item()
            fault = (
                "is missing, and no mask leaves it out"
                if np.isnan(value)
                else f"is {value:g}, which the model rules out"
            )
            return ValueError(f"The outcome {name!r} {where} {fault}.")
    return None
