import arviz_plots
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import probbandit as pb
from models.robust_prior import robust_prior
from probbandit.bandit import export
from tests.bandit.engines import HISTORY, MODELS, every_engine
from tests.engines.hierarchies import SCHOOL_SD, SCHOOLS, eight_schools
from tests.support import table, trained


@every_engine
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_takes_every_engines_tree(model):
    bandit = trained(model, HISTORY)
    tree = bandit.to_arviz(table(HISTORY))
    expected, found = bandit.summary(), arviz_stats.summary(tree, var_names="worth")
    assert list(found.index) == ["worth[a]", "worth[b]", "worth[c]"]
    assert (abs(found["mean"].astype(float).to_numpy() - expected["mean"]) < 0.1 * expected["sd"]).all()
    assert list(tree["prior"].data_vars) == list(tree["posterior"].data_vars)
    assert "".join(tree["constant_data"]["row_arm"].values) == "aaaabbccc"
    assert np.isfinite(arviz_stats.loo(tree).elpd)
    for plot in (arviz_plots.plot_trace, arviz_plots.plot_forest):
        plot(tree, var_names="worth")
    arviz_plots.plot_ppc_dist(tree, num_samples=5)
    plt.close("all")


@every_engine
def test_the_sites_give_the_models_own_likelihood(model):
    tree = trained(model, HISTORY).to_arviz(table(HISTORY))
    one = {name: site.values for name, site in tree["posterior"].isel(chain=1, draw=7).items()}
    arm, reward = np.repeat(range(3), [4, 2, 3]), np.concatenate(list(HISTORY.values()))
    expected = numpyro.infer.log_likelihood(model, one, 3, arm, reward, batch_ndims=0)["reward"]
    np.testing.assert_allclose(tree["log_likelihood"]["reward"][1, 7], expected, atol=1e-4)


@pytest.mark.parametrize("engine", ["collapsed", "mcmc"])
def test_sampled_engines_give_their_chains(engine):
    sampler = trained(MODELS[engine], HISTORY).to_arviz()["sample_stats"]
    assert dict(sampler.sizes) == {"chain": 8, "draw": 512}
    assert sampler["diverging"].dtype == bool
    assert (sampler["energy"] >= -sampler["lp"]).all()
    assert 0.6 < sampler["acceptance_rate"].mean() < 1
    assert (sampler["step_size"].std("draw") < 1e-12).all()


@pytest.mark.slow
def test_eight_schools_from_estimates():
    bandit = pb.Bandit(eight_schools(centred=True), 8, seed=0)
    log = pb.read_log({"mean": SCHOOLS["reward"], "se": SCHOOL_SD}, arm=None)
    bandit.update_many(log)
    tree = bandit.to_arviz(log)
    assert [tree["posterior"][name].mean() for name in ("mu", "tau")] == pytest.approx([4.41, 3.6], abs=0.3)
    expected = stats.norm(tree["posterior"]["effect"][0, 0], log.se).logpdf(SCHOOLS["reward"])
    np.testing.assert_allclose(tree["log_likelihood"]["reward"][0, 0], expected)


def test_loo_agrees_with_the_closed_form():
    reward = np.random.default_rng(0).normal(1, 2, 40)
    exact = []
    for row in range(40):
        rest = np.delete(reward, row)
        kappa, alpha = 0.5 + 39, 3 + 39 / 2
        beta = 2 + 39 * rest.var() / 2 + 0.5 * 39 * (rest.mean() - 1) ** 2 / (2 * kappa)
        predictive = stats.t(
            2 * alpha, (0.5 + rest.sum()) / kappa, (beta * (kappa + 1) / (alpha * kappa)) ** 0.5
        )
        exact.append(predictive.logpdf(reward[row]))
    log = table({"a": reward})
    loo = arviz_stats.loo(trained(MODELS["exact"], {"a": reward}).to_arviz(log), pointwise=True)
    np.testing.assert_allclose(loo.elpd_i, exact, atol=0.05)
    assert pb.compare_models({"it": MODELS["exact"]}, log)["elpd"].item() == pytest.approx(
        sum(exact), abs=0.2
    )


