"""The `probbandit` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from probbandit.cli.arguments import as_options, parse
from probbandit.cli.cache import keep_compilations
from probbandit.cli.output import printable


def run() -> NoReturn:
    """As a process of its own, whose settings are the command's to make."""
    keep_compilations()
    sys.exit(main())


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows console cannot show every label, or every title.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parse(sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = _show_warning
        try:
            options.command(options)
        except (ImportError, OSError, TypeError, ValueError) as error:
            _say(error)
            return 1
        except KeyboardInterrupt:
            return 130
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say(f"warning: {message}")


def _say(message: object) -> None:
    """One line, in which the library's keywords are the options that stand for them."""
    print(f"probbandit: {printable(as_options(' '.join(str(message).splitlines())))}", file=sys.stderr)
