"""Charts in HTML and SVG. Places are percentages, so that they fit any width while text keeps its size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from probbandit.arrays import NumpyArray
from probbandit.display import Markup, joined, tag
from probbandit.report.wording import Units

MARKERS = [
    "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "M-3.6-3.6h7.2v7.2h-7.2z",
    "M0-5l4.8 8.5h-9.6z",
    "M0-5l5 5l-5 5l-5-5z",
    "M0 5l4.8-8.5h-9.6z",
    "M-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z",
]
"""A line is known by its marker as well as by its colour."""
_MOST_MARKERS = 16
_MOST_RULER_CHARACTERS = 28


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float
    """Between its ticks."""

    @classmethod
    def around(cls, values: ArrayLike, n_steps: int = 4) -> Self:
        """From one round number to another."""
        numbers = np.asarray(values, float)
        finite = numbers[np.isfinite(numbers)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
        least = ((high - low) or abs(high) or 1.0) / n_steps
        power = 10 ** np.floor(np.log10(least))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= least * (1 - 1e-9))
        first = np.floor(low / step + 1e-9)
        return cls(first * step, max(np.ceil(high / step - 1e-9), first + 1) * step, step)

    def place(self, value: float) -> float:
        return round(float(np.clip(100 * (value - self.low) / (self.high - self.low), 0, 100)), 2)

    def ticks(self, is_percent: bool, signed: bool = False, suffix: str = "%") -> list[tuple[float, str]]:
        units = Units.resolving(self.step, is_percent, digits=1)
        steps = np.arange(round(self.low / self.step), round(self.high / self.step) + 1)
        return [(self.place(own), units(own, signed and own != 0, suffix)) for own in steps * self.step]


def interval(axis: Axis, low: float, middle: float, high: float, reference: float | None = None) -> Markup:
    """A bar with a dot, and a line at any value that it is to be compared with."""
    parts = [] if reference is None else [tag("i", class_="zero", style=f"left:{axis.place(reference)}%")]
    if not np.isnan([low, high]).any():
        width = axis.place(high) - axis.place(low)
        parts.append(tag("i", class_="range", style=f"left:{axis.place(low)}%;width:{width:.2f}%"))
    if np.isfinite(middle):
        parts.append(tag("i", class_="dot", style=f"left:{axis.place(middle)}%"))
    return tag("div", *parts, class_="track", aria_hidden="true")


def ruler(axis: Axis, is_percent: bool, signed: bool = False, suffix: str = "%") -> Markup:
    ticks = axis.ticks(is_percent, signed, suffix)
    if max(len(text) + 1 for _, text in ticks) * len(ticks) > _MOST_RULER_CHARACTERS:
        ticks = ticks[round(axis.low / axis.step) % 2 :: 2]  # That keeps any 0.
    labels = (tag("span", text, style=f"left:{at}%") for at, text in ticks)
    return tag("div", *labels, class_="ruler", aria_hidden="true")


def meter(share: float) -> Markup:
    return tag("div", tag("i", style=f"width:{100 * share:.1f}%"), class_="meter", aria_hidden="true")


def legend(labels: Sequence[str]) -> Markup:
    def key(at: int) -> Markup:
        line = tag("path", d="M-14 0h28", class_="line")
        return tag("svg", line, tag("path", d=MARKERS[at]), viewBox="-14 -7 28 14", class_=f"series s{at}")

    return tag("ul", *(tag("li", key(at), tag("bdi", own)) for at, own in enumerate(labels)), class_="legend")


def lines(
    values: NumpyArray, axis: Axis, is_percent: bool, steps: Sequence[str], shaded: NumpyArray, about: str
) -> Markup:
    """A line for each row of values, with gaps where they are NaN, over steps of which some are shaded."""
    width = 100 / len(steps)
    across, ticks = (width * (np.arange(len(steps)) + 0.5)).round(2), axis.ticks(is_percent)
    parts = [
        tag("rect", x=f"{width * at:.2f}%", width=f"{width:.2f}%", height="100%", class_="open")
        for at in np.flatnonzero(shaded)
    ]
    parts += [
        tag("line", x2="100%", y1=f"{100 - at:g}%", y2=f"{100 - at:g}%", class_="grid") for at, _ in ticks
    ]
    parts += [
        tag("g", *_line(axis, across, own, MARKERS[at]), class_=f"series s{at}")
        for at, own in reversed(list(enumerate(values)))
    ]
    # On a narrow screen every other label is hidden.
    every = -(-len(steps) // (7 if max(map(len, steps)) <= 10 else 4))
    below = (tag("span", steps[at], style=f"left:{across[at]}%") for at in range(0, len(steps), every))
    return tag(
        "div",
        tag("div", *(tag("span", text) for _, text in reversed(ticks)), class_="up", aria_hidden="true"),
        tag("svg", joined(parts), role="img", aria_label=about),
        tag("div", *below, class_="across", aria_hidden="true"),
        class_="chart",
    )


def _line(axis: Axis, across: NumpyArray, values: NumpyArray, marker: str) -> Iterator[Markup]:
    is_known = np.pad(np.isfinite(values), 1)
    points = {at: (across[at], round(100 - axis.place(values[at]), 2)) for at in np.flatnonzero(is_known[1:])}
    path = "".join(f"{'L' if is_known[at] else 'M'}{x} {y}" for at, (x, y) in points.items())
    yield tag("svg", tag("path", d=path, class_="line"), viewBox="0 0 100 100", preserveAspectRatio="none")
    every = -(-len(values) // _MOST_MARKERS)
    for at, (x, y) in points.items():
        if at % every == 0 or not (is_known[at] and is_known[at + 2]):
            yield tag("svg", tag("path", d=marker), x=f"{x}%", y=f"{y}%")
