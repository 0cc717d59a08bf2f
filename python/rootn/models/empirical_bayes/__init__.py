"""Empirical Bayes: estimate a prior from many units, and make a decision about each."""
