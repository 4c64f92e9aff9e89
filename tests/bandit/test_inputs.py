"""Models that take the log's columns by name."""

import copy
import datetime
import decimal
import pickle

import duckdb
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from numpyro.infer.reparam import LocScaleReparam
from scipy import optimize, stats
from scipy.special import expit

import probbandit as pb
from probbandit.logs import sources
from probbandit.logs.levels import in_order, level_of
from tests.bandit.declarations import (
    ARMS,
    COUNTRIES,
    assert_draws,
    assert_posterior,
    centred,
    daily,
    days,
    gaussian_posterior,
    nuts,
    offers,
    visits,
    walk,
)
from tests.support import assert_shares, compilations, observe, per_arm

VISITOR = {"country": "DE", "age": 31}


def levels(bandit, name):
    return bandit._state.settings.encoding.levels[name]


def held(bandit):
    """Its distinct rows, with levels for codes."""
    rows, encoding = bandit._state.engine.rows, bandit._state.settings.encoding
    columns = {
        each.name: [str(encoding.levels[each.name][int(code)]) for code in own] if each.counter else own
        for each, own in zip(encoding.columns, rows.context.T, strict=True)
    }
    table = pd.DataFrame({"arm": rows.arm, **columns, "reward": rows.reward, "count": rows.count})
    return table.sort_values(list(table), ignore_index=True)


@pytest.fixture(scope="module")
def blank():
    return pb.Bandit(offers, ARMS, seed=0)


@pytest.fixture(scope="module")
def taught(blank):
    bandit = copy.copy(blank)
    bandit.update_many(visits(1500))
    return bandit


@pytest.mark.slow
def test_the_offers_model_agrees_with_nuts_and_is_saved(tmp_path):
    log = visits(3000)
    log.to_parquet(tmp_path / "visits.parquet")
    bandit = pb.Bandit(offers, ARMS)
    bandit.update_many(tmp_path / "visits.parquet")
    assert bandit.choose(context=VISITOR) in ARMS
    bandit.update("gift", 1, context=VISITOR | {"day": datetime.date(2027, 1, 4)})
    log.loc[len(log)] = ["gift", pd.Timestamp("2027-01-04"), "DE", 31, 1]
    codes = {name: np.unique(log[name], return_inverse=True)[1] for name in ("arm", "day", "country")}
    draws = nuts(offers, 3, n_days=5, n_country=3, **codes, age=log["age"], reward=log["reward"])
    worth = expit(draws["baseline"][:, None] + draws["taste"][..., 0] - 9 * draws["slope"])
    assert_draws(summary := bandit.summary(context=VISITOR), worth)
    bandit.save(tmp_path / "bandit.json")
    for twin in pb.Bandit.load(tmp_path / "bandit.json", offers), pickle.loads(pickle.dumps(bandit)):
        pd.testing.assert_frame_equal(twin.summary(context=VISITOR), summary)


def test_it_says_which_inputs_a_decision_needs(blank):
    lines = blank.explain().splitlines()
    assert "Inputs needed to decide: age, country (0 levels)." in lines
    assert "Inputs needed only to learn: day (0 levels)." in lines


def by_day(log):
    return log.groupby(["arm", "day", "country", "age"], as_index=False)["reward"]


def in_file(name, write):
    def source(log, folder):
        write(log, folder / name)
        return folder / name

    return source


SOURCES = {
    "shuffled": lambda log, _: log.sample(frac=1, random_state=1),
    "dict": lambda log, _: {name: log[name].tolist() for name in log},
    "categoricals": lambda log, _: log.astype({"country": "category", "day": "category"}),
    "trials": lambda log, _: by_day(log).agg(trials="size", successes="sum"),
    "repeated trials": lambda log, _: pd.concat(
        by_day(half).agg(trials="size", successes="sum") for half in (log[::2], log[1::2])
    ),
    "means": lambda log, _: by_day(log).agg(count="size", mean="mean"),
    "histogram": lambda log, _: pb.read_log(log.value_counts().reset_index(), count="count", repeats="sum"),
    "read first": lambda log, _: pb.read_log(log.rename(columns={"reward": "y"}), reward="y"),
    "listed": lambda log, _: pb.read_log(log, context=["country", "age", "day"]),
    "beside": lambda log, _: pb.read_log(log[["arm", "reward", "day"]], context=log[["country", "age"]]),
    "polars": lambda log, _: pl.from_pandas(log),
    "lazy": lambda log, _: pl.from_pandas(log).lazy(),
    "duckdb": lambda log, _: duckdb.connect().from_df(log),
    "csv": in_file("a.csv", lambda log, path: log.to_csv(path, index=False)),
    "local dates": in_file("a.csv", lambda log, path: log.to_csv(path, sep=";", date_format="%d %b %Y")),
    "json": in_file("a.json", lambda log, path: log.to_json(path, orient="records", date_format="iso")),
    "xlsx": in_file("a.xlsx", lambda log, path: log.to_excel(path, index=False)),
    "partitions": in_file("parts", lambda log, path: log.to_parquet(path, partition_cols=["country"])),
}


