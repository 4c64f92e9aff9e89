import contextlib
import copy
import enum
import errno
import multiprocessing
import os
import pickle
import resource
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import probbandit as pb
from tests.bandit import declarations
from tests.bandit.engines import HISTORY, MODELS, every_engine
from tests.fitting.test_prior import SAVED, visits
from tests.policies.test_policies import every_policy
from tests.support import table, trained

EXACT = MODELS["exact"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bandit.json"


def carry_on(bandit):
    seen = []
    for step in range(25):
        seen += [bandit.choose(), bandit.decide(), *bandit.choose_many(2), *bandit.rank(2)]
        bandit.update(seen[-1], 1 + step % 3 / 2)
    return seen, bandit.draws(2).tolist()


@every_engine
@pytest.mark.parametrize("half_life", [None, 100])
def test_the_original_and_a_resumed_copy_go_on_identically(model, half_life, path):
    bandit = trained(model, HISTORY, half_life=half_life)
    carry_on(bandit)
    before = bandit.summary()
    bandit.save(path)
    resumed = pb.Bandit.load(path, None if model is EXACT else model, resume=True)
    pd.testing.assert_frame_equal(resumed.summary(), before, check_exact=True)
    assert carry_on(resumed) == carry_on(bandit)
    assert carry_on(copy.deepcopy(bandit)) == carry_on(bandit)


@every_policy
def test_every_policy_and_setting_is_saved(policy, path):
    bandit = pb.Bandit(
        EXACT if policy.uses_posterior else None, 3, policy=policy, minimize=True, binarize=(0, 3), seed=0
    )
    carry_on_blind = lambda it: [it.update(it.choose(), 1.5) or it.choose_many(3) for _ in range(30)]  # noqa: E731
    carry_on_blind(bandit)
    bandit.save(path)
    resumed = pb.Bandit.load(path, resume=True)
    assert resumed.explain() == bandit.explain()
    assert carry_on_blind(resumed) == carry_on_blind(bandit)


def test_labels_keep_their_types(path):
    labels = [1, "1", 2.5, None, ("a", 1), date(2020, 1, 2), uuid.UUID(int=5), "=é\n"]
    pb.Bandit(EXACT, labels).save(path)
    assert [(type(label), label) for label in pb.Bandit.load(path).arms] == [
        (type(label), label) for label in labels
    ]
    with pytest.raises(TypeError, match="cannot be saved"):
        pb.Bandit(EXACT, [object()]).save(path)
    assert pb.Bandit.load(path).arms == labels


class Colour(enum.Enum):
    RED, BLUE = 1, 2


@dataclass(frozen=True)
class Offer:
    price: Decimal
    colour: Colour


@pytest.mark.parametrize(
    "labels",
    [
        [(price, "red") for price in np.array([9, 19])],
        pd.date_range("2027-01-01", periods=2, tz="Europe/Paris"),
        pd.period_range("2027-01", periods=2, freq="M"),
        pd.interval_range(0, 2),
        np.array(["2027-01-01", "2027-01-02"], "M8[D]"),
        pd.Series([False, True]).unique(),
        list(enum.StrEnum("Arm", "control bold")),
        [time(9), timedelta(1.5), b"a", frozenset([1]), float("inf")],
        [Colour.RED, Offer(Decimal("9.99"), Colour.BLUE)],
    ],
)
def test_every_label_that_a_bandit_takes_comes_back(labels, path):
    bandit = pb.Bandit(EXACT, labels)
    bandit.save(path)
    loaded = pb.Bandit.load(path)
    loaded.update(labels[1], 1)
    assert loaded.arms == bandit.arms
    assert loaded.summary()["n"].tolist()[:2] == [0, 1]


def test_a_label_that_cannot_be_saved_is_refused_before_there_is_anything_to_lose():
    bandit = pb.Bandit(EXACT, 2)
    for call in (
        bandit.add_arm,
        lambda label: bandit.update_many({"arm": [0], "reward": [1]}, batch_id=label),
    ):
        with pytest.raises(TypeError, match="cannot be saved"):
            call(object())
    assert bandit.summary()["n"].tolist() == [0, 0]


def test_a_stale_bandit_does_not_undo_another_writers_work(path):
    (maker := pb.Bandit(EXACT, 2)).save(path)
    (link := path.with_name("link.json")).symlink_to(path)
    first, second = pb.Bandit.load(path), pb.Bandit.load(link)
    first.update(0, 1)
    second.update(1, 1)
    first.save(path)
    first.save(path)
    for stale in (second, maker, copy.deepcopy(second), pickle.loads(pickle.dumps(second))):
        with pytest.raises(ValueError, match="Another writer"):
            stale.save(path)
    assert pb.Bandit.load(path).summary()["n"].tolist() == [1, 0]
    second.save(link, overwrite=True)
    assert pb.Bandit.load(path).summary()["n"].tolist() == [0, 1]


def test_writers_that_race_and_try_again_lose_nothing(path):
    def add_one(_):
        while True:
            bandit = pb.Bandit.load(path)
            bandit.update(0, 1)
            with contextlib.suppress(ValueError):
                return bandit.save(path)

    pb.Bandit(EXACT, 2).save(path)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(40)))
    assert pb.Bandit.load(path).summary()["n"].tolist() == [40, 0]


