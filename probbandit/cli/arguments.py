"""The commands and their options."""

import argparse
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import probbandit
from probbandit.cli.commands import check, demo, evaluate, fit, recommend, report, reproduce, simulate
from probbandit.cli.inputs import LOG_OPTIONS
from probbandit.cli.output import discreet
from probbandit.cli.serving import create, serve
from probbandit.defaults import STORAGE

_LOG = "a CSV, TSV, Parquet, JSON Lines or xlsx file, or a glob of them in quotes"
_MODEL = 'a ready-made name such as normal_gamma or "gaussian(reward_sd=2)", or file.py:function'
_DEFAULT_MODEL = "(conversion, revenue or metric, whichever suits the log)"
_ORDERED_ARMS = "the labels in the model's order, if its values differ by arm"
_SEED = "makes the result repeatable"
_KEYWORDS = "|".join(
    [*LOG_OPTIONS, "arms", "method", "model", "carry_over", "holdout", "arm_features", "contexts", "max_loss"]
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {discreet(message)} (see --help)\n")

    def add_setting(self, name: str, default: float | str | Path, about: str) -> None:
        """An option of its default's type, whose help shows that default."""
        self.add_argument(name, type=type(default), default=default, help=f"{about} (%(default)s)")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    root, commands = _parsers()
    # Only a command's own parser can take options between its files.
    if arguments and arguments[0] in commands:
        return commands[arguments[0]].parse_intermixed_args(arguments[1:])
    return root.parse_args(arguments)


def _parsers() -> tuple[_Parser, Mapping[str, _Parser]]:
    root = _Parser(prog="probbandit", description=probbandit.__doc__)
    root.add_argument("--version", action="version", version=f"probbandit {probbandit.__version__}")
    commands = root.add_subparsers(required=True, metavar="command")

    def add(function: Callable[[argparse.Namespace], None], about: str) -> _Parser:
        command = commands.add_parser(function.__name__, help=about, description=about, allow_abbrev=False)
        command.set_defaults(command=function)
        return command

    command = add(fit, "fit a prior to a log of past experiments")
    command.add_argument("log", help=_LOG)
    command.add_argument("--model", help=f"{_MODEL} {_DEFAULT_MODEL}")
    command.set_defaults(prior=None)
    command.add_argument(
        "-o", "--output", type=Path, help="the prior file to write; without it nothing is saved"
    )
    command.add_argument(
        "--method", choices=["marginal", "moments"], default="marginal", help="(%(default)s)"
    )
    command.add_argument("--no-regularize", action="store_true", help="allow zero spread between arms")
    command.add_argument("--arms", nargs="+", help=_ORDERED_ARMS)
    command.add_argument("--plot", type=Path, help="save a picture of raw against posterior means")
    _add_common(command)

    command = add(check, "see whether a model suits a log")
    _add_prior(command, _ORDERED_ARMS, _DEFAULT_MODEL)
    command.add_argument("log", help=_LOG)
    command.add_setting("--plot", Path("probbandit-check.png"), "where to save")
    command.add_setting("--seed", 0, _SEED)
    _add_common(command)

    command = add(recommend, "summarise a running experiment, and give its traffic weights")
    _add_running(command, "a log of further rewards")
    command.add_setting("--floor", 0.0, "the least weight of any arm")
    command.add_setting("--batch-size", 1, "decisions until the next update, which RandomizedIndex spreads")
    command.add_argument("-o", "--output", type=Path, help="also write the table as CSV")
    _add_common(command)

    command = add(report, "write one HTML page about an experiment, for anyone to read")
    _add_running(command, "the log that it has learnt from")
    command.add_argument(
        "--max-loss", type=float, help="the most expected reward that does not matter to you"
    )
    command.add_argument(
        "--no-check", action="store_true", help="save some seconds by not checking the model"
    )
    command.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("probbandit-report.html"),
        help="where to save (%(default)s)",
    )
    _add_common(command)

    command = add(
        evaluate, "estimate what a saved bandit, or a new one on a prior, would have earned on a log"
    )
    _add_bandit(command, "all the arms of a new bandit (those in the log)")
    command.add_argument("log", help=_LOG)
    command.add_argument("--policy", help="such as Uniform, which needs no model (the bandit's, or Thompson)")
    command.add_argument(
        "--holdout", type=float, help="score this share of the rows, and learn from the earlier"
    )
    command.add_setting("--floor", 0.0, "the least weight of any arm")
    command.add_setting("--seed", 0, _SEED)
    command.add_argument("-o", "--output", type=Path, help="also write the table as CSV")
    _add_common(command)

    command = add(simulate, "race policies before you deploy one")
    command.add_argument("--log", help=f"draw rewards from this log, not from the prior: {_LOG}")
    command.add_argument(
        "--contexts", help="a file of rows to draw inputs and features from (those of --log)"
    )
    _add_bandit(command, "a number of arms, or their labels (the prior's, or 10)")
    command.add_argument(
        "--policy", action="append", help="repeat it to race several (Thompson, Horizon and Uniform)"
    )
    command.add_setting("--horizon", 1000, "decisions in a run")
    command.add_setting("--batch-size", 1, "decisions between updates")
    command.add_setting("--delay", 0, "decisions before a reward arrives")
    command.add_argument("--batch-length", metavar="TIME", help="makes each batch a period, such as 1D")
    command.add_setting("--floor", 0.0, "the least share of each batch that an arm gets")
    command.add_argument(
        "--max-loss", type=float, help="stop a run once an arm's expected loss is below this"
    )
    command.add_setting("--min-count", 50, "rewards a logged arm needs")
    command.add_argument("-o", "--output", type=Path, help="also write the table as CSV")
    command.add_argument("--plot", type=Path, help="save a picture of regret over time")
    _add_runs(command, 1000)
    _add_common(command)

    command = add(create, "make an experiment in a database, from a model, a prior or a saved bandit")
    command.add_argument("name", help="of the experiment, which is also its flag's key")
    _add_bandit(command, "the arms' labels (the prior's)")
    command.add_argument(
        "--window",
        required=True,
        metavar="TIME",
        help='how long after its decision a reward counts, such as 7D; or "none" if zeros will be sent too',
    )
    command.add_setting(
        "--period", "1D", 'the length of the periods in which the baseline may move, or "none"'
    )
    command.add_setting("--floor", 0.01, "the least weight of any arm")
    command.add_argument("--policy", help="such as TopTwo (a saved bandit's, or Thompson)")
    command.add_argument("--context", metavar="NAMES", help="the model's features, with commas between them")
    _add_arm_features(command)
    _add_storage(command)

    command = add(serve, "give decisions and take rewards over HTTP, for every experiment in a database")
    _add_storage(command)
    command.add_setting("--host", "127.0.0.1", "the address to listen on; any but loopback needs a token")
    command.add_setting("--port", 8000, "the port to listen on")
    command.add_argument("--token", help="the secret that every request must send ($PROBBANDIT_TOKEN)")
    command.add_setting("--workers", 1, "the processes that answer requests")
    command.add_setting("--refresh", 10.0, "the seconds between refreshes")
    for name, example in {"model": "function", "policy": "Class"}.items():
        about = f"an experiment's custom {name}; repeat it for each"
        command.add_argument(
            f"--{name}", action="append", default=[], metavar=f"NAME=FILE.py:{example}", help=about
        )
    about = "a part of each context to store although the model does not read it; repeat it for each"
    command.add_argument("--keep", action="append", default=[], metavar="NAME", help=about)

    command = add(demo, "fit a prior to real film ratings, and race bandits on others")
    command.add_setting("--output", Path("probbandit-demo.png"), "where to save")
    _add_runs(command, 5000)

    command = add(reproduce, "rerun the papers' experiments, as pictures and CSV")
    figures = "varts-1, varts-2, varts-3, moss-1 or moss-2 (all of them)"
    command.add_argument("figures", nargs="*", metavar="figure", help=figures)
    command.add_setting("--output", Path("reproduction"), "where to save")
    _add_runs(command, 1000)
    return root, commands.choices


