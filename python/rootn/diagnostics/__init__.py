"""Diagnostic checks of a fit, hypothesis tests and model comparison."""
