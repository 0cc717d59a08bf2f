"""Estimators for hidden Markov models, besides maximum likelihood."""
