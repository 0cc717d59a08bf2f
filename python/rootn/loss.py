"""Losses for `rn.Bayes` and `rn.AdaptiveBayes`."""

from rootn.estimators.bayes.losses import (
    Absolute,
    Formula,
    Huber,
    Loss,
    Power,
    Quadratic,
    Quantile,
    ZeroOne,
)

__all__ = ["Absolute", "Formula", "Huber", "Loss", "Power", "Quadratic", "Quantile", "ZeroOne"]
