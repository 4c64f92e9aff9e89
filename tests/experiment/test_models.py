"""Experiments whose models take contexts, periods, delays and several outcomes."""

import datetime
import threading

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import probbandit as pb
from probbandit.experiment import admission
from probbandit.experiment.decider import Decider

ARMS = ["a", "b"]


def by_country(n_arms, arm, n_country, country, reward=None):
    mean = numpyro.sample("mean", dist.Normal(0, 1).expand([n_arms, n_country]).to_event(2))
    numpyro.sample("reward", dist.Normal(mean[arm, country], 1.0), obs=reward)


def by_position(n_arms, arm, n_position, position, reward=None):
    mean = numpyro.sample("mean", dist.Normal(0, 1).expand([n_arms]).to_event(1))
    shift = numpyro.sample("shift", dist.Normal(0, 1).expand([n_position]).to_event(1))
    numpyro.deterministic("expected_reward", mean[arm])
    numpyro.sample("reward", dist.Normal(mean[arm] + shift[position], 1.0), obs=reward)


def purchases(n_arms, arm, bought=None, amount=None):
    with numpyro.plate("arms", n_arms):
        rate = numpyro.sample("rate", dist.Beta(1, 1))
        slowness = numpyro.sample("slowness", dist.Gamma(3, 20))
    numpyro.deterministic("expected_reward", rate[arm] / slowness[arm])
    bought = numpyro.sample("bought", dist.Bernoulli(rate[arm]), obs=bought)
    with numpyro.handlers.mask(mask=bought == 1):
        numpyro.sample("amount", dist.Exponential(slowness[arm]), obs=amount)


@pytest.fixture
def create(tmp_path):
    def create(model, window=None, storage=f"sqlite:///{tmp_path}/a.db", period="1D", **options):
        bandit = pb.Bandit(model, ARMS, seed=0, **options)
        return pb.Experiment.create("test", bandit, window=window, storage=storage, period=period)

    return create


def assert_same_posterior(experiment, bandit, context=None):
    columns = ["n", "mean", "sd"]
    found, expected = (own.summary(context=context)[columns] for own in (experiment.bandit, bandit))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5)


def test_a_regression_learns_from_numbers_and_categories(create, storage):
    model, generator = pb.models.linear(0, 1, 3, 2, 1), np.random.default_rng(0)
    experiment, rows = create(model, storage=storage, features=["age", "country"]), []
    for countries in (["DE", "FR"], ["DE", "FR", "7", None]):
        for turn in range(60):
            context = {"age": generator.normal(), "country": countries[turn % len(countries)]}
            decision = experiment.decide(context=context | {"browser": "other"})
            reward = 3.0 * ((decision.arm == "a") == (context["country"] == "DE")) + generator.normal()
            experiment.reward(decision.id, reward)
            rows.append((decision.arm, reward, context))
        experiment.refresh()
    direct = pb.Bandit(model, ARMS, features=["age", "country"])
    for arm, reward, context in rows:
        direct.update(arm, reward, context=context)
    for country in "DE", 7, None:
        assert_same_posterior(experiment, direct, {"age": 1.0, "country": country})
    worker, context = pb.Experiment.open("test", storage), {"age": 0.0, "country": "DE"}
    decision = worker.decide(context=context)
    assert decision.propensity == pytest.approx(
        direct.weights(floor=0.01, context=context)[decision.arm], abs=0.02
    )
    assert set(experiment.log()["browser"]) == {"other"}


@pytest.mark.parametrize(
    ("features", "context"), [(2, [1.0, 2.0]), (None, np.ones(3)), (None, {"x": 1, "y": "u"})]
)
def test_features_may_be_unnamed_or_named_by_the_first_context(create, features, context):
    experiment = create(pb.models.linear(0, 1, 3, 2, 1), features=features)
    decision, direct = experiment.decide(context=context), pb.Bandit(pb.models.linear(0, 1, 3, 2, 1), ARMS)
    with pytest.raises(ValueError, match="context"):
        experiment.decide(context=[1.0])
    experiment.reward(decision.id, 2.0)
    experiment.refresh()
    direct.update(decision.arm, 2.0, context=context)
    assert_same_posterior(experiment, direct, context)
    assert experiment.decide(context=context).propensity != 0.5


