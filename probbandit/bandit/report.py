"""What a bandit says of itself: in words, and whether its posterior can be trusted."""

import numpy as np

from probbandit import structure
from probbandit.arrays import differs_by_arm, map_leaves
from probbandit.bandit.conflict import PriorPredictiveBounds, rests_on_prior
from probbandit.bandit.state import State
from probbandit.engines import KeptRows, RewardMoments
from probbandit.families import Statistics
from probbandit.fitting.prior import arms_of
from probbandit.logs.features import count_features


def explain(state: State) -> str:
    engine, settings, rounding = state.engine, state.settings, ""
    lines = [f"Engine: {engine.name or 'none'}. {engine.reason}", *engine.describe()]
    if (features := settings.features) is not None:
        lines.append(f"Context: {', '.join(features.names or [count_features(features.size)])}.")
    if settings.binarize is not None:
        rounding = ", clipped to [{:g}, {:g}] and rounded at random to 0 or 1".format(*settings.binarize)
    lines.append(
        f"Rewards: {state.rewards.description}{rounding}{'; less is better' * bool(settings.minimize)}."
    )
    if engine.discount is not None:
        lines.append(
            f"Forgetting: each reward leaves {engine.discount:.8g} of the weight of those before it."
        )
    return "\n".join([*lines, f"Policy: {settings.policy}."])


def model_tells_arms_apart(state: State) -> bool:
    model = state.settings.model
    if model is None or state.analysis.has_alike_arms:
        return False
    return bool(arms_of(model)) or structure.tells_arms_apart(
        structure.sketch(model, len(state.arms), state.analysis.n_features)
    )


def tells_arms_apart(state: State) -> bool:
    """Whether the model or the policy has values that differ by arm."""
    return model_tells_arms_apart(state) or differs_by_arm(state.settings.policy)


def prior_conflict(state: State) -> str | None:
    """How the rewards conflict with the prior, if they do."""
    analysis, moments = state.analysis, None
    if state.settings.features is not None and state.n_rewards:
        moments = state.engine.reward_moments(np.random.default_rng(state.settings.seed), of_prior=True)
    if (bounds := analysis.bounds if moments is None else PriorPredictiveBounds.of(moments)) is None:
        return None
    return bounds.finding(
        _as_observed(state, moments),
        state.arms.labels,
        analysis.has_light_tails,
        analysis.transform is not None,
    )


def can_be_trusted(state: State) -> bool:
    """False if chains disagree, or if an arm in play has yet to overrule a contradicted prior."""
    if (fit := state.engine.fit()) is not None and not fit.diagnostics[0].chains_agree:
        return False
    moments = (
        state.engine.reward_moments(np.random.default_rng(state.settings.seed), of_prior=False)
        if prior_conflict(state)
        else None
    )
    return (
        moments is None
        or not rests_on_prior(_as_observed(state, moments), moments, state.analysis.has_light_tails)[
            ~state.retired
        ].any()
    )


def _as_observed(state: State, moments: RewardMoments | None) -> Statistics:
    """The rewards that go with these moments, as the likelihood sees them."""
    if moments is not None and moments.statistics is not None:
        return moments.statistics
    if state.analysis.transform is None:
        return map_leaves(lambda leaf: leaf[..., 0], state.engine.statistics)
    held = state.engine.observations
    if isinstance(held.detail, KeptRows):
        rows = held.detail.rows
        return Statistics.of_rows(len(state.arms), rows.arm, rows.reward, count=rows.count)
    return held.detail if isinstance(held.detail, Statistics) else held.statistics
