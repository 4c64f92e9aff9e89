"""Colours, axes, and labels that are shown as they were typed."""

import functools
import textwrap
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

lazy import matplotlib.pyplot as plt
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.font_manager import findfont, fontManager, get_font
lazy from matplotlib.text import Text

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
GREY = COLOURS[-1]
_LINE_LENGTH = 40


def axes(ax: Axes | None, labels: Sequence[Hashable] = ()) -> Axes:
    """New axes, unless some are given, with room for a row for each label."""
    if ax is None:
        n_lines = max((_wrapped(label).count("\n") + 1 for label in labels), default=0)
        height = 1.2 + len(labels) * (0.12 + 0.17 * n_lines) if len(labels) else 4
        ax = plt.subplots(figsize=(7, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label_rows(ax: Axes, labels: Sequence[Hashable]) -> None:
    """The first is at the top."""
    ax.set_yticks(range(len(labels)), list(map(_wrapped, labels)))
    ax.set(ylim=(len(labels) - 0.5, -0.5), ylabel="Arm")
    _as_typed(ax.get_yticklabels())


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[Hashable], **options: Any) -> None:
    # Labels are set afterwards, since Matplotlib drops those that begin with "_".
    texts = ax.legend(handles, ["name"] * len(handles), frameon=False, **options).get_texts()
    for text, label in zip(texts, labels, strict=True):
        text.set_text(_wrapped(label))
    _as_typed(texts)


def _wrapped(label: Hashable) -> str:
    text = str(label)
    return text if len(text) <= _LINE_LENGTH else textwrap.fill(text, _LINE_LENGTH)


def _as_typed(texts: Iterable[Text]) -> None:
    """With "$" not read as maths, and other installed fonts for characters that the usual one lacks."""
    for text in texts:
        usual = get_font(findfont(text.get_fontproperties()))
        codes = map(ord, text.get_text())
        lacking = {code for code in codes if code > 127 and not usual.get_char_index(code)}
        families = sorted({family for code in lacking if (family := _family_with(code))})
        text.set(parse_math=False, usetex=False, fontfamily=[*text.get_fontfamily(), *families])


@functools.cache
def _family_with(code: int) -> str | None:
    # Matplotlib's own last resort has a placeholder for every character.
    fonts = (font for font in fontManager.ttflist if "Last Resort" not in font.name)
    return next((font.name for font in fonts if get_font(font.fname).get_char_index(code)), None)
