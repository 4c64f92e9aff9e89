"""Judging bandits by simulation."""

from probbandit.simulation.race import simulate
from probbandit.simulation.result import Simulation
from probbandit.simulation.truths import RewardTable

__all__ = ["RewardTable", "Simulation", "simulate"]
