"""Every public feature through Python, each in a process of its own.

python -m benchmarks.features WORD runs those whose names have that word.
"""

import subprocess
import sys
import warnings

from benchmarks.cases import LARGE, SMALL, all_cases
from benchmarks.timing import header, row, seconds, shown, shown_ratio

_SLOW = 1.0
"""Seconds, past which one warm run is enough."""


def measure(name):
    case, large, baseline = all_cases()[name]
    cells = []
    for size in (SMALL, large):
        cold, times = seconds(case(size, 0)[0]), []
        while len(times) < (5 if size is SMALL else 3) and sum(map(sum, times)) < _SLOW:
            times.append([seconds(work) for work in case(size, 1 + len(times))])
        ours, theirs = map(min, zip(*times, strict=True))
        cells += [shown(cold), shown(ours), shown_ratio(theirs / ours) if baseline else ""]
    row(name + " †" * (large is not LARGE), baseline or "", *cells)


def main(word=""):
    header("Feature", "Baseline", "Small: cold", "Warm", "Ratio", "Large: cold", "Warm", "Ratio")
    for name in all_cases():
        if word in name:
            subprocess.run([sys.executable, "-m", __spec__.name, "--alone", name], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        warnings.simplefilter("ignore", UserWarning)  # Such as of poor overlap, in 100 rows.
        measure(sys.argv[2])
    else:
        main(*sys.argv[1:])
