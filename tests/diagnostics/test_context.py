import numpy as np
import pytest

import probbandit as pb
from tests.support import regression_rows, textbook_regression

MODEL = pb.models.linear(0, 1, 3, 2, 1)


@pytest.mark.slow
def test_check_seldom_faults_a_line():
    # The documented rate of false alarms is under 6%, and four of 20 would refute that at the 3% level.
    assert sum(not pb.check(MODEL, regression_rows(600, seed)).passed for seed in range(20)) < 4


def test_check_finds_a_curve():
    log = regression_rows(600)
    curved = pb.check(MODEL, {**log, "reward": log["reward"] + 0.7 * (log["context"][:, 1] ** 2 - 1)})
    assert not curved.summary().loc["posterior curvature", "passed"]
    assert "Add the square of a feature" in "".join(curved.findings)


def test_loo_matches_the_closed_form_and_prefers_the_model_with_context():
    log = regression_rows(150)
    table = pb.compare_models({"plain": pb.models.normal_gamma(0, 1, 3, 2), "linear": MODEL}, log)

    def evidence(rows):
        own = {name: column[rows] for name, column in log.items()}
        return textbook_regression(own, np.zeros(3), np.zeros(4), np.eye(4))[2]

    every = np.arange(150)
    expected = sum(evidence(every) - evidence(every != row) for row in every)
    assert table.index.tolist() == ["linear", "plain"]
    assert table.loc["linear", "elpd"] == pytest.approx(expected, abs=0.6)
