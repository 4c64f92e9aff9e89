"""Values that have labels are never paired with arms by position."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray

import probbandit as pb
from models.price_demand import price_demand
from tests.support import table

ARMS = ["control", "bold"]
PAST = pd.DataFrame({"clicks": [10, 100], "misses": [990, 900]}, index=["bold", "control"])
KINDS = {
    "series": lambda it: it,
    "dict": dict,
    "xarray": lambda it: xarray.DataArray.from_series(it.rename_axis("arm")),
}


def means(model, arms=ARMS, **options):
    return pb.Bandit(model, arms, **options).summary()["mean"].to_dict()


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("arms", [ARMS, ARMS[::-1]])
def test_a_ready_made_models_values_follow_their_labels(kind, arms, tmp_path):
    model = pb.models.beta_bernoulli(kind(PAST.clicks), kind(PAST.misses[::-1]))
    bandit = pb.Bandit(pickle.loads(pickle.dumps(model)), arms)
    bandit.save(tmp_path / "state")
    for loaded in (pb.Bandit.load(tmp_path / "state"), pb.Bandit.load(tmp_path / "state", model)):
        assert loaded.summary()["mean"].to_dict() == pytest.approx({"control": 0.1, "bold": 0.01})
    assert means(bandit.model, arms[::-1]) == pytest.approx({"control": 0.1, "bold": 0.01})


@pytest.mark.slow
def test_so_do_a_hierarchys_and_a_regressions():
    noise, log = {"bold": 0.1, "control": 0.01}, table({"control": [1.0], "bold": [-2.0]})
    bandit = pb.Bandit(pb.models.hierarchical_normal(0, 1, noise), ARMS, seed=0)
    bandit.update_many(log)
    assert bandit.summary()["sd"].to_dict() == pytest.approx(noise, rel=0.05)
    linear = pb.Bandit(pb.models.linear(PAST.clicks, 1, 3, 2, 1), ARMS, features=1)
    assert linear.summary(context=[0])["mean"].tolist() == [100, 10]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"control": 1}, "lacks 'bold'"),
        ({"control": 1, "bold": 2, "short": 3}, "has the extra 'short'"),
        (pd.Series([1, 2]), "lacks 'control', 'bold' and has the extra 0, 1.*pass a list"),
        (pd.Series([1, 2], ["bold", "bold"]), "more than one value for 'bold'"),
    ],
)
def test_labels_that_do_not_match_are_an_error(values, message):
    with pytest.raises(ValueError, match=message):
        pb.Bandit(pb.models.beta_bernoulli(values, 1), ARMS)
    with pytest.raises(ValueError, match=message):
        pb.Bandit(None, ARMS, policy=pb.policies.VarianceMOSS(100, values))


def test_a_concentration_follows_the_labels_of_arms_and_of_values():
    counts = pd.DataFrame({5: [1, 9], 1: [9, 1]}, index=["bold", "control"])
    assert means(pb.models.dirichlet_categorical([1, 5], counts)) == pytest.approx(
        {"control": 4.6, "bold": 1.4}
    )
    assert means(pb.models.dirichlet_categorical([1, 5], counts.loc["bold"]))["control"] == pytest.approx(1.4)


def test_a_policys_values_follow_their_labels():
    policy = pb.policies.VarianceMOSS(1000, pd.Series({"bold": 100.0, "control": 0.0}))
    bandit = pb.Bandit(None, ARMS, policy=policy)
    bandit.update_many(table({"control": [1.0], "bold": [0.0]}))
    assert bandit.choose() == "bold"


def test_a_priors_values_follow_their_labels(tmp_path):
    log = table({"bold": [0.0, 1.0, 2.0], "control": [1.0, 0.5, 3.0]})
    fitted = pb.fit_prior(pb.models.gaussian(PAST.clicks / 100, reward_sd=1), log)
    replaced = pb.fit_prior(pb.models.gaussian(reward_sd=1), log).replace(prior_mean=PAST.clicks / 100)
    matched = pb.match_moments(pb.models.gaussian(PAST.clicks / 100, 0.01, 1), 2)
    for prior in (fitted, replaced, matched):
        for arms in (ARMS, ARMS[::-1]):
            assert means(prior, arms) == pytest.approx({"control": 1, "bold": 0.1}, abs=0.001)
        prior.save(tmp_path / "prior")
        with pytest.raises(ValueError, match="in that order"):
            pb.Bandit(pb.Prior.load(tmp_path / "prior"), ARMS)


def test_a_truth_and_a_check_follow_labels():
    model = pb.models.gaussian({"bold": 0, "control": 100}, 1, 1)
    assert pb.check(model, table({"control": [100.5, 99.1], "bold": [0.3, -0.9]})).passed
    sure = {"sure": pb.Bandit(pb.models.gaussian([100, 0], 1, 1), ARMS)}
    assert pb.simulate(model, sure, horizon=2, runs=2, seed=0).regret["sure"].max() == 0


def test_a_worked_model_refuses_labels():
    with pytest.raises(TypeError, match="order of the arms"):
        price_demand(pd.Series(np.array([5, 9]), ARMS))
