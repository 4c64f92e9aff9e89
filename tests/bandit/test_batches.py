"""Batches under ids: sent again, sent with other rows, and restated."""

import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from tests.bandit.engines import HISTORY, every_engine
from tests.support import table

FIRST, LATE = {"a": [1.0, 0.5], "b": [2.0]}, {"a": [1.0, 0.5, 0.7], "c": [1.2, 0.4]}


def clicks(arms=2, **options):
    return pb.Bandit(pb.models.beta_bernoulli(), arms, seed=0, **options)


def frame(n_rows=5000):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "arm": rng.integers(3, size=n_rows),
            "reward": rng.normal(1e6, 1, n_rows),
            "x": rng.normal(size=n_rows),
        }
    )


@pytest.mark.parametrize("model", [pb.models.normal_gamma(1e6, 1, 3, 2), pb.models.linear(1e6, 1, 3, 2, 1)])
def test_only_the_same_rows_may_come_again_under_an_id(model, tmp_path):
    rows = frame()
    bandit = pb.Bandit(model, 3, features=["x"] if model.__name__ == "linear" else None)
    assert bandit.update_many(rows, batch_id="monday")
    bandit.save(tmp_path / "bandit.json")
    bandit = pb.Bandit.load(tmp_path / "bandit.json")
    shuffled = rows.sample(frac=1, random_state=1)
    shuffled.to_csv(tmp_path / "log.csv", index=False)
    assert not bandit.update_many(shuffled, batch_id="monday")
    assert not bandit.update_many(tmp_path / "log.csv", batch_id="monday")
    others = [
        rows[1:],
        rows.assign(arm=2 - rows["arm"]),
        rows.assign(reward=rows["reward"] + 0.1 * (rows.index == 7)),
        rows[:0],
    ]
    for other in others + [rows.assign(x=rows["x"][::-1].to_numpy())] * bool(bandit.features):
        with pytest.raises(ValueError, match=r"'monday' has been counted already, with other rows"):
            bandit.update_many(other, batch_id="monday")
    assert bandit._state.n_rewards == len(rows)


def test_totals_under_an_id_match_their_rows_and_no_other_totals():
    bandit = clicks()
    bandit.update_many({"arm": [0], "trials": [4], "successes": [1]}, batch_id="monday")
    assert not bandit.update_many({"arm": [0] * 4, "reward": [0, 0, 1, 0]}, batch_id="monday")
    with pytest.raises(ValueError, match="monday"):
        bandit.update_many({"arm": [0], "trials": [1000], "successes": [30]}, batch_id="monday")


def test_an_empty_log_leaves_its_id_free():
    bandit = clicks()
    bandit.update_many({"arm": [], "reward": []}, batch_id="monday")
    assert bandit.update_many({"arm": [0], "reward": [1]}, batch_id="monday")


@every_engine
@pytest.mark.parametrize("half_life", [None, 20])
def test_a_restated_batch_gives_what_the_right_one_would_have(model, half_life, tmp_path):
    def played(rows):
        bandit = pb.Bandit(model, list(HISTORY), half_life=half_life, seed=0)
        bandit.update_many(table(HISTORY))
        assert bandit.update_many(table(rows), batch_id="today", replace=True)
        bandit.update("b", 1.5)
        bandit.update_many(table(FIRST), batch_id="later")
        return bandit

    played(FIRST).save(tmp_path / "bandit.json")
    restated = pb.Bandit.load(tmp_path / "bandit.json", model)
    assert restated.update_many(table(LATE), batch_id="today", replace=True)
    assert not restated.update_many(table(LATE), batch_id="today", replace=True)
    pd.testing.assert_frame_equal(restated.summary(), played(LATE).summary())
    assert restated.summary()["n"].tolist() == [9, 4, 5]


def test_a_restated_regression_is_one_that_never_saw_the_wrong_rows():
    rows, model = frame(300), pb.models.linear(1e6, 1, 3, 2, 1)
    restated, right = (pb.Bandit(model, 3, features=["x"]) for _ in range(2))
    restated.update_many(rows[:100].assign(x=1e6), batch_id=1, replace=True)
    restated.update_many(rows[200:])
    restated.add_arm(3)
    restated.update_many(rows[:200], batch_id=1, replace=True)
    right.update_many(rows)
    columns = ["n", "mean", "sd"]
    np.testing.assert_allclose(
        restated.summary(context=[2])[columns][:3], right.summary(context=[2])[columns]
    )


def test_only_a_batch_that_was_sent_to_be_restated_can_be():
    bandit, one, other = clicks(), {"arm": [0], "reward": [1]}, {"arm": [1], "reward": [1]}
    bandit.update_many(one, batch_id="closed")
    bandit.update_many(one, batch_id="open", replace=True)
    with pytest.raises(ValueError, match="only if it was first sent with replace=True"):
        bandit.update_many(other, batch_id="closed", replace=True)
    with pytest.raises(ValueError, match="To restate it, pass replace=True"):
        bandit.update_many(other, batch_id="open")
    with pytest.raises(ValueError, match="needs a batch_id"):
        bandit.update_many(other, replace=True)
    with pytest.raises(ValueError, match="Unknown arm"):
        bandit.update_many({"arm": [7], "reward": [1]}, batch_id="open", replace=True)
    assert bandit.summary()["n"].tolist() == [2, 0]


@pytest.mark.parametrize(
    "ask", [lambda it: it.decide().arm, lambda it: it.rank(1)[0], lambda it: it.choose_many(1)[0]]
)
def test_an_answered_decision_is_not_pending(ask, tmp_path):
    plain, served, choices = clicks(), clicks(), []
    for turn in range(100):
        arm = ask(served)
        served.update(arm, turn % 3 == 0)
        plain.update(arm, turn % 3 == 0)
    for bandit in (plain, served):
        bandit.save(tmp_path / "bandit.json")
        choices.append(
            pb.Bandit.load(tmp_path / "bandit.json", policy=pb.policies.Horizon(5000), seed=0).choose_many(
                500
            )
        )
    assert choices[0] == choices[1]
