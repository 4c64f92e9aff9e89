"""Side-by-side timing and Markdown tables."""

import statistics
import time


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _alternated(setups, repeats):
    """A setup takes a seed and returns the work to time."""
    return [[seconds(setup(seed)) for setup in setups] for seed in range(repeats)]


def _medians(times):
    return [statistics.median(column) for column in zip(*times, strict=True)]


def side_by_side(*setups, repeats=5):
    """Median times of alternating contenders."""
    return _medians(_alternated(setups, repeats))


def against_peers(*setups, repeats=5):
    """The same, and the fastest peer's over the first's, as text with the range of the single turns."""
    times = _alternated(setups, repeats)
    medians, ratios = _medians(times), [min(turn[1:]) / turn[0] for turn in times]
    spread = f" ({min(ratios):.1f} to {max(ratios):.1f})" * (repeats > 1)
    return medians, f"{min(medians[1:]) / medians[0]:.1f}x{spread}"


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
