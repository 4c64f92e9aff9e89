"""Giving a bandit its context."""

import copy
import pickle

import arviz_stats
import numpy as np
import pandas as pd
import polars
import pytest

import probbandit as pb
from tests.structure.regressions import known_noise
from tests.support import assert_shares, regression_rows

MODEL = pb.models.linear(1, 0.5, 3, 2, 4)
NAMES = ["age", "visits", "hour"]
AT = np.array([0.3, -1.0, 2.0])
NAMED = dict(zip(NAMES, AT.tolist(), strict=True))
BACKWARDS = dict(reversed(NAMED.items()))
ENGINES = ["exact", "gaussian", "mcmc"]


def learnt(n_rows=12, **options):
    bandit = pb.Bandit(MODEL, 3, features=NAMES, seed=0, **options)
    bandit.update_many(regression_rows(n_rows))
    return bandit


def as_frame(log):
    return pd.DataFrame(log["context"], columns=NAMES).assign(arm=log["arm"], reward=log["reward"])


@pytest.mark.parametrize(
    "context",
    [
        AT.tolist(),
        tuple(AT),
        AT[None],
        BACKWARDS,
        [BACKWARDS],
        pd.Series(BACKWARDS),
        next(pd.DataFrame([BACKWARDS]).itertuples(index=False)),
        polars.LazyFrame([BACKWARDS]),
        pd.DataFrame([BACKWARDS]),
        pd.DataFrame([AT]),
        polars.DataFrame([BACKWARDS]),
        {name: [value] for name, value in BACKWARDS.items()},
    ],
)
def test_every_form_of_a_context_is_the_same_one(context):
    pd.testing.assert_frame_equal(learnt().summary(context=context), learnt().summary(context=AT))


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (None, "pass its features as context="),
        ([1.0, 2.0], "has 2 features, but the model takes 3"),
        (np.ones(4), "has 4 features, but the model takes 3"),
        ({"age": 1, "visits": 2}, "lacks 'hour'"),
        ({**NAMED, "day": 1}, "has the extra 'day'"),
        ({"age": 1, "visits": 2, "Hour": 3}, "lacks 'hour' and has the extra 'Hour'"),
        ({**NAMED, "hour": np.nan}, "feature 'hour' in the context is nan"),
        (np.array([1, np.inf, 1]), "feature 1 in the context is inf"),
        ([1, None, 1], "feature 1 in the context is None"),
        ([1, "two", 1], "feature 1 in the context is 'two'"),
        ([1, 1e200, 1], "at most 1e\\+30"),
        (np.ma.array(AT, mask=[0, 1, 0]), "feature 1 in the context is nan"),
        (np.zeros(3, "timedelta64[ns]"), "feature 0 in the context is a duration"),
        (
            polars.DataFrame([NAMED]).cast({"hour": int}).cast({"hour": polars.Duration}),
            "'hour' in row 0 of the context is a duration",
        ),
        (np.ones((2, 3)), "one context, not 2"),
        (np.ones((3, 1)), "one context, not 3"),
        ([[1, 2, 3], [1]], "differ in length"),
    ],
)
def test_a_bad_context_is_named_and_changes_nothing(context, message):
    bandit, untouched = learnt(), learnt()
    for call in (
        bandit.choose,
        bandit.decide,
        bandit.summary,
        lambda context: bandit.update(0, 1, context=context),
    ):
        with pytest.raises(ValueError, match=message):
            call(context=context)
    assert bandit.choose_many(50, context=AT) == untouched.choose_many(50, context=AT)
    pd.testing.assert_frame_equal(bandit.summary(context=AT), untouched.summary(context=AT))


@pytest.mark.parametrize("engine", ENGINES)
def test_one_bad_context_in_a_batch_stops_all_of_it(engine):
    bandit, log = pb.Bandit(MODEL, 3, features=NAMES, engine=engine), regression_rows(1000)
    log["context"][617, 2] = np.nan
    with pytest.raises(ValueError, match="feature 2 in row 617 of the context is nan"):
        bandit.update_many(log)
    with pytest.raises(ValueError, match="'hour' in row 617"):
        bandit.update_many(as_frame(log))
    assert bandit._state.n_rewards == 0


def test_the_first_context_that_is_used_settles_the_features():
    bandit = pb.Bandit(MODEL, 2)
    with pytest.raises(ValueError, match="Unknown arm"):
        bandit.update("nobody", 1.0, context=np.ones(7))
    bandit.choose(context=BACKWARDS)
    assert bandit.features == NAMES[::-1]
    with pytest.raises(ValueError, match="lacks 'age'"):
        bandit.choose(context={"hour": 1, "visits": 2})


def test_names_cannot_be_guessed_for_features_that_were_learnt_without_them():
    bandit = pb.Bandit(MODEL, 3)
    bandit.update(0, 1.0, context=AT)
    with pytest.raises(ValueError, match="their order is not known"):
        bandit.choose(context=BACKWARDS)
    bandit.update_many(as_frame(regression_rows(5)), context=NAMES)
    assert bandit.features == NAMES


