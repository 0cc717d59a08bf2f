"""Estimators that work with any contrast."""
