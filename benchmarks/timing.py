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


def shown(seconds):
    """To two digits or more, in a unit that suits."""
    size, unit = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / size:.{int(seconds / size < 10)}f} {unit}"


def shown_ratio(ratio):
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.2g}x"


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
