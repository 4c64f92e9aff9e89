"""`linear` and `logistic` on frames with text, truth values and missing numbers."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import probbandit as pb

NAMES = ["age", "country", "member", "plan"]
GIVEN = pb.models.linear(0, 1, 2, 2, 1)


def customers(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"arm": rng.integers(2, size=n_rows), "age": rng.normal(size=n_rows)})
    table = table.assign(country=rng.choice(["DE", "FR", None], n_rows), member=rng.random(n_rows) < 0.5)
    table["plan"] = pd.Categorical(rng.choice([10, 30], n_rows))
    return table.assign(
        reward=rng.normal(table["age"] + 2 * table["arm"] * (table["country"] == "FR") + table["member"])
    )


def by_hand(table, countries=("DE", "FR", "missing")):
    indicators = [table["country"].fillna("missing") == each for each in countries]
    return np.column_stack(
        [table["age"], table["member"], *indicators, table["plan"] == 10, table["plan"] == 30]
    ).astype(float)


def assert_as_by_hand(bandit, log, visitors, **options):
    manual = pb.Bandit(GIVEN, 2)
    manual.update_many(log[["arm", "reward"]], context=by_hand(log, **options))
    for visitor, row in zip(visitors[NAMES].to_dict("records"), by_hand(visitors, **options), strict=True):
        pd.testing.assert_frame_equal(bandit.summary(context=visitor), manual.summary(context=row))


@pytest.mark.parametrize("how", ["names", "frame", "dicts"])
def test_categories_become_indicators(how):
    log, bandit = customers(60), pb.Bandit(GIVEN, 2, features=NAMES if how == "names" else None)
    if how == "dicts":
        log = log.assign(plan=log["plan"].astype(int))
        for row in log.assign(plan=log["plan"].map("plan {}".format)).dropna().to_dict("records"):
            bandit.update(row.pop("arm"), row.pop("reward"), context=row)
        manual = pb.Bandit(GIVEN, 2)
        manual.update_many(log.dropna()[["arm", "reward"]], context=by_hand(log.dropna()))
        found = bandit.summary(context={"age": 1, "country": "FR", "member": True, "plan": "plan 30"})
        return pd.testing.assert_frame_equal(found, manual.summary(context=[1, 1, 0, 1, 0, 0, 1]))
    bandit.update_many(log, context=None if how == "names" else log[NAMES])
    assert bandit.features == NAMES
    return assert_as_by_hand(bandit, log, log[:6])


def test_a_new_level_starts_from_its_prior_and_is_learnt(tmp_path):
    log, bandit = customers(80), pb.Bandit(GIVEN, 2, features=NAMES)
    later = customers(20, seed=1).assign(country="AT")
    bandit.update_many(log)
    countries = "DE", "FR", "missing", "AT"
    assert_as_by_hand(bandit, log, later[:1], countries=countries)
    bandit.choose(context=later[NAMES].iloc[0])
    bandit.update_many(later)
    bandit.save(tmp_path / "bandit.json")
    assert_as_by_hand(
        pb.Bandit.load(tmp_path / "bandit.json"), pd.concat([log, later]), later[:2], countries=countries
    )
    labels = [
        "age",
        "member",
        "country=DE",
        "country=FR",
        "country=missing",
        "plan=10",
        "plan=30",
        "country=AT",
    ]
    assert bandit.to_arviz().posterior["slopes"]["feature"].values.tolist() == labels


@pytest.mark.parametrize("source", ["csv", "polars", "pandas"])
@pytest.mark.slow_after_first
def test_a_fitted_prior_serves_one_visitors_dict(source, tmp_path):
    log = customers(1500)
    log.loc[::5, "reward"] += 3 - log["age"]
    log.loc[::5, "age"] = np.nan
    log.to_csv(tmp_path / "log.csv")
    given = {"csv": tmp_path / "log.csv", "polars": pl.from_pandas(log.astype({"plan": int})), "pandas": log}[
        source
    ]
    pb.fit_prior(pb.models.linear(), given, context=NAMES).save(tmp_path / "prior.json")
    bandit = pb.Bandit(prior := pb.Prior.load(tmp_path / "prior.json"), 2)
    bandit.update_many(given)
    bandit.choose(context={"age": 1, "country": "XX", "member": False, "plan": 10})
    bandit.save(tmp_path / "bandit.json")
    bandit = pb.Bandit.load(tmp_path / "bandit.json")
    for age, country, means in [(1, "FR", [2, 4]), (None, "DE", [4, 4]), (-1, np.nan, [0, 0])]:
        summary = bandit.summary(context={"age": age, "country": country, "member": True, "plan": 30})
        assert (abs(summary["mean"] - means) < 3.5 * summary["sd"]).all()
    with pytest.raises(ValueError, match="'member' in the context is None"):
        bandit.choose(context={"age": 1, "country": "DE", "member": None, "plan": 10})
    assert pb.check(prior, given).passed


@pytest.mark.slow
def test_logistic_takes_a_frame():
    log = customers(1200).drop(columns=["age", "plan"])
    log["reward"] = 1 * (log["reward"] > 1)
    bandit = pb.Bandit(pb.models.logistic(1.0), 2, seed=0)
    bandit.update_many(log, context=["country", "member"])
    assert bandit.summary(context={"country": "FR", "member": False})["prob_best"][1] > 0.99
    found = pb.evaluate(
        bandit, (later := customers(3000, 1)).assign(reward=1 * (later["reward"] > 1), propensity=0.5)
    )
    assert (found["estimate"] > found["logged"] + 0.03).all()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"user {at}" for at in range(600)], "'x' has 600 levels.*the limit is 500"),
        ([*map(str, np.arange(599.0)), "3O"], "'x' in row 599.*'3O'"),
        ([*range(599), None], "'x' in row 599 of the table is nan"),
    ],
)
def test_an_id_or_a_slip_is_no_category(column, message):
    bandit = pb.Bandit(GIVEN, 2)
    with pytest.raises(ValueError, match=message):
        bandit.update_many({"arm": 0, "x": column, "reward": 1.0}, context=["x"])
    assert bandit.summary(context={"y": 1})["n"].sum() == 0


def test_aggregated_rows_may_have_features():
    log = customers().assign(age=lambda table: table["age"].round())
    totals = log.groupby(["arm", *NAMES], as_index=False, dropna=False)["reward"].agg(
        count="size", mean="mean", sd="std"
    )
    bandit = pb.Bandit(GIVEN, 2, features=NAMES)
    bandit.update_many(totals)
    assert_as_by_hand(bandit, log, log[:3])


@pytest.mark.parametrize(
    ("cells", "is_category"),
    [
        (["90210", "10115"], True),
        (["0", "1", "2", "3+"], True),
        (["NO", "NO"], True),
        (["1.5", "2"], False),
        (["2027-01-04", "2027-02-01"], False),
    ],
)
def test_text_is_read_alike_as_a_column_and_as_a_context(cells, is_category):
    log = pd.DataFrame({"arm": 0, "x": cells, "reward": 1.0})
    for context in ["x"], log[["x"]]:
        bandit = pb.Bandit(GIVEN, 2, seed=0)
        bandit.update_many(log, context=context)
        assert bool(bandit._state.settings.encoding.features.categories) == is_category
        assert bandit.choose(context={"x": cells[0]}) in (0, 1)


def test_codes_in_a_file_are_levels(tmp_path):
    (tmp_path / "a.csv").write_text("arm,zip,member,reward\n0,01234,yes,1\n1,90210,no,0\n")
    (bandit := pb.Bandit(GIVEN, 2)).update_many(tmp_path / "a.csv", context=["zip", "member"])
    assert bandit._state.settings.encoding.features.labels == ["member", "zip=90210", "zip=01234"]


def test_levels_that_only_decisions_have_seen_use_up_no_room():
    bandit = pb.Bandit(GIVEN, 2, features=["x"])
    bandit.update(0, 1.0, context={"x": "known"})
    for at in range(600):
        bandit.choose(context={"x": f"junk {at}"})
    assert bandit._state.settings.encoding.features.size < 5


@pytest.mark.parametrize(
    "model",
    [pb.models.logistic([0.5, 0.01]), pb.models.linear(0, 1, 3, 2, [1, 100])],
    ids=["logistic", "linear"],
)
def test_a_value_for_each_feature_is_refused_at_the_first_text(model):
    bandit, visitor = pb.Bandit(model, 2, features=["country", "spend"]), {"country": "US", "spend": 30.0}
    with pytest.raises(ValueError, match="a value for each feature, but 'country' is text"):
        bandit.update(0, 1, context=visitor)
    with pytest.raises(ValueError, match="'country' is text"):
        bandit.choose(context=visitor)
    bandit.update(0, 1, context={"country": 1.0, "spend": 30.0})