def _add_runs(command: _Parser, runs: int) -> None:
    command.add_setting("--runs", runs, "simulated runs")
    command.add_setting("--seed", 0, _SEED)


def _add_prior(command: _Parser, arms: str, default: str) -> None:
    command.add_argument("prior", nargs="?", help="a file from `probbandit fit`; or leave it out for --model")
    command.add_argument("--model", help=f"{_MODEL}; needed with the prior of a custom model {default}")
    command.add_argument(
        "--carry-over", action="store_true", help="use the prior with a model that has changed"
    )
    command.add_argument("--arms", nargs="+", help=arms)


def _add_bandit(command: _Parser, arms: str, default: str = "") -> None:
    _add_prior(command, arms, default)
    command.add_argument("--minimize", action="store_true", help="rewards are costs")


def _add_running(command: _Parser, log_of_saved: str) -> None:
    _add_bandit(command, "all the arms, with any that have no rows yet (those in the log)", _DEFAULT_MODEL)
    command.add_argument("log", help=f"{_LOG}; or a saved bandit, alone or before {log_of_saved}")
    command.add_argument(
        "--policy", help='such as TopTwo or "Horizon(5000)" (a saved bandit\'s, or Thompson)'
    )
    command.add_argument(
        "--at",
        action="append",
        metavar="NAME=VALUE",
        help="an input or a feature of the context to decide in; repeat it for each",
    )
    command.add_argument("--control", help="the arm against which to measure lift")


def _add_storage(command: _Parser) -> None:
    command.add_argument("--storage", metavar="URL", help=f"the database ($PROBBANDIT_STORAGE, or {STORAGE})")


def _add_arm_features(command: _Parser) -> None:
    command.add_argument(
        "--arm-features", metavar="FILE", help='a table with a column "arm" and a row for each'
    )


def _add_common(command: _Parser) -> None:
    command.add_argument(
        "--window",
        metavar="TIME",
        help="how long a conversion may take, such as 7D, or a number; see --elapsed",
    )
    command.add_argument("--json", action="store_true", help="print JSON for a program")
    _add_arm_features(command)
    group = command.add_argument_group("reading the log")
    kinds: dict[str, dict[str, Any]] = {
        "drop_missing": {"action": "store_true"},
        "fill_missing": {"type": float, "metavar": "NUMBER"},
        "repeats": {"choices": ["error", "sum", "last"]},
        "totals": {"choices": ["auto", "drop", "keep"]},
    }
    for name, about in LOG_OPTIONS.items():
        how = kinds.get(name, {"metavar": "NAME"})
        group.add_argument(f"--{name.replace('_', '-')}", help=about, default=argparse.SUPPRESS, **how)


def as_options(message: str) -> str:
    """A library's message, with advice such as `repeats="sum"` in the form `--repeats sum`."""

    def option(keyword: re.Match[str]) -> str:
        return f"--{keyword[1].replace('_', '-')}" + (f" {keyword[2]}" if keyword[2] else "")

    message = re.sub(r"read_log\(\.\.\., (.*?)\)", r"\1", message.replace(" to read_log", ""))
    message = message.replace("fit_prior(model, log, arms=[...])", "--arms")
    message = message.replace("pb.fit_prior(model, log)", "`probbandit fit`")
    return re.sub(rf"""(?<= )({_KEYWORDS})=(?:True|"?([\w.,-]*\w|[.,](?="))"?|(?=[ .,]))""", option, message)
