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

    def add(
        function: Callable[..., None], about: str, output: str, output_help: str
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(function.__name__, help=about, description=about)
        command.add_argument("--output", type=Path, default=Path(output), help=f"{output_help} (%(default)s)")
        command.add_argument("--runs", type=int, default=1000, help="simulated runs (%(default)s)")
        command.add_argument("--seed", type=int, default=0, help="makes the result repeatable (%(default)s)")
        command.set_defaults(command=function)
        return command

    add(
        demo,
        "fit a prior to real film ratings, and race bandits on other films",
        "probbandit-demo.png",
        "the plot",
    )
    command = add(
        reproduce, "rerun the papers' experiments", "reproduction", "the folder for pictures and CSV"
    )
    command.add_argument(
        "figures",
        nargs="*",
        metavar="figure",
        help="varts-1, varts-2, varts-3, moss-1 or moss-2 (all of them)",
    )
    return parser
