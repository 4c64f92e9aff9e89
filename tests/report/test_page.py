import datetime
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probbandit as pb

DAYS = [datetime.date(2027, 1, day) for day in (4, 5, 6)]


def clicks(successes, trials, arms=("control", "new", "other"), **options):
    arms = list(arms[: len(successes)])
    bandit = pb.Bandit(pb.models.beta_bernoulli(), arms, seed=0, **options)
    bandit.update_many({"arm": arms, "trials": trials, "successes": successes})
    return bandit


def body(bandit, *arguments, check=False, **options):
    """It is also well-formed XML."""
    with tempfile.TemporaryDirectory() as folder:
        options |= dict(zip(["log", "control"], arguments, strict=False))
        bandit.report(path := Path(folder, "page.html"), check=check, **options)
        page = path.read_text(encoding="utf-8")
    return ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])


def text(element):
    return " ".join(element.itertext()).replace("\xa0", " ").replace("\N{MINUS SIGN}", "-")


def sentence(page):
    return text(page.find(".//*[@id='recommendation']"))


def rows(page, kind="arms", at=0):
    table = page.findall(f".//table[@class='{kind}']")[at]
    return [[text(cell) for cell in row] for row in table.find("tbody")]


@pytest.mark.parametrize(
    ("successes", "trials", "options", "words"),
    [
        ([100, 150], 1000, {}, "Choose “new”: its chance of being the best is over 99%, and its expected"),
        ([100, 150], 1000, {"minimize": True}, "Keep “control”"),
        ([150, 100], 1000, {"minimize": True}, "about 33% below that of “control”"),
        ([100, 110], 1000, {}, "too early to say: “new” is ahead"),
        ([0, 0], 50, {}, "too early to say: no arm is ahead"),
        ([1, 0], [100, 0], {}, "too early to say: there are no results yet for 1 arm."),
        ([50_000, 50_020], 10**6, {}, "no real difference between the arms"),
        ([50_000, 50_020, 40_000], 10**6, {}, "no real difference between “new” and “control”"),
        ([50_000, 50_400], 10**6, {}, "You can choose “new”: it may not be the best (its chance is 90%)"),
        ([0, 0], 0, {}, "No arm in play has any results"),
        ([5], 10, {}, "only arm in play"),
    ],
)
def test_the_recommendation_claims_what_is_known(successes, trials, options, words):
    assert words in sentence(body(clicks(successes, trials, **options)))


def test_max_loss_says_what_is_no_real_difference():
    assert "no real difference" in sentence(body(clicks([100, 110], 1000), max_loss=0.02))
    assert "too early" in sentence(body(clicks([50_000, 50_020], 10**6), max_loss=0))


def test_a_retired_arm_is_shown_and_never_recommended():
    bandit = clicks([100, 150, 300], 1000)
    bandit.retire_arm("other")
    page = body(bandit)
    assert sentence(page).startswith("Choose “new”")
    assert rows(page)[-1][0] == "other retired · 1,000 results"


def test_the_figures_are_those_of_the_posterior():
    page = body(clicks([100, 150], 1000))
    control, new = stats.beta(101, 901), stats.beta(151, 851)
    assert rows(page)[0][1] == "{:.1%} {:.1%} to {:.1%}".format(new.mean(), *new.interval(0.9))
    draws = [each.rvs(10**6, random_state=seed) for seed, each in enumerate([control, new])]
    points, ratio = (np.quantile(own, [0.05, 0.95]) for own in (np.diff(draws, axis=0), draws[1] / draws[0]))
    assert rows(page, at=1)[0][1] == "+5.0 points {:+.1f} to {:+.1f}".format(*100 * points)
    assert rows(page, at=1)[0][2] == "+50% {:+.0%} to {:+.0%}".format(*ratio - 1)
    assert "worth" not in text(page).casefold()


def test_a_control_that_may_be_at_zero_gives_no_relative_lift():
    bandit = pb.Bandit(pb.models.gaussian(0, 100, 1), ["a", "b"])
    bandit.update_many({"arm": ["a", "b"], "reward": [0.1, 8.1]})
    page = body(bandit, None, "a")
    assert "about 8.0 above that of “a”" in sentence(page)
    assert "Relative lift" not in text(page)


def test_thousands_of_arms_make_a_short_page_with_the_control():
    page = body(clicks(np.arange(2000) % 50, 1000, range(2000)), None, 0)
    assert len(rows(page)) == 11
    assert rows(page)[-1][0].startswith("0 control")
    assert "The other 1,989 arms" in text(page)


def test_labels_stay_text_and_the_page_needs_nothing_else(tmp_path):
    labels = ["<script>alert(1)</script>", '"><img src=x>', "&amp; $x$"]
    log = {"arm": labels * 2, "period": ["<i>"] * 3 + ["</svg>"] * 3, "trials": 10, "successes": 1}
    page = body(bandit := clicks([2, 2, 2], 20, labels), log, labels[1])
    assert {each.text for each in page.iter("bdi")} == set(labels)
    assert {each.get("data-label") for each in page.iter("td")} >= set(labels)
    assert not {each.tag for each in page.iter()} & {"script", "img", "link"}
    assert bandit.report(tmp_path / "page.html", check=False) == sentence(page)
    assert not any(link in (tmp_path / "page.html").read_text("utf-8") for link in ("://", "url(", "@import"))


