"""HTML for notebooks. All that it is given stays text."""

import html
from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn

from tqdm import tqdm

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 30


def as_html(title: str, table: "pd.DataFrame | None", sentences: Iterable[str] = ()) -> str:
    parts = [f"<p><strong>{html.escape(title)}</strong></p>"]
    parts += [f"<p>{html.escape(sentence)}</p>" for sentence in sentences]
    if table is not None:
        parts.append(table.to_html(max_rows=_MOST_ROWS, float_format="{:.4g}".format, na_rep="", border=0))
    # These classes keep MathJax from reading a label's dollar signs as maths.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def fitting_bar(is_quiet: bool) -> "tqdm[NoReturn]":
    """It shows once a fit has taken two seconds. How many steps one will need is not known."""
    return tqdm(desc="Fitting", unit=" steps", delay=2, leave=False, disable=is_quiet)
