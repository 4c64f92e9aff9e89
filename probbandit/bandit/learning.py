"""What changes a bandit: rewards, and arms that come and go."""

import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from probbandit.bandit.base import NO_CONTEXT, Base
from probbandit.bandit.binding import suited
from probbandit.bandit.conflict import PriorConflictWarning
from probbandit.bandit.running import Running
from probbandit.checks import ModelError
from probbandit.fitting import Prior
from probbandit.fitting.prior import arms_of, with_values_of
from probbandit.logs import as_log
from probbandit.saving import encode_label
from probbandit.structure import Model, sketch
from probbandit.structure.identity import Imprint


class Learning(Base):
    def update(self, arm: Hashable, reward: float, *, context: Any = None) -> None:
        """Learn from one reward."""
        self._lock.acquire()
        try:
            running, row = self._running, None
            if context is not None or not running.is_plain:
                running, row = self._situated(context)
            index, memory, category = running.arms.index(arm), running.memory, None
            given = reward = running.rewards.number(reward, arm)
            if not running.is_plain:
                reward, category = running.prepare(index, reward, row)
            statistics = memory.ledger.add(index, reward, category)
            memory.n_rewards += 1
            memory.fingerprints.recent += index, given
            if running.lookahead is not None:
                running.lookahead.arm_changed(index, statistics)
            elif waiting := memory.pending.item(index):
                memory.pending[index] = left = waiting - 1 if waiting > 1 else 0
                memory.n_pending += left - waiting
            if memory.n_rewards < running.next_check and running.usual_low <= given <= running.usual_high:
                return
            conflict = running.conflict(given)
        finally:
            self._lock.release()
        self._warn_once(conflict)

    def update_many(self, log: Any, *, context: Any = None, batch_id: Hashable | None = None) -> bool:
        """Learn from a `Log`, or a source with the default column names. It is all or nothing.

        A batch whose `batch_id` has been seen before is not applied again, and then the result is False.
        `context` is as for `read_log`; by default it is the columns that are named as the bandit's features.
        """
        batch_id = batch_id.item() if isinstance(batch_id, np.generic) else batch_id
        encode_label(batch_id)  # An id that cannot be saved would stop every later save.
        if batch_id in self._running.memory.batch_ids:
            return False
        if context is not None and self.features is None:
            raise ValueError(NO_CONTEXT)
        log = as_log(log, context, self.expected_features())
        with self._lock:
            running = self._running
            if batch_id in running.memory.batch_ids:
                return False
            if running.features is not None and len(log):
                running = suited(running, log.contexts)
            running.learn(log)
            self._running = running
            if batch_id is not None and log.statistics.count.any():  # An empty file may be yet to be written.
                running.memory.batch_ids[batch_id] = None
            conflict = running.conflict()
        self._warn_once(conflict)
        return True

    def add_arm(self, label: Hashable, *, model: Model | None = None, carry_over: bool = False) -> None:
        """Add an arm, or bring back a retired one. A new arm starts from the prior, or from its hierarchy.

        Args:
            model: The model for all the arms, with the new one last. Needed if values differ by arm. It gets
                any values that were fitted to the present one.
            carry_over: Go ahead even though the other arms' priors would change.
        """
        with self._lock:
            running = self._running
            blueprint, old = running.blueprint(), running.settings.model
            if label in running.arms and running.memory.retired[running.arms.index(label)]:
                blueprint.history.retired[running.arms.index(label)] = False
                if model is None:
                    self._running = Running(blueprint, running.reading)
                    return
            else:
                blueprint = replace(
                    blueprint, arms=running.arms.with_arm(label), history=blueprint.history.with_new_arm()
                )
            n_arms, n_features = len(blueprint.arms), running.reading.n_features
            if model is not None:
                if isinstance(old, Prior):
                    model = with_values_of(model, old.params, (n_arms, n_features), old.features)
                blueprint = replace(blueprint, settings=replace(blueprint.settings, model=model))
            elif old is not None:
                running.reading.require_unchanged(old, len(running.arms))
                if arms_of(old) or running.reading.tells_arms_apart():
                    raise ModelError(
                        "The model has values that differ by arm, so it has none for a new one. Pass a model "
                        f"for all {n_arms} arms: add_arm(label, model=...)."
                    )
            grown = Running(blueprint)
            if old is not None and not carry_over and (model is not None or running.reading.imprint):
                imprint = running.reading.imprint or Imprint.of(sketch(old, len(running.arms), n_features))
                if site := imprint.differing_site(sketch(grown.settings.model or old, n_arms, n_features)):
                    raise ModelError(
                        f"Adding {label!r} would change the model of the other arms, at the site {site!r}. "
                        "Values by arm must stay in their order, with the new one last. If you mean to "
                        "change it, pass carry_over=True."
                    )
            self._running = grown

    def retire_arm(self, label: Hashable) -> None:
        """Never choose this arm again. It stays in the summary, and its late rewards still count."""
        with self._lock:
            running = self._running
            blueprint = running.blueprint()
            blueprint.history.retired[running.arms.index(label)] = True
            if blueprint.history.retired.all():
                raise ValueError(f"{label!r} is the last arm in play. Add another before you retire it.")
            self._running = Running(blueprint, running.reading)

    def _warn_once(self, conflict: str | None) -> None:
        if conflict is not None:
            with self._lock:
                is_first, self._has_warned = not self._has_warned, True
            if is_first:
                warnings.warn(conflict, PriorConflictWarning, stacklevel=3)