@pytest.mark.parametrize("name", SOURCES)
def test_any_source_gives_the_same_rows(name, taught, tmp_path):
    bandit = copy.copy(taught)
    bandit.update_many(SOURCES[name](visits(1500), tmp_path))
    expected = held(taught).assign(count=lambda table: 2 * table["count"])
    pd.testing.assert_frame_equal(held(bandit).query("count > 1e-6").reset_index(drop=True), expected)


def test_a_large_file_is_merged_as_it_is_read(taught, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_KEPT", 100)
    visits(1500).to_csv(tmp_path / "a.csv")
    log = pb.logs.as_log(tmp_path / "a.csv", None, taught._state.wanted())
    assert (len(log), len(log.rows.arm)) == (1500, len(held(taught)))
    assert len(log.in_order()[0].rows.arm) == 1500


def test_a_batch_is_known_in_any_order(taught):
    bandit, log = copy.copy(taught), visits(50, seed=3)
    assert bandit.update_many(log, batch_id="monday")
    assert not bandit.update_many(log[::-1], batch_id="monday")
    with pytest.raises(ValueError, match="other rows"):
        bandit.update_many(log.assign(country="DE"), batch_id="monday")


@pytest.mark.parametrize(
    "spellings",
    [
        [
            datetime.date(2027, 1, 4),
            pd.Timestamp("2027-01-04"),
            "2027-01-04",
            np.datetime64("2027-01-04"),
            "2027-01-04T00:00:00Z",
        ],
        [
            pd.Timestamp("2027-01-04 09:00", tz="Europe/Berlin"),
            "2027-01-04 08:00:00",
            datetime.datetime(2027, 1, 4, 8),
        ],
        [1, 1.0, "1", " 1.0", np.int8(1), np.float32(1)],
        [None, np.nan, pd.NA, pd.NaT, "", " ", "NULL", "#N/A"],
        [0.1, "0.10", np.float32(0.1), decimal.Decimal("0.100")],
        [pd.Interval(0, 18), pd.Interval(0.0, 18.0), "(0.0, 18.0]"],
        [True, "TRUE", np.True_],
        ["é", "e\u0301 "],
    ],
)
def test_one_value_is_one_level(spellings):
    assert len({level_of(value, "x") for value in spellings}) == 1


def test_levels_that_only_look_alike_stay_apart_and_have_an_order():
    assert (
        len({level_of(value, "x") for value in ["007", 7, "NA", None, "1.2.10", "2024.1.2", "1.0.1000"]}) == 7
    )
    assert in_order(bands := ("(-50, -10]", "(-10, 0.25]", "(0.25, 0.5]", "(0.5, 1]")) == bands
    ordered = (
        -1,
        2,
        10,
        datetime.date(2027, 1, 4),
        datetime.datetime(2027, 1, 4, 1),
        "week 2",
        "week 10",
        None,
    )
    assert in_order(ordered[::-1]) == ordered


@pytest.mark.parametrize("model", [days, walk, centred])
@pytest.mark.slow_after_first
def test_levels_may_come_in_any_order(model):
    log, bandit = daily(120, n_days=5), pb.Bandit(model, 2, seed=0)
    for day in (3, 0, 4, 1):
        bandit.update_many(log[log["day"] == day])
        bandit.choose()
    for row in log[log["day"] == 2].itertuples():
        bandit.update(row.arm, row.reward, context={"day": row.day})
    assert levels(bandit, "day") == (0, 1, 2, 3, 4)
    assert_posterior(summary := bandit.summary(), *gaussian_posterior(model, log))
    np.testing.assert_allclose(bandit.weights(), summary["prob_best"], atol=0.07)


@pytest.mark.slow
def test_new_levels_cost_few_compilations():
    bandit, log, compiled, sizes = pb.Bandit(walk, 2, seed=0), daily(600, n_days=30), [], set()
    for day in range(30):
        bandit.update_many(log[log["day"] == day])
        with compilations() as events:
            bandit.choose()
        compiled += [day] * bool(events)
        sizes.add(bandit._state.settings.encoding.size("day"))
    assert sizes == {4, 8, 16, 32}
    assert len(compiled) <= 2 * len(sizes), compiled  # The sampler, and then the reweighting of its draws.


def against_the_first(n_arms, arm, n_day, day, reward=None):
    mean, effect = per_arm("mean", dist.Normal(), n_arms), per_arm("effect", dist.Normal(), n_day - 1)
    observe(dist.Normal(mean[arm] + jnp.append(0, effect)[day]), reward)


def shrinking(n_arms, arm, n_day, day, reward=None):
    observe(
        dist.Normal(
            per_arm("mean", dist.Normal(), n_arms)[arm]
            + per_arm("effect", dist.Normal(0, 1 / n_day), n_day)[day]
        ),
        reward,
    )


@pytest.mark.parametrize(
    ("model", "size", "order"),
    [
        (days, 4, "cab"),
        (walk, 4, "abc"),
        (centred, 3, "abc"),
        (against_the_first, 4, "abc"),
        (shrinking, 3, "abc"),
    ],
)
@pytest.mark.slow_after_first
def test_spare_and_unsorted_levels_are_used_only_where_they_change_nothing(model, size, order):
    bandit = pb.Bandit(model, 2)
    for day in "cab":
        bandit.update(0, 1.0, context={"day": day})
    assert (bandit._state.settings.encoding.size("day"), "".join(levels(bandit, "day"))) == (size, order)
    assert held(bandit)["day"].tolist() == ["a", "b", "c"]


def segments(n_arms, arm, n_countries, country, reward=None):
    mean = numpyro.sample("mean", dist.Normal(0, 2).expand([n_arms, n_countries]).to_event(2))
    observe(dist.Normal(mean[arm, country], 1.0), reward)


@pytest.mark.slow
def test_a_new_or_missing_level_starts_from_its_prior():
    bandit = pb.Bandit(segments, 2, seed=0)
    bandit.update_many({"arm": [0] * 40, "country": ["DE", None] * 20, "reward": [3, -3] * 20})
    for country, mean, sd in [("DE", 2.963, 0.222), (np.nan, -2.963, 0.222), ("AT", 0, 2)]:
        assert_posterior(bandit.summary(context={"country": country})[:1], mean, sd)
    assert levels(bandit, "country") == ("DE", None)
    assert_shares(bandit.choose_many(context={"country": ["AT"] * 400}), [0, 1], 0.5)
    assert levels(bandit, "country") == ("AT", "DE", None)
    assert bandit.choose_many(context=pd.DataFrame({"country": [None] * 200, "other": "x"})).count(0) < 30


def test_an_ordered_categorical_keeps_its_order(tmp_path):
    order = "low", "mid", "high"
    log = pd.DataFrame(
        {"arm": 0, "day": pd.Categorical(["high", "low", "mid"], order, ordered=True), "reward": 0.0}
    )
    for give in [
        lambda it: it.update_many(log),
        lambda it: it.update_many(log[["arm", "reward"]], context=log[["day"]]),
        lambda it: it.update_many(pl.from_pandas(log).cast({"day": pl.String}).cast({"day": pl.Enum(order)})),
    ]:
        bandit = pb.Bandit(walk, 2)
        bandit.update(1, 1.0, context={"day": "high"})
        give(bandit)
        bandit.save(tmp_path / "bandit.json", overwrite=True)
        (bandit := pb.Bandit.load(tmp_path / "bandit.json", walk)).update(0, 0.0, context={"day": None})
        assert levels(bandit, "day") == (*order, None)


def test_numbers_in_a_files_notation_are_the_same_levels(tmp_path, blank):
    (tmp_path / "a.csv").write_text(
        "arm;day;country;age;reward\ngift;13.01.2027;0,5;30;1\ngift;14.01.2027;1,25;30;0\n"
    )
    (bandit := copy.copy(blank)).update_many(tmp_path / "a.csv")
    assert (levels(bandit, "country"), levels(bandit, "day")[0]) == ((0.5, 1.25), datetime.date(2027, 1, 13))


def test_other_keys_are_ignored_and_look_alikes_warn(taught):
    bandit, more = copy.copy(taught), {"day": "2027-01-04", "age": "31", "tags": ["p", "q"]}
    with pytest.warns(UserWarning, match="'DE' and 'de', which are different levels"):
        bandit.update("gift", 1, context={"country": "de", **more})
    assert levels(bandit, "country") == (*COUNTRIES, "de")


def daily_totals(**changes):
    rows = {"arm": "gift", "day": "2027-01-04", "country": [*COUNTRIES, None], "age": 30}
    return pd.DataFrame(rows | {"trials": [100, 200, 300, 600], "successes": [1, 2, 3, 6]} | changes)


BAD_CALLS = [
    (lambda it: it.choose(context={"country": "XX", "age": 3}, exclude=ARMS), "Every arm is excluded"),
    (lambda it: it.weights(context={"country": "XX", "age": 3}, floor=0.9), "floor must be"),
    (lambda it: it.update_many(daily_totals()), "looks like a row of totals"),
    (lambda it: it.update_many(pl.from_pandas(daily_totals()).lazy()), "looks like a row of totals"),
    (
        lambda it: it.update_many(pd.concat(daily_totals(trials=100 * n)[:2] for n in (1, 2, 3))),
        "running totals",
    ),
    (lambda it: it.update_many(pb.read_log(daily_totals()[:3], repeats="last")), "not clear whether each"),
    (lambda it: it.update_many(visits(2).assign(country=["1.1", "1.10"])), "both '1.1' and '1.10'"),
    (lambda it: it.choose(), "input 'age' is missing"),
    (
        lambda it: it.choose(context={"age": 3}),
        "input 'country' is missing, and an arm's worth depends on it",
    ),
    (lambda it: it.choose(context=["DE", 31]), "takes its inputs by name"),
    (lambda it: it.choose(context={"country": "XX", "age": np.inf}), "input 'age' in the context is inf"),
    (lambda it: it.choose(context={"country": "XX", "age": "old"}), "is 'old'.*n_age"),
    (lambda it: it.choose(context={"country": np.inf, "age": 3}), "'country' has inf"),
    (
        lambda it: it.update("gift", 1, context=VISITOR),
        "input 'day' is missing, and the model needs it to learn",
    ),
    (lambda it: it.update("gift", 1, context=VISITOR | {"day": "04/01/2027"}), "Write dates as in"),
    (
        lambda it: it.update("gift", 2, context={"country": "XX", "age": 3, "day": "2027-01-04"}),
        "must be 0 or 1",
    ),
    (lambda it: it.update("gif", 1, context={"country": "XX", "age": 3, "day": "2027-01-04"}), "Unknown arm"),
    (lambda it: it.update_many(visits(9).drop(columns="day")), "no column 'day', which the model takes"),
    (lambda it: it.update_many(visits(9).assign(age=[*range(8), None])), "'age' in row 8.*empty"),
    (lambda it: it.update_many(visits(9).assign(country="XX", reward=0.5)), "must be 0 or 1"),
    (
        lambda it: it.update_many(visits(20_000).assign(country=range(20_000))),
        "'country' has 20,000 levels.*10,000",
    ),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS)
def test_bad_input_is_named_and_changes_nothing(call, message, taught):
    bandit = copy.copy(taught)
    with pytest.raises(ValueError, match=message):
        call(bandit)
    assert levels(bandit, "country") == tuple(COUNTRIES)
    pd.testing.assert_frame_equal(held(bandit), held(taught))


BOOST = [0.1, 0.2, 0.3, 0.4]


def with_mean(shift):
    def model(n_arms, arm, n_days, day, x, reward=None):
        observe(dist.Normal(per_arm("mean", dist.Normal(), n_arms)[arm] + shift(day, x)), reward)

    return model


def prior_of_rows(n_arms, arm, x, reward=None):
    observe(dist.Normal(per_arm("mean", dist.Normal(x[0], 1), n_arms)[arm] * x), reward)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (with_mean(lambda day, x: jnp.array(BOOST)[day] + x), "array of its own by 'day'"),
        (with_mean(lambda day, x: np.array(BOOST)[day] + x), "array of its own by 'day'|use jax.numpy"),
        (with_mean(lambda day, x: x - x.mean()), "other rows"),
        (prior_of_rows, "other rows|depends on an input"),
        (with_mean(lambda day, x: jnp.log(x - 1)), "bound it in the model"),
        (lambda n_arms, arm, num_day, day, reward=None: jnp.zeros(num_day), "name it n_<that input>"),
        (lambda n_arms, arm, x: None, "observes no outcome"),
    ],
)
def test_a_model_that_misuses_an_input_is_refused(model, message):
    with pytest.raises(pb.ModelError, match=message):
        pb.Bandit(model, 2)