def test_a_bandit_without_a_contextual_model_refuses_a_context():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 2)
    for call in (bandit.choose, lambda context: bandit.update(0, 1, context=context)):
        with pytest.raises(ValueError, match="no model that takes one"):
            call(context=AT)
    with pytest.raises(ValueError, match="no model that takes a context"):
        pb.Bandit(pb.models.beta_bernoulli(), 2, features=3)


def test_every_form_of_a_log_gives_one_posterior(tmp_path):
    log = regression_rows(12)
    frame = as_frame(log)[["hour", "reward", "age", "arm", "visits"]]
    frame.to_csv(tmp_path / "log.csv", index=False)
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True, double_precision=15)
    plain = frame[["arm", "reward"]]
    for source, context in [
        (frame, None),
        (polars.from_pandas(frame).lazy(), None),
        (tmp_path / "log.csv", None),
        (tmp_path / "log.parquet", None),
        (tmp_path / "log.jsonl", NAMES[::-1]),
        (plain, log["context"]),
        (pb.read_log(plain), frame[NAMES[::-1]]),
        (plain.assign(context=list(log["context"])), None),
        (plain.assign(context=frame[NAMES[::-1]].to_dict("records")), None),
    ]:
        bandit = pb.Bandit(MODEL, 3, features=NAMES)
        bandit.update_many(source, context=context)
        pd.testing.assert_frame_equal(bandit.summary(context=AT), learnt().summary(context=AT))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": ["age", "reward"]}, "reward's column cannot be a feature"),
        ({"context": ["age", "age"]}, "named twice"),
        ({"context": ["agee"]}, "no column 'agee', which the model takes. Did you mean 'age'"),
        ({"context": np.ones((3, 2))}, "12 rewards, but the context has 3 rows"),
        ({"context": NAMES, "mean": "reward", "se": "age"}, "not with wide= or with standard errors"),
    ],
)
def test_a_log_with_a_wrong_context_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pb.read_log(as_frame(regression_rows(12)), **options)


def test_a_reused_buffer_does_not_change_what_was_learnt():
    bandit, buffer = pb.Bandit(MODEL, 3), AT[None].copy()
    bandit.update(0, 5.0, context=buffer[0])
    bandit.update_many({"arm": [1], "reward": [5.0], "context": buffer})
    before = bandit.summary(context=AT)
    buffer[:] = 0
    pd.testing.assert_frame_equal(bandit.summary(context=AT), before)


@pytest.mark.parametrize("minimize", [False, True])
def test_each_decision_has_its_own_draw_at_its_own_context(minimize):
    bandit, contexts = learnt(minimize=minimize), np.tile([AT, -AT / 3], (4000, 1))
    choices = bandit.choose_many(context=contexts)
    for start, at in enumerate(contexts[:2]):
        chances = bandit.summary(context=at)["prob_best"]
        np.testing.assert_allclose(bandit.weights(context=at), chances, atol=1e-3)
        assert_shares(choices[start::2], bandit.arms, chances)
        assert_shares([bandit.choose(context=at) for _ in range(3000)], bandit.arms, chances)
        assert_shares([bandit.rank(2, context=at)[0] for _ in range(1000)], bandit.arms, chances)
    decision = bandit.decide(context=AT, floor=0.1, exclude=[2])
    assert decision.propensity == bandit.weights(context=AT, floor=0.1, exclude=[2])[decision.arm]


@pytest.mark.parametrize(
    "policy",
    ["Thompson", "BayesUCB", "TopTwo", "EpsilonThompson", "Horizon", "RandomizedIndex", "EpsilonGreedy"],
)
def test_a_policy_follows_the_context(policy):
    bandit = pb.Bandit(
        MODEL,
        2,
        policy=getattr(pb.policies, policy)(*{"Horizon": [900], "EpsilonGreedy": [0]}.get(policy, [])),
        seed=0,
    )
    side = np.tile([1.0, 1.0, -1.0, -1.0], 100)
    bandit.update_many(
        {"arm": [0, 1] * 200, "reward": side * np.tile([1, -1], 200), "context": side[:, None]}
    )
    right = np.equal(bandit.choose_many(context=side[:, None]), side < 0).mean()
    assert right == pytest.approx(0.5, abs=0.1) if policy == "TopTwo" else right == 1


def test_a_policy_that_would_ignore_the_context_is_refused():
    with pytest.raises(ValueError, match="would ignore the context"):
        pb.Bandit(MODEL, 2, policy=pb.policies.UCB1())
    assert pb.Bandit(MODEL, 2, policy=pb.policies.Uniform()).decide(context=AT).propensity == 0.5


def test_a_column_is_a_batch_and_an_empty_list_is_no_decisions():
    bandit = pb.Bandit(MODEL, 2)
    assert len(bandit.choose_many(context=as_frame(regression_rows(5))["age"])) == 5
    assert (bandit.features, bandit.choose_many(context=[])) == (["age"], [])


