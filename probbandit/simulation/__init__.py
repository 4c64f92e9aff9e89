"""Judging bandits by simulation."""

from probbandit.simulation.race import simulate
from probbandit.simulation.result import Simulation

__all__ = ["Simulation", "simulate"]
