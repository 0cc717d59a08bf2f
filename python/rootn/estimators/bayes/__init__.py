"""Bayes-type estimators for any contrast, under any loss."""
