import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import probbandit as pb
from probbandit.experiment import publisher, records
from tests.postgres import PASSWORD, free_port

ARMS = ["a", "b"]


def clicks(storage, window=None, arms=ARMS, **options):
    bandit = pb.Bandit(pb.models.beta_bernoulli(1, 1), arms)
    return pb.Experiment.create("test", bandit, window=window, storage=storage, **options)


def amounts(storage, window, **options):
    bandit = pb.Bandit(pb.models.normal_gamma(0, 1, 3, 2), ARMS, **options)
    return pb.Experiment.create("test", bandit, window=window, storage=storage)


def play(experiment, n, rates=(0.2, 0.6), seed=0, zeros=True):
    generator, chance = np.random.default_rng(seed), dict(zip(experiment.bandit.arms, rates, strict=True))
    made = [experiment.decide() for _ in range(n)]
    sent = [{"decision_id": own.id, "reward": int(generator.random() < chance[own.arm])} for own in made]
    experiment.reward_many([own for own in sent if zeros or own["reward"]])
    return pd.DataFrame({"arm": [own.arm for own in made], "reward": [own["reward"] for own in sent]})


def assert_is_beta_posterior(experiment, truth):
    tally = truth.groupby("arm")["reward"].agg(["sum", "count"]).reindex(experiment.bandit.arms, fill_value=0)
    summary = experiment.bandit.summary()
    assert summary["n"].tolist() == tally["count"].tolist()
    np.testing.assert_allclose(summary["mean"], (tally["sum"] + 1) / (tally["count"] + 2), rtol=1e-9)


def n_learnt(experiment):
    return experiment.bandit.summary()["n"].sum()


def custom(n_arms, arm, reward=None):
    with numpyro.plate("arms", n_arms):
        rate = numpyro.sample("rate", dist.Beta(1, 1))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def sceptical(n_arms, arm, reward=None):
    with numpyro.plate("arms", n_arms):
        rate = numpyro.sample("rate", dist.Beta(1, 99))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


# Decisions


def test_refreshes_give_the_closed_form_posterior(storage, monkeypatch):
    monkeypatch.setattr(records, "BATCH_SIZE", 16)
    experiment, played = clicks(storage), []
    for day in range(3):
        played.append(play(experiment, 40, seed=day))
        assert experiment.refresh()
    assert not experiment.refresh()
    assert_is_beta_posterior(pb.Experiment.open("test", storage), pd.concat(played))


def test_arms_are_picked_with_their_logged_propensities(storage):
    bandit = pb.Bandit(pb.models.beta_bernoulli(1, 1), ["a", "b", "c"])
    bandit.update_many({"arm": ["a", "b", "c"], "trials": [20, 20, 200], "successes": [10, 12, 2]})
    experiment = pb.Experiment.create("test", bandit, window=None, storage=storage, floor=0.1)
    for _ in range(400):
        experiment.decide()
    log, weights = experiment.log(pending=True), bandit.weights(floor=0.1)
    assert log["propensity"].tolist() == weights[log["arm"]].tolist()
    assert stats.chisquare(log["arm"].value_counts()[weights.index], 400 * weights).pvalue > 1e-7


def test_a_key_keeps_its_decision_under_a_race_and_counts_once(storage):
    clicks(storage)
    workers = [pb.Experiment.open("test", storage) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda own: [own.decide(key) for key in range(40)], workers))
    assert all(own == answers[0] for own in answers)
    assert pb.Experiment.open("test", storage).decide("7") == answers[0][7]
    assert len(workers[0].log(pending=True)) == 40


def test_experiments_in_one_database_stay_apart(storage):
    one = clicks(storage)
    other = pb.Experiment.create("other", one.bandit, window=None, storage=storage)
    decision = one.decide("user")
    assert other.decide("user").id != decision.id
    with pytest.raises(LookupError, match="no record of the decision"):
        other.reward(decision.id, 1)
    other.reward(key="user", reward=1)
    assert (one.refresh(), other.refresh(), len(one.rewards())) == (False, True, 0)


@pytest.mark.parametrize("key", ["", "x" * 257, "a\0b", "\ud800", 1.5, True, ["a"]])
def test_a_bad_key_is_refused(tmp_path, key):
    with pytest.raises((TypeError, ValueError), match="key must be"):
        clicks(f"sqlite:///{tmp_path}/a.db").decide(key)


@pytest.mark.parametrize("arms", [[1, 2], ["Total", "Sum"], [("a", 1), 2.5], [True, False], ["007", "7"]])
def test_labels_keep_their_types(tmp_path, arms):
    experiment = clicks(f"sqlite:///{tmp_path}/a.db", arms=arms)
    played = play(experiment, 30)
    experiment.refresh()
    assert experiment.log()["arm"].tolist() == played["arm"].tolist()
    assert experiment.bandit.summary()["n"].tolist() == [played["arm"].tolist().count(own) for own in arms]