def test_frames_whose_rows_are_in_different_orders_are_not_paired():
    frame = as_frame(regression_rows(12))
    with pytest.raises(ValueError, match="same index in different orders"):
        pb.read_log(frame.sort_values("reward"), context=frame[NAMES])


def test_arms_that_a_context_cannot_tell_apart_get_equal_shares():
    bandit = pb.Bandit(known_noise, 3, seed=0)
    assert_shares([bandit.choose(context=[0, 0, 0]) for _ in range(1500)], bandit.arms, 1 / 3)
    np.testing.assert_allclose(bandit.weights(context=[0, 0, 0]), 1 / 3, atol=0.03)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.slow
def test_saving_copying_and_changing_arms_keep_the_rewards_and_features(engine, tmp_path):
    bandit = learnt(engine=engine)
    bandit.update(1, 2.0, context=NAMED)
    bandit.save(tmp_path / "bandit.json")
    resumed = pb.Bandit.load(tmp_path / "bandit.json", resume=True)
    assert resumed.choose_many(20, context=AT) == bandit.choose_many(20, context=BACKWARDS)
    expected = bandit.summary(context=AT)[["n", "mean", "sd"]]
    for other in (resumed, pickle.loads(pickle.dumps(bandit)), copy.deepcopy(bandit)):
        pd.testing.assert_frame_equal(other.summary(context=BACKWARDS)[["n", "mean", "sd"]], expected)
    bandit.add_arm(3)
    bandit.retire_arm(0)
    assert bandit.summary(context=AT)["mean"].tolist() == pytest.approx([*expected["mean"], 1], abs=0.15)
    assert 0 not in {*bandit.choose_many(200, context=AT), *(bandit.choose(context=AT) for _ in range(200))}


@pytest.mark.parametrize("engine", ENGINES)
def test_rewards_carry_over_to_another_regression(engine, tmp_path):
    learnt(engine=engine).save(tmp_path / "bandit.json")
    wider = pb.models.linear(0, 0.1, 2, 5, 0.1)
    fresh = pb.Bandit(wider, 3)
    fresh.update_many(regression_rows(12))
    carried = pb.Bandit.load(tmp_path / "bandit.json", wider, carry_over=True)
    pd.testing.assert_frame_equal(carried.summary(context=NAMED), fresh.summary(context=AT))
    with pytest.raises(pb.ModelError, match="not the 'linear' that was saved"):
        pb.Bandit.load(tmp_path / "bandit.json", wider)


def test_rewards_without_contexts_do_not_carry_over_to_a_regression(tmp_path):
    bandit = pb.Bandit(pb.models.normal_gamma(0, 1, 3, 2), 3)
    bandit.update(0, 1.0)
    bandit.save(tmp_path / "bandit.json")
    with pytest.raises(pb.ModelError, match="needs the rewards themselves"):
        pb.Bandit.load(tmp_path / "bandit.json", MODEL, carry_over=True)


@pytest.mark.parametrize("engine", ENGINES)
def test_arviz_gets_the_weights_and_each_rows_likelihood(engine):
    bandit, log = learnt(90, engine=engine), regression_rows(90)
    tree = bandit.to_arviz(log)
    draws = tree.posterior.to_dataset()
    assert draws["slopes"].dims == ("chain", "draw", "arm", "feature")
    assert draws["feature"].values.tolist() == NAMES
    worth = (draws["intercept"].values + draws["slopes"].values @ AT).reshape(-1, 3)
    expected = learnt(90).summary(context=AT)
    np.testing.assert_allclose((worth.mean(axis=0) - expected["mean"]) / expected["sd"], 0, atol=0.1)
    np.testing.assert_allclose(worth.std(axis=0), expected["sd"], 0.08)
    own = draws.isel(chain=0, draw=0, arm=log["arm"][5])
    surprise = log["reward"][5] - own["intercept"].item() - own["slopes"].values @ log["context"][5]
    density = (np.log(own["precision"].item() / (2 * np.pi)) - own["precision"].item() * surprise**2) / 2
    assert tree.log_likelihood["reward"].values[0, 0, 5] == pytest.approx(density)
    assert 5 < arviz_stats.loo(tree).p < 20


def test_a_series_of_whole_contexts_is_a_logs_context():
    frame, bandit = as_frame(regression_rows(12)), pb.Bandit(MODEL, 3, features=NAMES, seed=0)
    bandit.update_many(frame[["arm", "reward"]], context=pd.Series(frame[NAMES].to_dict("records")))
    pd.testing.assert_frame_equal(bandit.summary(context=AT), learnt().summary(context=AT))


def test_the_size_limit_holds_for_the_ready_made_regression():
    with pytest.raises(ValueError, match="50,000,000"):
        pb.Bandit(pb.models.linear(0, 1, 3, 2, 1), 201, features=500)
