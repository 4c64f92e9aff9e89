"""The one stateful object."""

from probbandit.bandit.bandit import Bandit, Decision, bandit_of, state_of
from probbandit.bandit.conflict import PriorConflictWarning
from probbandit.bandit.drift import DriftWarning
from probbandit.bandit.report import model_tells_arms_apart, tells_arms_apart
from probbandit.bandit.state import Settings, State, Streams
