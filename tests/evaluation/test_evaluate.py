import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probbandit as pb
from probbandit.cli import main
from probbandit.evaluation.reward_model import predictions
from probbandit.logs import Rows, sources
from tests.drifting import clicks, snapshot
from tests.evaluation import traffic


def uniform(arms=3):
    return pb.Bandit(None, arms, policy=pb.policies.Uniform())


def rows_of(log, rows):
    return {name: column[rows] for name, column in log.items()}


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore::probbandit.OverlapWarning")
@pytest.mark.parametrize("name", traffic.LOGGERS)
@pytest.mark.slow
def test_estimates_are_unbiased_and_intervals_cover(name):
    n_logs = 120
    error, lower, upper = traffic.trials(name, n_logs)
    assert (abs(error.mean(axis=0)) < 4 * error.std(axis=0) / n_logs**0.5)[[0, 2]].all()
    np.testing.assert_allclose(
        ((lower < 0) & (upper > 0)).mean(axis=0), 0.9, atol=3.5 * (0.09 / n_logs) ** 0.5
    )


def test_the_logged_propensities_are_used_without_a_context(generator):
    log = traffic.clicks(500, generator)
    table, weight = pb.evaluate(uniform(), log), 1 / 3 / log["propensity"]
    expected = [np.mean(weight * log["reward"]), np.average(log["reward"], weights=weight)]
    np.testing.assert_allclose(table["estimate"][:2], expected)
    assert table.index.tolist() == ["inverse propensity", "self-normalised", "doubly robust"]
    np.testing.assert_allclose(table["ess"], weight.sum() ** 2 / (weight**2).sum())
    assert table["reliable"].all()


@pytest.mark.filterwarnings("ignore::probbandit.OverlapWarning")
@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_log_of_many_blocks_gives_the_estimates_of_its_rows_together(offset, generator):
    n_rows = 150_000
    arm = generator.choice(3, n_rows, p=(chance := np.array([0.6, 0.3, 0.1])))
    reward = offset + generator.exponential(1 + arm) + np.linspace(0, 9, n_rows) ** 3
    table = pb.evaluate(uniform(), {"arm": arm, "reward": reward, "propensity": chance[arm]})
    weight, predicted, start = 1 / 3 / chance[arm], np.zeros((n_rows, 3)), 1
    while start < n_rows:
        total, count = (np.bincount(arm[:start], own, 3) for own in (reward[:start], None))
        predicted[start : int(1.25 * start) + 1] = (total + 5 * reward[:start].mean()) / (count + 5)
        start = int(1.25 * start) + 1
    mean = np.average(reward, weights=weight)
    robust = predicted.mean(axis=1) + weight * (reward - predicted[np.arange(n_rows), arm])
    terms = weight * reward, mean + (reward - mean) * weight / weight.mean(), robust[1:]
    np.testing.assert_allclose(table["estimate"], [own.mean() for own in terms], 1e-12)
    np.testing.assert_allclose(table["se"], [stats.sem(own) for own in terms], 1e-8)
    # To first order, skew moves both ends of an interval by this much.
    shift = [stats.skew(own) * (2 * 1.645**2 + 1) / 6 / len(own) ** 0.5 for own in terms]
    centre = (table["lower"] + table["upper"]) / 2
    np.testing.assert_allclose((centre - table["estimate"]) / table["se"], shift, 0.01)


def test_the_reward_model_narrows_the_interval_and_sees_only_earlier_rows(generator):
    log = traffic.amounts(2000, generator)
    se = pb.evaluate(uniform(), log)["se"]
    assert se["doubly robust"] < 0.9 * se["self-normalised"] < se["inverse propensity"]
    rows, changed = (Rows(log["arm"], log["reward"].copy(), None, log["context"]) for _ in range(2))
    changed.reward[700:] += 50
    before, after = (np.hstack([part for _, part in predictions(own, 3, 1)]) for own in (rows, changed))
    np.testing.assert_array_equal(before[:, :700], after[:, :700])
    assert (before[:, -1] != after[:, -1]).all()