def test_a_save_keeps_the_owner_and_mode_and_clears_stale_drafts(path):
    pb.Bandit(EXACT, 2).save(path)
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    path.chmod(0o640)
    path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp").touch()
    (unrelated := path.with_name(f".{path.name}.notes.tmp")).touch()
    pb.Bandit.load(path).save(path)
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (*owner, 0o640)
    assert set(path.parent.iterdir()) == {path, unrelated}


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"seed": 1}])
@pytest.mark.slow_after_first
def test_load_choose_save_does_not_repeat_itself(options, path):
    pb.Bandit(EXACT, 3, seed=0).save(path)
    choices = []
    for _ in range(500):
        bandit = pb.Bandit.load(path, **options)
        choices.append(bandit.choose())
        bandit.save(path)
    assert min(map(choices.count, range(3))) > 100


@every_engine
@pytest.mark.slow
def test_each_worker_has_its_own_stream(model, path):
    bandit = trained(model, HISTORY)
    bandit.save(path)
    workers = [
        pb.Bandit.load(path, model),
        pb.Bandit.load(path, model),
        *map(pickle.loads, [pickle.dumps(bandit)] * 2),
    ]
    assert len({tuple(worker.choose_many(100)) for worker in [bandit, *workers]}) == 5
    pd.testing.assert_frame_equal(workers[-1].summary(), bandit.summary())


def decide_in_worker(bandit):
    return tuple(bandit.choose() for _ in range(60)), bandit.summary()["mean"].tolist()


@pytest.mark.slow
def test_a_closure_model_goes_to_a_process_pool():
    bandit = trained(visits(), {"a": [1], "b": [1]})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        (first, means), (second, _) = pool.map(decide_in_worker, [bandit] * 2)
    assert first != second
    assert means == pytest.approx([2 / 3] * 2)


