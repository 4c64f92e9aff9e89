"""Adding arms, without changing what is believed of the others."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from probbandit.bandit import report
from probbandit.bandit.state import State, agreed, require_whole
from probbandit.checks import ModelError
from probbandit.fitting.adapting import applied, with_values_of
from probbandit.fitting.prior import Prior
from probbandit.logs.arm_features import ArmFeatures, as_frame
from probbandit.logs.levels import in_order
from probbandit.structure import Model, encoding_for, sketch
from probbandit.structure.identity import Imprint


def with_arms(
    state: State, labels: list[Hashable], arm_features: object, model: Model | None, carry_over: bool
) -> State:
    arms, old, encoding = state.arms, state.settings.model, state.settings.encoding
    is_back = (
        np.isin(range(len(arms)), [arms.index(label) for label in labels if label in arms]) & state.retired
    )
    new = [label for label in labels if not (label in arms and is_back[arms.index(label)])]
    state, arms = state.restarted(retired=state.retired & ~is_back), arms.with_arms(new)
    if model is not None:
        model = with_values_of(model, old, len(arms), encoding) if isinstance(old, Prior) else model
        known = replace(encoding, features=agreed(encoding.features, model).features, sizes={})
        known = replace(known, levels={name: in_order(own) for name, own in known.levels.items()})
        encoding = encoding_for(model, len(arms), known, arm_features, settled=state.arms.labels)
    elif arm_features is not None:
        if encoding.arm_features is None:
            raise ValueError("arm_features were given, but the model has no input with a value for each arm.")
        given = ArmFeatures.of(as_frame(arm_features, encoding.arm_kinds), encoding.arm_kinds)
        encoding = replace(encoding, arm_features=encoding.arm_features.joined(given, state.arms.labels))
    if model is None:
        if not new:
            return replace(state, settings=replace(state.settings, encoding=encoding))
        state.analysis.require_unchanged()
        if not encoding.arm_kinds and report.model_tells_arms_apart(state):
            raise ModelError(
                "The model has values that differ by arm, so it has none for a new one. Pass a model "
                f"for all {len(arms)} arms: add_arm(label, model=...). Or make those values arm_features."
            )
    if model is not None and carry_over:
        require_whole(state.segments)
    grown = state.for_model(replace(state.settings, model=model or old, encoding=encoding), arms)
    if (
        old is not None
        and not carry_over
        and (model is not None or state.analysis.imprint)
        and (site := _changed_site(state, grown))
    ):
        what = ", ".join(map(repr, labels[:3])) + ", ..." * (len(labels) > 3)
        raise ModelError(
            f"Adding {what} would change the model of the other arms, at the site {site!r}. Values by arm "
            "must stay in their order, with the new ones last, and features must be scaled by constants. "
            "If you mean to change it, pass carry_over=True."
        )
    return grown


def _changed_site(state: State, grown: State) -> str | None:
    before, after, old = state.settings.encoding, grown.settings.encoding, state.settings.model
    assert old is not None
    assert grown.analysis.model is not None
    imprint, n_features = state.analysis.imprint, state.analysis.n_features
    if imprint is None or (before.levels, before.sizes) != (after.levels, after.sizes):
        # The old arms are compared under the same codes.
        levels = {name: after.levels.get(name, own) for name, own in before.levels.items()}
        own = applied(old, replace(before, levels=levels, sizes=after.sizes), state.arms.labels)
        imprint = Imprint.of(sketch(own, len(state.arms), n_features))
    return imprint.differing_site(sketch(grown.analysis.model, len(grown.arms), n_features))
