"""Recording a model as data, and telling whether another is the same one.

A signature is saved in users' files, so the way it is computed must not change within a format version.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions.constraints import Constraint

from probbandit.arrays import Array, Numbers, double_on_cpu
from probbandit.checks import ModelError
from probbandit.models.ready_made import MAKERS, ReadyMade
from probbandit.structure.bound_model import BoundModel, changed_model, inside_support
from probbandit.structure.contract import blamed_on_model, sketch
from probbandit.structure.program import Program
from probbandit.structure.sites import Latent, Model
from probbandit.structure.symmetry import parts_of
from probbandit.structure.tracing import with_params
from probbandit.structure.with_inputs import WithInputs

_MOST_SIGNED = 64
type Size = tuple[int, int | None]
"""The numbers of arms and of features with which a model is called."""


@dataclass(frozen=True)
class Imprint:
    """A model as it was when it was read, since a notebook may later rebind a variable that it uses."""

    digest: bytes
    """Of its traced program."""
    latents: dict[str, Array]
    parts: dict[str, list[Array]]
    """At those latents."""
    n_arms: int

    @classmethod
    def of(cls, bound: BoundModel) -> Self:
        known, (arm, reward) = (bound.with_given(bound.reference.latents), bound.rows(bound.n_arms))

        def parts(point: dict[str, Array], reward: Array, context: Array | None) -> object:
            trace = known.trace(point, np.arange(len(arm)), reward, context)
            return parts_of(trace), trace.observed

        digest = Program.of(parts, known.point, reward, known.context).digest
        return cls(digest, known.point, jax.tree.map(np.array, parts_of(bound.reference)), bound.n_arms)

    def require_unchanged(self, model: Model, size: Size) -> None:
        with suppress(ModelError):
            if self.of(sketch(model, *size)).digest == self.digest:
                return
        raise changed_model()

    def differing_site(self, grown: BoundModel) -> str | None:
        """The first at which a model of these arms, and perhaps of more, treats them otherwise."""
        known = grown.with_given(grown.reference.latents)
        for name in self.latents.keys() ^ known.point.keys():
            return name
        for name, value in self.latents.items():
            try:
                known.point[name][tuple(map(slice, value.shape))] = value
            except IndexError, ValueError:
                return name
        with blamed_on_model("at the latents of the model before it"):
            parts = parts_of(known.trace(known.point))
        for name in {**self.parts, **parts}:
            before, now = self.parts.get(name), parts.get(name)
            if before is None or now is None or len(before) != len(now):
                return name.partition(": ")[0]
            if not all(
                _starts_with(new, old, grown.n_arms, self.n_arms)
                for new, old in zip(now, before, strict=True)
            ):
                return name.partition(": ")[0]
        return None


def _starts_with(new: Array, old: Array, n_arms: int, n_before: int) -> bool:
    """Whether they are equal but for the new arms."""
    new, old = np.broadcast_arrays(new, old) if np.ndim(new) == 0 else (np.asarray(new), old)
    before = (*[1] * new.ndim, *old.shape)[-new.ndim :] if new.ndim else ()
    kept = [
        slice(n_before if size == n_arms != was else size)
        for size, was in zip(new.shape, before, strict=True)
    ]
    with suppress(ValueError):
        slack = 1e-12 * np.nanmax(np.abs(1.0 * old), initial=0)
        return np.allclose(new[tuple(kept)], old, 1e-6, slack, equal_nan=True)
    return False


def describe_model(model: Model, size: Size, fitted: Mapping[str, Numbers]) -> dict[str, Any]:
    """`fitted` are the params whose values are saved beside it."""
    if isinstance(declared := model.model if isinstance(model, WithInputs) else model, ReadyMade):
        return {"name": declared.__name__, "arguments": declared.arguments}
    return {"name": getattr(model, "__name__", "model"), "signature": _signature(model, size, fitted)}


def restore_model(
    saved: Mapping[str, Any],
    model: Model | None,
    specimen: Callable[[Model], Model],
    size: Size,
    fitted: Mapping[str, Numbers],
    carry_over: bool,
) -> Model:
    """The model to use with what was saved, which must be the same one unless `carry_over`."""
    original = MAKERS[saved["name"]](**saved["arguments"]) if "arguments" in saved else None
    if model is None:
        if original is None:
            raise ModelError(
                f"This was saved with the custom model {saved['name']!r}, and files hold no code. "
                "Pass that model again, as model=."
            )
        model = original
    check_values(example := specimen(model), size, fitted)
    if model is original or carry_over:
        return model
    before = saved["signature"] if original is None else _signature(specimen(original), size, fitted)
    if difference := _difference(before, _signature(example, size, fitted)):
        raise ModelError(
            f"The model is not the {saved['name']!r} that was saved: {difference}. To use what was saved "
            "with this model, pass carry_over=True."
        )
    return model


def check_values(model: Model, size: Size, fitted: Mapping[str, Numbers]) -> None:
    sites = sketch(model, *size).reference.params
    for name, value in fitted.items():
        if name not in sites:
            raise ModelError(f"A value was saved for {name!r}, but the model has no param of that name.")
        if np.shape(value) not in (np.shape(sites[name].value), size[:1]):
            shape = np.shape(value)
            raise ModelError(f"The value of {name!r} has shape {shape}, which does not suit the model.")
        constraint = sites[name].constraint
        with double_on_cpu():
            if not (np.isfinite(np.asarray(value)).all() and np.all(constraint(value))):
                shown = np.array2string(np.asarray(value), formatter={"all": "{:g}".format})
                raise ModelError(f"The value of {name!r} is {shown}, outside its constraint, {constraint}.")


def _wave(shape: tuple[int, ...], phase: float) -> Array:
    """Numbers with no special relation to each other, from no random generator that might change."""
    return np.sin(phase + 2.4 * np.arange(np.prod(shape, dtype=int))).reshape(shape)


def _inside(support: Constraint, shape: tuple[int, ...], phase: float) -> Array:
    return inside_support(support, shape, lambda free: _wave(free, phase))


def _signature(model: Model, size: Size, fitted: Mapping[str, Numbers]) -> dict[str, list[Any]]:
    """For each site, its kind and a few numbers that any change to it would move."""
    if isinstance(model, WithInputs) and model.encoding.arm_kinds and size[0] > _MOST_SIGNED:
        with suppress(
            ModelError
        ):  # Their features tell the arms apart, so a growing catalogue compiles this once.
            return _signature(model, (_MOST_SIGNED, size[1]), fitted)
    bound = sketch(model, *size)
    reference, n_arms = bound.reference, bound.n_arms
    phases = {name: 1.0 + index for index, name in enumerate(sorted([*reference.latents, *fitted]))}

    def source(name: str, latent: Latent, free: dict[str, Array]) -> Array:
        return (
            np.full(latent.shape, latent.states(name)[-1])
            if latent.is_discrete
            else jnp.asarray(latent.transform(free[name]))
        )

    def digest(kind: str, parts: list[Array]) -> list[Any]:
        arrays = [np.nan_to_num(np.asarray(part, float), posinf=0, neginf=0) for part in parts]
        sums = [[(each * (2 + _wave(each.shape, 0.5))).sum(), abs(each).sum()] for each in arrays]
        return [kind, *np.nan_to_num(sums).tolist()]

    def parts(point: dict[str, Array]) -> dict[str, list[Array]]:
        arm = np.arange(n_arms)
        reward = arm % 2 if reference.reward.support.is_discrete else 0.5 + 0.4 * _wave((n_arms,), 0)
        with with_params(neutral):
            trace = bound.trace_from(
                lambda name, latent: source(name, latent, point), frozenset(point), arm, reward
            )
        sites = {
            name: (site.distribution, [site.log_density(trace.values[name])])
            for name, site in trace.sites.items()
        }
        # Unflattening drops NumPyro's check of the support, which the made-up rewards may fail.
        likelihood = jax.tree.map(lambda leaf: leaf, trace.reward)
        scale = 1 if trace.reward_scale is None else trace.reward_scale
        sites["reward"] = (
            likelihood,
            [likelihood.log_prob(trace.observed) * scale, *trace.moments(bound.values)],
        )
        sites |= {
            name: (outcome.distribution, [outcome.log_prob()]) for name, outcome in trace.outcomes.items()
        }
        kinds.update({name: type(distribution).__name__ for name, (distribution, _) in sites.items()})
        if trace.expected_reward is not None:
            kinds["expected_reward"], sites["expected_reward"] = (
                "deterministic",
                (None, [trace.expected_reward]),
            )
        return {name: own for name, (_, own) in sites.items()}

    kinds: dict[str, str] = {}
    with double_on_cpu(), blamed_on_model("while it was being identified"), np.errstate(all="ignore"):
        # Arbitrary values stand in for the fitted ones, so that those can be edited.
        neutral = {
            name: _inside(reference.params[name].constraint, np.shape(value), phases[name])
            for name, value in fitted.items()
            if name in reference.params
        }
        free = {
            name: _wave(latent.unconstrained_shape, phases[name])
            for name, latent in reference.latents.items()
        }
        # One compilation takes a fraction of the time that one for each operation would.
        found = _run(Program.of(parts, free), free)
        return {name: digest(kind, found[name]) for name, kind in kinds.items()}


@jax.jit
def _run(program: Program, inputs: object) -> Any:
    return program(inputs)


def _difference(before: Mapping[str, list[Any]], now: Mapping[str, list[Any]]) -> str | None:
    for name in {**before, **now}:
        if name not in before or name not in now:
            return f"it has {'a new' if name in now else 'no'} site {name!r}"
        (kind, *numbers), (new_kind, *new_numbers) = before[name], now[name]
        if kind != new_kind:
            return f"its {name!r} is {new_kind}, not {kind}"
        for (total, scale), (new_total, _) in zip(numbers, new_numbers, strict=True):
            if abs(total - new_total) > 1e-6 * scale:
                return f"the numbers in its site {name!r} differ"
    return None