def test_inputs_have_the_type_that_the_model_needs():
    def model(n_arms, arm, is_new, place, reward=None, noise=1.0, unused=None):
        mean = per_arm("mean", dist.Normal(0, 3), n_arms)[arm]
        observe(dist.Normal(mean * jnp.where(~is_new, 1, 2) * jnp.array([1, 10])[place], noise), reward)

    bandit = pb.Bandit(model, 2, seed=0)
    shares = [
        bandit.draws(4000, context={"is_new": is_new, "place": place}).std()
        for is_new, place in [(False, 0), (1, 1.0)]
    ]
    np.testing.assert_allclose(shares, [3, 60], rtol=0.1)
    for context, message in [
        ((2, 0), "true or false"),
        ((0, 0.5), "whole number"),
        ((0, 2), "place = 2.*past its end"),
    ]:
        with pytest.raises(ValueError, match=message):
            bandit.choose(context=dict(zip(["is_new", "place"], context, strict=True)))


def test_a_line_in_named_inputs_is_exact_and_wins_over_default_names():
    def model(n_arms, arm, count, mean, reward=None):
        weights = numpyro.sample("weights", dist.Normal().expand([n_arms, 2]).to_event(2))
        observe(dist.Normal(weights[arm, 0] * count + weights[arm, 1] * mean, 1.0), reward)

    bandit = pb.Bandit(model, 2)
    bandit.update_many({"arm": [0], "count": [2], "mean": [0], "reward": [5.0]})
    assert bandit.engine == "exact"
    assert bandit.summary(context={"mean": 7, "count": 1})["mean"].tolist() == pytest.approx([2, 0])


