"""The `probbandit` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import probbandit
from probbandit.cli.demo import demo
from probbandit.cli.reproduce import reproduce


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    try:
        command(**options)
    except (ImportError, OSError, ValueError) as error:
        print(f"probbandit: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="probbandit", description=probbandit.__doc__)
    parser.add_argument("--version", action="version", version=f"probbandit {probbandit.__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")

    def add(function: Callable[..., None], about: str, output: str, runs: int) -> argparse.ArgumentParser:
        command = commands.add_parser(function.__name__, help=about, description=about)
        command.add_argument("--output", type=Path, default=Path(output), help="where to save (%(default)s)")
        command.add_argument("--runs", type=int, default=runs, help="simulated runs (%(default)s)")
        command.add_argument("--seed", type=int, default=0, help="makes the result repeatable (%(default)s)")
        command.set_defaults(command=function)
        return command

    add(demo, "fit a prior to real film ratings, and race bandits on others", "probbandit-demo.png", 5000)
    command = add(reproduce, "rerun the papers' experiments, as pictures and CSV", "reproduction", 1000)
    figures = "varts-1, varts-2, varts-3, moss-1 or moss-2 (all of them)"
    command.add_argument("figures", nargs="*", metavar="figure", help=figures)
    return parser
