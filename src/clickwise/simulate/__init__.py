"""Simulated sponsored search with known click probabilities."""

from clickwise.simulate.live import NOT_SHOWN, Live, Ranker
from clickwise.simulate.log import catalogue, simulate, write_log
from clickwise.simulate.scenario import Scenario

__all__ = ["NOT_SHOWN", "Live", "Ranker", "Scenario", "catalogue", "simulate", "write_log"]