# Rewards


def test_a_reward_counts_once_and_cannot_change(storage):
    experiment = clicks(storage)
    decision = experiment.decide("user")
    assert experiment.reward(decision.id, 1) == "counted"
    for _ in range(2):
        assert experiment.reward(key="user", reward=True) == "repeated"
        with pytest.raises(ValueError, match=r"1\.0 already.*event_id"):
            experiment.reward(decision.id, 0)
        experiment.refresh()
    assert n_learnt(experiment) == len(experiment.rewards()) == 1


@pytest.mark.parametrize("window", ["1D", None])
def test_events_add_up_to_one_reward_across_refreshes(storage, wait, window):
    experiment = amounts(storage, window)
    decision = experiment.decide("user")
    for event, amount in [("order 1", 2.0), ("order 2", 1.5), ("order 1", 2.0), ("refund", -0.5)]:
        experiment.reward(key="user", reward=amount, event_id=event)
        experiment.refresh()
    with pytest.raises(ValueError, match="with and without an event_id"):
        experiment.reward(key="user", reward=1)
    wait(1)
    experiment.refresh()
    assert not experiment.refresh()
    assert experiment.log()["reward"].tolist() == [3.0]
    assert experiment.bandit.summary().loc[decision.arm, ["n", "mean"]].tolist() == [1, pytest.approx(1.5)]


def test_a_total_that_the_model_rules_out_is_refused(storage):
    experiment = clicks(storage, "1D")
    experiment.decide("user")
    experiment.reward(key="user", reward=1, event_id=1)
    with pytest.raises(ValueError, match="added up, is 2"):
        experiment.reward(key="user", reward=1, event_id=2)
    assert len(experiment.rewards()) == 1


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"key": "b", "reward": 0.5}, "0 or 1"),
        ({"key": "b", "reward": math.nan}, "finite number"),
        ({"key": "b", "reward": "1"}, "finite number"),
        ({"key": "b"}, "finite number"),
        ({"key": "b", "reward": {"clicked": 1}}, "no outcome 'clicked'"),
        ({"key": "nobody", "reward": 1}, "no record of the key 'nobody'"),
        ({"decision_id": "b", "reward": 1}, "send it as one"),
        ({"reward": 1}, "either a decision_id or a key"),
        ({"key": "b", "rewards": 1}, "Did you mean 'reward'"),
        ({"key": "a", "reward": 0}, "already"),
    ],
)
def test_a_list_of_rewards_is_all_or_nothing(storage, bad, message):
    experiment = clicks(storage)
    for key in "ab":
        experiment.decide(key)
    with pytest.raises(ValueError, match=message):
        experiment.reward_many([{"key": "a", "reward": 1}, bad])
    assert experiment.rewards().empty
    assert experiment.log().empty


def test_purchases_alone_count_with_their_zeros_once_the_window_closes(storage, wait):
    experiment = clicks(storage, "2D")
    played = play(experiment, 60, zeros=False)
    wait(1.9)
    assert not experiment.refresh()
    assert experiment.log().empty
    assert experiment.log(pending=True)["reward"].fillna(0).tolist() == played["reward"].tolist()
    wait(0.2)
    experiment.refresh()
    assert_is_beta_posterior(experiment, played)


@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_late_reward_is_kept_and_does_not_count(storage, wait, is_sealed):
    experiment = clicks(storage, "1D")
    decision = experiment.decide()
    wait(1.1)
    if is_sealed:
        experiment.refresh()
        wait(-0.5)  # As on a machine whose clock is behind.
    assert experiment.reward(decision.id, 1) == "late"
    experiment.refresh()
    assert experiment.rewards()[["reward", "late"]].to_numpy().tolist() == [[1, True]]
    assert_is_beta_posterior(experiment, pd.DataFrame({"arm": [decision.arm], "reward": [0]}))


def test_with_no_window_a_decision_waits_for_its_reward(storage, wait):
    experiment = clicks(storage)
    decision = experiment.decide()
    wait(400)
    assert not experiment.refresh()
    assert experiment.reward(decision.id, 0) == "counted"
    assert experiment.refresh()


# Refreshing


def test_many_refreshers_publish_each_reward_once(storage, monkeypatch):
    monkeypatch.setattr(records, "BATCH_SIZE", 7)
    clicks(storage)

    def work(seed):
        own, played = pb.Experiment.open("test", storage), []
        for day in range(4):
            played.append(play(own, 10, seed=[seed, day]))
            own.refresh()
        return pd.concat(played)

    with ThreadPoolExecutor(4) as pool:
        played = pd.concat(pool.map(work, range(4)))
    assert_is_beta_posterior(pb.Experiment.open("test", storage), played)


