"""Tables for people, for programs and for spreadsheets. Labels stay text in each."""

import csv
import json
import math
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Hashable
from pathlib import Path

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from pandas import DataFrame

from probbandit.saving import write_whole

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
_PASSWORD = re.compile(r"(:/+[^\s:/]*:)\S*(?=@)|(\bpassword=)[^\s&']+")


def printable(text: str) -> str:
    """Without characters that a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def discreet(message: str) -> str:
    """As `printable`, and without the password of a URL that was typed in the wrong place."""
    return printable(_PASSWORD.sub(r"\1\2***", message))


def say(remark: str) -> None:
    """Apart from the results, which a program may be reading."""
    print(f"probbandit: {discreet(remark)}", file=sys.stderr)


def show(table: DataFrame) -> None:
    def brief(number: float) -> str:
        return f"{number:,.0f}" if 1e5 <= abs(number) < 1e15 else f"{number:.5g}"

    shown = table.rename(index=lambda label: printable(str(label))).rename_axis(None)
    print(shown.to_string(float_format=brief, na_rep="-"))


def records(table: DataFrame) -> list[dict[Hashable, object]]:
    return list(table.reset_index().to_dict("records"))


def show_json(data: dict[str, object]) -> None:
    """JSON has no inf or NaN, so those are null."""

    def finite(value: object) -> object:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, dict):
            return {key: finite(part) for key, part in value.items()}
        if isinstance(value, list):
            return list(map(finite, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(finite(data), indent=2, default=str))


def save_csv(table: DataFrame, path: Path) -> None:
    """A spreadsheet would run a label that looks like a formula, unless an apostrophe comes first."""
    safe = table.rename(
        index=lambda label: f"'{label}" if isinstance(label, str) and _FORMULA.match(label) else label
    )
    text = safe.to_csv(quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    # Excel takes a file without a byte-order mark for a Windows code page.
    write_whole(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def report(options: Namespace, table: DataFrame, key: str, title: str = "", **facts: object) -> None:
    """Save the table if asked to, and show it: below any title, or as JSON under `key` beside the facts."""
    if options.output:
        save_csv(table, options.output)
    if options.json:
        show_json({**facts, key: records(table)})
        return
    if title:
        print(title)
    show(table)


def save_plot(draw: Callable[[Axes], object], path: Path) -> None:
    save_figure(lambda figure: draw(figure.subplots()), path)


def save_figure(draw: Callable[[Figure], object], path: Path) -> None:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    draw(figure)
    figure.savefig(path, dpi=120)
