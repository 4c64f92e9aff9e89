"""Joining rewards to their decisions, so that each counts once."""

import json
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, Self
from uuid import UUID

from probbandit.checks import suggestion
from probbandit.experiment import clock
from probbandit.experiment.admission import Admission, Outcomes, identifier
from probbandit.experiment.answers import Conflict, NotFound
from probbandit.experiment.records import Assignment, Event, Records
from probbandit.experiment.schema import NEVER, NO_EVENT, UNSEALED

type Status = Literal["counted", "repeated", "late"]

MAX_REWARDS = 1000
MAX_EVENTS = 1000
"""Of one decision."""
_FIELDS = "decision_id", "key", "reward", "event_id"


class Claim(NamedTuple):
    """A reward as it was sent."""

    target: UUID | str
    """A decision's id, or else its key."""
    event: str
    reward: object

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        if not isinstance(given, Mapping):
            raise TypeError(f"Each reward must be a dict of {', '.join(_FIELDS)}, not {reprlib.repr(given)}.")
        for name in given.keys() - _FIELDS:
            raise ValueError(f"A reward has no field {name!r}. {suggestion(name, _FIELDS)}")
        decision_id, key, reward, event = map(given.get, _FIELDS)
        if (decision_id is None) == (key is None):
            raise ValueError("A reward needs either a decision_id or a key, and not both.")
        try:
            target = identifier("key", key) if decision_id is None else UUID(str(decision_id))
        except ValueError:
            if decision_id is None:
                raise
            raise NotFound(
                f"{reprlib.repr(decision_id)} is not the id of a decision. If it is a key, send it as one."
            ) from None
        return cls(target, NO_EVENT if event is None else identifier("event_id", event), reward)

    def __str__(self) -> str:
        return (
            f"the key {self.target!r}" if isinstance(self.target, str) else f"the decision {self.target.hex}"
        )


class OutOfDate(Exception):
    """The experiment has a model or an arm that this process has yet to read."""


def add_rewards(records: Records, admission: Admission, generation: int, claims: list[Claim]) -> list[Status]:
    def judge(
        found: list[Assignment], past: list[Event], current: int
    ) -> tuple[list[Event], dict[UUID, int], list[Status]]:
        if found and (current != generation or max(each.arm for each in found) >= len(admission.origin.arms)):
            raise OutOfDate
        ledger = _Ledger(admission, found, past)
        statuses = list(map(ledger.add, claims))
        ledger.require_totals_allowed()
        final = {own.decision: own.received_at if own.event == NO_EVENT else NEVER for own in ledger.new}
        return ledger.new, {} if records.clock.window else final, statuses

    ids = [claim.target for claim in claims if isinstance(claim.target, UUID)]
    return records.add_events(ids, [claim.target for claim in claims if isinstance(claim.target, str)], judge)


def parsed(value: Any, reward: str) -> Outcomes:
    """One outcome alone is stored as a number, so that it suits a model with any name for it."""
    return value if isinstance(value, dict) else {reward: value}


def total(events: Iterable[Outcomes]) -> Outcomes:
    summed = Counter[str]()
    for outcomes in events:
        summed.update(outcomes)
    return dict(summed)


class _Ledger:
    """The events of some decisions that are held still."""

    def __init__(self, admission: Admission, found: list[Assignment], past: list[Event]) -> None:
        self._admission, self._now = admission, clock.now()
        self._decisions = {target: each for each in found for target in (each.id, each.key)}
        self._events: dict[UUID, dict[str, Event]] = {each.id: {} for each in found}
        for event in past:
            self._events[event.decision][event.event] = event
        self._changed: dict[UUID, Claim] = {}
        self.new: list[Event] = []

    def add(self, claim: Claim) -> Status:
        if (decision := self._decisions.get(claim.target)) is None:
            raise NotFound(f"The experiment has no record of {claim}.")
        try:
            outcomes = self._admission.outcomes(claim.reward)
        except (TypeError, ValueError) as error:
            raise type(error)(f"The reward for {claim} is refused. {error}") from None
        events, encoding = self._events[decision.id], self._admission.origin.settings.encoding
        value = json.dumps(outcomes if len(encoding.outcomes) > 1 else outcomes[encoding.reward])
        if (known := events.get(claim.event)) is not None:
            if self._outcomes(known) == outcomes:
                return "repeated"
            advice = "If they are to add up, give each its own event_id."
            raise Conflict(
                f"The reward for {claim} is {known.value} already, and cannot be {value}. {advice}"
            )
        if events and NO_EVENT in (claim.event, *events):
            raise Conflict(
                f"There would be rewards for {claim} both with and without an event_id. One without is the "
                "decision's whole reward, so give every one an event_id if they are to add up."
            )
        if len(events) >= MAX_EVENTS:
            raise ValueError(f"There are {MAX_EVENTS:,} rewards for {claim} already, which is the limit.")
        is_late = decision.batch != UNSEALED or (decision.final_at or self._now) < self._now
        events[claim.event] = Event(decision.id, claim.event, value, self._now, is_late)
        self.new.append(events[claim.event])
        if not is_late:
            self._changed[decision.id] = claim
        return "late" if is_late else "counted"

    def require_totals_allowed(self) -> None:
        decisions, claims = [self._decisions[own] for own in self._changed], list(self._changed.values())
        events = [[own for own in self._events[each.id].values() if not own.is_late] for each in decisions]
        self._admission.require_allowed(
            [each.arm for each in decisions],
            [json.loads(each.context or "{}") for each in decisions],
            [total(map(self._outcomes, own)) for own in events],
            lambda at: f"for {claims[at]}" + ", with all its events added up," * (len(events[at]) > 1),
        )

    def _outcomes(self, event: Event) -> Outcomes:
        return parsed(json.loads(event.value), self._admission.origin.settings.encoding.reward)