def test_a_refresh_that_dies_loses_nothing(storage, monkeypatch):
    experiment = clicks(storage)
    played = play(experiment, 20)
    with monkeypatch.context() as patch:
        patch.setattr(records.Records, "publish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            experiment.refresh()
    assert n_learnt(experiment) == 0
    experiment.refresh()
    assert_is_beta_posterior(experiment, played)


def test_requests_and_changes_go_on_while_a_refresh_learns(storage, monkeypatch):
    experiment, other = clicks(storage), pb.Experiment.open("test", storage)
    played, learn = [play(experiment, 20)], publisher._learn

    def meanwhile(*arguments):
        monkeypatch.setattr(publisher, "_learn", learn)
        played.append(play(other, 10))
        other.add_arm("c")
        learn(*arguments)

    monkeypatch.setattr(publisher, "_learn", meanwhile)
    experiment.refresh()
    assert experiment.bandit.arms == ["a", "b", "c"]
    assert_is_beta_posterior(experiment, pd.concat(played))


def test_every_process_follows_a_change_of_arms_at_once(storage):
    experiment, worker = clicks(storage), pb.Experiment.open("test", storage)
    first = worker.decide("early")
    experiment.add_arm("c")
    experiment.retire_arm("a")
    experiment.retire_arm("b")
    assert worker.decide("late")[1:] == ("c", 1.0)
    assert worker.decide("early") == first
    worker.reward_many([{"key": key, "reward": 1} for key in ("early", "late")])
    worker.refresh()
    experiment.rebuild()
    assert experiment.bandit.retired == ["a", "b"]
    assert_is_beta_posterior(experiment, pd.DataFrame({"arm": [first.arm, "c"], "reward": [1, 1]}))


@pytest.mark.parametrize("options", [{}, {"half_life": 20}, {"binarize": (-1, 2)}])
def test_a_rebuild_gives_the_published_posterior(storage, options):
    experiment = amounts(storage, None, **options)
    for day in range(3):
        play(experiment, 20, seed=day)
        experiment.refresh()
    published = experiment.bandit.summary()
    pb.Experiment.open("test", storage).rebuild()
    pd.testing.assert_frame_equal(experiment.bandit.summary(), published, rtol=1e-9)


def test_a_rebuild_can_take_another_model(storage):
    experiment, worker = amounts(storage, None), pb.Experiment.open("test", storage)
    played = play(experiment, 30)
    experiment.rebuild(pb.Bandit(pb.models.beta_bernoulli(1, 1), ARMS))
    assert_is_beta_posterior(worker, played)
    with pytest.raises(ValueError, match="0 or 1"):
        worker.reward(worker.decide().id, 2.5)


def test_a_rebuild_refuses_a_model_that_an_open_row_contradicts(storage):
    experiment = amounts(storage, "1D")
    experiment.reward(experiment.decide().id, 2.5)
    with pytest.raises(ValueError, match=r"decision \w+.*is 2\.5, but rewards must be 0 or 1"):
        experiment.rebuild(pb.Bandit(pb.models.beta_bernoulli(), ARMS))
    with pytest.raises(ValueError, match="experiment's arms"):
        experiment.rebuild(pb.Bandit(pb.models.beta_bernoulli(), ["b", "a"]))
    assert experiment.bandit.model.__name__ == "normal_gamma"


def test_a_rebuild_cannot_count_rewards_twice(storage):
    play(experiment := clicks(storage), 10)
    experiment.refresh()
    with pytest.raises(ValueError, match="has 10 rewards, and the experiment started with 0"):
        experiment.rebuild(experiment.bandit)


def test_a_row_that_slips_in_during_a_rebuild_stops_nothing(storage, monkeypatch):
    experiment, worker = amounts(storage, None), pb.Experiment.open("test", storage)
    publish = records.Records.publish

    def meanwhile(*arguments):
        worker.reward(worker.decide().id, 2.5)
        return publish(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(records.Records, "publish", meanwhile)
        experiment.rebuild(pb.Bandit(pb.models.beta_bernoulli(1, 1), ARMS))
    played = play(worker, 10)
    with pytest.warns(UserWarning, match=r"1 of the stored rows.*2\.5"):
        experiment.refresh()
    assert_is_beta_posterior(experiment, played)
    assert len(experiment.rewards()) == 11


def test_custom_code_comes_from_the_caller(storage):
    experiment = pb.Experiment.create("test", pb.Bandit(custom, ARMS), window=None, storage=storage)
    played = play(experiment, 20)
    for model in None, sceptical:
        with pytest.raises(ValueError, match="cannot be opened"):
            pb.Experiment.open("test", storage, model)
    pb.Experiment.open("test", storage, custom).refresh()
    assert_is_beta_posterior(experiment, played)
    summary = pb.Experiment.open("test", storage, sceptical, carry_over=True).bandit.summary()
    bought = played.groupby("arm")["reward"].sum().reindex(ARMS, fill_value=0)
    np.testing.assert_allclose(summary["mean"], (bought + 1) / (summary["n"] + 100))


def test_the_log_goes_into_the_rest_of_the_library(tmp_path):
    experiment = clicks(f"sqlite:///{tmp_path}/a.db", arms=list("abcde"))
    played = play(experiment, 500, rates=(0.1, 0.2, 0.3, 0.4, 0.5))
    experiment.refresh()
    log = experiment.log()
    assert pb.fit_prior(pb.models.beta_bernoulli(), log, method="moments").params == pytest.approx(
        pb.fit_prior(pb.models.beta_bernoulli(), played, method="moments").params
    )
    assert len(pb.check(pb.models.beta_bernoulli(), log).summary())
    estimates = pb.evaluate(pb.Bandit(None, list("abcde"), policy=pb.policies.Uniform()), log)
    assert estimates["estimate"].iloc[0] == pytest.approx(played["reward"].mean())
    assert experiment.bandit.report(tmp_path / "page.html", log=log, check=False)


# Settings and storage


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (pb.models.beta_bernoulli(), {"window": 7}, "window must be a duration"),
        (pb.models.beta_bernoulli(), {"window": None, "period": "1M"}, "period must be a duration"),
        (pb.models.beta_bernoulli(), {"window": None, "floor": 0.6}, "floor must be from 0 to 0.5"),
        (pb.models.dirichlet_categorical([1, 2, 3], 1), {"window": "1D"}, "counts as 0"),
    ],
)
def test_bad_settings_leave_nothing_behind(tmp_path, model, options, message):
    with pytest.raises(ValueError, match=message):
        pb.Experiment.create("test", pb.Bandit(model, ARMS), storage=f"sqlite:///{tmp_path}/a.db", **options)
    with pytest.raises(LookupError, match="no database"):
        pb.Experiment.open("test", f"sqlite:///{tmp_path}/a.db")
    assert not list(tmp_path.iterdir())


