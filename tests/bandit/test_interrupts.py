"""Ctrl-C at any line leaves an update done whole or not at all, on every engine."""

import contextlib
import itertools
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import probbandit as pb
from probbandit.engines import KeptRows
from tests.bandit.engines import MODELS

EVERY_MODEL = {**MODELS, "linear": pb.models.linear(0, 1, 3, 2, 1), "no model": None}
PACKAGE = str(Path(pb.__file__).parent)
ROW = st.tuples(st.integers(0, 2), st.integers(-8, 16).map(lambda quarters: quarters / 4), st.integers(-2, 2))


def interrupted(call, n_lines):
    """Whether the call was still running after that many of the package's lines."""

    def trace(frame, event, _):
        nonlocal n_lines
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        n_lines -= event == "line"
        if n_lines < 0:
            raise KeyboardInterrupt
        return trace

    with contextlib.suppress(KeyboardInterrupt):
        sys.settrace(trace)
        try:
            call()
        finally:
            sys.settrace(None)
    return n_lines < 0


class Player:
    """Gives any of the models the same rows of arm, reward and feature."""

    def __init__(self, engine, half_life=None):
        self.is_contextual = engine == "linear"
        options = {"features": 1} if self.is_contextual else {}
        policy = pb.policies.Uniform() if engine == "no model" else None
        self.bandit = pb.Bandit(EVERY_MODEL[engine], 3, policy=policy, half_life=half_life, seed=0, **options)

    def context(self, feature):
        return {"context": np.array(feature, float)[..., None]} if self.is_contextual else {}

    def choose(self):
        return self.bandit.choose(**self.context(1))

    def update(self, row):
        self.bandit.update(row[0], row[1], **self.context(row[2]))

    def update_many(self, rows, **options):
        arm, reward, feature = zip(*rows, strict=True)
        return self.bandit.update_many({"arm": arm, "reward": reward}, **self.context(feature), **options)

    def facts(self):
        state = self.bandit._state
        held = state.engine.observations
        detail = held.detail
        if isinstance(detail, KeptRows):
            detail = detail.rows.arm, detail.rows.reward, detail.rows.count
        elif self.is_contextual:
            detail = detail.factor.mT @ detail.factor, state.engine.posterior(np.ones((1, 1)), 0).moments()
        parts = state.n_rewards, held.seen, held.statistics, detail
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(parts)])


def are_same(one, other):
    return one.shape == other.shape and np.allclose(one, other, 1e-9, 1e-9)


@pytest.mark.parametrize("half_life", [None, 5])
@pytest.mark.parametrize("engine", ["exact", "linear"])
def test_a_reward_that_is_interrupted_at_each_line_counts_once_or_not_at_all(engine, half_life):
    def played(n_updates):
        player = Player(engine, half_life)
        player.update_many([(0, 1.0, 1), (1, 2.0, -1)])
        player.bandit._state.pending[0] = player.bandit._state.n_pending = 5
        player.choose()
        for _ in range(n_updates):
            player.update((0, 3.0, 2))
        return player

    outcomes, seen = [(player.facts(), player.bandit._state.pending) for player in map(played, (1, 2))], set()
    for n_lines in itertools.count():
        player = played(1)
        if not interrupted(lambda player=player: player.update((0, 3.0, 2)), n_lines):
            break
        seen.add(counted := player.bandit._state.n_rewards - 3)
        assert are_same(player.facts(), outcomes[counted][0])
        assert player.bandit._state.pending.tolist() == outcomes[counted][1].tolist()
        assert player.bandit._state.n_pending == outcomes[counted][1].sum()
    assert seen == {0, 1}


@pytest.mark.filterwarnings("ignore::probbandit.PriorConflictWarning", "ignore::probbandit.SamplerWarning")
@pytest.mark.parametrize("engine", EVERY_MODEL)
def test_interrupted_updates_leave_what_uninterrupted_ones_do(engine):
    class Life(RuleBasedStateMachine):
        @initialize(half_life=st.sampled_from([None, 10]))
        def start(self, half_life):
            self.cut, self.whole, self.n_batches = Player(engine, half_life), Player(engine, half_life), 0

        @rule(row=ROW, n_lines=st.integers(0, 150))
        def update(self, row, n_lines):
            before = self.cut.bandit._state.n_rewards
            interrupted(lambda: self.cut.update(row), n_lines)
            if self.cut.bandit._state.n_rewards > before:
                self.whole.update(row)

        @rule(rows=st.lists(ROW, min_size=1, max_size=4), n_lines=st.integers(0, 900), restates=st.booleans())
        def send_again(self, rows, n_lines, restates):
            self.n_batches += 1
            options = {"batch_id": "today", "replace": True} if restates else {"batch_id": self.n_batches}
            interrupted(lambda: self.cut.update_many(rows, **options), n_lines)
            self.cut.update_many(rows, **options)
            self.whole.update_many(rows, **options)

        @rule(n_lines=st.integers(0, 300))
        def choose(self, n_lines):
            interrupted(self.cut.choose, n_lines)
            assert self.cut.choose() in range(3)

        @invariant()
        def agrees(self):
            assert are_same(self.cut.facts(), self.whole.facts())

    run_state_machine_as_test(Life, settings=settings(max_examples=12, stateful_step_count=15))