def test_no_decision_waits_for_a_fit(create, storage, monkeypatch):
    experiment = create(by_country, storage=storage)
    worker = pb.Experiment.open("test", storage, by_country)
    for _ in range(20):
        decision = worker.decide(context={"country": "DE"})
        assert decision.propensity == 0.5
        worker.reward(decision.id, 3.0 * (decision.arm == "a"))
    experiment.refresh()
    may_fit, make_ready = threading.Event(), Decider._make_ready
    monkeypatch.setattr(Decider, "_make_ready", lambda self: may_fit.wait(60) and make_ready(self))
    try:
        assert worker.decide(context={"country": "DE"}).propensity == 0.5
    finally:
        may_fit.set()
    worker._decider._loader.join()
    assert worker.decide(context={"country": "DE"}).propensity in (
        pytest.approx(0.99, abs=0.02),
        pytest.approx(0.01, abs=0.02),
    )
    assert worker.decide(context={"country": "FR"}).propensity == 0.5


def test_new_levels_are_limited_across_processes(create, storage, monkeypatch):
    monkeypatch.setattr(admission, "MAX_EXAMPLES", 3)
    workers = create(by_country, "1D", storage), pb.Experiment.open("test", storage, by_country)
    for turn, country in enumerate(["DE", "DE", datetime.date(2027, 1, 4), "2027-01-04", 1, "1.0"]):
        workers[turn % 2].decide(context={"country": country})
    for worker in workers:
        with pytest.raises(ValueError, match="new level"):
            worker.decide(context={"country": "FR"})
    assert workers[0].log(pending=True)["country"].tolist() == ["DE", "DE", "2027-01-04", "2027-01-04", 1, 1]


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (None, "needs a context with 'age'"),
        ({"age": "old"}, "'age'.*'old'"),
        ({"age": float("nan")}, "'age'"),
        ({"age": 1e200}, "'age'"),
        ({"age": [1, 2]}, "not text, a number or a date"),
        ({"age": 1, "note": "x" * 300}, "at most 256"),
        ({"age": 1, "count": 3}, "'count' means something else"),
        ({"age": 1, "context": "web"}, "'context' means something else"),
        ({"age": 1, "period": 3}, "'period' means something else"),
        ({"age": 1} | {f"name {at}": "x" * 200 for at in range(200)}, "limit is 32,768"),
    ],
)
def test_a_context_that_could_not_be_learnt_from_is_refused(create, context, message):
    experiment = create(pb.models.linear(0, 1, 3, 2, 1), features=["age"])
    first = experiment.decide("user", {"age": 30})
    with pytest.raises((TypeError, ValueError), match=message):
        experiment.decide("other", context)
    assert experiment.decide("user", context) == first
    assert len(experiment.log(pending=True)) == 1


def test_a_level_that_could_be_misread_is_refused(create):
    experiment = create(pb.models.linear(0, 1, 3, 2, 1), features=["version"])
    for version in "beta", None, "3.1":
        experiment.decide(context={"version": version})
    for version, message in {
        "3.10": "a letter",
        31: "first decision",
        "0001-01-01T00:00+05:00": "range",
    }.items():
        with pytest.raises(ValueError, match=message):
            experiment.decide(context={"version": version})
    assert len(experiment.log(pending=True)) == 3


def test_an_input_that_the_likelihood_rules_out_is_refused(create):
    def visits(n_arms, arm, days, reward=None):
        with numpyro.plate("arms", n_arms):
            slope = numpyro.sample("slope", dist.Normal(0, 1))
        numpyro.sample("reward", dist.Normal(slope[arm], days**0.5), obs=reward)

    experiment = create(visits, "1D")
    experiment.decide(context={"days": 2})
    with pytest.raises(ValueError, match="this context"):
        experiment.decide(context={"days": -2})


def test_an_input_that_is_only_for_learning_comes_with_the_decision(create):
    experiment = create(by_position)
    with pytest.raises(ValueError, match="'position' is missing"):
        experiment.decide()
    for position in 1, 2, 1:
        experiment.reward(experiment.decide(context={"position": position}).id, position)
    experiment.refresh()
    (direct := pb.Bandit(by_position, ARMS)).update_many(experiment.log())
    assert_same_posterior(experiment, direct)


