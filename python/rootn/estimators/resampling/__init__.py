"""Estimators that refit any contrast to simulated or reweighted data."""
