"""Markov-switching autoregressions."""
