import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import probbandit as pb

ODD = ["$5 or $10", "_first", r"$\frac{$", "<script>alert(1)</script>"]


@pytest.fixture(autouse=True)
def _closed():
    yield
    plt.close("all")


def bandit_of(labels):
    bandit = pb.Bandit(pb.models.beta_bernoulli(), labels, seed=0)
    bandit.update_many({"arm": labels, "trials": 1000, "successes": np.arange(len(labels))[::-1] + 100})
    return bandit


def texts(ax):
    ax.figure.savefig(io.BytesIO())
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    shown = ax.get_yticklabels() if ax.get_ylabel() == "Arm" else ax.get_legend().get_texts()[::-1]
    assert not any(text.get_parse_math() for text in shown)
    return [text.get_text() for text in shown]


def test_labels_are_shown_as_typed():
    bandit = bandit_of(ODD)
    assert texts(bandit.plot()) == texts(pb.plots.prob_best(bandit.summary())) == ODD
    assert sorted(texts(pb.plots.prior_posterior(bandit.to_arviz()))) == sorted(ODD)
    assert texts(pb.plots.allocation(pd.DataFrame([bandit.weights()] * 2, [1, 2]))) == ODD


def test_many_arms_share_a_row():
    bandit = bandit_of(list(range(300)))
    ax = pb.plots.prob_best(bandit.summary())
    assert texts(ax) == texts(bandit.plot()) == [*map(str, range(20)), "280 others"]
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1)
    assert texts(pb.plots.allocation(pd.DataFrame([bandit.weights()] * 2, [1, 2])))[-1] == "294 others"


@pytest.fixture(scope="module")
def simulation():
    model = pb.models.beta_bernoulli()
    bandits = {ODD[3]: pb.Bandit(model, 6), "even": pb.Bandit(None, 6, policy=pb.policies.Uniform())}
    return pb.simulate(model, bandits, horizon=500, runs=100, seed=0)


def test_allocation_adds_up_to_the_share_of_the_best_arm(simulation):
    shares = simulation.allocation(ODD[3])
    mean = np.average(shares["best"], weights=np.diff(shares.index, prepend=0))
    assert mean == pytest.approx(simulation.summary()["best_share"].iloc[0])
    np.testing.assert_allclose(simulation.allocation("even").mean(), [1 / 6] * 4 + [1 / 3], atol=0.02)


def test_bounds_are_drawn_beside_regret(simulation):
    ax = pb.plots.regret(simulation.curves(), bounds={"$root": np.sqrt})
    assert texts(ax)[0] == "$root"
    assert ax.lines[-1].get_ydata()[-1] == pytest.approx(500**0.5)


def test_html_escapes_labels(simulation):
    log = {"arm": ODD, "trials": 1000, "successes": [10, 12, 9, 900]}

    def named(*args, **kwargs):
        pb.models.beta_bernoulli(2, 200)(*args, **kwargs)

    named.__name__ = ODD[3]
    check = pb.check(pb.models.beta_bernoulli(2, 200), log)
    for each in (bandit_of(ODD), pb.Prior(named, {}), check, simulation):
        assert "&lt;script&gt;" in each._repr_html_()
        assert "<script" not in each._repr_html_()
    assert len(check.plot().axes) == len(check.summary())
