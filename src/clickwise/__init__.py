"""Calibrated click prediction for sponsored search."""
