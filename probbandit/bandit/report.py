"""What a bandit says of itself: in words, and whether its posterior can be trusted."""

import numpy as np

from probbandit import structure
from probbandit.arrays import NumpyArray, differs_by_arm, map_leaves
from probbandit.bandit.conflict import PriorPredictiveBounds, rests_on_prior
from probbandit.bandit.state import State
from probbandit.engines import KeptRows, RewardMoments
from probbandit.families import Statistics
from probbandit.fitting.prior import arms_of
from probbandit.logs import Encoding
from probbandit.logs.features import count_features


def explain(state: State) -> str:
    engine, settings, rounding = state.engine, state.settings, ""
    lines = [f"Engine: {engine.name or 'none'}. {engine.reason}", *engine.describe()]
    lines += _describe_columns(settings.encoding)
    if settings.binarize is not None:
        rounding = ", clipped to [{:g}, {:g}] and rounded at random to 0 or 1".format(*settings.binarize)
    lines.append(
        f"Rewards: {state.rewards.description}{rounding}{'; less is better' * bool(settings.minimize)}."
    )
    if engine.discount is not None:
        lines.append(
            f"Forgetting: each reward leaves {engine.discount:.8g} of the weight of those before it."
        )
    lines.append(f"Policy: {settings.policy}.")
    if finding := drift(state):
        lines.append(f"Drift: {finding}")
    return "\n".join(lines)


def _describe_columns(encoding: Encoding) -> list[str]:
    def listed(names: list[str]) -> str:
        counts = {
            each.name: len(encoding.levels.get(each.name, ())) for each in encoding.inputs if each.counter
        }
        return ", ".join(
            f"{name} ({counts[name]:,} level{'s' * (counts[name] != 1)})" if name in counts else name
            for name in names
        )

    features = encoding.features
    parts = {
        "Context": features and ", ".join(features.names or [count_features(features.size)]),
        "Inputs needed to decide": listed(encoding.names(use="deciding")),
        "Inputs needed only to learn": listed(encoding.names(use="learning")),
        "Exposures, which are 1 in a decision unless they are given": listed(encoding.names(use="exposure")),
        "Arm features": listed(encoding.names(source="arm")),
        "Outcomes": ", ".join(encoding.outcomes) * (encoding.outcomes != ("reward",)),
    }
    return [f"{title}: {text}." for title, text in parts.items() if text]


def model_tells_arms_apart(state: State) -> bool:
    """Otherwise than by their features."""
    model = state.settings.model
    if model is None or state.analysis.has_alike_arms:
        return False
    own = state.analysis.model or model
    return bool(arms_of(model)) or structure.tells_alike_arms_apart(
        own, len(state.arms), state.analysis.n_features
    )


def tells_arms_apart(state: State) -> bool:
    """Whether the model or the policy has values that differ by arm."""
    return model_tells_arms_apart(state) or differs_by_arm(state.settings.policy)


def prior_conflict(state: State) -> str | None:
    """How the rewards conflict with the prior, if they do."""
    analysis, labels = state.analysis, state.arms.labels
    if analysis.bounds is not None:
        return analysis.bounds.finding(
            _as_observed(state, None), labels, analysis.has_light_tails, _subject(state, "reward")
        )
    for moments in _moments(state, of_prior=True) if state.n_rewards else []:
        bounds, held = PriorPredictiveBounds.of(moments), _as_observed(state, moments)
        if finding := bounds.finding(
            held, labels, _has_light_tails(state, moments), _subject(state, moments.outcome)
        ):
            return finding
    return None


def drift(state: State, available: NumpyArray | None = None) -> str | None:
    """How change over time biases the comparison of these arms, or of those in play, if it does."""
    if not state.watches_drift or (found := state.timeline.drift) is None:
        return None
    available = ~state.retired if available is None else available
    finding = found.finding(state.arms.labels, available, state.engine.rewards)
    return finding and (
        f"{finding} This bandit's rewards have no periods, so make a new one and give it the whole log with "
        "update_many. While the bias lasts, should_stop() is false."
    )


def reasons_for_distrust(state: State, available: NumpyArray) -> list[str]:
    """In words, why the posterior of these arms is no ground for stopping."""
    reasons = [drift(state, available)]
    if (fit := state.engine.fit()) is not None and not (health := fit.diagnostics[0]).chains_agree:
        reasons.append(f"MCMC's chains disagree ({health}). {health.advice()}")
    if (conflict := prior_conflict(state)) and _rests_on_prior(state)[available].any():
        reasons.append(conflict)
    return [reason for reason in reasons if reason]


def can_be_trusted(state: State, available: NumpyArray) -> bool:
    return not reasons_for_distrust(state, available)


def _rests_on_prior(state: State) -> NumpyArray:
    """Whether each arm has yet to overrule it, in any outcome."""
    rests = np.zeros(len(state.arms), bool)
    for moments in _moments(state, of_prior=False):
        rests |= rests_on_prior(_as_observed(state, moments), moments, _has_light_tails(state, moments))
    return rests


def _moments(state: State, of_prior: bool) -> list[RewardMoments]:
    return state.engine.outcome_moments(np.random.default_rng(state.settings.seed), of_prior)


def _has_light_tails(state: State, moments: RewardMoments) -> bool:
    return state.analysis.has_light_tails if moments.has_light_tails is None else moments.has_light_tails


def _subject(state: State, outcome: str) -> str:
    if outcome != "reward":
        return f"values of {outcome!r}"
    return "rewards" if state.analysis.transform is None else "transformed rewards"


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
