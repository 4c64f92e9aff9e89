"""HTML for notebooks and reports. All that it is given stays text."""

import html
from collections.abc import Iterable
from typing import NoReturn

from tqdm import tqdm
lazy import pandas as pd

_MOST_ROWS = 30


class Markup(str):
    """Text that is HTML already."""

    __slots__ = ()


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """An element of HTML or SVG. Write `class_` for `class`, and `aria_label` for `aria-label`."""
    pairs = (
        f' {key.strip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{''.join(pairs)}>{joined(children)}</{name}>")


def joined(parts: Iterable[str]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else html.escape(part) for part in parts))


def as_html(title: str, table: pd.DataFrame | None, sentences: Iterable[str] = ()) -> str:
    parts = [tag("p", tag("strong", title)), *(tag("p", sentence) for sentence in sentences)]
    if table is not None:
        text = table.to_html(max_rows=_MOST_ROWS, float_format="{:.4g}".format, na_rep="", border=0)
        parts.append(Markup(text))
    # These classes keep MathJax from reading a label's dollar signs as maths.
    return str(tag("div", *parts, class_="tex2jax_ignore mathjax_ignore"))


type _Bar = tqdm[NoReturn]  # Only its stubs are generic, and an alias is not evaluated.


def fitting_bar(is_quiet: bool) -> _Bar:
    """It shows once a fit has taken two seconds. How many steps one will need is not known."""
    return tqdm(desc="Fitting", unit=" steps", delay=2, leave=False, disable=is_quiet)
