import json
import pickle
from pathlib import Path

import matplotlib.figure
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import probbandit as pb
from tests.fitting.test_fit import simulated, unfitted
from tests.support import observe, per_arm

SAVED = Path(__file__).parent.parent / "saved"


def visits(likelihood=dist.Poisson, rate=2.0, start=1.0):
    def visits(n_arms, arm, reward=None):
        shape = numpyro.param("shape", start, constraint=dist.constraints.positive)
        observe(likelihood(per_arm("mean", dist.Gamma(shape, rate), n_arms)[arm]), reward)

    return visits


@pytest.mark.parametrize(
    ("model", "params", "expected"),
    [
        ("beta_bernoulli", {"alpha": 2, "beta": 6}, [0.25, stats.beta(2, 6).std(), (1 / 6) ** 0.5, 8]),
        ("normal_gamma", {"mu": 5, "kappa": 2, "alpha": 6, "beta": 10}, [5, 1, 2**0.5, 2]),
        ("normal_gamma", {"mu": 5, "kappa": 2, "alpha": 0.8, "beta": 10}, [5, np.inf, np.inf, 2]),
        ("gamma_poisson", {"shape": 9, "rate": 4}, [2.25, 0.75, 1.5, 4]),
        ("gamma_exponential", {"shape": 6, "rate": 10}, [2, 1, 5**0.5, 6]),
    ],
)
def test_the_summary_says_what_the_values_mean(model, params, expected):
    summary = pb.Prior(unfitted(model), params).summary()["estimate"]
    meanings = ["typical reward", "spread between arms", "noise of a reward", "worth in rewards"]
    assert list(summary.index) == [*params, *meanings]
    np.testing.assert_allclose(summary[meanings], expected)


def test_a_standard_error_matches_the_closed_form():
    log = {"arm": range(50), "reward": np.random.default_rng(0).normal(0, 5, 50)}
    for method, tolerance in [("marginal", 1e-6), ("moments", 0.3)]:
        prior = pb.fit_prior(pb.models.gaussian(prior_sd=3, reward_sd=4), log, method=method)
        estimate, se, lower, upper = prior.summary().loc["prior_mean"]
        assert se == pytest.approx(5 / 50**0.5, rel=tolerance)
        assert [lower, upper] == pytest.approx(stats.norm(estimate, se).interval(0.9))


def test_shrinkage_and_its_plot():
    prior = pb.Prior(pb.models.beta_bernoulli(), {"alpha": 2, "beta": 6})
    log = {"arm": ["a", "b", "c"], "trials": [2, 0, 92], "successes": [2, 0, 23]}
    table = prior.shrinkage(log)
    assert table.index.tolist() == ["a", "c"]
    np.testing.assert_allclose(table, [[2, 1, 0.4], [92, 0.25, 0.25]])
    ax = prior.plot(log, matplotlib.figure.Figure().subplots())
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [[1, 0.4], [0.25, 0.25]])


@pytest.mark.parametrize("name", ["normal_gamma", "dirichlet_categorical"])
def test_a_ready_made_prior_loads_alone(name, tmp_path):
    prior = pb.fit_prior(unfitted(name), simulated(name, 70))
    prior.save(tmp_path / "prior.json")
    for copy in (pb.Prior.load(tmp_path / "prior.json"), pickle.loads(pickle.dumps(prior))):
        pd.testing.assert_frame_equal(copy.summary(), prior.summary(), check_exact=True)
        assert repr(copy) == repr(prior)


def test_labels_and_missing_errors_survive(tmp_path):
    arms = [7, ("7", 0.5), None]
    prior = pb.Prior(
        pb.models.gaussian(reward_sd=[1, 2, 3]),
        {"prior_mean": 0, "prior_sd": 1},
        arms=arms,
        errors={"prior_sd": [np.nan, 0, np.inf]},
    )
    prior.save(tmp_path / "prior.json")
    json.loads((tmp_path / "prior.json").read_text(), parse_constant=pytest.fail)
    loaded = pb.Prior.load(tmp_path / "prior.json")
    assert loaded.arms == arms
    pd.testing.assert_frame_equal(loaded.summary(), prior.summary())


def test_a_custom_model_is_passed_again_and_must_match(tmp_path):
    pb.Prior(visits(), {"shape": 3}).save(path := tmp_path / "prior.json")
    assert pb.Prior.load(path, visits(start=5.0)).params == {"shape": 3}
    for model, message in [
        (None, "custom model 'visits'"),
        (visits(dist.Exponential), "'reward' is Exponential, not Poisson"),
        (visits(rate=2.1), "numbers in its site 'mean' differ"),
        (pb.models.beta_bernoulli(), "no param"),
    ]:
        with pytest.raises(pb.ModelError, match=message):
            pb.Prior.load(path, model)
    assert pb.Prior.load(path, visits(rate=2.1), carry_over=True).params == {"shape": 3}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-30], "cut short"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "Upgrade"),
        (lambda text: text.replace('"params"', '"other"'), "damaged"),
        (lambda text: text.replace("beta_bernoulli", "eval"), "damaged"),
        (lambda text: text.replace("2.5", "-2.5"), "outside its constraint"),
        (lambda text: "[]", "not a saved prior"),
    ],
)
def test_a_bad_file_gets_its_cause(tmp_path, change, message):
    pb.Prior(pb.models.beta_bernoulli(), {"alpha": 2.5, "beta": 6}).save(path := tmp_path / "prior.json")
    path.write_text(change(path.read_text()))
    with pytest.raises(ValueError, match=message):
        pb.Prior.load(path)


def test_a_file_of_version_1_opens():
    prior = pb.Prior.load(SAVED / "prior-1.json", visits())
    saved = json.loads((SAVED / "prior-1.json").read_text())
    assert (prior.params, prior.log_evidence) == (saved["params"], saved["log_evidence"])
    assert prior.summary()["se"]["shape"] == saved["errors"]["shape"][0]


def test_an_experiment_may_have_one_arm():
    rows = {"arm": list("abcde"), "trials": 90, "successes": [1, 12, 3, 25, 2]}
    prior = pb.fit_prior(pb.models.beta_bernoulli(), {**rows, "experiment": [1, 1, 2, 2, 3]})
    assert prior.params == pytest.approx(pb.fit_prior(pb.models.beta_bernoulli(), rows).params)
    alpha, beta = prior.params.values()
    shrunk = prior.shrinkage({"arm": ["a"], "reward": [1]})["posterior"].item()
    assert shrunk == pytest.approx((alpha + 1) / (alpha + beta + 1))
    with pytest.raises(ValueError, match="'alpha' is -1, outside its constraint"):
        prior.replace(alpha=-1)
