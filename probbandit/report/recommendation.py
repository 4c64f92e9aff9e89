"""What to do, in one sentence that claims no more than the posterior does."""

from typing import Any, Literal, NamedTuple

import numpy as np

from probbandit.report.results import Results
from probbandit.report.wording import Units, chance, counted, quoted

_SURE = 0.95


class Recommendation(NamedTuple):
    kind: Literal["decided", "waiting", "doubtful"]
    title: str
    sentence: str


def recommend(results: Results) -> Recommendation:
    in_play = results.ranked[~results.ranked["retired"]]
    leader = in_play.iloc[0]
    name = quoted(leader["label"])
    if len(in_play) == 1:
        return Recommendation(
            "waiting", "Nothing to compare", f"{name} is the only arm in play, so there is nothing to choose."
        )
    if not in_play["n"].any():
        return Recommendation(
            "waiting", "No results yet", "No arm in play has any results yet, so keep the test running."
        )
    if not results.is_trusted:
        return Recommendation(
            "doubtful",
            "Do not decide yet",
            "The figures on this page cannot be trusted, so do not pick a winner until someone has looked "
            "into the failed checks below.",
        )
    if results.is_averaged:
        return _by_context(results, leader)
    found = _from_posterior(results, in_play)
    if found.kind == "decided" and results.findings:
        sure = chance(leader["prob_best"])
        return Recommendation(
            "doubtful",
            "Check before you decide",
            f"{name} is ahead, and its chance of being the best is put at {sure}, but a check failed, so "
            "have that looked into before you act.",
        )
    return found


def _by_context(results: Results, leader: Any) -> Recommendation:
    sentence = "The best arm may depend on the context, so keep letting the bandit choose"
    if "weight" in leader:
        share = chance(leader["weight"])
        sentence += f"; it picks {quoted(leader['label'])} most often, for {share} of the traffic"
    return Recommendation("doubtful" if results.findings else "waiting", "It depends", f"{sentence}.")


def _from_posterior(results: Results, in_play: Any) -> Recommendation:
    leader = in_play.iloc[0]
    name, sure = quoted(leader["label"]), f"its chance of being the best is {chance(leader['prob_best'])}"
    if not leader["n"]:
        untried = counted(int((in_play["n"] == 0).sum()), "arm")
        return _too_early(f"there are no results yet for {untried}")
    if leader["prob_best"] >= _SURE:
        verb = "Keep" if leader.name == results.control else "Choose"
        return Recommendation("decided", "A clear winner", f"{verb} {name}: {sure}{_lift(results, leader)}.")
    loss = in_play["expected_loss"]
    if np.isfinite(in_play["sd"]).all() and loss.min() <= results.negligible_loss:
        equals = in_play[loss <= results.negligible_loss]
        if len(equals) == 1:
            safest = equals.iloc[0]
            return Recommendation(
                "decided",
                "A safe choice",
                f"You can choose {quoted(safest['label'])}: it may not be the best (its chance is "
                f"{chance(safest['prob_best'])}), but you can expect to give up {_loss(results, equals)}.",
            )
        return Recommendation(
            "decided",
            "No real difference",
            f"There is no real difference between {_group(equals, in_play)}: whichever you choose, you can "
            f"expect to give up {_loss(results, equals)}.",
        )
    if chance(leader["prob_best"]) == chance(in_play["prob_best"].iloc[1]):
        return _too_early("no arm is ahead of all the others")
    return _too_early(f"{name} is ahead, but {sure}")


def _too_early(reason: str) -> Recommendation:
    return Recommendation("waiting", "Keep the test running", f"It is too early to say: {reason}.")


def _group(equals: Any, in_play: Any) -> str:
    if len(equals) == len(in_play):
        return "the arms"
    if len(equals) > 3:
        return f"{quoted(equals['label'].iloc[0])} and {counted(len(equals) - 1, 'other leading arm')}"
    *others, last = map(quoted, equals["label"])
    return f"{', '.join(others)} and {last}"


def _loss(results: Results, arms: Any) -> str:
    """Against the arm that is truly the best."""
    loss, size = arms["expected_loss"].max(), arms["mean"].abs().min()
    is_share = (arms["lower"] * arms["upper"] > 0).all()
    amount = Units.resolving(value := loss / size if is_share else loss, is_share, digits=1)(value)
    return f"only about {amount} {'of the' if is_share else 'in'} expected reward"


def _lift(results: Results, leader: Any) -> str:
    if results.control in (None, leader.name):
        return ""
    side, control = "above" if leader["lift"] > 0 else "below", results.table["label"][results.control]
    if relative := results.relative_units:
        size = relative(abs(leader["relative_lift"]))
    else:
        size = results.units.difference(abs(leader["lift"]), signed=False)
    is_known = np.isfinite(leader["lift"])
    return f", and its expected reward is about {size} {side} that of {quoted(control)}" * bool(is_known)
