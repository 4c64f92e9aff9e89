"""Run every benchmark, or those named: python -m benchmarks live simulation."""

import importlib
import os
import platform
import sys
from importlib.metadata import version

NAMES = [
    "features",
    "commands",
    "live",
    "serving",
    "server",
    "simulation",
    "sampling",
    "fitting",
    "regret",
    "optimum",
    "rates",
    "priors",
    "stopping",
    "drift",
    "drift_index",
    "delays",
    "daily",
    "planning",
    "drift_warning",
    "checks",
    "revenue",
    "context",
    "gaussian",
    "classification",
    "inputs",
    "noise",
    "evaluation",
]

if __name__ == "__main__":
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "numpyro"))
    print(f"Python {platform.python_version()}, {packages}, {os.cpu_count()} cores")
    for name in sys.argv[1:] or NAMES:
        print()
        importlib.import_module(f"benchmarks.{name}").main()
