"""From tables to `Log`."""

from probbandit.logs.arms import Arms
from probbandit.logs.log import Log
from probbandit.logs.read import as_log, read_log

__all__ = ["Arms", "Log", "as_log", "read_log"]
