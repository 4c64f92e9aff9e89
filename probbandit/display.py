"""HTML for notebooks. All that it is given stays text."""

import html
from collections.abc import Iterable
from typing import TYPE_CHECKING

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