def test_a_rebuild_can_use_what_was_stored_beside_the_model(create):
    experiment = create(pb.models.normal_gamma(0, 1, 3, 2))
    for reward, country in enumerate(["DE", "FR", "DE"]):
        experiment.reward(experiment.decide(context={"country": country}).id, reward)
    with pytest.raises(ValueError, match=r"stored context.*'position' is missing"):
        experiment.rebuild(pb.Bandit(by_position, ARMS))
    experiment.rebuild(direct := pb.Bandit(by_country, ARMS))
    direct.update_many(experiment.log())
    assert_same_posterior(experiment, direct, {"country": "DE"})


def test_several_outcomes_count_as_none_once_the_window_closes(create, wait):
    experiment, direct = create(purchases, "1D"), pb.Bandit(purchases, ARMS)
    buyer, other = experiment.decide(), experiment.decide()
    for bad in {"bought": 1}, {"bought": 1, "amount": -3}, {"bought": 1, "amount": 1e31}:
        with pytest.raises(ValueError, match=r"amount|limit"):
            experiment.reward(buyer.id, bad)
    experiment.reward(buyer.id, {"bought": 1, "amount": 12.0})
    wait(1)
    experiment.refresh()
    direct.update(buyer.arm, {"bought": 1, "amount": 12.0})
    direct.update(other.arm, {"bought": 0})
    assert experiment.bandit.summary()["n"].tolist() == direct.summary()["n"].tolist()
    np.testing.assert_allclose(experiment.bandit.summary()["mean"], direct.summary()["mean"], rtol=0.05)


@pytest.mark.parametrize("has_past", [False, True])
def test_a_bandit_without_periods_stays_without_them(tmp_path, has_past):
    bandit = pb.Bandit(pb.models.conversion(0.5), ARMS)
    if has_past:
        bandit.update("a", 1)
    storage, period = f"sqlite:///{tmp_path}/a.db", "1D" if has_past else None
    experiment = pb.Experiment.create("test", bandit, window=None, storage=storage, period=period)
    experiment.reward(experiment.decide().id, 1)
    experiment.refresh()
    assert (experiment.bandit.engine, experiment.bandit.summary()["n"].sum()) == ("exact", 1 + has_past)


@pytest.mark.slow
@pytest.mark.parametrize("window", [datetime.timedelta(days=2), "49h 7min"])
def test_the_clock_gives_periods_and_waiting_times(create, wait, window):
    model, generator = pb.models.conversion(0.3, window=window), np.random.default_rng(0)
    with pytest.raises(ValueError, match="at least as long"):
        create(model, "1D")
    experiment, rows = create(model, window), []
    for day in range(4):
        made = [experiment.decide() for _ in range(100)]
        wait(0.25)
        for decision in made:
            if converts := generator.random() < 0.3:
                experiment.reward(decision.id, 1)
            rows.append(
                (decision.arm, converts, datetime.date(2027, 1, 2 + day), 0.25 if converts else 4 - day)
            )
        wait(0.75)
        experiment.refresh()
    truth = pd.DataFrame(rows, columns=["arm", "reward", "period", "elapsed"])
    truth["elapsed"] = pd.to_timedelta(truth["elapsed"], unit="D")
    (direct := pb.Bandit(model, ARMS, seed=0)).update_many(truth, batch_id="all", replace=True)
    assert experiment.log()["period"].dt.date.tolist() == truth["period"].tolist()
    for _ in range(2):
        pd.testing.assert_frame_equal(
            experiment.bandit.summary()[["n", "mean"]], direct.summary()[["n", "mean"]], rtol=0.01
        )
        experiment.rebuild()


def test_an_index_spreads_the_decisions_that_wait_for_their_window(tmp_path, wait):
    model = pb.models.beta_bernoulli([12, 10], [88, 90])
    bandit = pb.Bandit(model, ARMS, policy=pb.policies.RandomizedIndex())
    experiment = pb.Experiment.create("it", bandit, window="7D", storage=f"sqlite:///{tmp_path / 'it.db'}")
    assert [experiment.decide().arm for _ in range(400)].count("b") < 25
    assert experiment.refresh()
    assert not experiment.refresh()
    weights, decision = bandit.weights(batch_size=400), experiment.decide()
    assert 0.1 < weights["b"] < 0.5
    assert decision.propensity == pytest.approx(weights[decision.arm], abs=0.01)
