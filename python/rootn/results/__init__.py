"""Presents estimates: fits, intervals, forecasts, summaries and plots."""
