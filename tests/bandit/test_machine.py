"""Random sequences of changes, against a reference that keeps every reward."""

import collections
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import probbandit as pb

MU, KAPPA, ALPHA, BETA = 1.0, 0.5, 3.0, 2.0
REWARDS = st.integers(-8, 16).map(lambda quarters: quarters / 4)
ARMS = st.integers(0, 20)


class Life(RuleBasedStateMachine):
    @initialize(half_life=st.sampled_from([None, 3, 40]))
    def start(self, half_life):
        self.bandit = pb.Bandit(
            pb.models.normal_gamma(MU, KAPPA, ALPHA, BETA), ["a", 1], half_life=half_life, seed=0
        )
        self.half_life, self.rows, self.retired, self.batches = (
            half_life or np.inf,
            {"a": [], 1: []},
            set(),
            {},
        )
        self.clock = 0

    def arm(self, index):
        return list(self.rows)[index % len(self.rows)]

    def record(self, pairs):
        self.clock += len(pairs)
        for index, reward in pairs:
            self.rows[self.arm(index)].append((reward, self.clock))

    @rule(index=ARMS, reward=REWARDS)
    def update(self, index, reward):
        self.bandit.update(self.arm(index), reward)
        self.record([(index, reward)])

    @rule(pairs=st.lists(st.tuples(ARMS, REWARDS), max_size=6), batch_id=st.none() | st.integers(0, 2))
    def batch(self, pairs, batch_id):
        log = {"arm": [self.arm(index) for index, _ in pairs], "reward": [reward for _, reward in pairs]}
        rows = collections.Counter(zip(*log.values(), strict=True))
        if batch_id not in self.batches:
            assert self.bandit.update_many(log, batch_id=batch_id)
            self.record(pairs)
            self.batches |= {batch_id: rows} if pairs and batch_id is not None else {}
        elif rows == self.batches[batch_id]:
            assert not self.bandit.update_many(log, batch_id=batch_id)
        else:
            with pytest.raises(ValueError, match="other rows"):
                self.bandit.update_many(log, batch_id=batch_id)

    @rule()
    def bad_batch(self):
        with pytest.raises(ValueError, match="row 1"):
            self.bandit.update_many({"arm": ["a", "unknown"], "reward": [1, 1]}, batch_id="bad")

    @rule()
    def add(self):
        self.bandit.add_arm(len(self.rows))
        self.rows[len(self.rows)] = []

    @precondition(lambda self: len(self.rows) - len(self.retired) > 1)
    @rule(index=ARMS)
    def retire(self, index):
        self.bandit.retire_arm(self.arm(index))
        self.retired.add(self.arm(index))

    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            self.bandit.save(Path(folder) / "bandit.json")
            self.bandit = pb.Bandit.load(Path(folder) / "bandit.json", resume=True)

    @rule()
    def send(self):
        self.bandit = pickle.loads(pickle.dumps(self.bandit))

    @invariant()
    def agrees(self):
        summary = self.bandit.summary()
        assert summary.index.tolist() == list(self.rows)
        assert self.bandit.choose() not in self.retired
        for rows, (_, found) in zip(self.rows.values(), summary.iterrows(), strict=True):
            reward, time = np.reshape(rows, (-1, 2)).T
            weight = 0.5 ** ((self.clock - time) / self.half_life)
            kappa = KAPPA + weight.sum()
            mean = (KAPPA * MU + weight @ reward) / kappa
            beta = BETA + (weight @ reward**2 + KAPPA * MU**2 - kappa * mean**2) / 2
            sd = (beta / kappa / (ALPHA + weight.sum() / 2 - 1)) ** 0.5
            assert found[["n", "mean", "sd"]].tolist() == pytest.approx([len(rows), mean, sd])


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=30, stateful_step_count=25, derandomize=True, deadline=None)