@pytest.mark.parametrize("engine", ["exact", "mcmc"])
def test_a_holdout_scores_a_copy_that_learnt_the_earlier_rows(engine, generator):
    log, bandit = traffic.amounts(1000, generator), pb.Bandit(traffic.LINEAR, 3, engine=engine, seed=0)
    table = pb.evaluate(bandit, log, holdout=0.7, floor=0.1)
    assert bandit._state.n_rewards == 0
    taught = pb.Bandit(traffic.LINEAR, 3)
    taught.update_many(rows_of(log, slice(300)))
    truth = (traffic.weights(taught, 0.1) * traffic.worth(traffic.CONTEXTS)).sum(axis=1).mean()
    assert (table["n"] == 700).all()
    assert (abs(table["estimate"] - truth) < 4 * table["se"]).all()
    later = pb.evaluate(taught, rows_of(log, slice(300, None)), floor=0.1)
    np.testing.assert_allclose(table["estimate"][:2], later["estimate"][:2], 0.01)


def test_a_holdout_is_forgotten_as_it_would_be_live(generator):
    arm = generator.integers(2, size=6000)
    reward = generator.normal(arm == (np.arange(6000) > 2200), 0.1)
    bandit = pb.Bandit(pb.models.gaussian(0.5, 1, 0.1), 2, half_life=100)
    table = pb.evaluate(bandit, {"arm": arm, "reward": reward, "propensity": 0.5}, holdout=0.5)
    assert table.loc["self-normalised", "estimate"] == pytest.approx(1, abs=0.02)


@pytest.mark.filterwarnings("ignore::probbandit.OverlapWarning")
def test_intervals_allow_for_clicks_that_were_too_rare_to_be_seen(generator):
    bandit, tables = uniform(2), []
    bandit.retire_arm(0)
    for _ in range(100):
        arm = 1 * (generator.random(1000) < 0.1)
        log = {"arm": arm, "reward": generator.random(1000) < 0.01, "propensity": np.where(arm, 0.1, 0.9)}
        tables.append(pb.evaluate(bandit, log))
    found = pd.concat(tables)
    assert ((found["lower"] < 0.01) & (found["upper"] > 0.01)).groupby("estimator").mean().min() > 0.85
    assert not found["reliable"][found["estimate"] == 0].any()


@pytest.mark.filterwarnings("ignore::probbandit.OverlapWarning")
def test_a_fresh_log_with_the_same_totals_is_not_refused(generator):
    def log():
        return {"arm": np.arange(100) % 2, "reward": generator.random(100) < 0.05, "propensity": 0.5}

    bandit, learnt = uniform(2), [log() for _ in range(20)]
    for batch in learnt:
        bandit.update_many(batch)
    fresh = [own for own in (log() for _ in range(30)) if own["reward"].sum() > 2]
    assert all(len(pb.evaluate(bandit, own)) == 3 for own in fresh)
    with pytest.raises(ValueError, match="already learnt from"):
        pb.evaluate(bandit, learnt[7])


def test_evaluating_changes_no_later_decision(generator):
    evaluated, untouched = (pb.Bandit(pb.models.beta_bernoulli(), 3, seed=0) for _ in range(2))
    assert evaluated.choose() == untouched.choose()
    pb.evaluate(evaluated, traffic.clicks(500, generator))
    assert [evaluated.choose() for _ in range(50)] == [untouched.choose() for _ in range(50)]


def singly(bandit, log):
    for arm, reward in zip(log["arm"].tolist(), log["reward"].tolist(), strict=True):
        bandit.update(arm, reward)


def as_totals(bandit, log):
    totals = pd.DataFrame(log).groupby("arm")["reward"].agg(trials="count", successes="sum")
    bandit.update_many(totals.reset_index())


@pytest.mark.parametrize(
    ("learn", "learnt", "scored"),
    [
        (pb.Bandit.update_many, slice(None), slice(None)),
        (pb.Bandit.update_many, slice(None), slice(None, None, -1)),
        (pb.Bandit.update_many, slice(None), slice(6000, 9000)),
        (pb.Bandit.update_many, slice(1000, 1600), slice(None)),
        (pb.Bandit.update_many, slice(1800), slice(300, 1500)),
        (singly, slice(None), slice(None)),
        (singly, slice(None), slice(3000, 6000)),
        (as_totals, slice(None), slice(None)),
    ],
)
def test_a_log_that_was_learnt_from_is_refused_even_after_saving(learn, learnt, scored, generator, tmp_path):
    log, bandit = traffic.clicks(12_000, generator), uniform()
    bandit.update_many(traffic.clicks(50, generator))
    learn(bandit, rows_of(log, learnt))
    bandit.update_many(traffic.clicks(50, generator))
    bandit.save(tmp_path / "bandit.json")
    pd.DataFrame(rows_of(log, scored)).to_csv(tmp_path / "log.csv")
    bandit = pb.Bandit.load(tmp_path / "bandit.json")
    for holdout in (None, 0.5):
        with pytest.raises(ValueError, match="already learnt from"):
            pb.evaluate(bandit, tmp_path / "log.csv", holdout=holdout)
    other_rewards = {**log, "reward": generator.permutation(log["reward"])}
    assert pb.evaluate(bandit, other_rewards)["reliable"].all()


