"""Fitting, choosing and updating models."""
