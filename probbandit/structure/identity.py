"""Recording a model as data, and telling whether another is the same one.

A signature is saved in users' files, so the way it is computed must not change within a format version.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from numpyro.distributions import biject_to

from probbandit.arrays import Array
from probbandit.checks import ModelError
from probbandit.models.ready_made import MAKERS, ReadyMade
from probbandit.structure.contract import blamed_on_model, sketch
from probbandit.structure.sites import Latent, Model, with_params

Size: TypeAlias = tuple[int, int | None]
"""The numbers of arms and of features with which a model is called."""


def describe_model(model: Model, size: Size, fitted: Mapping[str, Array]) -> dict[str, Any]:
    """`fitted` are the params whose values are saved beside it."""
    if isinstance(model, ReadyMade):
        return {"name": model.__name__, "arguments": model.arguments}
    return {"name": getattr(model, "__name__", "model"), "signature": _signature(model, size, fitted)}


def restore_model(
    saved: Mapping[str, Any], model: Model | None, size: Size, fitted: Mapping[str, Array], carry_over: bool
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
    check_values(model, size, fitted)
    if model is original or carry_over:
        return model
    before = saved["signature"] if original is None else _signature(original, size, fitted)
    if difference := _difference(before, _signature(model, size, fitted)):
        raise ModelError(
            f"The model is not the {saved['name']!r} that was saved: {difference}. To use what was saved "
            "with this model, pass carry_over=True."
        )
    return model


def check_values(model: Model, size: Size, fitted: Mapping[str, Array]) -> None:
    sites = sketch(model, *size).table.params
    for name, value in fitted.items():
        if name not in sites:
            raise ModelError(f"A value was saved for {name!r}, but the model has no param of that name.")
        if np.shape(value) not in (np.shape(sites[name].value), size[:1]):
            raise ModelError(
                f"The value of {name!r} has shape {np.shape(value)}, which does not suit the model."
            )
        with jax.enable_x64(True):
            if not (np.isfinite(value).all() and np.all(sites[name].constraint(value))):
                raise ModelError(
                    f"The value of {name!r} is {value}, outside its constraint, {sites[name].constraint}."
                )


def _wave(shape: tuple[int, ...], phase: float) -> Array:
    """Numbers with no special relation to each other, from no random generator that might change."""
    return np.sin(phase + 2.4 * np.arange(np.prod(shape, dtype=int))).reshape(shape)


def _inside(support: Any, shape: tuple[int, ...], phase: float) -> Array:
    transform = biject_to(support)
    return np.asarray(transform(_wave(tuple(transform.inverse_shape(shape)), phase)))


def _signature(model: Model, size: Size, fitted: Mapping[str, Array]) -> dict[str, list[Any]]:
    """For each site, its kind and a few numbers that any change to it would move."""
    declaration = sketch(model, *size)
    table, n_arms = declaration.table, declaration.n_arms
    phases = {name: 1.0 + index for index, name in enumerate(sorted([*table.latents, *fitted]))}

    def source(name: str, latent: Latent) -> Array:
        return _inside(latent.distribution.support, latent.shape, phases[name])

    def digest(kind: str, parts: Any) -> list[Any]:
        arrays = [np.nan_to_num(np.asarray(part, float), posinf=0, neginf=0) for part in parts]
        sums = [[(each * (2 + _wave(each.shape, 0.5))).sum(), abs(each).sum()] for each in arrays]
        return [kind, *np.nan_to_num(sums).tolist()]

    with jax.enable_x64(True), blamed_on_model("while it was being identified"), np.errstate(all="ignore"):
        # Arbitrary values stand in for the fitted ones, so that those can be edited.
        neutral = {
            name: _inside(table.params[name].constraint, np.shape(value), phases[name])
            for name, value in fitted.items()
            if name in table.params
        }
        arm, given = np.arange(n_arms), frozenset(table.latents)
        reward = arm % 2 if table.reward.support.is_discrete else 0.5 + 0.4 * _wave((n_arms,), 0)
        with with_params(neutral):
            run = declaration.run_from(source, given, arm, reward)
        sites = {
            name: digest(type(site.distribution).__name__, [site.log_density(run.values[name])])
            for name, site in (run.latents | run.other_observed).items()
        }
        # Unflattening drops NumPyro's check of the support, which the made-up rewards may fail.
        likelihood = jax.tree.map(lambda leaf: leaf, run.reward)
        log_prob = likelihood.log_prob(run.observed) * (1 if run.reward_scale is None else run.reward_scale)
        sites["reward"] = digest(type(likelihood).__name__, [log_prob, *run.moments(declaration.values)])
        if run.expected_reward is not None:
            sites["expected_reward"] = digest("deterministic", [run.expected_reward])
    return sites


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