def test_a_short_log_from_decide_is_refused_by_its_logger_and_taken_by_another(generator):
    logger, rows = pb.Bandit(traffic.LINEAR, ["a", "b", "c"], seed=0), []
    for _ in range(200):
        context = {"age": generator.normal(), "visits": generator.normal()}
        decision, reward = logger.decide(context=context, floor=0.2), generator.normal(10)
        logger.update(decision.arm, reward, context=context)
        rows.append({**decision._asdict(), **context, "reward": reward})
    with pytest.raises(ValueError, match="already learnt from"):
        pb.evaluate(logger, pd.DataFrame(rows).sample(frac=1, random_state=0))
    other = pb.Bandit(traffic.LINEAR, ["c", "b", "a"], features=["visits", "age"])
    assert pb.evaluate(other, pd.DataFrame(rows))["estimate"]["doubly robust"] == pytest.approx(10, abs=0.4)


@pytest.mark.parametrize("value", [0, -0.2, 1.5, np.nan, "high"])
def test_an_impossible_propensity_is_named_when_it_is_used(value, generator):
    log = pd.DataFrame(traffic.clicks(50, generator)).astype({"propensity": object})
    log.loc[17, "propensity"] = value
    with pytest.raises(ValueError, match="propensity in row 17"):
        pb.evaluate(uniform(), log)
    with pytest.raises(ValueError, match="'propensity' in row 17"):
        pb.read_log(log, propensity="propensity")
    assert uniform().update_many(log)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda log: {"arm": [0], "trials": [9], "successes": [1]}, {}, "one row for each decision"),
        (lambda log: log.assign(experiment=log.index % 2), {}, "2 experiments"),
        (lambda log: log.assign(arm=log["arm"] + 1), {}, "Unknown arm"),
        (lambda log: log[:0], {}, "0 rows to score"),
        (lambda log: log, {"holdout": 1}, "holdout must be between 0 and 1"),
    ],
)
def test_a_log_that_cannot_be_scored_is_refused(change, options, message, generator):
    with pytest.raises(ValueError, match=message):
        pb.evaluate(uniform(), change(pd.DataFrame(traffic.clicks(50, generator))), **options)


@pytest.mark.parametrize(
    ("weights", "scale", "message"),
    [
        ((0.5, 0.5, 0), 1, "all but never did"),
        ((0.99, 0.005, 0.005), 1, "rows are worth"),
        ((0.4, 0.3, 0.3), 0.5, "too low"),
    ],
)
def test_poor_overlap_is_reported(weights, scale, message, generator):
    log = traffic.clicks(2000, generator, weights)
    with pytest.warns(pb.OverlapWarning, match=message):
        table = pb.evaluate(uniform(), {**log, "propensity": scale * log["propensity"]})
    assert not table["reliable"].any()


def test_a_large_file_is_aggregated_to_learn_and_read_in_order_to_score(generator, tmp_path, monkeypatch):
    log = traffic.clicks(3000, generator)
    pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr(sources, "_MOST_KEPT", 0)
    large, bandit = pb.read_log(tmp_path / "log.csv"), uniform()
    pd.testing.assert_frame_equal(
        pb.evaluate(bandit, large, holdout=0.5), pb.evaluate(bandit, log, holdout=0.5)
    )
    bandit.update_many(large)
    with pytest.raises(ValueError, match="already learnt from"):
        pb.evaluate(bandit, large)


def in_files(log, names, folder):
    for name, rows in zip(names, np.array_split(np.arange(len(log["arm"])), len(names)), strict=True):
        pd.DataFrame(rows_of(log, rows)).to_csv(folder / f"{name}.csv", index=False)
    return folder / "*.csv"


