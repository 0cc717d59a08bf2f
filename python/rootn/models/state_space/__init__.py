"""Diffusions with hidden states and measurement noise."""
