"""Giving a model, with any values that were fitted to it, to other arms, levels or declarations."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from probbandit.fitting.prior import Prior, arms_of, call_size, specimen, unwrapped
from probbandit.logs import Encoding
from probbandit.logs.levels import recoded
from probbandit.models.ready_made import ReadyMade
from probbandit.structure import (
    Model,
    WithInputs,
    sketch,
)
from probbandit.structure.identity import check_values


def with_model(prior: Prior, model: Model) -> Prior:
    """The same values for another model that has those params. The evidence was the first one's."""
    facts = {name: getattr(prior, name) for name in ("method", "approximation", "arms", "n_arms")}
    return Prior(model, prior.params, errors=prior._errors, encoding=prior._encoding, **facts)


def for_arms(model: Model, labels: list[Hashable]) -> Model:
    """With the values that have labels put in this order. It is an error if they are for other arms."""
    if not isinstance(model, Prior):
        return model.for_arms(labels) if isinstance(model, ReadyMade) else model
    if model.arms is not None and list(map(str, model.arms)) != list(map(str, labels)):
        raise ValueError(f"The prior has values by arm, fitted for the arms {model.arms} in that order.")
    if model.arms is not None or arms_of(model) in (None, labels):
        return model
    ordered = Prior(
        model,
        {},
        arms=labels,
        errors=model._errors,
        log_evidence=model.log_evidence,
        method=model.method,
        approximation=model.approximation,
    )
    ordered.arms = None
    return ordered


def with_values_of(model: Model, fitted: Prior, n_arms: int, known: Encoding) -> Model:
    """A model that has no values of its own gets those that were fitted to another, where it has such params.

    Where a param has a value for each arm, a new arm's is the one that the model declares.
    """
    if isinstance(model, Prior) or not fitted.params:
        return model
    known = replace(
        known, features=fitted._encoding.features or known.features, levels=fitted._encoding.levels
    )
    example, size = specimen(model, n_arms, known), call_size(n_arms, known)
    sites = sketch(example, *size).reference.params
    kept = {name: np.array(value, float) for name, value in fitted.params.items() if name in sites}
    for name, value in kept.items():
        if (
            value.ndim
            and len(value) < n_arms
            and name not in fitted._axes
            and np.shape(sites[name].value)[:1] == (n_arms,)
        ):
            kept[name] = np.concatenate([value, np.asarray(sites[name].value)[len(value) :]])
    check_values(example, size, kept)
    return Prior(model, kept, n_arms=n_arms, encoding=fitted._encoding, axes=fitted._axes) if kept else model


def applied(model: Model, encoding: Encoding, labels: list[Hashable]) -> Model:
    """The model as engines call it, for these arms. Values that were fitted to levels follow them."""
    require_like_indicators(model, encoding)
    if encoding.is_plain:
        return model
    values = None
    if encoding.arm_features is not None:
        found = encoding.arm_features.of_arms(labels, encoding.arm_kinds)
        values = {each.name: encoding.column(each, found) for each in encoding.inputs if each.source == "arm"}
    function, params = unwrapped(model)
    if isinstance(model, Prior) and model._axes:
        declared = sketch(WithInputs(function, encoding, values), len(labels)).reference.params
        for name in model._axes.keys() & params.keys():
            fitted, params[name] = np.asarray(params[name]), (whole := np.array(declared[name].value, float))
            places = [
                np.arange(size)
                if own is None
                else recoded(np.arange(size), model._encoding.levels[own], encoding.levels[own])
                for own, size in zip(model._axes[name], fitted.shape, strict=True)
            ]
            whole[np.ix_(*places)] = fitted
    return WithInputs(function, encoding, values, params=params)


def takes_text(model: Model | None) -> bool:
    """Whether indicators may stand in for its features, as they may where all are treated alike."""
    return bool(getattr(model, "is_ready_made", False))


def require_like_indicators(model: Model, encoding: Encoding) -> None:
    """Indicators come and go, and follow the numbers, so values by position would reach the wrong ones."""
    names = getattr(unwrapped(model)[0], "given_by_feature", None)
    if names and encoding.features and encoding.features.indicators:
        raise ValueError(
            f"{names[0]} has a value for each feature, but {encoding.features.indicators[0][0]!r} "
            f"is text or has gaps, and so has several slopes. Scale the numeric features alike and give one "
            f"{names[0]} for all, or leave it to pb.fit_prior."
        )


def name_of(model: Model) -> str:
    return str(getattr(unwrapped(model)[0], "__name__", "the model"))