def test_forked_workers_differ_and_never_hang():
    program = """
import multiprocessing, probbandit as pb
bandit = pb.Bandit(pb.models.normal_gamma(0, 1, 3, 2), 3, seed=0)
sampled = pb.Bandit(pb.models.hierarchical_bernoulli(), 3)
bandit.choose()
def work(sent):
    try:
        return tuple((sent or bandit).choose() for _ in range(60))
    except RuntimeError as error:
        return str(error)
def inherited(_):
    try:
        sampled.update(0, 1), sampled.choose()
    except RuntimeError as error:
        return str(error)
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    print(len(set(pool.map(work, [None, None, bandit, bandit], 1))), end=" ")
    print("spawn" in pool.apply(inherited, [0]), "spawn" in pool.apply(work, [sampled]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.stdout == "4 True True\n", done.stderr


def test_a_fitted_prior_loads_with_its_values(path):
    log = table({"a": [1, 3], "b": [0, 0, 1], "c": [5]})
    for model, again in [(pb.models.gamma_poisson(), None), (visits(), visits())]:
        prior = pb.fit_prior(model, log)
        pb.Bandit(prior, 3).save(path)
        assert (
            repr(pb.Bandit.load(path, again).model) == repr(pb.Bandit.load(path, prior).model) == repr(prior)
        )
    with pytest.raises(pb.ModelError, match="values are not those"):
        pb.Bandit.load(path, prior.replace(shape=9))


def test_another_model_needs_carry_over(path):
    trained(visits(), {"a": [1, 3], "b": []}).save(path)
    for model, message in [
        (None, "custom model"),
        (visits(start=2.0), "carry_over"),
        (visits(rate=3.0), "carry_over"),
    ]:
        with pytest.raises(pb.ModelError, match=message):
            pb.Bandit.load(path, model)
    assert pb.Bandit.load(path, visits(rate=3.0), carry_over=True).summary()["mean"].tolist() == [1, 1 / 3]
    for model, message in [(pb.models.beta_bernoulli(), "0 or 1"), (MODELS["mcmc"], "rewards themselves")]:
        with pytest.raises(pb.ModelError, match=message):
            pb.Bandit.load(path, model, carry_over=True)


def test_rows_carry_over_to_any_model(path):
    stars = {"a": [1, 5, 5], "b": [3], "c": []}
    categorical = pb.models.dirichlet_categorical([5, 3, 1], 1)
    for old, new in [
        (MODELS["mcmc"], categorical),
        (categorical, MODELS["mcmc"]),
        (MODELS["mcmc"], MODELS["collapsed"]),
    ]:
        trained(old, stars).save(path)
        pd.testing.assert_frame_equal(
            pb.Bandit.load(path, new, carry_over=True).summary(), trained(new, stars).summary(), atol=0.05
        )


def test_a_custom_policy_is_passed_again(path):
    @dataclass(frozen=True)
    class Last(pb.policies.Policy):
        def scores(self, state, random):
            return np.arange(3.0)[:, None]

    pb.Bandit(None, 3, policy=Last()).save(path)
    with pytest.raises(ValueError, match="custom policy 'Last'"):
        pb.Bandit.load(path)
    assert pb.Bandit.load(path, policy=Last()).choose() == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: text.replace('"minimize": false', '"minimize": true'), "edited"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "Upgrade"),
        (
            lambda text: text.replace("probbandit bandit", "probbandit prior"),
            "not a saved bandit, but a probbandit prior",
        ),
    ],
)
def test_a_bad_file_gets_its_cause(path, change, message):
    trained(EXACT, HISTORY).save(path)
    path.write_text(change(path.read_text()))
    with pytest.raises(ValueError, match=message):
        pb.Bandit.load(path)


def test_a_full_disk_leaves_the_old_file(path):
    trained(EXACT, HISTORY).save(path)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    large = pb.Bandit(EXACT, 50_000)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            large.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [old]


@pytest.mark.slow
def test_a_kill_at_any_step_of_a_save_leaves_a_whole_file(path):
    program = """
import os, signal, sys, probbandit as pb
from probbandit import saving
bandit = pb.Bandit(pb.models.beta_bernoulli(), 2)
bandit.save(sys.argv[1])
old = open(sys.argv[1], "rb").read()
bandit.update(0, 1)
for steps in range(1, 100):
    open(sys.argv[1], "wb").write(old)
    if not (child := os.fork()):
        def trace(frame, event, _):
            global steps
            if frame.f_code is saving.write_whole.__code__:
                steps -= 1
                if not steps:
                    os.kill(os.getpid(), signal.SIGKILL)
                return trace
        sys.settrace(trace)
        bandit.save(sys.argv[1])
        os._exit(0)
    if not (status := os.waitpid(child, 0)[1]):
        break
    print(status, pb.Bandit.load(sys.argv[1])._state.n_rewards)