def test_a_report_that_fails_leaves_the_old_one(tmp_path):
    (path := tmp_path / "page.html").write_text("old")
    with pytest.raises(ValueError, match="Did you mean 'new'"):
        clicks([1, 2], 10).report(path, control="neww")
    with pytest.raises(ValueError, match="without a model"):
        pb.Bandit(None, 2, policy=pb.policies.Uniform()).report(path)
    assert path.read_text() == "old"


def test_a_report_changes_no_decision():
    first, second = clicks([5, 6], 50), clicks([5, 6], 50)
    body(first)
    assert first.choose_many(50) == second.choose_many(50)


@pytest.mark.parametrize("column", ["period", "Date", "timestamp"])
def test_time_comes_from_a_column_in_any_order(column):
    times = pd.to_datetime(DAYS[::-1]).repeat(2)
    log = {"arm": ["new", "control"] * 3, column: times, "trials": [90, 10, 70, 30, 50, 50], "successes": 7}
    found = rows(body(clicks([21, 21], [90, 210]), log), "numbers")
    assert [row[0] for row in found] == ["4 Jan", "5 Jan", "6 Jan"]
    assert found[2][1:] == ["70% 10 results", "8% 90 results"]


def test_time_comes_from_the_order_of_rows_unless_they_are_sorted_by_arm():
    log = pd.DataFrame({"arm": ["control", "new"] * 20, "reward": [0, 0] * 10 + [0, 1] * 10, "day": "Mon"})
    bandit = clicks([0, 10], 20)
    assert rows(body(bandit, log), "numbers")[1] == ["row 21", "0% 10 results", "100% 10 results"]
    assert body(bandit, log.sort_values("arm")).find(".//details") is None


def test_a_posterior_that_cannot_be_trusted_names_no_winner():
    bandit = pb.Bandit(pb.models.gaussian(0, 1, 1), ["a", "b"])
    with pytest.warns(pb.PriorConflictWarning):
        bandit.update_many({"arm": ["a"] * 10, "reward": 1000 + np.arange(10) / 10})
    page = body(bandit)
    assert "cannot be trusted" in sentence(page)
    assert "The prior is probably on the wrong scale" in text(page)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_baseline_that_moved_with_the_traffic_names_no_winner():
    bandit = pb.Bandit(pb.models.beta_bernoulli(), ["a", "b"])
    for trials, rate in [([9000, 1000], 0.03)] * 3 + [([1000, 9000], 0.06)] * 3:
        bandit.update_many(
            {"arm": ["a", "b"], "trials": trials, "successes": np.rint(rate * np.array(trials))}
        )
    assert bandit.summary()["prob_best"]["b"] > 0.99
    page = body(bandit)
    assert "cannot be trusted" in sentence(page)
    assert "period" in text(page.find(".//ul[@class='findings']"))


@pytest.mark.slow
def test_a_failed_check_qualifies_a_winner():
    generator, arm = np.random.default_rng(0), np.arange(600) % 2
    log = {"arm": arm, "reward": generator.normal(arm, 2)}
    for noise, words in [(2, "Choose “1”"), (1, "but a check failed")]:
        (bandit := pb.Bandit(pb.models.gaussian(0, 2, noise), 2)).update_many(log)
        page = body(bandit, log, check=True)
        assert words in sentence(page)
        assert all(finding in text(page) for finding in pb.check(bandit.model, log).findings)


def test_a_check_that_cannot_run_is_reported():
    page = body(clicks([1, 2], 10), {"arm": ["new"], "reward": [2.5]}, check=True)
    assert "The check could not run" in text(page)
    assert "The log has 1 result, and the bandit has learnt from 20" in text(page)


@pytest.mark.slow
def test_open_periods_are_marked_with_or_without_a_log():
    log = pd.DataFrame(
        [
            (arm, day, reward, elapsed, count)
            for day, waited in zip(DAYS, [2.5, 1.5, 0.5], strict=True)
            for arm in "ab"
            for reward, elapsed, count in [(0, waited, 900), *((1, 0.5 / 2**at, 20) for at in range(5))]
        ]
        + [("a", DAYS[0], 1, 2.2, 1000)],  # Too late to count.
        columns=["arm", "period", "reward", "elapsed", "count"],
    )
    log = log.loc[log.index.repeat(log.pop("count"))]
    bandit = pb.Bandit(pb.models.conversion(window=2), ["a", "b"])
    bandit.update_many(log, batch_id="all", replace=True)
    found = rows(body(bandit, log), "numbers")
    assert found == rows(body(bandit), "numbers")
    assert [row[0] for row in found] == ["4 Jan", "5 Jan (still open)", "6 Jan (still open)"]
    assert sorted(found[0][1:]) == ["10.0% 1,000 results", "5.0% 2,000 results"]


@pytest.mark.slow
def test_a_contextual_bandit_is_averaged_unless_a_context_is_given():
    log = {"arm": [*"ab"] * 40, "city": ["Oslo", "Oslo", "Rome", "Rome"] * 20, "reward": [1, 0, 0, 1] * 20}
    bandit = pb.Bandit(pb.models.linear(0, 1, 2, 2, 1), ["a", "b"])
    bandit.update_many(log, context=["city"])
    assert [row[-1] for row in rows(body(bandit, log))] == ["50%", "50%"]
    assert "give the report a log or a context" in text(body(bandit))
    page = body(bandit, context={"city": "Rome"})
    assert sentence(page).startswith("Choose “b”")
    assert "This holds where city is Rome." in text(page)
