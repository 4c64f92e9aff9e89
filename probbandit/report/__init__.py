"""One self-contained HTML page about an experiment, for a reader who is not a statistician."""

from probbandit.report.page import page
from probbandit.report.recommendation import recommend
from probbandit.report.results import Results

__all__ = ["Results", "page", "recommend"]
