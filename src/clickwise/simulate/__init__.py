"""Simulated sponsored search with known click probabilities."""

from clickwise.simulate.log import catalogue, simulate, write_log
from clickwise.simulate.scenario import Scenario

__all__ = ["Scenario", "catalogue", "simulate", "write_log"]
