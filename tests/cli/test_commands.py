import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from probbandit.cli import main

MODEL = """
import numpyro, numpyro.distributions as dist
from numpyro.distributions.constraints import positive

def visits(n_arms, arm, reward=None):
    shape, rate = (numpyro.param(name, 1.0, constraint=positive) for name in ("shape", "rate"))
    with numpyro.plate("arms", n_arms):
        mean = numpyro.sample("mean", dist.Gamma(shape, rate))
    numpyro.sample("reward", dist.Poisson(mean[arm]), obs=reward)
"""
CLICKS = ["--model", "beta_bernoulli"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    arm = np.repeat(np.arange(40), 60)
    reward = generator.poisson(generator.gamma(4, 0.5, 40)[arm])
    pd.DataFrame({"page": arm, "visits": reward}).to_csv("past.csv", index=False)
    Path("now.csv").write_text("arm,trials,successes\n007,100,10\nNA,100,20\n")
    Path("mine.py").write_text(MODEL)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        assert main(arguments) == 0, capsys.readouterr().err
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return run


@pytest.mark.parametrize(("model", "again"), [("gamma-poisson", []), ("mine.py:visits", ["--model"])])
def test_from_a_log_to_traffic_weights(run, model, again):
    columns = ["--arm", "page", "--reward", "visits"]
    fitted = run("fit", "past.csv", "--model", model, *columns, "-o", "prior.json", "--json")
    expected = pb.fit_prior(pb.models.gamma_poisson(), pb.read_log("past.csv", arm="page", reward="visits"))
    assert fitted["params"] == pytest.approx(expected.params, rel=1e-5)
    shape, rate = fitted["params"]["shape"], fitted["params"]["rate"]

    options = [*again, model] if again else []
    arms = run("recommend", "prior.json", "now.csv", *options, "--floor", "0.1", "--json")["arms"]
    assert [arm["arm"] for arm in arms] == ["007", "NA"]
    assert [arm["mean"] for arm in arms] == pytest.approx((shape + np.array([10, 20])) / (rate + 100))
    assert [arm["weight"] for arm in arms] == pytest.approx([0.1, 0.9])


def test_fit_prints_what_the_prior_means_and_saves_a_picture(run):
    options = ["--arm", "page", "--reward", "visits", "--plot", "shrunk.png"]
    printed = run("fit", "past.csv", "--model", "gamma_poisson", *options)
    assert all(words in printed for words in ("2,400 rewards", "typical reward", "give --output"))
    assert Path("shrunk.png").read_bytes().startswith(b"\x89PNG")


def test_recommend_knows_new_arms_costs_and_a_control(run):
    options = ["--arms", "NA", "007", "new", "--control", "007", "--minimize", "--json"]
    arms = run("recommend", "now.csv", "--model", "beta_bernoulli(2, 8)", *options)["arms"]
    assert [arm["lift"] for arm in arms] == pytest.approx([10 / 110, 0, 0.2 - 12 / 110])
    assert max(arms, key=lambda arm: arm["weight"])["arm"] == "007"


def test_recommend_spreads_a_batch(run):
    options = ["now.csv", "--model", "beta_bernoulli(2, 8)", "--policy", "RandomizedIndex", "--json"]
    one, many = (
        min(arm["weight"] for arm in run("recommend", *options, "--batch-size", size)["arms"])
        for size in ("1", "100000")
    )
    assert one < 0.001 < many


def test_simulate_is_the_librarys(run):
    found = run(
        "simulate",
        *CLICKS,
        *["--arms", "3", "--horizon", "200", "--runs", "64", "--policy", "Thompson", "--json"],
    )
    model = pb.models.beta_bernoulli()
    expected = pb.simulate(model, {"Thompson": pb.Bandit(model, 3)}, horizon=200, runs=64, seed=0)
    assert found["bandits"][0]["regret"] == pytest.approx(expected.summary()["regret"].item())


def test_simulate_plans_a_test(run):
    settings = {"horizon": 2000, "batch_size": 200, "runs": 32, "floor": 0.1, "max_loss": 0.01}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    found = run("simulate", *CLICKS, "--policy", "Thompson", "--batch-length", "1D", *options, "--json")
    model = pb.models.beta_bernoulli()
    expected = pb.simulate(model, {"Thompson": pb.Bandit(model, 10)}, period="1D", seed=0, **settings)
    for column in ("regret", "rounds_to_stop", "picked_best"):
        assert found["bandits"][0][column] == pytest.approx(expected.summary()[column].item())


def test_labels_stay_text_in_a_spreadsheet_and_a_terminal(run):
    labels = ["=1+1", "@SUM(A1)", "-2+3", "café", "\x1b[2Jplain"]
    pd.DataFrame({"arm": labels, "reward": 1}).to_csv("odd.csv", index=False)
    assert "\x1b" not in run("recommend", "odd.csv", *CLICKS, "-o", "table.csv")
    with Path("table.csv").open(encoding="utf-8-sig", newline="") as file:
        written = [cells[0] for cells in csv.reader(file)][1:]
    assert written == ["'=1+1", "'@SUM(A1)", "'-2+3", *labels[3:]]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("fit absent.csv --model gaussian", "absent.csv"),
        ("fit past.csv --model gausian", "Did you mean 'gaussian'?"),
        ("fit past.csv --model gaussian", "--arm"),
        ("fit past.csv --model mine.py", "Name the function"),
        ("fit past.csv --model mine.py:visit", "Did you mean 'visits'?"),
        ("fit past.csv --model gaussian(open('x'))", "numbers in brackets"),
        ("fit now.csv --model beta_bernoulli -o now.csv", "would be overwritten"),
        ("fit now.csv --model beta_bernoulli -o absent/prior.json", "no folder"),
        ("evaluate now.csv", "Give a prior file, or --model"),
        ("recommend past.csv now.csv", "past.csv"),
        ("recommend now.csv --model normal_gamma", "probbandit fit"),
        ("recommend now.csv --model beta_bernoulli([1,2],[2,1])", "--arms"),
        ("recommend now.csv --model beta_bernoulli --floor 0.6", "floor must be"),
        ("recommend now.csv --model beta_bernoulli --control 07", "Did you mean '007'?"),
        ("simulate --model beta_bernoulli --horizon 0", "horizon"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(command, words, capsys):
    assert main(command.split()) == 1
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert words in line
    assert not printed.out


def test_a_wrong_option_is_one_line_too(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "past.csv", "--model"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "--model" in line


def test_check_prints_its_findings_and_saves_the_figure(run):
    options = ["past.csv", "--arm", "page", "--reward", "visits", "--model"]
    assert run("check", *options, "gamma_poisson(4, 2)", "--json")["passed"]
    assert "fit them with pb.fit_prior" in run("check", *options, "gamma_poisson(400, 2)")
    assert Path("probbandit-check.png").read_bytes().startswith(b"\x89PNG")


SHOP = """
import numpy as np, numpyro, numpyro.distributions as dist

def shop(n_arms, arm, price, margin, bought=None, returned=None):
    alpha = numpyro.param("alpha", 1.0, constraint=dist.constraints.positive)
    with numpyro.plate("arms", n_arms):
        rate = numpyro.sample("rate", dist.Beta(alpha, price))
        share = numpyro.sample("share", dist.Beta(1, 9))
    numpyro.deterministic("expected_reward", margin * (price * rate * (1 - share))[arm])
    numpyro.sample("bought", dist.Bernoulli(rate[arm]), obs=bought)
    numpyro.sample("returned", dist.Bernoulli(share[arm]).mask(bought == 1), obs=returned)
"""


@pytest.mark.slow
def test_every_command_takes_inputs_outcomes_and_arm_features(run):
    rng, arm = np.random.default_rng(0), np.arange(900) % 3
    bought = rng.random(900) < np.array([0.2, 0.1, 0.15])[arm]
    returned = np.where(bought, rng.random(900) < 0.1, np.nan)
    columns = {"arm": 7 + arm, "margin": 0.5, "bought": bought, "returned": returned, "propensity": 1 / 3}
    pd.DataFrame(columns | {"reward": 1.0 * bought}).to_csv("shop.csv", index=False)
    Path("items.csv").write_text("arm,price\n9,$30\n8,$20\n7,$10\n")
    Path("shop.py").write_text(SHOP)
    model = "--model", "shop.py:shop", "--json"
    run("fit", "shop.csv", *model, "--arm-features", "items.csv", "-o", "prior.json", "--plot", "fit.png")
    assert run("check", "prior.json", "shop.csv", *model)["passed"]
    at_one = run("recommend", "prior.json", "shop.csv", *model, "--at", "margin=100%")["arms"]
    on_average = run("recommend", "prior.json", "shop.csv", *model)["arms"]
    assert [own["mean"] / 2 for own in at_one] == pytest.approx([own["mean"] for own in on_average], rel=0.02)
    assert at_one[2]["weight"] > 0.9
    assert len(run("evaluate", "prior.json", "shop.csv", *model, "--holdout", "0.5")["estimates"]) == 3
    raced = run(
        "simulate", "prior.json", *model, "--contexts", "shop.csv", "--runs", "20", "--horizon", "300"
    )["bandits"]
    assert raced[0]["regret"] < raced[2]["regret"]


def test_a_saved_bandit_with_text_features_recommends(run, capsys):
    log = pd.DataFrame(
        {"arm": [*"ab"] * 40, "city": ["Oslo", "Oslo", "Rome", "Rome"] * 20, "reward": [1, 0, 0, 1] * 20}
    )
    log.to_csv("cities.csv", index=False, sep=";")
    bandit = pb.Bandit(pb.models.linear(0, 1, 2, 2, 1), ["a", "b"])
    bandit.update_many(log, context=["city"])
    bandit.save("bandit.json")
    assert [
        own["weight"] > 0.99 for own in run("recommend", "bandit.json", "--at", "city=Rome", "--json")["arms"]
    ] == [False, True]
    found = run("recommend", "bandit.json", "cities.csv", "--json")["arms"]
    assert [(own["n"], round(own["weight"], 1)) for own in found] == [(80, 0.5)] * 2
    raced = run(
        "simulate",
        "--model",
        "linear(0, 1, 2, 2, 1)",
        "--log",
        "cities.csv",
        "--context",
        "city",
        "--runs",
        "9",
        "--horizon",
        "99",
        "--json",
    )
    assert raced["bandits"][0]["regret"] < raced["bandits"][2]["regret"]
    assert main(["recommend", "bandit.json"])
    assert "--at" in capsys.readouterr().err