@pytest.mark.slow
def test_inputs_go_with_a_context():
    def model(n_arms, arm, n_days, day, reward=None, context=None):
        slopes = numpyro.sample("slopes", dist.Normal().expand([n_arms, context.shape[1]]).to_event(2))
        numpyro.deterministic("expected_reward", worth := (slopes[arm] * context).sum(axis=1))
        observe(dist.Normal(worth + per_arm("swing", dist.Normal(0, 0.01), n_days)[day], 1.0), reward)

    bandit = pb.Bandit(model, 2, seed=0)
    bandit.update_many({"arm": [0] * 3, "day": [1, 2, 3], "x": 1, "y": 0, "reward": 4.0}, context=["x", "y"])
    bandit.update(1, 2.0, context={"day": 1, "y": 0, "x": 1})
    assert bandit.features == ["x", "y"]
    assert_posterior(bandit.summary(context={"x": 1, "y": 0}), np.array([3, 1]), np.array([0.5, 0.5**0.5]))


def perhaps_by_day(n_arms, arm, day=None, n_days=None, reward=None):
    mean = per_arm("mean", dist.Normal(0, 1), n_arms)
    numpyro.deterministic("expected_reward", mean[arm])
    swing = 0 if day is None else per_arm("swing", dist.Normal(0, 0.5), n_days)[day]
    observe(dist.Normal(mean[arm] + swing, 1.0), reward)