@pytest.mark.parametrize("most_kept", [0, 10**9])
@pytest.mark.parametrize("names", [["day8", "day9", "day10"], ["a_2026-12-31", "a_2027-1-2", "a_2027-1-10"]])
def test_a_holdout_of_numbered_files_is_the_latest(names, most_kept, generator, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_KEPT", most_kept)
    log = traffic.clicks(3000, generator)
    found, expected = (
        pb.evaluate(uniform(), own, holdout=0.5) for own in (in_files(log, names, tmp_path), log)
    )
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("most_kept", [0, 10**9])
@pytest.mark.parametrize(
    "names",
    [["thursday", "friday"], ["31-12-2026", "01-01-2027"], ["12_2026", "1_2027"], ["31 Jan", "1 Feb"]],
)
def test_a_holdout_needs_names_that_give_the_files_order(names, most_kept, generator, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_KEPT", most_kept)
    pattern = in_files(traffic.clicks(3000, generator), names, tmp_path)
    assert pb.evaluate(uniform(), pattern)["n"].tolist() == [3000] * 3
    with pytest.raises(ValueError, match="do not say which file came first"):
        pb.evaluate(uniform(), pattern, holdout=0.5)


@pytest.mark.slow
def test_the_command_fits_and_evaluates_a_contextual_log(generator, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log = traffic.amounts(600, generator)
    frame = pd.DataFrame(log.pop("context"), columns=["age", "visits"]).assign(**log)
    frame[:300].to_csv("early.csv"), frame[300:].to_csv("late.csv")
    assert main(["fit", "early.csv", "--model", "linear", "--context", "age,visits", "-o", "prior.json"]) == 0
    bandit = pb.Bandit(pb.Prior.load("prior.json"), 3)
    bandit.update_many("early.csv")
    bandit.save("bandit.json")
    assert main(["evaluate", "bandit.json", "late.csv", "-o", "table.csv"]) == 0
    np.testing.assert_allclose(
        pd.read_csv("table.csv")["estimate"], pb.evaluate(bandit, "late.csv")["estimate"]
    )
    assert main(["evaluate", "prior.json", "--holdout", "0.5", "late.csv"]) == 0
    assert main(["check", "prior.json", "late.csv"]) == 0
    assert main(["evaluate", "bandit.json", "early.csv"]) == 1
    assert "already learnt" in capsys.readouterr().err


def test_counts_that_contradict_the_propensities_are_not_reliable(generator):
    arm = generator.permutation(np.repeat([0, 1], [50_000, 30_000]))
    log = {"arm": arm, "reward": generator.random(len(arm)) < 0.1, "propensity": 0.5}
    with pytest.warns(pb.OverlapWarning, match="arm 0 has 50,000 of 80,000 rows"):
        assert not pb.evaluate(uniform(2), log)["reliable"].any()


@pytest.mark.parametrize("is_contextual", [False, True])
def test_without_propensities_the_regression_alone_is_given(is_contextual, generator):
    (bandit, truth), errors = traffic.candidate(is_contextual), []
    for seed in range(30):
        log = (traffic.amounts if is_contextual else traffic.clicks)(1500, generator)
        del log["propensity"]
        with pytest.warns(pb.OverlapWarning, match=r"no propensities.*regression alone.*decide\(\)"):
            table = pb.evaluate(bandit, log, seed=seed)
        errors.append((table["estimate"].item() - truth) / table["se"].item())
    assert table["reliable"].to_dict() == {"direct method": False}
    assert abs(np.mean(errors)) < 3 / 30**0.5
    assert np.std(errors) == pytest.approx(1, abs=3 / 60**0.5)


@pytest.mark.slow
def test_open_rows_are_not_scored_and_late_conversions_are_none():
    bandit, log = pb.Bandit(pb.models.conversion(window=2), ["a", "b"]), snapshot(clicks(), 2)
    with pytest.raises(ValueError, match="only the decisions that are older than the window"):
        pb.evaluate(bandit, log)
    log, closed = log.rename(columns={"day": "period"}), log[log["day"] < 6]
    with pytest.raises(ValueError, match="every period has such rows"):
        pb.evaluate(bandit, log[log["period"] >= 6])
    with pytest.warns(UserWarning, match="leave out 2 periods .* 4,000 rows"):
        table = pb.evaluate(bandit, log)
    np.testing.assert_allclose(table["logged"], (closed["reward"] * (closed["elapsed"] <= 2)).mean())