@pytest.mark.slow
def test_a_mixtures_latents_follow_its_posterior_and_its_prior():
    bandit = trained(robust_prior([0, 1], 0.1, 1), {"a": [1.0] * 9, "b": [1.0]})
    tree = bandit.to_arviz()
    for moment, column in [("mean", "mean"), ("std", "sd")]:
        found = getattr(tree["posterior"]["mean"], moment)(("chain", "draw"))
        np.testing.assert_allclose(found, bandit.summary()[column], atol=0.03)
    np.testing.assert_allclose(tree["prior"]["mean"].std(("chain", "draw")), 0.109**0.5, atol=0.04)


def test_categories_keep_their_values_and_their_own_axis():
    model, history = (
        pb.models.dirichlet_categorical([10, 20, 50], [1, 1, 1]),
        {1: [50] * 7, "1": [10], "$x$": [20]},
    )
    log = {"arm": [1] * 7 + ["1", "$x$"], "reward": [50] * 7 + [10, 20]}
    bandit = pb.Bandit(model, list(history), seed=0)
    bandit.update_many(log)
    tree = bandit.to_arviz(log)
    assert [site.dims[2:].count("arm") for site in tree["posterior"].values()] == [1, 1]
    assert len(set(tree["posterior"]["arm"].values)) == 3
    assert (tree["posterior_predictive"]["reward"][..., 0] == 50).mean() == pytest.approx(0.8, abs=0.03)


def test_a_large_log_is_sampled_within_the_bound(monkeypatch):
    monkeypatch.setattr(export, "MAX_EXPORTED_VALUES", 1024 * 500)
    monkeypatch.setattr(export, "_MOST_ENTRIES", 500)
    log = {"arm": [0, 1], "trials": [10**9, 10**9], "successes": [10**8, 9 * 10**8]}
    bandit = pb.Bandit(pb.models.beta_bernoulli(), 2, seed=0)
    bandit.update_many(log)
    with pytest.warns(UserWarning, match="random 500 of the log's 2,000,000,000"):
        tree = bandit.to_arviz(log)
    assert tree["log_likelihood"]["reward"].size == 1024 * 500
    is_second = tree["constant_data"]["row_arm"] == 1
    assert tree["observed_data"]["reward"][is_second].mean() == pytest.approx(0.9, abs=0.07)


def test_a_log_that_was_not_learnt_from_is_warned_of():
    with pytest.warns(UserWarning, match="has not learnt from"):
        pb.Bandit(MODELS["exact"], list(HISTORY)).to_arviz(table(HISTORY))


def test_a_model_that_has_changed_is_refused():
    centre = [0.0]

    def model(n_arms, arm, reward=None):
        mean = numpyro.sample("mean", dist.Normal(centre[0], 1).expand([n_arms]))
        numpyro.sample("reward", dist.Normal(mean[arm], 1), obs=reward)

    bandit, centre[0] = pb.Bandit(model, 2), 5.0
    with pytest.raises(pb.ModelError, match="has changed"):
        bandit.to_arviz()


@pytest.mark.parametrize(
    "model", [pb.models.gamma_poisson(3, 1), pb.models.dirichlet_categorical([0, 1, 2, 3, 5], 1)]
)
def test_counts_are_integers_so_that_a_rootogram_works(model):
    rewards = {"a": [1, 2, 5, 0], "b": [5, 3, 1]}
    tree = trained(model, rewards).to_arviz(table(rewards))
    assert {tree[group]["reward"].dtype.kind for group in ("observed_data", "posterior_predictive")} == {"i"}
    assert arviz_plots.plot_ppc_rootogram(tree, backend="none") is not None