@pytest.mark.slow
def test_an_optional_category_follows_the_first_rewards(tmp_path):
    log, with_days, without = daily(60), pb.Bandit(perhaps_by_day, 2, seed=0), pb.Bandit(perhaps_by_day, 2)
    with_days.choose(context={"day": 9})
    with_days.update_many(log)
    without.update_many(log.drop(columns="day"))
    for bandit in with_days, without:
        bandit.save(tmp_path / f"{bandit.engine}.json")
    with_days, without = (
        pb.Bandit.load(tmp_path / f"{name}.json", perhaps_by_day) for name in ("gaussian", "exact")
    )
    assert_posterior(with_days.summary(), *gaussian_posterior(days, log))
    for call in [
        lambda: without.update_many(log),
        lambda: without.update(0, 1.0, context={"day": 1}),
        lambda: with_days.update_many(log.drop(columns="day")),
        lambda: with_days.update(0, 1.0),
    ]:
        with pytest.raises(ValueError, match=r"day.*first"):
            call()


@pytest.mark.slow
def test_summaries_by_day_forgetting_and_restated_batches():
    log = daily(90)
    totals = log.groupby(["arm", "day"], as_index=False)["reward"].agg(count="size", mean="mean", sd="std")
    bandit = pb.Bandit(days, 2, seed=0)
    bandit.update_many(totals[totals["day"] == 2].assign(mean=1), batch_id="open", replace=True)
    bandit.update_many(totals[totals["day"] < 2])
    bandit.update_many(totals[totals["day"] == 2], batch_id="open", replace=True)
    assert_posterior(bandit.summary(), *gaussian_posterior(days, log))
    forgetful = pb.Bandit(days, 2, half_life=3, seed=0)
    forgetful.update_many(log.assign(reward=-5.0, day=1))
    forgetful.update_many(log)
    assert_posterior(forgetful.summary(), *gaussian_posterior(days, log))