def test_a_name_is_created_once_even_under_a_race(storage):
    def create(_):
        try:
            return clicks(storage).name
        except ValueError as error:
            return str(error)[:30]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(create, range(4))) == ["There is already an experiment"] * 3 + ["test"]
    with pytest.raises(LookupError, match="Did you mean 'test'"):
        pb.Experiment.open("tset", storage)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@127.0.0.1:{port}/db",
        "postgres://user@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://user:a@hunter2@127.0.0.1:{port}/db",
        "postgresql://user:a@hunter2?b@127.0.0.1:{port}/db",
        "postgresql://user:hunter2@127.0.0.1:port/db",
        "postgresql:user:hunter2",
        "mysql://user:hunter2@127.0.0.1:{port}/db",
    ],
)
def test_no_error_shows_a_password(url):
    with pytest.raises((ValueError, pb.StorageError)) as caught:
        pb.Experiment.open("test", url.format(port=free_port()))
    assert "hunter2" not in str(caught.getrepr(style="no"))


@pytest.mark.services
def test_an_experiment_outlives_a_restart_of_its_database(postgres):
    experiment = clicks(postgres.new_database())
    first = experiment.decide("user")
    postgres.stop()
    try:
        with pytest.raises(pb.StorageError) as caught:
            experiment.decide("other")
    finally:
        postgres.start()
    assert PASSWORD not in f"{caught.value} {experiment!r}"
    assert experiment.decide("user") == first


def test_a_newer_schema_is_refused(tmp_path):
    clicks(storage := f"sqlite:///{tmp_path}/a.db")
    connection = sqlite3.connect(tmp_path / "a.db", autocommit=True)
    connection.execute("UPDATE probbandit_schema SET version = 99")
    connection.close()
    with pytest.raises(ValueError, match=r"schema version 99.*Upgrade"):
        pb.Experiment.open("test", storage)


def test_a_database_of_schema_1_opens_whole(tmp_path):
    connection = sqlite3.connect(tmp_path / "a.db")
    connection.executescript((Path(__file__).parents[1] / "saved" / "experiments-1.sql").read_text())
    connection.close()
    experiment = pb.Experiment.open("test", f"sqlite:///{tmp_path}/a.db")
    assert n_learnt(experiment) == 3
    experiment.refresh()
    log = experiment.log()
    assert log[["key", "reward"]].to_numpy().tolist() == [[key, key in "ad"] for key in "abcde"]
    assert experiment.decide("c").id == log["decision_id"][2]
    assert_is_beta_posterior(experiment, log)
