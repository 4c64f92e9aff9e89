"""The `probbandit` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import probbandit
from probbandit.cli.demo import demo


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

    about = "fit a prior to real film ratings, and race bandits on other films"
    command = commands.add_parser("demo", help=about, description=about)
    command.add_argument(
        "--output", type=Path, default=Path("probbandit-demo.png"), help="the plot (%(default)s)"
    )
    command.add_argument("--runs", type=int, default=1000, help="simulated runs (%(default)s)")
    command.add_argument("--seed", type=int, default=0, help="for the split and the runs (%(default)s)")
    command.set_defaults(command=demo)
    return parser