@pytest.mark.slow
def test_rewards_carry_over_to_a_model_of_the_same_or_fewer_columns(tmp_path):
    log, bandit = daily(60), pb.Bandit(days, 2, seed=0)
    for day in (2, 0, 1):
        bandit.update_many(log[log["day"] == day].assign(day=f"day {day}"))
    bandit.save(path := tmp_path / "bandit.json")
    with pytest.raises(pb.ModelError, match="not the 'days' that was saved"):
        pb.Bandit.load(path, walk)
    for model in walk, centred:
        assert_posterior(
            pb.Bandit.load(path, model, carry_over=True).summary(), *gaussian_posterior(model, log)
        )
    assert pb.Bandit.load(path, pb.models.gaussian(0, 1, 1), carry_over=True).summary()["n"].sum() == 60
    with pytest.raises(pb.ModelError, match="needs the rewards themselves"):
        pb.Bandit.load(path, segments, carry_over=True)


def test_levels_label_the_draws(taught):
    tree = taught.to_arviz(log := visits(1500)[:40])
    assert tree.posterior["taste"].dims[2:] == ("arm", "country")
    assert tree.posterior["country"].values.tolist() == COUNTRIES
    assert tree.posterior["day"].values.tolist() == [f"2027-01-0{day}" for day in range(4, 9)]
    assert tree.constant_data["row_country"].values.tolist() == log["country"].tolist()
    at = {name: tree.constant_data[f"row_{name}"] for name in ("arm", "country", "day")}
    own = tree.posterior.dataset.sel(at)
    logits = (
        own["baseline"] + own["taste"] + own["swing"] + own["slope"] * (tree.constant_data["row_age"] - 40)
    )
    expected = jax.nn.log_sigmoid((2 * log["reward"].to_numpy() - 1) * logits.values)
    np.testing.assert_allclose(tree.log_likelihood["reward"], expected, rtol=1e-4)


def fitted_days(n_arms, arm, n_days, day, reward=None):
    spread = numpyro.param("spread", 1.0, constraint=dist.constraints.positive)
    effect = numpyro.param("effect", jnp.zeros(n_days))
    mean = per_arm("mean", dist.Normal(0, spread), n_arms)
    observe(dist.Normal(mean[arm] + effect[day], 0.3), reward)


