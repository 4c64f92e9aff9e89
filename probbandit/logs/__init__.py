"""From tables to `Log`."""

from probbandit.logs.arms import Arms
from probbandit.logs.features import Contexts, Features, read_contexts
from probbandit.logs.log import Log, Rows
from probbandit.logs.read import as_log, read_log
