"""Whole processes: the first decision from starting Python, and each command."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.cases import LARGE, SMALL, clicks
from benchmarks.timing import header, row, seconds, shown

_LOG = "bandit.update_many({'arm': [0, 1, 2] * 100, 'reward': [0, 1, 1, 0] * 75}); "
FIRST_DECISIONS = {
    "Normal-Gamma": "normal_gamma(0, 1, 3, 2)",
    "Normal hierarchy": "hierarchical_normal(0, 1, 1)",
    "Bernoulli hierarchy": "hierarchical_bernoulli()",
}
COMMANDS = [
    "fit {log} --model beta_bernoulli -o prior.json",
    "check prior.json {log}",
    "recommend prior.json {log}",
    "recommend {few} --model hierarchical_bernoulli",
    "evaluate {log} --policy Uniform",
    "simulate prior.json --arms {arms} --runs 32 --horizon 200",
]
_GROUP_BY = "import pandas; pandas.read_parquet({!r}).groupby('arm').reward.agg(['count', 'mean', 'var'])"


def python(*arguments, **settings):
    return seconds(
        partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True, **settings)
    )


def first_decisions():
    header("First decision, from starting Python", "From the prior", "After 300 rewards")
    for name, model in FIRST_DECISIONS.items():
        start = f"import probbandit as pb; bandit = pb.Bandit(pb.models.{model}, 10); "
        programs = [f"{start}{log}bandit.choose()" for log in ("", _LOG)]
        row(name, *(shown(statistics.median(python("-c", each) for _ in range(3))) for each in programs))


def twice(command, folder):
    """With an empty compilation cache, and then with what that run left in it."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {"cwd": folder, "env": {**os.environ, "XDG_CACHE_HOME": cache}}
        return [shown(python("-m", "probbandit", *shlex.split(command), **settings)) for _ in range(2)]


def main():
    first_decisions()
    print()
    header("Command", "Small: cold", "Warm", "Large: cold", "Warm")
    with tempfile.TemporaryDirectory() as folder:
        inputs = []
        for size in (SMALL, LARGE):
            log, few = (str(Path(folder) / f"{name}{size.arms}.parquet") for name in ("log", "few"))
            clicks(size, 0).to_parquet(log)
            clicks(size._replace(arms=min(size.arms, 100)), 0).to_parquet(few)
            inputs.append({"log": log, "few": few, "arms": size.arms})
        for command in COMMANDS:
            name = f"`{command.split()[0]}`" + ", a hierarchy †" * ("{few}" in command)
            row(name, *(cell for own in inputs for cell in twice(command.format(**own), folder)))
        bare = [shown(python("-c", _GROUP_BY.format(own["log"]))) for own in inputs]
        row("Baseline: Python, pandas and a group-by", bare[0], "", bare[1], "")
        for command in ("--help", "demo", "reproduce varts-1"):
            row(f"`{command}`", *twice(command, folder), "", "")