@pytest.mark.slow
def test_values_that_are_fitted_to_levels_follow_them(tmp_path):
    rng, arm, day = np.random.default_rng(0), np.arange(600) % 60, np.arange(600) // 200
    mean = rng.normal(0, 0.5, 60)
    log = {
        "arm": arm,
        "day": np.array([30, 10, 20])[day],
        "reward": rng.normal(mean[arm] - mean.mean() + 2.0 * day, 0.3),
    }
    pb.fit_prior(fitted_days, log).save(tmp_path / "prior.json")
    prior = pb.Prior.load(tmp_path / "prior.json", fitted_days)
    found = prior.summary()["estimate"]
    np.testing.assert_allclose(
        found[["effect[30]", "effect[10]", "effect[20]", "spread"]], [0, 2, 4, mean.std()], atol=0.06
    )
    table = prior.shrinkage(log)
    assert 0.9 < np.polyfit(table["raw"], table["posterior"], 1)[0] < 1
    bandit = pb.Bandit(prior, 2, seed=0)
    bandit.update(1, 0.0, context={"day": 15})
    bandit.save(tmp_path / "bandit.json")
    bandit = pb.Bandit.load(tmp_path / "bandit.json", fitted_days)
    means = [bandit.summary(context={"day": day})["mean"][0] for day in (10, 15, 20, 30)]
    np.testing.assert_allclose(means, [2, 0, 4, 0], atol=0.1)


@pytest.mark.slow
def test_checks_and_comparisons_see_the_day_effect():
    log = daily(400)
    table = pb.compare_models({"days": days, "pooled": pb.models.gaussian(0, 1, 1)}, log)
    assert table.index.tolist() == ["days", "pooled"]
    assert table["elpd_diff"].iloc[1] < -3 * table["diff_se"].iloc[1]
    assert pb.check(days, log).passed
    assert "standard deviation of rewards" in pb.check(days, log.assign(reward=3 * log["reward"])).findings[0]


@pytest.mark.slow
def test_evaluating_and_simulating_follow_the_category():
    rng = np.random.default_rng(0)
    arm, country = rng.integers(2, size=(2, 2000))
    log = {
        "arm": arm,
        "country": np.take(["FR", "DE"], country),
        "reward": rng.normal(arm == country),
        "propensity": 0.5,
    }
    found = pb.evaluate(pb.Bandit(segments, 2), log, holdout=0.5)
    assert (abs(found["estimate"] - 1) < 3 * found["se"]).all()
    bandits = {"segments": pb.Bandit(segments, 2), "pooled": pb.Bandit(pb.models.gaussian(0, 2, 1), 2)}
    regret = pb.simulate(
        segments, bandits, horizon=150, runs=16, contexts={"country": ["FR", "DE", None]}, seed=0
    ).summary()["regret"]
    assert regret["segments"] < regret["pooled"] / 2
    with pytest.raises(ValueError, match="takes the inputs country"):
        pb.simulate(segments, bandits, horizon=5, runs=2)


@pytest.mark.slow
def test_experiments_that_ran_on_different_days_have_their_own_codes():
    def model(n_arms, arm, n_days, day, reward=None):
        steps = per_arm(
            "steps", dist.Normal(0, numpyro.param("step", 1.0, constraint=dist.constraints.positive)), n_days
        )
        observe(dist.Normal(jnp.cumsum(steps)[day] + 0 * arm, 0.3), reward)

    rng, lengths = np.random.default_rng(0), [3, 4] * 40
    walks = [rng.normal(rng.normal(0, 0.5, length).cumsum(), 0.3) for length in lengths]
    log = {
        "experiment": np.repeat(range(80), lengths),
        "arm": "a",
        "day": np.arange(280),
        "reward": np.concatenate(walks),
    }

    def evidence(step):
        kernels = [step**2 * np.tri(length) @ np.tri(length).T + 0.09 * np.eye(length) for length in lengths]
        return sum(
            stats.multivariate_normal(cov=kernel).logpdf(own)
            for kernel, own in zip(kernels, walks, strict=True)
        )

    prior = pb.fit_prior(model, log, regularize=False)
    best = optimize.minimize_scalar(lambda step: -evidence(step), bounds=(0.1, 2))
    assert (prior.params["step"], prior.log_evidence) == pytest.approx((best.x, -best.fun), abs=0.01)


def change_point(n_arms, arm, n_days, day, reward=None):
    change = numpyro.sample("change", dist.Categorical(logits=jnp.zeros(n_days)))
    before, after = (per_arm(name, dist.Normal(0, 2), n_arms) for name in ("before", "after"))
    numpyro.deterministic("expected_reward", after[arm])
    observe(dist.Normal(jnp.where(day < change, before[arm], after[arm])), reward)


