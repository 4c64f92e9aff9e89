"""From tables to `Log`."""

from probbandit.logs.arms import Arms
from probbandit.logs.contexts import Contexts, Kind, Wanted, read_contexts
from probbandit.logs.encoding import Encoding, Input
from probbandit.logs.features import Features
from probbandit.logs.log import Log, Rows
from probbandit.logs.read import as_log, read_log
from probbandit.logs.window import Window
