"""Figures and reports about scored rows."""
