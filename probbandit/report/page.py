"""The sections of the page."""

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any

import numpy as np

from probbandit.arrays import NumpyArray
from probbandit.display import Markup, joined, tag
from probbandit.report import charts
from probbandit.report.charts import Axis
from probbandit.report.recommendation import recommend
from probbandit.report.results import INTERVAL, Results
from probbandit.report.wording import MISSING, Units, chance, counted, quoted

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def page(results: Results, title: str = "Experiment report", notes: Sequence[str] = ()) -> str:
    style = Markup(resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    sections = {
        "How the arms compare": _arms(results),
        "Lift over the control": _lifts(results),
        "Over time": _over_time(results),
        "Checks": _checks(results),
    }
    filled = {title: parts for title, own in sections.items() if (parts := list(own))}
    body = [tag("section", tag("h2", title), *parts) for title, parts in filled.items()]
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    main = tag("main", _header(results, title, notes), *body, _footer(results))
    return f"<!doctype html>\n{tag('html', head, tag('body', main), lang='en')}\n"


def _header(results: Results, title: str, notes: Sequence[str]) -> Markup:
    today, found = datetime.date.today(), recommend(results)
    facts = [counted(len(results.table), "arm"), counted(results.table["n"].sum(), "result")]
    facts += ["lower is better"] * bool(results.state.settings.minimize) + [f"{today.day} {today:%B %Y}"]
    parts = [tag("p", found.title, class_="title"), tag("p", found.sentence, id="recommendation")]
    if (context := results.context) is not None:
        pairs = context.items() if isinstance(context, Mapping) else [("the context", context)]
        parts.append(_note(f"This holds where {' and '.join(f'{key} is {own}' for key, own in pairs)}."))
    verdict = tag("div", *parts, class_=f"verdict {found.kind}")
    about = _note(" · ".join(own.replace(" ", "\xa0") for own in facts))
    return tag("header", tag("h1", title), about, verdict, *([_note(" ".join(notes))] if notes else []))


def _arms(results: Results) -> Iterator[Markup]:
    shown: Any = results.shown
    units = results.units
    if "mean" not in shown:
        yield _note(
            "Expected rewards depend on the context. To see them, give the report a log or a context."
        )
        yield _table(["Arm"], ([_name(results, arm)] for arm in shown.itertuples()))
    elif results.is_averaged:
        yield _note("These are averages over the contexts seen so far. For ranges, report on one context.")
        axis = Axis.around([0, *shown["mean"]])
        rows = (
            [
                _name(results, arm),
                _figure(units(arm.mean)),
                charts.interval(axis, np.nan, arm.mean, np.nan),
                _chance(arm.weight),
            ]
            for arm in shown.itertuples()
        )
        yield _table(
            ["Arm", "Expected reward", charts.ruler(axis, units.is_percent), "Share of traffic"], rows
        )
    else:
        yield _note(
            "An arm's expected reward is what it would bring on average in the long run. The dot is the best "
            f"estimate, and there is a {INTERVAL:.0%} chance that the truth is within the bar."
        )
        axis = Axis.around(shown[["lower", "mean", "upper"]])
        rows = (
            [
                _name(results, arm),
                _figure(units(arm.mean), units.between(arm.lower, arm.upper)),
                charts.interval(axis, arm.lower, arm.mean, arm.upper),
                _figure(MISSING) if arm.retired else _chance(arm.prob_best),
            ]
            for arm in shown.itertuples()
        )
        ruler = charts.ruler(axis, units.is_percent)
        yield _table(["Arm", "Expected reward", ruler, "Chance of being the best"], rows)
    if "mean" in shown and not shown["n"].all():
        yield _note("For an arm with no results, the figures are only what the model assumes.")
    if len(rest := results.table.drop(shown.index)):
        n_arms, n_results = counted(len(rest), "arm"), counted(rest["n"].sum(), "result")
        sentence = f"The other {n_arms}, with {n_results}, are not shown."
        if not results.is_averaged:
            sentence += f" The chance that the best is among them is {chance(rest['prob_best'].sum())}."
        yield _note(sentence)


def _lifts(results: Results) -> Iterator[Markup]:
    if (
        results.control is None
        or results.is_averaged
        or len(results.table) == 1
        or not results.state.n_rewards
    ):
        return
    others, units, relative = results.shown.drop(results.control), results.units, results.relative_units
    yield _note(
        f"Lift is an arm's expected reward less that of {quoted(results.table['label'][results.control])}. "
        + "Less is better here, so a lift below 0 is good. " * bool(results.state.settings.minimize)
        + "Where a bar crosses the line at 0, the arm could be either better or worse."
        + " There is no relative lift, since the control's expected reward is unknown or near 0."
        * (not relative)
    )
    drawn = others[
        [f"{'relative_' * bool(relative)}lift{end}" for end in ("_lower", "", "_upper")]
    ].to_numpy()
    axis = Axis.around([0, *drawn.ravel()])

    def row(arm: Any, ends: NumpyArray) -> Iterator[Markup]:
        yield _name(results, arm)
        yield _figure(units.difference(arm.lift), units.between(arm.lift_lower, arm.lift_upper, True, ""))
        if relative:
            low, middle, high = ends
            yield _figure(relative(middle, signed=True), relative.between(low, high, signed=True))
        yield charts.interval(axis, ends[0], ends[1], ends[2], reference=0)
        yield _chance(arm.prob_beats_control)

    ruler = charts.ruler(axis, bool(relative) or units.is_percent, signed=True, suffix="%" * bool(relative))
    headings = ["Arm", "Lift", *["Relative lift"] * bool(relative), ruler, "Chance that it is better"]
    yield _table(headings, map(row, others.itertuples(), drawn, strict=True))


def _over_time(results: Results) -> Iterator[Markup]:
    if (timeline := results.timeline) is None:
        if results.state.n_rewards:
            yield _note(
                "To see traffic and results over time, give the report a log that spans several periods."
            )
        return
    arms = [arm for arm in results.ranked.index if timeline.count[arm].any()]
    n_own = len(charts.MARKERS) - (len(arms) > len(charts.MARKERS))
    own = sorted(arms, key=lambda arm: arm != results.control)[:n_own]
    rest = np.setdiff1d(arms, own)
    labels = [*results.table["label"][own], *[counted(len(rest), "other arm")] * bool(len(rest))]
    count, total = (
        np.vstack([part[own], part[rest].sum(axis=0)])[: len(labels)]
        for part in (timeline.count, timeline.total)
    )
    with np.errstate(invalid="ignore"):
        share, mean = count / count.sum(axis=0), total / count
    outcome, is_rate = results.state.settings.encoding.reward, results.has_binary_rewards
    subject = "reward" if outcome == "reward" else quoted(outcome)
    traffic, observed = f"Share of traffic, {timeline.by}", f"Average {subject}, {timeline.by}"
    is_open, steps, axis = timeline.is_open, timeline.steps, Axis.around(mean, 5)
    yield charts.legend(labels)
    yield tag("h3", traffic)
    yield charts.lines(share, Axis.around(np.append(share, 0), 5), True, steps, is_open & False, traffic)
    yield tag("h3", observed)
    yield charts.lines(mean, axis, is_rate, steps, is_open, observed)
    if is_open.any():
        yield _note(
            f"From {steps[is_open.argmax()]}, where the chart is shaded, some conversions are still to come, "
            "so those averages are too low. The expected rewards above allow for that."
        )
    yield _note("These are raw averages, so they jump about, most of all for an arm that has little traffic.")
    units = Units.resolving(axis.step, is_rate, digits=2)
    rows = (
        [
            step + " (still open)" * bool(is_open[at]),
            *(
                _figure(units(m), counted(n, "result"))
                for m, n in zip(mean[:, at], count[:, at], strict=True)
            ),
        ]
        for at, step in enumerate(steps)
    )
    numbers = _table(["When", *labels], rows, "numbers")
    yield tag("details", tag("summary", "The numbers behind the charts"), tag("div", numbers))


def _checks(results: Results) -> Iterator[Markup]:
    if results.findings:
        yield tag("p", "The data do not behave as the model assumes. Pass this on to whoever runs the test.")
        items = (tag("li", tag("strong", "Failed: "), finding) for finding in results.findings)
        yield tag("ul", *items, class_="findings")
    else:
        yield tag("p", "The bandit has no warnings." if results.unchecked else "Every check passed.")
    if results.unchecked:
        yield _note(f"The model was not checked against a log. {results.unchecked}")
    if results.n_logged not in (None, learnt := results.state.n_rewards):
        yield _note(
            f"The log has {counted(results.n_logged or 0, 'result')}, and the bandit has learnt from "
            f"{learnt:,}. The estimates are the bandit's, while the charts and checks are of the log."
        )


def _footer(results: Results) -> Markup:
    settings = results.state.settings
    notes = [
        "An arm is an option under test, and a result is the outcome of one decision, such as a visit.",
        *["Older results count for less than recent ones."] * bool(settings.half_life),
        *["Expected rewards are on a scale from 0 to 1."] * bool(settings.binarize),
        "Made with probbandit.",
    ]
    return tag("footer", _note(" ".join(notes)))


def _table(headings: Sequence[str], rows: Iterable[Iterable[str]], kind: str = "arms") -> Markup:
    """On a narrow screen a row of arms is a card, in which each cell shows its own heading."""

    def row(name: str, *cells: str) -> Markup:
        labelled = (
            tag("td", cell, class_="picture")
            if isinstance(heading, Markup)
            else tag("td", cell, data_label=heading)
            for heading, cell in zip(headings[1:], cells, strict=True)
        )
        return tag("tr", tag("th", name, scope="row"), *labelled)

    head = (tag("td" if isinstance(heading, Markup) else "th", heading) for heading in headings)
    return tag(
        "table", tag("thead", tag("tr", *head)), tag("tbody", *(row(*own) for own in rows)), class_=kind
    )


def _name(results: Results, arm: Any) -> Markup:
    is_control = arm.Index == results.control and arm.label.casefold() != "control"
    facts = ["control"] * is_control + ["retired"] * arm.retired + [counted(arm.n, "result")]
    return joined([tag("bdi", arm.label), tag("small", " · ".join(facts))])


def _figure(main: str, detail: str = "") -> Markup:
    return joined([tag("b", main), detail and tag("small", detail)])


def _chance(probability: float) -> Markup:
    return joined([tag("b", chance(probability)), charts.meter(probability)])


def _note(text: str) -> Markup:
    return tag("p", text, class_="note")