def like_some_day(n_arms, arm, n_days, day, reward=None):
    effect = per_arm("effect", dist.Normal(), n_days)
    mixture = dist.MixtureSameFamily(dist.Categorical(logits=jnp.zeros(n_days)), dist.Normal(effect, 0.5))
    observe(dist.Normal(per_arm("mean", mixture, n_arms)[arm] + effect[day]), reward)


def odd_days(n_arms, arm, n_days, day, reward=None):
    is_odd = per_arm("is_odd", dist.Bernoulli(0.3), n_days)
    observe(dist.Normal(per_arm("mean", dist.Normal(), n_arms)[arm] + 3 * is_odd[day]), reward)


@pytest.mark.slow
@pytest.mark.parametrize("model", [change_point, like_some_day, odd_days])
def test_priors_over_the_levels_and_discrete_latents_get_no_spare_ones(model):
    bandit = pb.Bandit(model, 2)
    bandit.update_many({"arm": 0, "day": range(8), "reward": 3.0})
    assert bandit._state.settings.encoding.size("day") == 8


@pytest.mark.slow
def test_a_change_point_among_the_levels_has_its_closed_form():
    bandit = pb.Bandit(change_point, 2, seed=0)
    bandit.update_many({"arm": 0, "day": range(5), "reward": 3.0})
    after = np.arange(5, 0, -1)
    weight = np.exp(sum(18 * n**2 / (1 + 4 * n) - np.log1p(4 * n) / 2 for n in (after, 5 - after)))
    mean, variance = 12 * after / (1 + 4 * after), 4 / (1 + 4 * after)
    first, second = (np.average(own, weights=weight) for own in (mean, mean**2 + variance))
    assert_posterior(bandit.summary()[:1], first, np.sqrt(second - first**2))


def test_a_failed_decision_keeps_no_level():
    bandit = pb.Bandit(segments, 2)
    for call in (
        lambda **given: bandit.choose(exclude=[7], **given),
        lambda **given: bandit.rank(7, **given),
        lambda **given: bandit.decide(floor=3, **given),
    ):
        with pytest.raises((KeyError, ValueError)):
            call(context={"country": "DE"})
    assert not bandit._state.settings.encoding.levels


def test_a_handler_may_decorate_a_model_with_inputs():
    @numpyro.handlers.reparam(config={"mean": LocScaleReparam(0)})
    def model(n_arms, arm, x, reward=None):
        observe(dist.Normal(per_arm("mean", dist.Normal(1, 2), n_arms)[arm] * x), reward)

    (bandit := pb.Bandit(model, 2, seed=0)).update(0, 4.0, context={"x": 2})
    assert_posterior(bandit.summary(context={"x": 1})[:1], 8.25 / 4.25, 4.25**-0.5)


def test_a_row_may_be_weighted_by_an_input():
    def model(n_arms, arm, w, reward=None):
        mean = per_arm("mean", dist.Normal(), n_arms)
        with numpyro.handlers.scale(scale=w):
            observe(dist.Normal(mean[arm]), reward)

    (bandit := pb.Bandit(model, 2, seed=0)).update(0, 4.0, context={"w": 3})
    assert_posterior(bandit.summary()[:1], 3, 0.5)


def test_a_column_that_a_default_keeps_from_the_model_is_reported():
    def model(n_arms, arm, hours=None, reward=None):
        rate = per_arm("rate", dist.Gamma(1, 1), n_arms)[arm]
        observe(dist.Poisson(rate if hours is None else rate * hours), reward)

    with pytest.warns(UserWarning, match="does not get the column 'hours'"):
        pb.Bandit(model, 2).update_many({"arm": [0], "hours": 3, "reward": 2})


@pytest.mark.slow
def test_a_context_at_which_no_worth_is_finite_is_refused():
    def model(n_arms, arm, price, reward=None):
        observe(dist.Normal(per_arm("slope", dist.Normal(), n_arms)[arm] * jnp.log(price)), reward)

    bandit = pb.Bandit(model, 2)
    for call in (bandit.choose, bandit.weights, bandit.summary):
        with pytest.raises(pb.ModelError, match="infinite worth"):
            call(context={"price": 0})
    with pytest.raises(pb.ModelError, match="infinite worth"):
        bandit.choose_many(context={"price": [2, 3, 0]})
