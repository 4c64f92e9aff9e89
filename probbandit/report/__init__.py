"""One self-contained HTML page about an experiment, for a reader who is not a statistician."""

from collections.abc import Hashable
from typing import Any

from probbandit.bandit import Bandit
from probbandit.report.page import page
from probbandit.report.recommendation import recommend
from probbandit.report.results import Results
from probbandit.saving import FilePath, write_whole

__all__ = ["report_html", "write_report"]


def report_html(
    bandit: Bandit,
    log: Any = None,
    control: Hashable | None = None,
    *,
    context: Any = None,
    max_loss: float | None = None,
    check: bool = True,
) -> str:
    """The page as text. Making it changes no decision.

    Args:
        log: The rewards that the bandit has learnt from, to be charted and checked. It does not learn them.
        control: The arm against which to measure lift; by default any that is labelled "control".
        context: The one to report on, if the best arm depends on it. By default the page has averages.
        max_loss: The most expected reward a decision that does not matter to you.
        check: Whether to run `check` on the log, which takes some seconds.
    """
    return page(Results.of(bandit, log, control, context, max_loss, check))


def write_report(
    bandit: Bandit,
    path: FilePath,
    log: Any = None,
    control: Hashable | None = None,
    *,
    context: Any = None,
    max_loss: float | None = None,
    check: bool = True,
) -> str:
    """Write `report_html` to a file, whole or not at all, and return its recommendation."""
    results = Results.of(bandit, log, control, context, max_loss, check)
    write_whole(path, page(results).encode(errors="replace"))
    return recommend(results).sentence
