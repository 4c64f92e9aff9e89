"""Side-by-side timing and Markdown tables."""

import statistics
import time


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(*setups, repeats=5):
    """Median times of alternating contenders. A setup takes a seed and returns the work to time."""
    times = [[seconds(setup(seed)) for setup in setups] for seed in range(repeats)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
