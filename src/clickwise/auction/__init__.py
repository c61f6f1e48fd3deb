"""Ranking, allocation and prices."""