"""
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True)
    assert set(done.stdout.splitlines()) == {f"{signal.SIGKILL:d} 0", f"{signal.SIGKILL:d} 1"}


@every_engine
def test_a_batch_delivered_twice_counts_once(model, path):
    bandit = pb.Bandit(model, list(HISTORY))
    with pytest.raises(ValueError, match="Unknown arm"):
        bandit.update_many({"arm": ["a", "z"], "reward": [1, 1]}, batch_id=0)
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: bandit.update_many(table(HISTORY), batch_id=0), range(8))) == 1
    bandit.save(path)
    restarted = pb.Bandit.load(path, model)
    assert [
        restarted.update_many(table(HISTORY), batch_id=name) for name in (np.int64(0), "0", None, None)
    ] == [False, True, True, True]
    assert restarted._state.n_rewards == 36


def test_threads_lose_nothing_while_arms_change_and_it_is_saved(path):
    bandit = pb.Bandit(EXACT, 2, seed=0)

    def work(worker):
        for step in range(500):
            bandit.update(bandit.choose(), step % 3)
            if step % 100 == 0:
                bandit.add_arm((worker, step))
                bandit.save(path)
                bandit.retire_arm((worker, step))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (bandit.summary()["n"].sum(), len(bandit.retired)) == (2000, 20)


def test_files_of_version_1_open():
    exact = pb.Bandit.load(SAVED / "bandit-1-exact.json")
    assert (exact.arms, exact.retired, exact.policy, exact.half_life) == (
        [1, "b", ("c", 2)],
        ["b"],
        pb.policies.Horizon(50),
        3,
    )
    assert exact.summary()["mean"].tolist() == pytest.approx([(2 + 1) / (8 + 1.5), 2 / 8, 2 / 11])
    assert not exact.update_many({"arm": [1], "reward": [1]}, batch_id="monday")
    sampled = pb.Bandit.load(SAVED / "bandit-1-mcmc.json", MODELS["mcmc"], resume=True)
    pd.testing.assert_frame_equal(sampled.summary(), trained(MODELS["mcmc"], HISTORY).summary(), atol=0.15)


def test_contextual_files_of_version_1_open():
    rows = {"arm": ["a", "a", "a", "b"], "reward": [1, 0, 1, 0], "x": [1, 2, 4, 3], "y": [0, 1, 1, 0]}
    at, design = {"y": 1, "x": 2}, np.column_stack([np.ones(3), rows["x"][:3], rows["y"][:3]])
    ridge = np.linalg.solve(np.eye(3) + design.T @ design, design.T @ rows["reward"][:3])
    linear = pb.Bandit.load(SAVED / "bandit-1-linear.json")
    assert linear.summary(context=at)["mean"].tolist() == pytest.approx([ridge @ [1, 2, 1], 0])
    logistic = pb.Bandit.load(SAVED / "bandit-1-logistic.json", resume=True)
    fresh = pb.Bandit(pb.models.logistic(1), ["a", "b"], features=["x", "y"], seed=0)
    fresh.update_many(rows)
    pd.testing.assert_frame_equal(logistic.summary(context=at), fresh.summary(context=at), atol=0.05)


@pytest.mark.parametrize("engine", ["exact", "mcmc"])
def test_files_of_version_2_open(engine):
    bandit = pb.Bandit.load(SAVED / f"bandit-2-{engine}.json", MODELS[engine], resume=True)
    assert not bandit.update_many(table(HISTORY), batch_id=date(2027, 1, 1))
    assert bandit.update_many({"arm": ["c"], "reward": [0.5]}, batch_id="open", replace=True)
    rewards = {"a": HISTORY["a"], "b": [*HISTORY["b"], 1.0], "c": [*HISTORY["c"], 0.5]}
    pd.testing.assert_frame_equal(bandit.summary(), trained(MODELS[engine], rewards).summary(), atol=0.15)


def test_files_with_inputs_open():
    bandit = pb.Bandit.load(SAVED / "bandit-2-outcomes.json", declarations.purchases)
    fresh = pb.Bandit(declarations.purchases, 2)
    fresh.update_many({"arm": [0, 1, 1], "bought": [0, 1, 1], "amount": [None, 20, 35]})
    pd.testing.assert_frame_equal(bandit.summary(), fresh.summary())
    bandit = pb.Bandit.load(SAVED / "bandit-2-inputs.json", declarations.days)
    assert bandit._state.settings.encoding.levels == {"day": (date(2027, 1, 4), date(2027, 1, 5), None)}
    assert bandit._state.engine.rows.count.sum() == 4
    bandit = pb.Bandit(pb.Prior.load(SAVED / "prior-2-linear.json"), 2)
    assert bandit.choose(context={"age": None, "country": "FR"}) in (0, 1)
