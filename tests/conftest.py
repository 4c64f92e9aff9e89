import gc
import time
from collections import defaultdict
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings

from probbandit.experiment import clock
from probbandit.simulation import compilation
from tests.postgres import running

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# Tracing makes millions of small objects, and at the default a tenth of its time goes to collecting them.
gc.set_threshold(100_000, 20, 100)
_has_quick_case = defaultdict(set)
_maps_counted_at = [0.0]


@pytest.fixture(autouse=True)
def _room_for_compiled_code():
    """Each compiled program takes memory maps. Linux allows a process 65,530, and XLA crashes past that."""
    if time.monotonic() < _maps_counted_at[0] + 3:  # Counting them takes longer than many tests do.
        return
    _maps_counted_at[0] = time.monotonic()
    if (maps := Path("/proc/self/maps")).exists() and maps.read_bytes().count(b"\n") > 40_000:
        compilation._loop_for.cache_clear()
        jax.clear_caches()


@pytest.fixture(scope="session")
def postgres():
    with running() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.services)])
def storage(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'experiments.db'}"
    else:
        yield request.getfixturevalue("postgres").new_database()
        gc.collect()  # An experiment keeps its connections until then.


@pytest.fixture
def wait(monkeypatch):
    """Stops the experiments' clock at the start of a day, and gives a function that moves it on."""
    now = [20_820 * clock.DAY]

    def tick():
        now[0] += 1
        return now[0]

    def wait(days):
        now[0] += round(days * clock.DAY)

    monkeypatch.setattr(clock, "now", tick)
    return wait


def pytest_itemcollected(item):
    if item.get_closest_marker("slow_after_first") and item.originalname in _has_quick_case[item.path]:
        item.add_marker("slow")
    _has_quick_case[item.path].add(getattr(item, "originalname", None))
